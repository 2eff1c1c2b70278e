"""Several centres for each class: on any ranks, through checkpoints and exports, and where they start."""

import shutil

import h5py
import numpy as np
import pytest
from devices import bit_for_bit
from harness import refused, run, throng
from jobs import DECK, arrays, checkpoints, losses, small_data, training

THREE = "head.sub_centres=3"
GENTLE = ["optimizer.lr=0.001", "optimizer.clip=0"]
STANDING_STILL = ["optimizer.lr=0", "backbone.freeze_norm_stats=true", "train.max_steps=1"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("sub_centres") / "data")


@pytest.fixture(scope="module")
def trained(data):
    """Four steps on one rank, with a checkpoint of the second too."""
    output = data.parent / "three"
    throng(*training(data, output, THREE, *GENTLE, "train.max_steps=4", "checkpoint.every_steps=2"))
    return output


@pytest.fixture
def halfway(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    checkpoints(folder)[-1].unlink()
    return folder


def present(run_folder, array="centres"):
    """[classes, sub-centres, dimensions], caught up with the newest checkpoint's step."""
    with h5py.File(checkpoints(run_folder)[-1]) as file:
        shape = (len(file["head/centres"]), -1, 16)
        idle = file["head/idle_table"][:][file["head/idle_since"][:]].reshape(*shape[:2], 2, 2)
        of_weights, of_momentum = np.split(idle[:, :, int(array == "momentum")], 2, axis=-1)
        weights, momentum = (file[f"head/{name}"][:].reshape(shape) for name in ("centres", "momentum"))
    return of_weights * weights + of_momentum * momentum


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def assert_near_and_apart(centres):
    """Each class's centres are as long as its first, near it, and different."""
    lengths = np.linalg.norm(centres, axis=-1)
    np.testing.assert_allclose(lengths / lengths[:, :1], 1, rtol=1e-5)
    cosines = unit(centres) @ unit(centres).transpose(0, 2, 1)
    assert cosines[:, 0].min() > 0.95
    assert np.triu(cosines, 1).max() < 0.995


@bit_for_bit
def test_a_resume_repeats_the_run(data, trained, halfway):
    resumed = throng(*training(data, halfway, THREE, *GENTLE, "train.max_steps=4"))
    assert resumed["resumed_from"] == 2
    assert arrays(resumed["checkpoint"]) == arrays(checkpoints(trained)[-1])


def test_other_ranks_and_layouts_go_on_alike(data, trained, halfway):
    throng(*training(data, halfway, THREE, *GENTLE, "train.max_steps=4", "layout.head_ranks=2"), ranks=3)
    np.testing.assert_allclose(losses(halfway), losses(trained), atol=1e-4)
    np.testing.assert_allclose(present(halfway), present(trained), atol=1e-5)


def test_export_and_inspect_give_every_centre(trained, tmp_path):
    assert throng("inspect", trained, "--verify")["sub_centres"] == 3
    assert throng("export", "--model", trained, "--centres", tmp_path / "c.h5")["classes"] == 41
    with h5py.File(tmp_path / "c.h5") as file:
        np.testing.assert_allclose(file["embeddings"][:], present(trained).reshape(123, 16), rtol=1e-5, atol=1e-9)
        assert file["labels"][:].tolist() == [row // 3 for row in range(123)]
        assert file["names"][:].tolist() == np.repeat(file["class_names"][:], 3).tolist()


def test_from_the_data_the_first_starts_at_the_mean_and_the_others_beside_it(data, trained, tmp_path):
    keys = [*STANDING_STILL, f"backbone.init={trained}", "head.init=data"]
    throng(*training(data, tmp_path / "one", *keys))
    throng(*training(data, tmp_path / "three", *keys, THREE), ranks=2)
    centres = present(tmp_path / "three")
    np.testing.assert_allclose(centres[:, :1], present(tmp_path / "one"), atol=1e-6)
    assert_near_and_apart(centres)

    # A head with one centre a class gets two more, and on a resume it has to be asked.
    grown = training(data, tmp_path / "one", *keys, THREE, "train.max_steps=2")
    assert "head.sub_centres was 1 and is now 3" in refused(*grown)
    assert "goes from 1 to 3 centres" in run(*grown, "--accept-changes", ranks=2).stderr
    np.testing.assert_allclose(present(tmp_path / "one"), centres, atol=1e-6)


def test_kept_classes_keep_all_their_centres_among_new_ones(trained, tmp_path):
    throng("synth", "--classes", 44, "--images", 132, "--size", 16, "--out", tmp_path / "more")
    keys = [*STANDING_STILL, f"backbone.init={trained}", f"head.init={trained}", "head.sub_centres=4"]
    result = throng(*training(tmp_path / "more", tmp_path / "run", *keys), ranks=2)
    assert result["centres"] == {"kept": 41, "added": 3, "dropped": 0}
    before, after = present(trained), present(tmp_path / "run")
    np.testing.assert_allclose(after[:41, :3], before, rtol=1e-5, atol=1e-9)
    assert_near_and_apart(after[:41, [0, 3]])
    assert_near_and_apart(after[41:])


def test_fewer_centres_are_not_guessed_from_more(data, trained, halfway, tmp_path):
    reason = "it has 3 centres a class where head.sub_centres is now 1"
    assert reason in refused(*training(data, tmp_path / "new", f"head.init={trained}"))
    said = run(*training(data, halfway, "train.max_steps=3", "--accept-changes")).stderr
    assert reason in said
    assert "0 kept, 41 added at the mean embeddings" in said
    assert present(halfway).shape == (41, 1, 16)


def test_the_plan_counts_every_centre():
    keys = ["plan", DECK, "data.classes=1000000", "backbone.embedding=512", "--memory", "8GiB"]
    one, three = throng(*keys), throng(*keys, THREE)
    assert three["class_limit"] == pytest.approx(one["class_limit"] / 3, rel=0.02)
