"""The GPU check's schedule and verdicts, and the packing of its bundle. Making a real bundle is too slow for here."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from devices import cpu_only, is_cuda_build
from harness import ROOT

sys.path.insert(0, str(ROOT / "scripts"))
import pack_bundle  # noqa: E402
from gpu_check import machine, parts, schedule, verdicts  # noqa: E402
from gpu_check.__main__ import check, describe_verdicts  # noqa: E402
from gpu_check.schedule import Json, Part, Stage  # noqa: E402

LOSSES = [40.0, 39.0, 38.5, 36.0]


def shell(name: str, script: str) -> Part:
    return Part(name, ["sh", "-c", script])


def test_parts_that_fail_or_hang_are_recorded_and_the_rest_go_on(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    out = tmp_path / "report.json"
    stages = [
        Stage(1, [shell("hangs", "trap '' TERM; exec 3>held; sleep 1000 & echo waiting; wait")]),
        Stage(300, [shell("fails", "echo '{\"a\": 1}'; echo why >&2; exit 4"), shell("crashes", "kill -SEGV $$")]),
        Stage(300, [Part("missing", ["no-such-program"]), shell("garbles", "echo words")]),
        Stage(300, [shell("last", f"tr -d '\\n' <{out}")]),
    ]
    assert verdicts.exit_status(check(stages, 901, tmp_path, {"sizes": "small"}, out)) == 1
    found = json.loads(out.read_text())["parts"]
    assert (found["hangs"]["status"], found["hangs"]["stdout"]) == ("out of time", "waiting\n")
    assert os.read(held, 1) == b""  # rather than BlockingIOError: the child that held it open has gone too
    os.close(held)
    assert {found[name]["status"] for name in ("fails", "crashes", "missing", "garbles")} == {"failed"}
    assert [found["fails"][key] for key in ("cause", "result", "stderr")] == ["exit status 4", {"a": 1}, "why\n"]
    assert found["crashes"]["cause"] == "signal 11"
    assert "no-such-program could not be started" in found["missing"]["cause"]
    assert found["last"]["status"] == "passed"
    on_the_way = found["last"]["result"]["parts"]
    assert (on_the_way["fails"]["status"], on_the_way["last"]["status"]) == ("failed", "not run")


@pytest.mark.parametrize(("elapsed_s", "limit_s"), [(60, 10), (50, 20), (0, 30), (75, 0)])
def test_a_stage_takes_time_that_was_saved_but_none_of_the_later_stages(elapsed_s: float, limit_s: float) -> None:
    assert schedule.stage_limit([6, 1, 3], 1, 100, elapsed_s) == limit_s


def passed(**result: object) -> Json:
    return {"status": "passed", "result": result}


def trained(step_s: float = 0.03, peer_s: float = 0.06, device: str = "H100 (sm_90)", **changes: object) -> Json:
    run = {"seconds_per_step": step_s, "losses": LOSSES, "launches_per_step": 1000}
    run |= {"device": "cuda", "machine": {"device": device}}
    return {
        "training/graphs": passed(**run | {"graphs": True} | changes),
        "training/plain": passed(**run | {"graphs": False}),
        "training/arcface_torch": passed(seconds_per_step=peer_s),
    }


@pytest.mark.parametrize(
    ("records", "graphs", "goal", "status"),
    [
        (trained(losses=[loss + 0.05 for loss in LOSSES]), True, True, 0),
        (trained(step_s=0.036), True, False, 3),
        (trained(peer_s=0.044), True, False, 3),
        (trained(step_s=0.07, device="A100 (sm_80)"), True, None, 0),
        (trained(losses=[40.0, 39.0, 39.0, 39.0]), False, True, 1),
        (trained(losses=[40.0, 39.0, 38.5, None]), False, True, 1),
        (trained(graphs=False), False, True, 1),
        (trained() | {"training/graphs": {"status": "out of time"}}, None, None, 1),
    ],
)
def test_the_verdicts(records: Json, graphs: bool | None, goal: bool | None, status: int) -> None:
    report = verdicts.judged(records, "full")
    assert (report["graphs"]["passed"], report["goal"]["passed"]) == (graphs, goal)
    assert verdicts.exit_status(report) == status


def test_small_sizes_give_ratios_but_do_not_meet_the_goal() -> None:
    report = verdicts.judged(trained(), "small")
    assert report["goal"]["passed"] is None
    assert "arcface_torch 60.0 ms (2.00 x)" in describe_verdicts(report | {"parts": trained()})


def test_the_last_lines_give_each_warning_once_and_what_the_node_lacks() -> None:
    warned = {"status": "passed", "stderr": "selftest: kernels\nwarning: built for sm_80\n"}
    records = {"machine": {"status": "failed", "stderr": "error: no GPU\n"}, "one": warned, "two": warned}
    records["tests/mpi"] = {"status": "passed", "stderr": "warning: provoked\n"}
    said = describe_verdicts(verdicts.judged(records, "full") | {"parts": records})
    assert said.splitlines()[2:] == ["warning: built for sm_80", "3 of 4 parts passed.", "error: no GPU"]


def test_a_node_that_the_bundle_was_not_made_for_is_told_so() -> None:
    bundle = {"form": "cuda", "torch": "2.11.0+cu130", "glibc": "2.34", "march": "x86-64-v3"}
    instructions = machine.LEVELS["x86-64-v2"] | machine.LEVELS["x86-64-v3"]
    node = {"torch": "2.11.0+cu130", "glibc": "2.39", "instructions": instructions, "gpus": [{}]}
    assert machine.mismatches(bundle, node) == []
    for change, said in (
        ({"torch": "2.11.0+cu128"}, "this is 2.11.0+cu128"),
        ({"glibc": "2.4"}, "needs glibc 2.34"),
        ({"instructions": instructions - {"avx2", "popcnt"}}, "lacks avx2, popcnt"),
        ({"gpus": []}, "finds no GPU"),
    ):
        (mismatch,) = machine.mismatches(bundle, node | change)
        assert said in mismatch


def test_a_gpu_gets_the_sanitizer_and_each_timing_to_itself(tmp_path: Path) -> None:
    stages = parts.Plan(tmp_path, "cuda", parts.SIZES["full"], 1, tmp_path).stages()
    (together,) = ([part.name for part in stage.parts] for stage in stages if len(stage.parts) > 1)
    assert {"selftest", "tests/memcheck", "iresnet100/compiling"} <= set(together)
    assert not [name for name in together if name.endswith(("/throng", "/eager", "/compile", "/graphs"))]
    with pytest.raises(ValueError, match="no part is named heads. Choose from machine, selftest"):
        parts.only(stages, ["heads"])


def test_the_program_takes_the_checks_commands(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if not is_cuda_build():
        monkeypatch.setenv("THRONG_DEVICE", "simulated")  # which has graphs
    tiny = replace(parts.SIZES["small"], networks={"vit_t": 1}, pixels=9, batch=4, steps=1, training_steps=6)
    stages = parts.Plan(tmp_path, "cpu", replace(tiny, trained="iresnet"), 1, tmp_path).stages()
    (tmp_path / "defaults.toml").write_text("backbone.widths = [8, 8, 8, 8]\nbackbone.embedding = 16\n")  # for speed
    stages = parts.only(stages, ["training/graphs", "training/plain", "vit_t/throng", "head/throng", "search/throng"])
    report = check(stages, 3000, ROOT, {"sizes": "small"}, tmp_path / "report.json")
    assert report["passed"], report["parts"]
    assert list(report["speeds"]) == ["training", "vit_t", "head", "search"]
    assert len(report["parts"]["training/graphs"]["result"]["losses"]) == 6
    assert report["graphs"]["passed"] and report["graphs"]["launches_per_step"] > 100


@cpu_only("it reads the libraries of a build for CPUs")
def test_a_bundle_takes_the_libraries_that_the_node_lacks() -> None:
    program = Path(shutil.which("throng") or "")
    found = pack_bundle.libraries_of([program], {"libtorch.so", "libtorch_cpu.so", "libc10.so"}, [])
    stems = {name.partition(".")[0] for name in found}
    assert {"libmpi", "libpmix", "libhdf5", "libjpeg", "libicudata", "libstdc++"} <= stems
    assert not stems & {"libc", "libm", "libtorch_cpu", "libmkl_core"}
    loaded = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    assert all(f"{name} => " in loaded for name in found)


def test_a_bundle_that_is_too_large_is_refused(tmp_path: Path) -> None:
    (tmp_path / "bundle").mkdir()
    (tmp_path / "bundle/large").write_bytes(os.urandom(2**16))
    out = tmp_path / "bundle.tar.xz"
    with pytest.raises(pack_bundle.BundleError, match="largest files are large"):
        pack_bundle.archive(tmp_path / "bundle", out, limit_bytes=2**16)
    assert [file.name for file in tmp_path.iterdir()] == ["bundle"]
    assert pack_bundle.archive(tmp_path / "bundle", out, limit_bytes=2**17) == out.stat().st_size
    with tarfile.open(out) as archive:
        assert archive.getnames() == ["bundle", "bundle/large"]


@pytest.fixture
def run_check(tmp_path):
    """The bundle's own `run check`, over this build."""
    bundle = tmp_path / "bundle"
    (bundle / "share").mkdir(parents=True)
    (bundle / "share/throng").symlink_to(ROOT)
    (bundle / "gpu_check").symlink_to(ROOT / "scripts/gpu_check")
    (bundle / "bundle.json").write_text('{"form": "cpu"}')
    shutil.copy(ROOT / "scripts/gpu_check/run.sh", bundle / "run")

    def run(*options, status, python=sys.executable):
        # With no time, every part is ended at once.
        command = ["bash", bundle / "run", "check", "--seconds", "0.001", "--only", "head/throng", *options]
        environment = os.environ | {"THRONG_PYTHON": python}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def test_an_earlier_report_is_replaced_only_by_force_and_through_its_link(run_check, tmp_path):
    (tmp_path / "earlier.json").write_text("mine")
    (tmp_path / "gpu-check.json").symlink_to("earlier.json")
    os.mkfifo(tmp_path / "pipe")
    assert "replace this one with --force" in run_check(status=2)
    assert "not a file that can be written" in run_check("--out", "pipe", "--force", status=2)
    assert "to be a folder" in run_check("--force", "--scratch", "earlier.json", status=2)
    assert "not a Python with PyTorch" in run_check("--force", status=2, python="true")
    assert (tmp_path / "earlier.json").read_text() == "mine"

    run_check("--force", "--only", "search/throng", status=1)
    report = json.loads((tmp_path / "earlier.json").read_text())
    assert report["only"] == list(report["parts"]) == ["head/throng", "search/throng"]
    assert (tmp_path / "gpu-check.json").is_symlink()
