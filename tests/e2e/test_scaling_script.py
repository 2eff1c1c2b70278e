"""jobscripts/scaling.sh without a cluster: for real under mpirun, and before an sbatch that only takes notes."""

import csv
import os
import re
import shutil
import subprocess

from devices import skip_without_gpus_for, true_times
from harness import PATIENCE_S, ROOT
from jobs import DECK


def scaling(tmp_path, programs, *overrides, status=0, **variables):
    """`programs` are shell scripts by name, which come first on PATH."""
    (tmp_path / "bin").mkdir(exist_ok=True)
    for name, script in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "OUTPUT": str(tmp_path / "my points")}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        ["jobscripts/scaling.sh", *overrides],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == status, done.stderr
    return done.stderr


def left_out(tmp_path):
    return {note.stem: note.read_text() for note in (tmp_path / "my points/left-out").iterdir()}


@true_times
def test_without_slurm_the_points_run_under_mpirun(tmp_path):
    skip_without_gpus_for("train", 2)
    no_slurm, sizes = {"sbatch": "exit 1"}, {"DECK": DECK, "RANKS": "2", "STEPS": 5, "CLASSES": 400}
    sizes["SIZE"] = "x86_64-conda-linux-gnu-size"  # as conda's compilers leave it
    # One micro-batch, which cannot serve two backbones.
    log = scaling(tmp_path, no_slurm, "train.batch=6", "train.micro_batch=6", "data.size=[20,12]", **sizes)
    assert "20 x 12 pixels" in (tmp_path / "my points/report/index.html").read_text()
    assert "Launcher: mpirun, since no working sbatch" in log
    with open(tmp_path / "my points/report/table.csv") as table:
        points = {row["run"]: (int(row["batch"]), int(row["classes"])) for row in csv.DictReader(table)}
    assert points == {
        "strong-split-2": (6, 400),
        "weak-shared-2": (24, 400),
        "weak-split-2": (12, 400),
        "classes-shared-2": (24, 100),
        "classes-split-2": (12, 100),
    }
    assert "Not measured (strong-shared-2): The deck" in (tmp_path / "my points/report/index.html").read_text()
    assert "without size = 24" in scaling(
        tmp_path, no_slurm, "train.batch=6", "train.micro_batch=6", "data.size=24", status=2, **sizes
    )


def test_only_points_that_fit_the_gpus_are_queued(tmp_path):
    programs = {
        "sbatch": f'[ "$1" = --version ] || {{ echo "$SCALING_PART $*" >>{tmp_path}/queue; echo 7; }}',
        # A CUDA build differs, for this script, in the device that it plans for.
        "throng": f'[ "$1" != plan ] || set -- "$@" --device gpu; exec {shutil.which("throng")} "$@"',
    }
    # 20 million centres and their momentum are 9.5 GiB.
    job = {"MACHINE": "local", "DECK": "inputs/demo.toml", "CLASSES": 20_000_000, "CLASSES_PER_RANK": 20_000_000}
    log = scaling(tmp_path, programs, RANKS="1 16", MEMORY="8GiB", **job)
    assert "Launcher: sbatch" in log and "GPUs of 8GiB, with up to 4 a node" in log
    reasons = left_out(tmp_path)
    too_large = ["strong-shared-1", "weak-shared-1", "classes-shared-1", "classes-shared-16", "classes-split-16"]
    too_many_ranks = ["strong-shared-16", "strong-split-16"]
    assert sorted(reasons) == sorted(too_large + too_many_ranks)
    assert all(re.match(r"It does not fit on GPUs of 8GiB\. \w+", reasons[name]) for name in too_large)
    assert all("batch of 64 is 2 micro-batches of 32" in reasons[name] for name in too_many_ranks)
    points, report = (tmp_path / "queue").read_text().splitlines()
    assert points.startswith("16 ") and "--nodes=4" in points
    assert report.startswith("report ") and "--dependency=afterany:7 " in report

    assert "every point was left out" in scaling(tmp_path, programs, status=2, RANKS=1, MEMORY="8GiB", **job)
    assert "Did you mean" in scaling(tmp_path, programs, "head.sample_rat=1", status=2, RANKS=8, **job)
    assert len((tmp_path / "queue").read_text().splitlines()) == 2
