"""A data set or a checkpoint that was damaged after it was written."""

import shutil

import pytest
from harness import refused, run, throng
from jobs import arrays, checkpoints, small_data, training
from pictures import stored


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("damage") / "data")


@pytest.fixture
def data(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "data")


def flip_bit_within(path, content):
    changed = bytearray(path.read_bytes())
    changed[changed.index(content) + len(content) // 2] ^= 1
    path.write_bytes(changed)


def test_inspect_describes_and_verifies_a_data_set(whole):
    result = throng("inspect", whole, "--verify", ranks=2)
    assert (result["images"], result["classes"], result["verified"]) == (220, 41, True)


def test_a_damaged_image_is_named_or_replaced(data, tmp_path):
    _, sample = stored(data)[7]
    flip_bit_within(data / "shard-00000.h5", sample.image)
    named = f"shard-00000.h5, image 7 ({sample.name}) fails its checksum"
    assert named in refused("inspect", data, "--verify", ranks=2)
    assert named in refused(*training(data, tmp_path / "run", "train.max_steps=40"), ranks=2, status=1)
    assert named in run(*training(data, tmp_path / "run", "train.max_steps=40", "data.on_bad=replace"), ranks=2).stderr


@pytest.mark.parametrize("harm", [lambda shard: shard.unlink(), lambda shard: shard.write_bytes(b"\x89HDF")])
def test_a_lost_shard_is_named_before_any_step(data, tmp_path, harm):
    harm(data / "shard-00000.h5")
    for command in ["inspect", data], training(data, tmp_path / "run"):
        assert "shard-00000.h5, with images 0 to" in refused(*command, ranks=2)


def test_inspect_describes_and_verifies_a_checkpoint(whole, tmp_path):
    throng(*training(whole, tmp_path, "train.max_steps=3"))
    result = throng("inspect", tmp_path, "--verify")
    assert (result["step"], result["images"], result["classes"]) == (3, 220, 41)
    (checkpoint,) = checkpoints(tmp_path)
    flip_bit_within(checkpoint, arrays(checkpoint)["head/momentum"])
    assert "head/momentum" in refused("inspect", checkpoint, "--verify")
    assert "neither" in refused("inspect", tmp_path / "metrics.jsonl")
