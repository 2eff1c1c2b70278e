"""The program outside the checkout, and job scripts that are given too little."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, run, throng

BUILD = Path(shutil.which("throng") or "").resolve().parents[1]


def call(*args, **options):
    return subprocess.run(args, capture_output=True, text=True, timeout=600, **options)


def install(folder):
    assert call("cmake", "--install", BUILD, "--prefix", folder / "first").returncode == 0
    return (folder / "first").rename(folder / "moved")


def unpack_package(folder):
    assert call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder).returncode == 0
    shutil.unpack_archive(next(folder.glob("throng-*.tar.gz")), folder / "unpacked", filter="tar")
    return next((folder / "unpacked").iterdir())


@pytest.mark.parametrize("make", [install, unpack_package])
def test_an_installed_program_trains_and_finds_its_files(make, tmp_path):
    prefix = make(tmp_path)

    def installed(*args):
        done = call(
            prefix / "bin/throng", *args, "--json", cwd=tmp_path, env={"PATH": "/usr/bin:/bin", "HOME": tmp_path, **mpi}
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    mpi = {name: value for name, value in os.environ.items() if name.startswith(("OMPI_", "PRTE_", "UCX_"))}
    assert installed("home")["home"] == str(prefix / "share/throng")
    installed("synth", "--classes", "16", "--images", "128", "--size", "32", "--out", "data")
    assert installed("train", "inputs/demo.toml", "data.train=data", "train.max_steps=2")["step"] == 2
    assert installed("plan", "webface42m", "--ranks", "8")["classes"] == 2059906

    bare_python = [sys.executable, "-S", prefix / "bin/throng-import"]  # which sees no package, so no PyTorch
    assert "Example: throng-import" in call(*bare_python, "--help").stdout
    done = call(*bare_python, "timm:resnet18", "--out", "model.pt2", cwd=tmp_path)
    assert (done.returncode, "cannot import torch" in done.stderr) == (2, True), done.stderr

    script = prefix / "share/throng/jobscripts/webface42m.sh"
    done = call(script, cwd=tmp_path, env={**mpi, "HOME": tmp_path, "PATH": f"{prefix}/bin:/usr/bin:/bin"})
    assert "MACHINE is not set" in done.stderr


def test_the_build_trees_home_is_the_checkout():
    assert throng("home")["home"] == str(ROOT)


@pytest.mark.parametrize(
    ("script", "variables", "complaints"),
    [
        ("webface42m", {}, ["DATA is not set", "OUTPUT is not set", "MACHINE is not set"]),
        ("webface42m", {"DATA": "docs:nowhere", "OUTPUT": "{}", "MACHINE": "local"}, ["DATA names nowhere"]),
        ("webface42m", {"DATA": "docs", "OUTPUT": "run/out", "MACHINE": "local"}, ["OUTPUT=run/out cannot be written"]),
        ("webface42m", {"DATA": "docs", "OUTPUT": "{}", "MACHINE": "lcoal"}, ["MACHINE=lcoal", "daint delta local"]),
        ("webface42m", {"DATA": "docs", "OUTPUT": "{}", "MACHINE": "local", "PAIRS": "docs"}, ["holds no .bin"]),
        ("webface42m", {"DATA": "docs", "OUTPUT": "{}", "MACHINE": "local", "HEAD_NODES": "2"}, ["leaves none"]),
        ("pack", {"OUTPUT": "{}", "MACHINE": "local"}, ["DATA is not set"]),
        ("evaluate", {"MODEL": "run", "OUTPUT": "{}", "MACHINE": "local"}, ["nothing to score on"]),
        ("selftest", {"OUTPUT": "{}"}, ["MACHINE is not set"]),
        ("heterogeneous", {}, ["two components"]),
    ],
)
def test_a_job_script_reports_what_is_missing_before_any_step(script, variables, complaints, tmp_path):
    given = {name: value.format(tmp_path) for name, value in variables.items()}
    job = {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2"}
    done = call(ROOT / f"jobscripts/{script}.sh", cwd=ROOT, env={**job, **given})
    assert done.returncode == 2, done.stderr
    for complaint in complaints:
        assert complaint in done.stderr


def test_every_command_has_help_with_an_example_and_is_in_the_manual():
    def listed(*words):
        return re.findall(r"^  (\w+)  ", run(*words, "--help").stdout.partition("SUBCOMMANDS:")[2], re.MULTILINE)

    commands = [[name] for name in listed() if name != "bench"] + [["bench", name] for name in listed("bench")]
    assert len(commands) == 26
    for words in commands:
        assert "throng" in run(*words, "--help").stdout.partition("Example:")[2], words
        assert f"| `{words[0]}" in (ROOT / "docs/commands.md").read_text()


def test_the_manuals_links_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor
