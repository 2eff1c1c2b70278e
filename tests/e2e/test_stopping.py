"""A checkpoint comes whatever is running, and a run that diverges says so and can go on."""

import re
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
from harness import PATIENCE_S, command, refused, throng
from jobs import Job, arrays, checkpoints, metrics, newest_step, small_data, training, wait_until


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("stopping") / "data")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupt_stops_with_a_checkpoint(number, data, tmp_path):
    with Job(training(data, tmp_path)) as job:
        job.wait_until(lambda: metrics(tmp_path))
        job.send(1, number)
        assert job.status() == 75
    assert newest_step(tmp_path) == metrics(tmp_path)[-1]["step"]


def test_a_closed_log_stops_with_a_checkpoint(data, tmp_path, monkeypatch):
    monkeypatch.setenv("THRONG_PROGRESS", "bar")  # which writes often
    with subprocess.Popen(command(*training(data, tmp_path)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        wait_until(lambda: metrics(tmp_path))
        job.stdout.close()
        assert job.wait(PATIENCE_S) == 75
    assert newest_step(tmp_path) == metrics(tmp_path)[-1]["step"]


def test_the_last_validation_is_broken_off_and_made_up_for(data, tmp_path):
    throng("synth", "--classes", 2000, "--images", 12000, "--size", 16, "--out", tmp_path / "large")
    output = tmp_path / "run"
    args = training(data, output, "train.max_steps=2", "layout.head_ranks=1")
    args.append(f"validation.retrieval=['{tmp_path / 'large'}']")
    with Job(args) as job:
        job.wait_until(lambda: metrics(output))
        job.send(1, signal.SIGTERM)  # the head's rank, which has no part in the search
        assert job.status() == 75
        assert "validation was broken off" in job.said()
    assert newest_step(output) == 2
    assert "validation" not in metrics(output)[-1]

    trained = arrays(checkpoints(output)[-1])
    throng(*args, ranks=2)
    assert [line["step"] for line in metrics(output)] == [1, 2]
    assert metrics(output)[-1]["validation"]["large"]["queries"] == 12000
    assert arrays(output / "best.h5") == trained


def test_the_time_limit_does_not_wait_for_validation(data, tmp_path):
    args = training(data, tmp_path, "train.max_steps=1", f"validation.classification=['{data}']")
    assert "validation was broken off" in refused(*args, "checkpoint.wall_minutes=0.001", ranks=2, status=75)
    assert newest_step(tmp_path) == 1
    assert "data" in throng(*args)["validation"]


@pytest.mark.parametrize("last_step", [5, 6, 100])
def test_a_diverged_run_fails_and_its_good_checkpoint_resumes(last_step, data, tmp_path):
    keys = ["optimizer.clip=0", "optimizer.schedule=constant", "checkpoint.every_steps=1", "checkpoint.keep=1"]
    throng(*training(data, tmp_path, *keys, "train.max_steps=4"))
    wild = ["optimizer.lr=1e30", f"train.max_steps={last_step}", "--accept-changes"]
    said = refused(*training(data, tmp_path, *keys, *wild), ranks=2, status=1)
    (good,) = re.findall(r"the run has diverged.*The last good checkpoint is (\S+)\. ", said)
    assert good == str(checkpoints(tmp_path)[-1])

    result = throng(*training(data, tmp_path, *keys, "train.max_steps=8", "--accept-changes"))
    assert (result["resumed_from"], result["step"]) == (4, 8)
    assert not any(line["skipped"] for line in metrics(tmp_path))


def test_a_checkpoint_whose_validation_overflowed_is_not_called_good(data, tmp_path):
    keys = ["optimizer.lr=1000", "optimizer.weight_decay=0.1", "optimizer.clip=0", "optimizer.schedule=constant"]
    keys += ["checkpoint.every_steps=1", "validation.every_steps=1", f"validation.retrieval=['{data}']"]
    said = refused(*training(data, tmp_path, *keys, "train.max_steps=100"), status=1)
    assert "the validation's embeddings are not finite" in said
    overflowed = [line["step"] for line in metrics(tmp_path) if line.get("validation") == {"data": None}]
    assert len(overflowed) > 1
    assert newest_step(tmp_path) < overflowed[0]


@pytest.mark.parametrize("head", ["head.state=fp32", "head.state=bf16", "layout.head_ranks=1"])
def test_a_last_step_that_blows_up_only_the_centres_fails(head, data, tmp_path):
    args = training(data, tmp_path, "optimizer.head_lr_factor=1e45", "train.max_steps=1", head)
    assert "step 1 has blown the weights up" in refused(*args, ranks=2, status=1)
    assert not checkpoints(tmp_path)


def test_a_run_folder_that_has_gone_is_named(data, tmp_path):
    with Job(training(data, tmp_path / "run")) as job:
        job.wait_until(lambda: metrics(tmp_path / "run"))
        shutil.move(tmp_path / "run", tmp_path / "moved")
        job.send(0, signal.SIGUSR1)
        assert job.status() == 1
        assert "has gone" in job.said()


def test_a_checkpoint_whose_index_is_damaged_is_called_so(data, tmp_path):
    path = throng(*training(data, tmp_path, "train.max_steps=1"))["checkpoint"]
    with h5py.File(path) as file:
        address = h5py.h5o.get_info(file["header"].id).addr
    np.memmap(path, np.uint8)[address : address + 8] = 0xFF
    assert "is damaged" in refused("inspect", path)
