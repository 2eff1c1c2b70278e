"""The shipped job scripts on a real Slurm of two nodes. .ci/slurm installs it and runs these."""

import json
import os
import pickle
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import throng
from jobs import arrays, checkpoints, losses, metrics, training, wait_until
from slurm import TWO_TASKS


@pytest.fixture(scope="module")
def pairs(folders):
    people = [sorted(person.iterdir()) for person in sorted(folders.iterdir())]
    images, same = [], []
    for person, other in zip(people[:20], people[20:], strict=False):
        images += [path.read_bytes() for path in (person[0], person[1], person[0], other[0])]
        same += [True, False]
    path = folders.parent / "pairs.bin"
    path.write_bytes(pickle.dumps((images, same)))
    return path


def test_the_whole_job_goes_through_a_signal_a_requeue_and_a_resume(cluster, folders, pairs, packed, tmp_path):
    output, steps = tmp_path / "my run", "train.max_steps=300"
    job = cluster.submit("webface42m", steps, DATA=folders, OUTPUT=output, PAIRS=pairs.parent, RETRIEVAL=packed)
    wait_until(lambda: metrics(output) or cluster.has_ended(job), every_s=0.1)
    assert metrics(output), cluster.log(job)
    # Held still, so that the run cannot finish before the signal arrives.
    first_rank = int(next(output.glob("lock.*")).read_text().split()[1])
    os.kill(first_rank, signal.SIGSTOP)
    cluster.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: re.search(r"ShdPnd:\s*0*[1-9a-f]", Path(f"/proc/{first_rank}/status").read_text()))
    os.kill(first_rank, signal.SIGCONT)

    log = cluster.finish(job, restarts=1)
    assert (log.count("Packing"), log.count("Resumed from")) == (1, 1), log
    summary = json.loads((output / "summary.json").read_text())
    assert [rank["host"] for rank in summary["ranks"]] == ["n1", "n2"]
    unbroken = throng(*training(output / "packed", tmp_path / "unbroken", steps), ranks=2, env={"OMP_NUM_THREADS": "1"})
    assert arrays(checkpoints(output)[-1]) == arrays(unbroken["checkpoint"])
    assert losses(output) == losses(tmp_path / "unbroken")
    results = output / "results/checkpoint-00000300"
    assert sorted(path.suffix for path in results.glob("model.*")) == [".onnx", ".pt", ".safetensors"]
    assert json.loads(next(results.glob("verify-pairs-*.json")).read_text())["pairs"] == 40
    assert json.loads(next(results.glob("retrieve-packed-*.json")).read_text())["query_to_gallery"]["R@1"] > 0


@pytest.mark.parametrize(
    ("script", "options", "variables"),
    [
        ("webface42m", TWO_TASKS, {"HEAD_NODES": 1}),
        ("heterogeneous", ["--nodes=1", "--ntasks-per-node=1", ":", "--nodes=1", "--ntasks-per-node=1"], {}),
    ],
)
def test_one_node_is_the_heads(cluster, packed, tmp_path, script, options, variables):
    job = cluster.submit(
        script, "train.max_steps=3", options=options, DATA=packed, OUTPUT=tmp_path / "run", **variables
    )
    assert "Backbone on rank 0, head on rank 1" in cluster.finish(job)
    throng(*training(packed, tmp_path / "alone", "train.max_steps=3"))
    np.testing.assert_allclose(losses(tmp_path / "run"), losses(tmp_path / "alone"), rtol=1e-4)


def machine_file(folder, train):
    """A machine whose `throng train` is the shell command `train` on the first task, and which does nothing else."""
    (folder / "throng").write_text(f'#!/bin/sh\n[ "$1 $SLURM_PROCID" != "train 0" ] || {{ sleep 2; {train}; }}\n')
    (folder / "throng").chmod(0o755)
    (folder / "machine.sh").write_text(f"PATH={folder}:$PATH\n")
    return folder / "machine.sh"


def test_a_job_that_gets_nowhere_is_not_requeued_for_ever(cluster, packed, tmp_path):
    machine = machine_file(tmp_path, "exit 75")
    job = cluster.submit("webface42m", DATA=packed, OUTPUT=tmp_path / "run", MACHINE=machine, IDLE_ATTEMPTS=2)
    assert "2 attempts in a row made no progress" in cluster.finish(job, status=1, restarts=1)


def test_a_failure_is_tried_again_only_after_progress(cluster, packed, tmp_path):
    machine = machine_file(tmp_path, f"touch {tmp_path}/run/checkpoint-00000005.h5; exit 1")
    job = cluster.submit("webface42m", DATA=packed, OUTPUT=tmp_path / "run", MACHINE=machine)
    assert cluster.finish(job, status=1, restarts=1).count("train failed with status 1") == 2


def test_a_cancelled_job_stays_cancelled(cluster, packed, tmp_path):
    job = cluster.submit("webface42m", DATA=packed, OUTPUT=tmp_path)
    wait_until(lambda: metrics(tmp_path))
    cluster.run("scancel", job)
    wait_until(lambda: cluster.has_ended(job), every_s=0.3)
    assert re.search(r"JobState=CANCELLED.*Restarts=0", cluster.run("scontrol", "show", "job", job).stdout, re.DOTALL)


def test_a_wrong_deck_ends_the_job_before_the_packing(cluster, folders, tmp_path):
    job = cluster.submit("webface42m", "head.sample_rat=0.1", DATA=folders, OUTPUT=tmp_path)
    assert "Did you mean head.sample_rate?" in cluster.finish(job, status=2)
    assert not (tmp_path / "packed").exists()


def test_the_wrong_mpi_plugin_is_refused(cluster, packed, tmp_path):
    job = cluster.submit("selftest", OUTPUT=tmp_path, THRONG_SRUN_OPTIONS="--mpi=none")
    assert "world of one" in cluster.finish(job, status=2)
