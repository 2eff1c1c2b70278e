"""`throng-report`, on a real run and on copies of it with chosen timings."""

import csv
import json
import os
import re
import shutil
import subprocess

import pytest
from devices import skip_without_gpus_for, true_times
from harness import PATIENCE_S, command, throng
from jobs import small_data, training

pytestmark = true_times

HOSTILE = "=<b>$_a^|&%"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = small_data(folder / "data")
    throng(*training(data, folder / HOSTILE, "train.max_steps=8", f"validation.retrieval=['{data}']"))
    return folder / HOSTILE


def report(*args, status=0):
    done = subprocess.run(["throng-report", *map(str, args), "--json"], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def copied(run, folder, **changes):
    shutil.copytree(run, folder)
    (folder / "summary.json").write_text(json.dumps(json.loads((run / "summary.json").read_text()) | changes))
    return folder


def point(run, folder, ranks, step_s, crowded=False):
    """Of a weak series on GPUs, four a node, whose compute takes 1 s."""
    summary = json.loads((run / "summary.json").read_text())
    phases = dict.fromkeys(summary["ranks"][0]["seconds"], 0) | {"forward": 0.3, "backward": 0.6, "head": 0.1}
    return copied(
        run,
        folder / str(ranks),
        ranks=[{"host": "n1", "seconds": phases}] * ranks,
        backbone_ranks=ranks,
        nodes=ranks // 4,
        batch=100 * ranks,
        micro_batch=100,
        parameters=25_000_000,
        summed_bytes=100_000_000,
        checkpoint_bytes=2**30,
        data_bytes=summary["images"] * 5000,
        step_seconds={"median": step_s, "p10": 0.9 * step_s, "p90": 1.1 * step_s},
        oversubscribed=crowded,
        machine=summary["machine"] | {"gpu": True},
    )


def test_a_run_gets_its_curves_and_its_name_stays_text(run, tmp_path):
    files = report(run, "--out", tmp_path)["files"]
    for name in "loss", "learning-rate", "validation", "phases", "memory":
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert f"{name}.pdf" in files
    page = (tmp_path / "index.html").read_text()
    assert "<td>=&lt;b&gt;$_a^|&amp;%</td>" in page
    assert "<b>" not in re.sub(r"<!--.*?-->", "", page)
    assert not re.search(r'(src|href)="[^#]', page), "the page needs no other file"
    with open(tmp_path / "table.csv") as table:
        assert next(csv.DictReader(table))["run"] == "'" + HOSTILE
    assert r"=\textless{}b\textgreater{}\$\_a\textasciicircum{}\textbar{}\&\% &" in (tmp_path / "table.tex").read_text()
    assert r"| =\<b\>\$\_a^\|\&% |" in (tmp_path / "table.md").read_text()
    assert "--force" in report(run, "--out", tmp_path, status=2)


def test_a_series_is_recognised_projected_and_costed(run, tmp_path):
    for ranks, step_s in (4, 1.0), (8, 1.25), (16, 9.0):
        point(run, tmp_path / "runs", ranks, step_s, crowded=ranks == 16)
    link = {"latency_s": 1e-3, "bandwidth_bytes_per_s": 1e9, "ranks": 8, "hosts": 2}
    (tmp_path / "runs/comm-8.json").write_text(json.dumps(link))
    campaign = ["--runs", 3, "--epochs", 10, "--images", 2_304_000]
    result = report(tmp_path / "runs", "--out", tmp_path / "out", "--project", 100, *campaign)

    first, second, crowded, projected = result["rows"]
    assert (first["series"], second["speed-up"], second["efficiency"]) == ("weak, shared", 1.6, 0.8)
    assert crowded["basis"].startswith("no evidence")
    # Beyond those of 8 ranks: nine ring passes, with each sample's embedding, sums and label; gradients; images.
    ring_s = (99 - 7) * (9e-3 + 100 * (2 * 64 + 2 * 20 + 8) / 1e9) + (99 / 100 - 7 / 8) * (2e8 + 100 * 5032) / 1e9
    assert (projected["basis"], projected["images/s"]) == ("projection", pytest.approx(10_000 / (1.25 + ring_s)))
    assert projected["sent MB a step"] == pytest.approx(0.99 * (2e8 + 10_000 * 176 + 100 * 5032) / 1e6)
    # 10 epochs at 640 images/s are 10 hours.
    assert result["campaign"] == {"node_hours": 60, "gpu_hours": 240, "storage_bytes": 2_304_000 * 5000 + 15 * 2**30}
    assert "3 runs x 10 hours x 8 GPUs = 240" in (tmp_path / "out/index.html").read_text()


def test_a_webface42m_run_is_drawn_with_the_published_marks_while_it_runs(run, tmp_path):
    young = shutil.copytree(run, tmp_path / "young")
    (young / "summary.json").unlink()
    deck = (young / "resolved.toml").read_text()
    deck = deck.replace("classes = 0", "classes = 2059906").replace("\nbatch = 16", "\nbatch = 4096")
    (young / "resolved.toml").write_text(deck)
    with open(young / "metrics.jsonl", "a") as metrics:
        metrics.write('{"step": 9, "loss": null, "validation": {"lfw": {"roc": [[0.1, 0.5], [1, 1]]}}}\n{"step": 1')
    assert "roc.png" in report(young, "--out", tmp_path / "out")["files"]
    assert "published: arcface_torch" in (tmp_path / "out/index.html").read_text()


def test_what_is_no_run_is_refused(run, tmp_path):
    assert "holds no run" in report(tmp_path, "--out", tmp_path / "out", status=2)
    assert "--comm" in report(run, "--out", tmp_path / "out", "--ranks", 64, status=2)
    assert not (tmp_path / "out").exists()


def test_runs_made_by_hand_are_sorted_into_their_series(run, tmp_path):
    for ranks in 4, 8:
        point(run, tmp_path / "runs", ranks, 1.0)
    large = tmp_path / "runs/8"
    copied(large, tmp_path / "runs/same batch", batch=400)
    copied(large, tmp_path / "runs/more classes", classes=82)
    other = copied(large, tmp_path / "runs/other precision", warmed_up=False) / "resolved.toml"
    other.write_text(re.sub(r"precision = .*", 'precision = "bf16"', other.read_text()))
    rows = report(tmp_path / "runs", "--out", tmp_path / "out")["rows"]

    assert [(row.get("series"), row["run"]) for row in rows] == [
        ("strong, shared", "4"),
        ("strong, shared", "same batch"),
        ("weak, shared", "4"),
        ("weak, shared", "8"),
        ("classes, shared", "4"),
        ("classes, shared", "more classes"),
        (None, "other precision"),
    ]
    page = (tmp_path / "out/index.html").read_text()
    assert "In no scaling series: other precision." in page
    assert "other precision was timed during warm-up" in page


def test_a_campaign_is_projected_from_the_nearest_point(run, tmp_path):
    for ranks in 4, 64:
        point(run, tmp_path / "runs", ranks, 1.0)
    comm = tmp_path / "comm.json"
    comm.write_text(json.dumps({"latency_s": 1e-6, "bandwidth_bytes_per_s": 1e10, "ranks": 8, "hosts": 2}))
    report(tmp_path / "runs", "--out", tmp_path / "out", "--comm", comm, "--ranks", 8)
    assert "PROJECTED from 4," in (tmp_path / "out/campaign.txt").read_text()
    comm.write_text(json.dumps({"latency_s": "low", "bandwidth_bytes_per_s": 1e10}))
    assert "bench comm" in report(tmp_path / "runs", "--out", tmp_path / "again", "--comm", comm, status=2)


@pytest.mark.parametrize(("ranks", "threads"), [("2", "1"), ("1", "2")])
def test_ranks_or_threads_confined_to_one_core_are_no_evidence(run, tmp_path, ranks, threads):
    skip_without_gpus_for("train", int(ranks))
    core = str(min(os.sched_getaffinity(0)))
    job = training(run.parent / "data", tmp_path / "run", "train.max_steps=4")
    confined = ["mpirun", "-n", ranks, "env", f"OMP_NUM_THREADS={threads}", "taskset", "-c", core]
    subprocess.run([*confined, *command(*job)], check=True, timeout=PATIENCE_S)
    rows = report(run, tmp_path / "run", "--out", tmp_path / "out")["rows"]
    assert [row["basis"] for row in rows] == ["measured", "no evidence: more ranks or threads than cores"]
