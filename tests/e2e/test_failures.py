"""Signals, kills, stalls and full disks: none hangs, and none costs more than the steps since a checkpoint."""

import json
import random
import re
import resource
import shutil
import signal
import socket
import subprocess

import h5py
import pytest
from devices import bit_for_bit
from harness import command, refused, run, throng
from jobs import Job, checkpoints, heartbeats, metrics, newest_step, small_data, survive_kills, training

RANK_1 = rf"rank 1 \({re.escape(socket.gethostname())}\)"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("failures") / "data")


@pytest.mark.parametrize(("number", "rank", "head_ranks"), [(signal.SIGUSR1, 0, 0), (signal.SIGTERM, 1, 1)])
def test_a_signal_to_one_rank_stops_all_with_a_checkpoint(data, tmp_path, number, rank, head_ranks):
    with Job(training(data, tmp_path, f"layout.head_ranks={head_ranks}")) as job:
        job.wait_until(lambda: metrics(tmp_path))
        job.send(rank, number)
        assert job.status() == 75, job.said()
        assert f"received {number.name}" in job.said()
    assert newest_step(tmp_path) == metrics(tmp_path)[-1]["step"]
    assert not any(tmp_path.glob("lock.*"))


def test_a_wall_time_limit_stops_the_job_with_a_checkpoint(data, tmp_path):
    done = run(*training(data, tmp_path, "checkpoint.wall_minutes=0.04"), "--json", ranks=2, status=75)
    assert "time limit" in done.stderr
    assert newest_step(tmp_path) == json.loads(done.stdout)["step"] > 0


@bit_for_bit
def test_kills_lose_only_the_steps_since_a_checkpoint(data, tmp_path):
    survive_kills(data, tmp_path, ["step", "checkpoint", "start", "checkpoint"], random.Random(1))


def test_a_second_job_is_refused_and_the_first_goes_on(data, tmp_path):
    with Job(training(data, tmp_path, "log.every_steps=20"), ranks=1) as first:
        first.wait_until(lambda: metrics(tmp_path))
        assert f"in use by another job (process {first.pids()[0]}" in refused(*training(data, tmp_path))
        first.send(0, signal.SIGUSR1)
        assert first.status() == 75
    steps = [line["step"] for line in metrics(tmp_path)]
    assert steps == sorted(set(steps))


def test_a_rank_that_throws_ends_the_job_and_is_named(data, tmp_path):
    damaged = shutil.copytree(data, tmp_path / "data")
    with h5py.File(next(damaged.glob("shard-*.h5")), "r+") as shard:
        shard["bytes"][len(shard["bytes"]) // 2] ^= 0xFF
    with Job(training(damaged, tmp_path / "run")) as job:
        assert job.status() in (1, 2)
        assert re.search(r"error: rank \d \(.+\).*, reading: .*checksum", job.said()), job.said()


def test_a_frozen_rank_ends_the_job_and_is_named(data, tmp_path):
    # A limit this short would end a healthy job on a busy machine, if start-up did not get far longer.
    with Job(training(data, tmp_path, "watchdog.timeout_s=4", "watchdog.slow_factor=100"), ranks=3) as job:
        job.wait_until(lambda: re.findall(r"^rank 1 .* step [1-9]\d", heartbeats(tmp_path), re.MULTILINE))
        job.send(1, signal.SIGSTOP)
        assert job.status() == 1
        assert len(re.findall(rf"error: {RANK_1}, step \d+, \w+: stopped responding", job.said())) == 1, job.said()


def test_a_quota_that_cuts_a_checkpoint_short_keeps_the_last(data, tmp_path):
    with Job(training(data, tmp_path, "checkpoint.every_steps=3", "checkpoint.keep=1", "log.every_steps=1000")) as job:
        job.wait_until(lambda: checkpoints(tmp_path))
        for pid in job.pids().values():
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (20000, 20000))
        assert job.status() == 1
        assert re.search(r"error: .*checkpoint-\d+\.h5.*quota", job.said()), job.said()
    saved = newest_step(tmp_path)
    assert throng(*training(data, tmp_path, f"train.max_steps={saved + 1}"))["resumed_from"] == saved > 0


def test_a_full_disk_ends_the_job_and_keeps_the_last_checkpoint(data, tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    disk, kept = tmp_path / "disk", tmp_path / "kept"
    disk.mkdir()
    if subprocess.run([*private, 'mount -t tmpfs none "$0"', disk], capture_output=True).returncode != 0:
        pytest.skip("this user cannot mount a small disk")
    script = 'mount -t tmpfs -o size=500k none "$0"; kept=$1; shift; "$@"; status=$?; cp -r "$0" "$kept"; exit $status'
    job = command(
        *training(data, disk, "checkpoint.every_steps=1", "checkpoint.keep=0", "log.every_steps=1000"), ranks=2
    )
    as_root = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    done = subprocess.run([*private, script, disk, kept, *as_root, *job], capture_output=True, text=True, timeout=600)
    assert done.returncode == 1, done.stderr
    assert re.search(r"error: .*checkpoint-\d+\.h5.*space", done.stderr), done.stderr
    saved = newest_step(kept)
    assert throng(*training(data, kept, f"train.max_steps={saved + 1}"))["resumed_from"] == saved > 0


def test_tasks_that_each_start_alone_are_refused(data, tmp_path):
    said = refused(*training(data, tmp_path / "run"), env={"SLURM_STEP_NUM_TASKS": "8"})
    assert "world of one" in said
    assert "--mpi=pmix" in said
    assert not (tmp_path / "run").exists()
