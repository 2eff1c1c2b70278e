"""Training on the simulated GPU, which takes a GPU's path through the program, beside training on the CPU."""

import subprocess

import numpy as np
import pytest
from devices import is_cuda_build
from harness import refused, run, throng
from jobs import DECK, arrays, losses, small_data, training

pytestmark = pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")

CPU = {"THRONG_DEVICE": "cpu"}
SIMULATED = {"THRONG_DEVICE": "simulated"}
# Rounding differences stay small under these, and no clipping hides a gradient that is off by a factor.
GENTLE = ["optimizer.lr=0.001", "optimizer.warmup_epochs=0", "optimizer.clip=0", "head.norm_mean=4", "head.norm_std=1"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("simulated") / "data")


def embeddings(run_folder, data):
    throng("embed", "--model", run_folder, "--data", data, "--out", run_folder / "e.npy", env=CPU)
    return np.load(run_folder / "e.npy")


@pytest.fixture(scope="module")
def on_cpu(data):
    folder = data.with_name("on_cpu")
    result = throng(*training(data, folder, *GENTLE, "train.max_steps=4"), env=CPU)
    assert (result["device"], result["graphs"], result["launches_per_step"]) == ("cpu", False, None)
    return losses(folder), embeddings(folder, data)


def assert_as_on_cpu(folder, data, on_cpu):
    np.testing.assert_allclose(losses(folder), on_cpu[0], rtol=1e-4)
    np.testing.assert_allclose(embeddings(folder, data), on_cpu[1], atol=3e-3)


@pytest.mark.parametrize(("ranks", "head_ranks"), [(1, 0), (3, 0), (4, 2)])
def test_both_layouts_train_as_the_cpu_does(ranks, head_ranks, data, on_cpu, tmp_path):
    keys = [*GENTLE, "train.max_steps=4", f"layout.head_ranks={head_ranks}"]
    result = throng(*training(data, tmp_path, *keys), ranks=ranks, env=SIMULATED)
    assert (result["device"], result["graphs"], result["machine"]["gpu"]) == ("simulated", True, False)
    assert_as_on_cpu(tmp_path, data, on_cpu)


def test_synchronised_batch_norm_trains_as_one_micro_batch_does_on_the_cpu(data, tmp_path):
    keys = [*GENTLE, "train.max_steps=4"]
    throng(*training(data, tmp_path / "cpu", *keys, "train.micro_batch=16"), env=CPU)
    throng(*training(data, tmp_path / "gpu", *keys, "backbone.sync_batch_norm=true"), ranks=2, env=SIMULATED)
    np.testing.assert_allclose(losses(tmp_path / "gpu"), losses(tmp_path / "cpu"), rtol=1e-4)


@pytest.mark.parametrize(("first", "second"), [(CPU, SIMULATED), (SIMULATED, CPU)], ids=["onto", "from"])
def test_a_run_moves_between_the_cpu_and_the_device(first, second, data, on_cpu, tmp_path):
    throng(*training(data, tmp_path, *GENTLE, "train.max_steps=2"), env=first)
    assert throng(*training(data, tmp_path, *GENTLE, "train.max_steps=4"), ranks=2, env=second)["resumed_from"] == 2
    assert_as_on_cpu(tmp_path, data, on_cpu)


@pytest.mark.parametrize(
    ("layout", "way"), [("layout.head_ranks=0", "background"), ("layout.head_ranks=1", "blocking")]
)
def test_replays_and_a_resume_equal_plain_steps_bit_for_bit(layout, way, data, tmp_path):
    """16 steps pass the end of an epoch, and checkpoints come between replays."""
    keys = [layout, f"checkpoint.write={way}", "checkpoint.every_steps=4", "backbone.dropout=0.2"]

    def train(name, *more):
        return throng(*training(data, tmp_path / name, *keys, *more), ranks=2, env=SIMULATED)

    plain = train("plain", "train.max_steps=16", "train.graphs=false")
    train("replayed", "train.max_steps=6")
    replayed = train("replayed", "train.max_steps=16")
    assert (plain["graphs"], replayed["graphs"], replayed["resumed_from"]) == (False, True, 6)
    assert losses(tmp_path / "replayed") == losses(tmp_path / "plain")
    assert arrays(replayed["checkpoint"]) == arrays(plain["checkpoint"])


def test_a_job_says_so_if_it_never_replayed(data, tmp_path):
    keys = ["train.max_steps=5", f"validation.retrieval=['{data}']"]
    for name, every, warns in ("often", 1, True), ("seldom", 4, False):
        said = run(*training(data, tmp_path / name, *keys, f"validation.every_steps={every}"), env=SIMULATED).stderr
        assert ("replayed no step" in said) == warns


def test_its_times_are_neither_reported_nor_planned_from(data, tmp_path):
    throng(*training(data, tmp_path / "run", "train.max_steps=5"), env=SIMULATED)
    assert "ran on the simulated GPU" in refused("plan", DECK, f"data.train={data}", "--measured", tmp_path / "run")
    subprocess.run(["throng-report", tmp_path / "run", "--out", tmp_path / "report"], check=True)
    assert "since they are the simulated GPU" in (tmp_path / "report/index.html").read_text()
    assert "Time by phase" not in (tmp_path / "report/index.html").read_text()


def test_selftest_passes_with_its_check_of_graphs(tmp_path):
    done = run("selftest", ranks=2, cwd=tmp_path, env=SIMULATED)
    assert done.stdout.count("ok     graphs") == 2
    assert "simulated GPU" in done.stderr
    assert "capture" not in done.stderr
    assert "NVLink" not in done.stderr


@pytest.mark.parametrize("choice", ["cuda", "simulate"])
def test_a_device_that_the_build_lacks_is_refused(choice, data, tmp_path):
    said = refused(*training(data, tmp_path), ranks=2, env={"THRONG_DEVICE": choice})
    assert said.count(f'THRONG_DEVICE is "{choice}"') == 1
    assert "cpu or simulated" in said
    assert not list(tmp_path.iterdir())
