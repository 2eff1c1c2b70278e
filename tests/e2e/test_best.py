"""Validation sets may change on a resume, and only scores on the same sets are compared."""

import json
import shutil

import pytest
from harness import ROOT, run, throng
from jobs import checkpoints, metrics, small_data, training

CHANGED = "the validation sets have changed"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("best") / "data")


def test_a_best_score_counts_only_on_the_same_sets(data, tmp_path):
    output = tmp_path / "run"
    throng("synth", "--classes", 2, "--images", 12, "--size", 16, "--out", tmp_path / "easy")
    shutil.copytree(tmp_path / "easy", tmp_path / "moved")

    def train_to(step, *sets, ranks=1):
        """Returns the log, and the step and score that the run now takes for its best."""
        keys = [f"train.max_steps={step}", "checkpoint.keep=1", f"validation.retrieval={list(sets)}"]
        said = run(*training(data, output, *keys), cwd=tmp_path, ranks=ranks).stderr
        best = throng("inspect", output)["best"]
        link = output / "best.h5"
        assert (link.readlink().name if link.is_symlink() else 0) == (
            best["step"] and f"checkpoint-{best['step']:08}.h5"
        )
        return said, (best["step"], best["score"])

    train_to(1)
    said, (first, high) = train_to(2, "easy")
    assert [line["score"] for line in metrics(output)].index(high) + 1 == first  # the resumed step competes too
    assert CHANGED not in said
    for spelling in "./easy/", "moved":
        said, best = train_to(2, spelling)
        assert best == (first, high)
        assert CHANGED not in said

    said, (second, low) = train_to(3, str(data), ranks=2)
    scores = {line["step"]: line["validation"]["data"]["R@1"] for line in metrics(output)[1:]}
    assert second == max(scores, key=scores.get)
    assert low == scores[second] < high
    assert said.count(CHANGED) == 1

    said, best = train_to(4)
    assert best == (0, None)
    assert CHANGED in said
    winners = [link.resolve() for link in sorted(output.glob("earlier-best-*.h5"))]
    assert [path.name for path in winners] == [f"checkpoint-{step:08}.h5" for step in sorted({first, second})]
    assert checkpoints(output)[:-1] == winners


def test_a_run_of_the_first_release_takes_a_validation_set(tmp_path):
    version = ROOT / "tests/fixtures/version-1"
    expected = json.loads((version / "expected.json").read_text())
    output = shutil.copytree(version / "run", tmp_path / "run")
    keys = [f"data.train={version / 'data'}", f"output={output}", f"validation.retrieval=['{version / 'data'}']"]
    result = throng(
        "train", output / "resolved.toml", *keys, "validation.every_steps=1000", f"train.max_steps={expected['step']}"
    )
    assert result["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    scores = {line["step"]: line["score"] for line in metrics(output) if "score" in line}
    assert len(scores) == 2  # of the resumed step and the last
    assert (output / "best.h5").resolve().name == f"checkpoint-{max(scores, key=scores.get):08}.h5"
