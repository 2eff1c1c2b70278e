"""One run on any ranks, and what is refused before it starts."""

import math
import re

import numpy as np
import pytest
from devices import is_peak_of_small_job
from harness import ROOT, SHARED, refused, run, throng
from jobs import arrays, checkpoints, losses, metrics, small_data, training

INVARIANCE = [
    "train.precision=fp32",
    "optimizer.lr=0.001",
    "optimizer.warmup_epochs=0",
    "optimizer.clip=0",
    "train.max_steps=4",
]
SETTLED_ADAFACE = ["head.margin=adaface", "head.norm_mean=11", "head.norm_std=1"]
LAYOUTS = [(2, 0), (3, 0), (4, 0), (3, 1), (4, 2), (5, 3)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("training") / "data")


def outcome(job, data, output, ranks, *overrides):
    """The losses of the invariance check, and the final model's embeddings of `data`."""
    throng(*job, f"output={output}", *INVARIANCE, *overrides, ranks=ranks)
    throng("embed", "--model", output, "--data", data, "--out", output / "e.npy")
    return [loss for _, loss in losses(output)], np.load(output / "e.npy")


def assert_same_outcome(first, second):
    assert len(first[0]) == 4
    np.testing.assert_allclose(second[0], first[0], rtol=1e-4)
    np.testing.assert_allclose(second[1], first[1], atol=3e-3)


@pytest.mark.parametrize("margin", [[], SETTLED_ADAFACE], ids=["cosface", "adaface"])
def test_the_reference_deck_is_one_run_on_any_ranks_and_layout(margin, lfw, data, tmp_path):
    job = ["train", SHARED / "decks/lfw_small.toml", f"data.train={lfw}", *margin]
    alone = outcome(job, data, tmp_path / "1", 1)
    for ranks, head in LAYOUTS:
        assert_same_outcome(alone, outcome(job, data, tmp_path / f"{ranks}-{head}", ranks, f"layout.head_ranks={head}"))


@pytest.mark.parametrize(
    ("ranks", "keys"),
    [(3, []), (5, ["layout.head_ranks=3"]), (1, ["layout.wave=3"]), (2, ["backbone.recompute=true", "head.tile=4"])],
)
def test_a_small_deck_is_one_run_however_it_is_carried(ranks, keys, data, tmp_path):
    job = [*training(data, "unused")[:-1], "head.norm_mean=4", "head.norm_std=1", "backbone.dropout=0.2"]
    assert_same_outcome(outcome(job, data, tmp_path / "a", 1), outcome(job, data, tmp_path / "b", ranks, *keys))


def test_synchronised_batch_norm_equals_one_micro_batch(data, tmp_path):
    job = training(data, "unused")[:-1]
    alone = outcome(job, data, tmp_path / "a", 1, "train.micro_batch=16")
    assert_same_outcome(alone, outcome(job, data, tmp_path / "b", 2, "backbone.sync_batch_norm=true"))


def test_metrics_and_summary_have_their_keys(data, tmp_path):
    result = throng(*training(data, tmp_path, "train.max_steps=6", "layout.head_ranks=1"), ranks=2)
    assert (result["step"], result["resumed_from"], len(result["peak_bytes"])) == (6, 0, 2)
    step_s = 16 / result["images_per_s"]
    assert result["step_seconds"]["min"] * 0.999 < step_s < result["step_seconds"]["max"] * 1.001
    assert result["waiting"]["backbone"] == pytest.approx(result["ranks"][0]["seconds"]["head"] / step_s)
    assert result["waiting"]["backbone"] > 0
    assert result["loss"] == metrics(tmp_path)[-1]["loss"]
    assert {"lr", "gradient_norm", "embedding_norm", "target_cosine"} <= metrics(tmp_path)[0].keys()


def test_fp16_finds_its_loss_scale_and_follows_fp32(data, tmp_path):
    common = ["train.max_steps=150", "optimizer.lr=0.05"]
    throng(*training(data, tmp_path / "32", *common), ranks=2)
    throng(*training(data, tmp_path / "16", *common, "train.precision=fp16", "train.loss_scale=1e9"), ranks=2)
    wide, narrow = metrics(tmp_path / "32"), metrics(tmp_path / "16")
    assert narrow[0]["skipped"]
    assert narrow[1]["loss_scale"] == narrow[0]["loss_scale"] / 2
    assert sum(line["skipped"] for line in narrow[50:]) <= 2
    start, end = (np.mean([line["loss"] for line in part]) for part in (wide[:10], wide[-20:]))
    assert np.mean([line["loss"] for line in narrow[-20:]]) - end < (start - end) / 4


def test_a_run_that_diverges_skips_its_steps_and_then_fails(data, tmp_path):
    args = training(data, tmp_path, "optimizer.lr=1e15", "optimizer.clip=0", "train.max_skipped=3")
    for _ in range(2):
        refused(*args, "checkpoint.wall_minutes=0.001", ranks=2, status=75)  # one step each
    before, after = map(arrays, checkpoints(tmp_path))
    assert after == before, "skipped steps leave weights and statistics alone"

    assert "There is no good checkpoint" in refused(*args, ranks=2, status=1)
    assert [line["skipped"] for line in metrics(tmp_path)] == [False] + [True] * 4
    assert len(list(tmp_path.glob("*.diverged"))) == 2


def test_a_wrong_deck_is_refused_once_with_its_lines(tmp_path):
    deck = tmp_path / "deck.toml"
    deck.write_text('[data]\ntrain = "x"\n[head]\nsample_rate = 20\nmargn = "arcface"\n')
    said = refused("train", deck, ranks=3, cwd=tmp_path)
    assert len(re.findall(r"head.sample_rate = 20 \(.*deck.toml, line 4\) must be .*in \(0, 1\]", said)) == 1
    assert re.search(r"margn.*line 5.*head\.margin", said)
    assert list(tmp_path.iterdir()) == [deck]


@pytest.mark.parametrize(
    ("text", "complaint"), [("# a\n" * 20000, "limit of 64"), ("a." * 30000 + "b = 1", "a.a")], ids=["long", "deep"]
)
def test_a_deck_past_its_limits_is_refused(text, complaint, tmp_path):
    (tmp_path / "deck.toml").write_text(text)
    assert complaint in refused("train", tmp_path / "deck.toml")


def test_what_cannot_work_is_refused_before_any_step(data, tmp_path):
    (tmp_path / "file").touch()
    output = tmp_path / "run"
    assert "throng pack" in refused(*training(tmp_path / "missing", output), ranks=2)
    assert "the run folder" in refused(*training(data, tmp_path / "file/run"), ranks=2)
    assert "micro_batch" in refused(*training(data, output, "train.micro_batch=16"), ranks=2)
    huge = ["backbone.widths=[8192,8192]", "backbone.depths=[1000,1000]"]
    assert re.search(r"would need [\d.]+ [TG]iB.*--ignore-plan", refused(*training(data, output, *huge)), re.S)
    assert not output.exists()


@pytest.mark.parametrize("deck", sorted((ROOT / "inputs").glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_deck_is_planned_before_its_data_exists(deck, clip_file, tmp_path):
    ranks = {"webface42m": 8, "webface42m_cosface": 8, "imagenet_r18": 4}.get(deck.stem, 2)
    host = "46GB" if deck.stem == "imagenet_r18" else "256GB"
    options = ["--ranks", ranks, "--device", "gpu", "--memory", "40GB", "--host-memory", host]
    model = ROOT / "tests/golden/program.pt2"  # stands for one that the user brings
    brought = {
        "fine_tune": [f"backbone.init={model}", "data.classes=100"],
        "own_model": [f"backbone.init={model}", "data.classes=100"],
        "omniglot_student": [f"distil.teacher={model}"],
        "clip_vit_b16": [f"backbone.init={clip_file}"],
        "emoji": [f"backbone.init={clip_file}"],
    }
    result = throng("plan", deck, *brought.get(deck.stem, []), *options, cwd=tmp_path)
    assert result["fits"]
    assert len(result["peak_bytes"]) == ranks


def test_a_plan_that_does_not_fit_names_a_change_that_does(tmp_path):
    command = ["plan", ROOT / "inputs/webface42m.toml", "--ranks", 8, "--device", "gpu", "--memory", "8GiB"]
    assert not throng(*command, cwd=tmp_path)["fits"]
    advice = run(*command, cwd=tmp_path).stdout.partition("does not fit")[2]
    keys = [f"{key}={value}" for key, value in re.findall(r'(\w+\.\w+) ?= ?"?(\w+)', advice)]
    assert throng(*command, *keys, cwd=tmp_path)["fits"], advice


@pytest.mark.parametrize(
    "command",
    [
        ["head", "--classes", 500, "--batch", 8, "--dim", 16],
        ["backbone", "--batch", 2, "--size", 16, "backbone.widths=[8]", "backbone.depths=[1]", "--arch", "iresnet"],
        ["retrieve", "--queries", 100, "--dim", 8, "--paired"],
        ["loader", "--batch", 100],
    ],
    ids=lambda command: command[0],
)
def test_each_benchmark_gives_its_figures(command, data):
    result = throng("bench", *command, *(["--data", data] if command[0] == "loader" else []), "--steps", 3, ranks=2)
    assert result["steps"] == 3
    assert 0 < result["seconds_per_step"] < math.inf
    assert is_peak_of_small_job(result["peak_bytes"])
