"""A run from weights is held against its start, and commands say which of a run's checkpoints they take."""

import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from harness import refused, run, throng
from jobs import Job, arrays, checkpoints, metrics, small_data, training, write_pair_list

NEVER = "never beat its start"
RUINOUS = ["optimizer.lr=3"]
# With these the small deck learns in a hundred steps.
EASY = [f"augment.{key}=0" for key in ("crop", "low_res", "colour", "flip")]
EASY += [
    "train.micro_batch=16",
    "head.sample_rate=1",
    "head.margin=cosface",
    "head.m=0.1",
    "optimizer.schedule=constant",
]


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """`model` has learnt `known` a little, and has not seen `other`."""
    folder = tmp_path_factory.mktemp("start")
    known, other = small_data(folder / "known"), small_data(folder / "other", "--seed", 7)
    keys = [*EASY, "train.max_steps=150", "optimizer.lr=0.05", "validation.best_by=mAP"]
    said = run(*training(known, folder / "model", *keys))
    assert "Best" not in said.stdout  # without a set the key is harmless
    return SimpleNamespace(known=known, other=other, model=folder / "model", folder=folder)


def tuning(given, data, output, *keys):
    sets = [f"validation.retrieval=['{given.known}']", "validation.every_steps=2", "validation.best_by=map@r"]
    return training(data, output, f"backbone.init={given.model}", *EASY, *sets, "checkpoint.keep=1", *keys)


@pytest.fixture(scope="module")
def ruined(given):
    output = given.folder / "ruined"
    args = tuning(given, given.other, output, *RUINOUS, "train.max_steps=6", "layout.head_ranks=1")
    return SimpleNamespace(output=output, args=args, done=run(*args, ranks=2))


def retrieved(given, out, *model):
    """The scores of a model on `known` by the commands, and what `embed` said."""
    said = run("embed", "--model", *model, "--data", given.known, "--out", out, "--force").stderr
    return throng("retrieve", "--queries", out)["query_to_gallery"], said


def backbone(checkpoint, group="backbone/"):
    return {name.removeprefix(group): value for name, value in arrays(checkpoint).items() if name.startswith(group)}


def scores(output, key="score"):
    return {line["step"]: line[key] for line in metrics(output) if key in line}


def summary(output):
    return json.loads((output / "summary.json").read_text())


def test_a_run_that_never_beats_its_start_says_so_and_keeps_it(given, ruined, tmp_path):
    output = ruined.output
    start = retrieved(given, tmp_path / "e.h5", given.model)[0]["MAP@R"]
    by_step = scores(output)
    assert list(by_step) == [0, 2, 4, 6]
    assert by_step[0] == pytest.approx(start, abs=1e-4)
    assert max(by_step, key=by_step.get) == 0
    assert "loss" not in metrics(output)[0]
    assert f"Step 0: known MAP@R {by_step[0]:.4f}" in ruined.done.stderr
    assert NEVER in ruined.done.stderr
    assert "optimizer.lr" in ruined.done.stderr
    assert ruined.done.stderr.count(f"{given.model}: taking step 150") == 1
    last_line = f"Best: step 0, the start, MAP@R {by_step[0]:.4f}, which no later step beat: {output}/best.h5"
    assert ruined.done.stdout.splitlines()[-1] == last_line
    assert backbone(output / "best.h5") == backbone(checkpoints(given.model)[-1])

    best = {"step": 0, "score": by_step[0], "by": "MAP@R", "checkpoint": str(output / "checkpoint-00000000.h5")}
    best |= {"start_step": 0, "start_score": by_step[0], "beat_start": False}
    assert summary(output)["best"] == best
    finished = run(*ruined.args, "layout.head_ranks=0", "--json")
    assert json.loads(finished.stdout)["best"] == best
    assert NEVER in finished.stderr
    assert scores(output) == by_step


def test_commands_say_which_step_they_take(given, ruined, tmp_path):
    output, by_step = ruined.output, scores(ruined.output)
    newest, said = retrieved(given, tmp_path / "e.h5", output)
    assert newest["MAP@R"] == pytest.approx(by_step[6], abs=1e-4)
    assert said.count("taking step") == 1
    assert f"taking step 6, the newest (MAP@R {by_step[6]:.4f}). A better one is step 0" in said
    assert f"{output}/best.h5" in said

    done = run("export", "--model", output, "--best", "--out", tmp_path / "m.pt", "--json")
    assert json.loads(done.stdout)["checkpoint"] == str(output / "checkpoint-00000000.h5")
    assert done.stderr.count("taking step") == done.stderr.count("taking step 0") == 1
    assert throng("inspect", output, "--best")["step"] == throng("inspect", output / "best.h5")["step"] == 0

    keys = [f"backbone.init={output}", f"head.init={output}", f"distil.teacher={output}/best.h5", "train.max_steps=1"]
    said = run(*training(given.other, tmp_path / "again", *keys), ranks=2).stderr
    assert (said.count("taking step 6"), said.count("taking step 0")) == (1, 1)
    assert said.count("nothing will show whether this run gains") == 1
    assert [line["step"] for line in metrics(tmp_path / "again")] == [1]


def test_weights_that_are_not_there_are_refused_with_the_cause(given, ruined, tmp_path):
    def export(*model):
        return refused("export", "--model", *model, "--out", tmp_path / "m.pt")

    assert "has no validation set" in export(given.model, "--best")
    init = f"backbone.init={given.model}/best.h5"
    assert "has no validation set" in refused(*training(given.known, tmp_path / "run", init))
    assert "without train.ema" in export(ruined.output, "--averaged")
    assert "kept no average" in export(ruined.output, "--best", "--averaged")
    assert "is a file" in export(checkpoints(ruined.output)[-1], "--best")
    copy = shutil.copytree(ruined.output, tmp_path / "copy", ignore=shutil.ignore_patterns("best.h5"))
    assert f"pointed to {copy}/checkpoint-00000000.h5" in export(copy / "best.h5")


def test_step_0_is_neither_lost_nor_doubled(given, tmp_path):
    output, unbroken = tmp_path / "run", tmp_path / "unbroken"
    args = tuning(given, given.known, output)
    assert "Stopped at step 0" in run(*args, "checkpoint.wall_minutes=0.001", status=75).stdout
    with Job([*args, "validation.every_steps=100000", "optimizer.lr=0.02"], ranks=1) as job:
        job.wait_until(lambda: len(metrics(output)) > 1)
    assert [path.name for path in checkpoints(output)] == ["checkpoint-00000000.h5"]

    throng(*args, "train.max_steps=2")  # nothing was trained, so the other rate is no change
    resumed = throng(*args, "train.max_steps=4")
    whole = throng(*tuning(given, given.known, unbroken, "train.max_steps=4"))
    assert [line["step"] for line in metrics(output)] == [0, 1, 2, 3, 4]
    assert scores(output) == scores(unbroken)
    assert resumed["best"] | {"checkpoint": ""} == whole["best"] | {"checkpoint": ""}
    # Scoring and saving the start changes nothing in the run.
    plain = throng(*tuning(given, given.known, tmp_path / "plain", "train.max_steps=4", "validation.retrieval=[]"))
    assert arrays(resumed["checkpoint"]) == arrays(plain["checkpoint"])


def test_a_best_checkpoint_that_is_gone_is_not_named(ruined, tmp_path):
    output = shutil.copytree(ruined.output, tmp_path / "run", symlinks=True)
    checkpoints(output)[0].unlink()
    assert "which was removed or set aside" in refused("inspect", output, "--best")
    best = throng(*ruined.args, f"output={output}", "layout.head_ranks=0")["best"]
    assert (best["step"], best["start_score"], best["beat_start"]) == (6, scores(output)[0], False)
    assert (output / "best.h5").resolve() == checkpoints(output)[-1]


def test_another_metric_or_set_is_never_compared_with_the_old(given, ruined, tmp_path):
    output = shutil.copytree(ruined.output, tmp_path / "run", symlinks=True)
    args = tuning(given, given.other, output, *RUINOUS, "train.max_steps=6")
    done = run(*args, "validation.best_by=known/R@5", "--json")
    assert "validation.best_by has changed" in done.stderr
    best, start = json.loads(done.stdout)["best"], metrics(output)[0]["validation"]["known"]["R@5"]
    assert (best["by"], best["step"], best["score"], best["start_score"]) == ("R@5", 0, start, start)
    assert summary(output)["best"] == best

    both = f"validation.retrieval=['{given.known}', '{given.other}']"
    done = run(*args, "validation.best_by=known/R@5", both, "--json")
    assert "changed" not in done.stderr  # the new set has no part in the score
    assert json.loads(done.stdout)["best"] == best | {"by": "known/R@5"}

    done = run(*args, both, "--json")
    sets = metrics(output)[-1]["validation"]
    mean = pytest.approx((sets["known"]["MAP@R"] + sets["other"]["MAP@R"]) / 2)
    best = json.loads(done.stdout)["best"]
    assert (best["by"], best["step"], best["score"], best["start_step"]) == ("mean MAP@R", 6, mean, 6)
    assert "beat_start" not in best
    assert "never beat" not in done.stderr
    assert (output / "best.h5").resolve() == checkpoints(output)[-1]
    assert [line["step"] for line in metrics(output)] == list(range(7))
    assert not (output / "changes.jsonl").exists()


def test_best_by_offers_just_the_scores_that_the_sets_give(given, tmp_path):
    throng("synth", "--classes", 40, "--images", 160, "--size", 16, "--folders", "--out", tmp_path / "faces")
    pairs = write_pair_list(tmp_path / "faces.txt", tmp_path / "faces")
    sets = [f"validation.pairs=['{pairs}']", f"validation.images=['{tmp_path / 'faces'}']"]
    sets += [f"validation.retrieval=['{given.other}']", f"validation.classification=['{given.known}']"]
    args = training(given.known, tmp_path / "run", *sets, "train.max_steps=1")
    said = refused(*args, "validation.best_by=TAR@FAR=1e-2", ranks=2)  # which 20 mismatches cannot show
    assert not checkpoints(tmp_path / "run")
    offered = dict(line.strip().split(": ") for line in said.split("They give:\n")[1].splitlines()[:3])
    assert offered["faces"] == "accuracy, auc, TAR@FAR=1e-1"

    result = throng(*args, "validation.best_by=Faces/tar@far=1e-1")
    assert result["best"]["score"] == result["validation"]["faces"]["TAR@FAR=1e-1"]
    assert "start_score" not in result["best"]
    assert offered.keys() == result["validation"].keys()
    for name, names in offered.items():
        assert all(0 <= result["validation"][name][metric] <= 1 for metric in names.split(", "))


def test_the_average_has_its_own_best(given, tmp_path):
    output = tmp_path / "run"
    keys = [
        "train.ema=0.9",
        "optimizer.lr=0.1",
        f"head.init={given.model}",
        "validation.every_steps=8",
        "train.max_steps=48",
    ]
    done = run(*tuning(given, given.known, output, *keys, "layout.head_ranks=1"), ranks=2)
    trained, averaged = scores(output), scores(output, "score_averaged")
    best, best_averaged = (max(by_step, key=by_step.get) for by_step in (trained, averaged))
    assert averaged[best_averaged] > trained[best], "the test needs an average that wins"
    assert (summary(output)["best"]["step"], summary(output)["best_averaged"]["step"]) == (best, best_averaged)
    assert done.stdout.rstrip().endswith(f"{best_averaged}, {averaged[best_averaged]:.4f}: {output}/best-averaged.h5")
    assert [int(path.stem[-8:]) for path in checkpoints(output)] == sorted({0, best, best_averaged, 48})

    for model, expected in [
        ([output, "--averaged"], averaged[48]),
        ([output, "--best", "--averaged"], averaged[best_averaged]),
        ([output], trained[48]),
    ]:
        found, said = retrieved(given, tmp_path / "e.h5", *model)
        assert found["MAP@R"] == pytest.approx(expected, abs=1e-4)
        assert ("which is not taken" in said) == ("--averaged" not in model)
    assert "best-averaged.h5" in said

    again = tuning(given, given.known, tmp_path / "again", "train.max_steps=1")
    throng(*again, f"backbone.init={output}/best-averaged.h5")
    taken = backbone(checkpoints(tmp_path / "again")[0])
    assert backbone(output / "best-averaged.h5", "backbone_average/").items() <= taken.items()

    said = run("export", "--model", output, "--averaged", "--centres", tmp_path / "averaged.h5").stderr
    assert "Only the backbone is averaged" in said
    throng("export", "--model", output, "--centres", tmp_path / "trained.h5")
    with h5py.File(tmp_path / "averaged.h5") as one, h5py.File(tmp_path / "trained.h5") as other:
        assert np.array_equal(one["embeddings"], other["embeddings"])


def test_accepted_changes_are_kept_once_with_their_step(given, tmp_path):
    def changes():
        lines = map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines())
        return [(line["step"], {one["key"]: (one["was"], one["now"]) for one in line["changes"]}) for line in lines]

    throng(*training(given.known, tmp_path, "train.max_steps=2"))
    slower = ["optimizer.lr=0.005", "--accept-changes"]
    with Job(training(given.known, tmp_path, *slower), ranks=1) as job:
        job.wait_until(lambda: len(metrics(tmp_path)) > 2)
    throng(*training(given.known, tmp_path, *slower, "train.max_steps=4"))
    first = (2, {"optimizer.lr": (0.01, 0.005)})
    assert changes() == [first]

    throng(*training(given.other, tmp_path, *slower, "train.max_steps=6"))
    assert changes()[0] == first
    step, ((key, (was, now)),) = changes()[1][0], changes()[1][1].items()
    assert (step, key, was.split()[0], now.split()[0]) == (4, "data.train", str(given.known), str(given.other))

    for damaged in checkpoints(tmp_path)[1:]:
        damaged.write_bytes(b"")
    throng(*training(given.other, tmp_path, *slower, "train.max_steps=3"))
    assert changes() == [(2, first[1] | {"data.train": (was, now)})]


def test_undoing_a_change_of_sets_brings_the_start_back(given, ruined, tmp_path):
    """The folder is copied as `scp -r` does, which makes a file of best.h5."""
    output = shutil.copytree(ruined.output, tmp_path / "run")
    job = tuning(given, given.other, output, *RUINOUS)
    start = throng(*job, "train.max_steps=6")["best"]
    both = f"validation.retrieval=['{given.known}','{given.other}']"
    assert throng(*job, both, "train.max_steps=10")["best"]["start_step"] == 6
    assert (output / "best.h5").is_symlink()
    assert [line["step"] for line in metrics(output) if line.get("ranked_anew")] == [6]
    again = throng(*job, "train.max_steps=12")["best"]
    assert (again["step"], again["score"], again["beat_start"]) == (0, start["score"], False)
    assert (output / "best.h5").resolve().name == "checkpoint-00000000.h5"


def test_the_best_average_outlives_its_key(given, tmp_path):
    output = tmp_path / "run"
    job = tuning(given, given.known, output, "optimizer.lr=0.02")
    best = throng(*job, "train.ema=0.5", "train.max_steps=8")["best_averaged"]
    assert best["step"] > 0
    export = ["export", "--out", tmp_path / "m.pt", "--model", output / "best-averaged.h5", "--best"]
    assert throng(*export)["averaged"]
    throng(*job, "train.max_steps=14", "--accept-changes")
    assert (output / f"earlier-best-{best['step']:08}.h5").exists()


def test_a_run_does_not_replace_the_start_that_it_is_given(given, ruined, tmp_path):
    start = shutil.copy(checkpoints(ruined.output)[0], tmp_path)
    said = refused(*tuning(given, given.known, tmp_path, f"backbone.init={start}"))
    assert "is in this run's own folder" in said
    assert len(checkpoints(tmp_path)) == 1


def test_a_start_that_was_written_again_is_warned_of(given, tmp_path):
    model = shutil.copy(checkpoints(given.model)[-1], tmp_path / "model.h5")
    job = training(given.known, tmp_path / "run", f"backbone.init={model}", "train.max_steps=1")
    throng(*job)
    assert "was written after" not in run(*job).stderr
    model.touch()
    assert "goes on without reading it" in run(*job).stderr
