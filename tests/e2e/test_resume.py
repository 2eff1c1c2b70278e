"""The same command resumes, on any ranks, and only the same run."""

import json
import shutil

import numpy as np
import pytest
from devices import bit_for_bit
from harness import ROOT, refused, run, throng
from jobs import arrays, checkpoints, header, losses, small_data, training


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("resume") / "data")


@pytest.fixture(scope="module")
def saved_on_four(data):
    output = data.parent / "four"
    throng(*training(data, output, "train.max_steps=12", "checkpoint.every_steps=10"), ranks=4)
    return output


@pytest.fixture
def copy_of_run(saved_on_four, tmp_path):
    return shutil.copytree(saved_on_four, tmp_path / "run")


@pytest.mark.parametrize(
    ("ranks", "recipe"),
    [
        (2, []),
        (2, ["train.precision=bf16", "backbone.products=native"]),  # which reads a 16-bit copy of the weights
        (3, ["layout.head_ranks=1", "train.precision=bf16", "head.state=bf16", "backbone.dropout=0.2"]),
        (1, ["optimizer.kind=adamw", "train.precision=fp16"]),
    ],
)
@bit_for_bit
def test_twenty_steps_equal_ten_and_ten_bit_for_bit(data, tmp_path, ranks, recipe):
    whole = throng(*training(data, tmp_path / "whole", "train.max_steps=20", *recipe), ranks=ranks)
    throng(*training(data, tmp_path / "parts", "train.max_steps=10", *recipe), ranks=ranks)
    parts = throng(*training(data, tmp_path / "parts", "train.max_steps=20", *recipe), ranks=ranks)
    assert (whole["resumed_from"], parts["resumed_from"], parts["step"]) == (0, 10, 20)
    assert arrays(parts["checkpoint"]) == arrays(whole["checkpoint"])
    assert header(parts["checkpoint"])["loss_scale"] == header(whole["checkpoint"])["loss_scale"]
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")
    assert [step for step, _ in losses(tmp_path / "parts")] == list(range(1, 21))


@pytest.mark.parametrize(("ranks", "head_ranks"), [(3, 0), (1, 0), (3, 1)])
def test_a_run_saved_on_four_ranks_goes_on_with_others(data, saved_on_four, copy_of_run, ranks, head_ranks):
    checkpoints(copy_of_run)[-1].unlink()
    result = throng(*training(data, copy_of_run, "train.max_steps=12", f"layout.head_ranks={head_ranks}"), ranks=ranks)
    assert result["resumed_from"] == 10
    np.testing.assert_allclose(losses(copy_of_run), losses(saved_on_four), rtol=1e-4)


def test_the_state_is_restored_identically_on_other_ranks(data, tmp_path):
    """A job that only makes up for a validation writes back exactly what it read."""
    first = tmp_path / "first"
    keys = ["train.max_steps=4", f"validation.classification=['{data}']"]
    throng(*training(data, first, *keys, "train.max_steps=3"), ranks=4)
    run(*training(data, first, *keys, "checkpoint.wall_minutes=0.001"), ranks=4, status=75)
    saved = checkpoints(first)[-1]
    assert header(saved)["validation_owed"]
    for ranks, head_ranks in (3, 0), (1, 0), (3, 1):
        output = shutil.copytree(first, tmp_path / f"{ranks}-{head_ranks}")
        result = throng(*training(data, output, *keys, f"layout.head_ranks={head_ranks}"), ranks=ranks)
        assert (result["resumed_from"], result["step"]) == (4, 4)
        assert not header(result["checkpoint"])["validation_owed"]
        assert arrays(result["checkpoint"]) == arrays(saved)


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(data, copy_of_run):
    newest = checkpoints(copy_of_run)[-1]
    content = bytearray(newest.read_bytes())
    centres = arrays(newest)["head/centres"]
    content[content.index(centres) + len(centres) - 1] ^= 1  # in the last rank's rows
    newest.write_bytes(content)
    done = run(*training(data, copy_of_run, "train.max_steps=13"), "--json", ranks=2)
    assert json.loads(done.stdout)["resumed_from"] == 10
    assert done.stderr.count(f'{newest} is damaged: "head/centres"') == 1
    assert [step for step, _ in losses(copy_of_run)] == list(range(1, 14))


def test_another_run_is_refused_by_name_and_leaves_the_folder_alone(copy_of_run, tmp_path):
    other = tmp_path / "other"
    throng("synth", "--classes", 30, "--images", 220, "--size", 16, "--out", other)
    kept = {path: path.read_bytes() for path in copy_of_run.iterdir() if path.is_file()}
    changed = training(other, copy_of_run, "train.max_steps=14", "head.m=0.3")
    said = refused(*changed, ranks=2)
    assert said.count("head.m was 0.4 and is now 0.3") == 1
    assert "had 41 classes and now has 30" in said
    assert {path: path.read_bytes() for path in kept} == kept

    result = throng(*changed, "--accept-changes", ranks=2)
    assert (result["resumed_from"], result["step"]) == (12, 14)
    assert len(arrays(result["checkpoint"])["head/centres"]) == 30 * 16 * 4


# Version 2 is a data set's alone, which test_pack_captions.py reads.
CHECKPOINT_VERSIONS = sorted(run.parent for run in (ROOT / "tests/fixtures").glob("version-*/run"))


@pytest.mark.parametrize("version", CHECKPOINT_VERSIONS, ids=lambda path: path.name)
def test_the_files_of_every_format_version_still_resume(version, tmp_path):
    expected = json.loads((version / "expected.json").read_text())
    output = shutil.copytree(version / "run", tmp_path / "run")
    deck = [output / "resolved.toml", f"data.train={version / 'data'}", f"output={output}"]
    result = throng("train", *deck, f"train.max_steps={expected['step']}")
    assert result["resumed_from"] == expected["step"] - 2
    assert result["loss"] == pytest.approx(expected["loss"], rel=1e-4)
