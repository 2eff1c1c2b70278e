"""A checkpoint is written while training goes on, in a few collectives, and only proven damage sets one aside."""

import errno
import json
import os
import random
import re
import shutil
import signal
import subprocess

import pytest
from devices import bit_for_bit, cpu_only
from harness import command, faults, refused, run, throng
from jobs import DECK, Job, arrays, checkpoints, losses, metrics, newest_step, small_data, survive_kills, training

BACKGROUND = "checkpoint.write=background"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("writing") / "data")


@pytest.fixture(scope="module")
def saved_twice(data):
    output = data.parent / "twice"
    throng(*training(data, output, "train.max_steps=4", "checkpoint.every_steps=2"))
    return output


@pytest.fixture
def stuck_disk(tmp_path, monkeypatch):
    """While the returned file exists, no checkpoint reaches the disk."""
    gate = tmp_path / "gate"
    gate.touch()
    for name, value in faults(call="fsync", file=".h5.partial", **{"while": gate}).items():
        monkeypatch.setenv(name, value)
    return gate


@pytest.mark.parametrize(("ranks", "recipe"), [(1, []), (3, ["layout.head_ranks=1", "optimizer.kind=adamw"])])
def test_both_ways_write_the_same_checkpoints(data, tmp_path, ranks, recipe):
    written = {}
    for way in "background", "blocking":
        keys = ["train.max_steps=6", "checkpoint.every_steps=2", f"checkpoint.write={way}", *recipe]
        result = throng(*training(data, tmp_path / way, *keys, "checkpoint.hints=striping_factor=2"), ranks=ranks)
        assert result["checkpoint_write"] == way
        assert min(result["checkpoint_seconds"], result["checkpoint_stall_seconds"]) > 0
        written[way] = [arrays(path) for path in checkpoints(tmp_path / way)]
    assert len(written["blocking"]) == 3
    assert written["background"] == written["blocking"]


@bit_for_bit
def test_training_and_reading_go_on_during_a_write_and_a_stop_waits_for_it(data, tmp_path, stuck_disk):
    output = tmp_path / "run"
    with Job(training(data, output, BACKGROUND, "checkpoint.every_steps=30")) as job:
        # That is two epochs, each of several windows, and then the next checkpoint has to wait.
        job.wait_until(lambda: len(metrics(output)) == 60)
        assert not checkpoints(output)
        job.send(1, signal.SIGTERM)
        stuck_disk.unlink()
        assert job.status() == 75, job.said()
    assert [path.stem[-2:] for path in checkpoints(output)] == ["30", "60", "61"]
    assert not any(output.glob("*.partial"))
    unbroken = throng(*training(data, tmp_path / "plain", "train.max_steps=30"), ranks=2)
    assert arrays(checkpoints(output)[0]) == arrays(unbroken["checkpoint"])


def test_a_write_that_never_ends_is_found_by_the_watchdog(data, tmp_path, stuck_disk):
    keys = [BACKGROUND, "checkpoint.every_steps=2", "watchdog.timeout_s=2", "watchdog.slow_factor=3"]
    assert "checkpoint" in refused(*training(data, tmp_path / "run", *keys), status=1).partition("error: ")[2]
    assert len(metrics(tmp_path / "run")) == 4


def test_a_failure_in_the_background_ends_the_job_with_its_cause(data, saved_twice, tmp_path):
    output = shutil.copytree(saved_twice, tmp_path / "run")
    full = faults(call="pwrite", file=".h5.partial", errno=errno.ENOSPC, rank=1)
    said = refused(*training(data, output, BACKGROUND, "checkpoint.every_steps=5"), ranks=2, status=1, env=full)
    assert re.search(r"error: .*rank 1 .*cannot write .*00000005\.h5\.partial: No space left on device", said), said
    assert [path.name for path in sorted(output.glob("checkpoint-*"))] == [
        path.name for path in checkpoints(saved_twice)
    ]


@bit_for_bit
def test_kills_during_background_writes_leave_a_run_that_resumes_exactly(data, tmp_path):
    survive_kills(data, tmp_path, ["checkpoint", "step", "checkpoint"], random.Random(2), "background")


def test_the_copy_is_planned_and_made_only_where_it_fits(data):
    def plan(*options, device="cpu"):
        job = [DECK, "data.classes=2000000", "data.train=absent"]
        return throng("plan", *job, "--ranks", 2, "--device", device, *options)

    blocking = plan("checkpoint.write=blocking")
    roomy = plan("--host-memory", "64GiB")
    head_bytes = 1000000 * (2 * 16 * 4 + 4 + 32)  # centre, momentum, idle step, and what is allowed for a name
    assert roomy["checkpoint_copy_bytes"] == pytest.approx([head_bytes] * 2, rel=1e-3)
    assert roomy["parts"][0]["checkpoint copy"] == roomy["checkpoint_copy_bytes"][0]
    barely = ["--host-memory", f"{blocking['node_host_bytes'][0] // 1024 + 1}KiB"]
    tight = plan(*barely)
    assert (tight["fits"], tight["peak_bytes"], tight["checkpoint_copy_bytes"]) == (
        True,
        blocking["peak_bytes"],
        [0, 0],
    )
    assert not plan(*barely, BACKGROUND)["fits"]
    on_gpus = [plan(f"checkpoint.write={way}", device="gpu") for way in ("auto", "blocking")]
    assert on_gpus[0]["peak_bytes"] == on_gpus[1]["peak_bytes"]
    assert on_gpus[0]["node_host_bytes"][0] > on_gpus[1]["node_host_bytes"][0] + 1.5 * head_bytes


@cpu_only("a GPU's peak does not hold the copy, which is in host memory")
def test_a_job_says_how_it_writes_and_its_plan_holds_the_copy(tmp_path):
    throng("synth", "--classes", 50000, "--images", 32, "--size", 16, "--out", tmp_path / "data")
    keys = ["backbone.embedding=512", "head.sample_rate=0.001", "train.max_steps=2"]
    done = run(*training(tmp_path / "data", tmp_path / "run", *keys), "--json")
    assert re.search(r"written in the background, from a copy of 19\d(\.\d+)? MiB", done.stderr), done.stderr
    result = json.loads(done.stdout)
    assert result["planned_bytes"] == pytest.approx(result["peak_bytes"], rel=0.1)


def test_a_malformed_hint_is_refused_before_any_step(data, tmp_path):
    for hints in "striping_factor", "k" * 300 + "=1":
        assert "checkpoint.hints" in refused(*training(data, tmp_path, f"checkpoint.hints={hints}"))
    assert not metrics(tmp_path)


def messages(arguments, folder):
    """How many messages rank 0 sends to rank 1, by Open MPI's monitoring, which sees HDF5's and MPI-IO's too.

    Between two ranks a small collective is one message each way.
    """
    monitoring = {"enable": "1", "enable_output": "3", "filename": str(folder / "counts")}
    settings = {f"OMPI_MCA_pml_monitoring_{key}": value for key, value in monitoring.items()}
    throng(*arguments, ranks=2, env={**settings, "OMPI_MCA_pml": "ob1,monitoring"})
    lines = (folder / "counts.0.prof").read_text()
    return sum(int(count) for count in re.findall(r"^[EI]\t0\t1\t\d+ bytes\t(\d+) msgs sent", lines, re.MULTILINE))


def test_a_checkpoint_takes_a_handful_of_collectives_for_any_number_of_arrays(data, tmp_path):
    cost, stored = {}, {}
    for depth in 1, 20:
        counts = []
        for every in 0, 1:
            output = tmp_path / f"{depth}-{every}"
            keys = [f"backbone.depths=[{depth},{depth}]", "train.max_steps=3", f"checkpoint.every_steps={every}"]
            counts.append(messages(training(data, output, *keys, BACKGROUND), tmp_path))
        cost[depth], stored[depth] = (counts[1] - counts[0]) / 2, len(arrays(checkpoints(output)[-1]))
    assert stored[20] > 10 * stored[1] > 1000
    assert cost == {1: 5, 20: 5}


@pytest.mark.parametrize(
    ("ranks", "fault"),
    [
        (1, {"errno": errno.EIO}),
        (1, {"errno": errno.ESTALE, "number": 0}),  # as the file is opened
        (1, {"errno": errno.EIO, "number": 40}),  # among its arrays
        (2, {"errno": errno.ESTALE, "rank": 1}),
    ],
)
def test_a_read_error_is_not_taken_for_damage(data, saved_twice, tmp_path, ranks, fault):
    output = shutil.copytree(saved_twice, tmp_path / "run")
    troubled = faults(call="pread", file="00000004.h5", **fault)
    said = refused(*training(data, output, "train.max_steps=5"), ranks=ranks, status=1, env=troubled)
    assert os.strerror(fault["errno"]) in said
    assert (newest_step(output), losses(output)) == (4, losses(saved_twice))


def test_a_checkpoint_without_read_permission_stays(data, saved_twice, tmp_path):
    output = shutil.copytree(saved_twice, tmp_path / "run")
    checkpoints(output)[-1].chmod(0)
    job = training(data, output, "train.max_steps=5")
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = subprocess.run([*as_a_user, *command(*job)], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert "00000004.h5: Permission denied" in done.stderr
    checkpoints(output)[-1].chmod(0o644)
    assert throng(*job)["resumed_from"] == 4
