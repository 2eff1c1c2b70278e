"""Training on several packed sets at once. tests/mpi/several_sets_test.cpp follows each sample through the loader."""

import json
import shutil
import tomllib

import h5py
import numpy as np
import pytest
from harness import refused, run, throng
from jobs import DECK, arrays, losses, metrics, training

GENTLE = ["optimizer.lr=0.001", "optimizer.warmup_epochs=0", "optimizer.clip=0", "head.margin=cosface"]


def synth(folder, first, classes, images, *options):
    throng(
        "synth",
        "--first-class",
        first,
        "--classes",
        classes,
        "--images",
        images,
        "--size",
        16,
        "--out",
        folder,
        *options,
    )
    return folder


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """The identities 2 to 21, 17 to 26 and 4 to 6. The last set is smaller than a batch."""
    folder = tmp_path_factory.mktemp("sets")
    return synth(folder / "old", 2, 20, 100), synth(folder / 'new, "Zoë"', 17, 10, 40), synth(folder / "few", 4, 3, 6)


def listed(*folders):
    return json.dumps([*map(str, folders)])


def test_a_mixture_is_one_run_on_any_ranks_and_resumes_exactly_from_moved_sets(sets, tmp_path):
    def job(name, folders, steps, *keys):
        return training(
            listed(*folders), tmp_path / name, "data.weights=[2,1,1]", f"train.max_steps={steps}", *GENTLE, *keys
        )

    done = run(*job("whole", sets, 11), "--json")
    whole = json.loads(done.stdout)
    assert (whole["images"], whole["classes"]) == (146, 25)
    assert [(part["merged_classes"], part["share"], part["passes"]) for part in whole["sets"]] == [
        (0, 0.5, 0.73),
        (5, 0.25, 0.9125),
        (3, 0.25, pytest.approx(36.5 / 6)),
    ]
    assert "few has 6 images of 3 classes, and gives 25% of the samples, in 6.08 passes an epoch. " in done.stderr
    assert "Classes merged by name: 8" in done.stderr

    throng(*job("split", sets, 4, "layout.head_ranks=1"), ranks=4)
    np.testing.assert_allclose(losses(tmp_path / "split"), losses(tmp_path / "whole")[:4], rtol=1e-4)

    throng(*job("broken", sets, 5))
    moved = [shutil.copytree(folder, tmp_path / f"moved-{index}") for index, folder in enumerate(sets)]
    for folders, key in (moved[::-1], "seed=3"), (moved, "data.weights=[2,1,2]"), (moved, "data.shared_names=apart"):
        assert "--accept-changes" in refused(*job("broken", folders, 11, key))
    resumed = throng(*job("broken", moved, 11))
    assert resumed["resumed_from"] == 5
    assert arrays(resumed["checkpoint"]) == arrays(whole["checkpoint"])


def test_a_weight_of_0_draws_no_image_and_keeps_the_classes(sets, tmp_path):
    old, new, few = sets
    alone = throng(*training(old, tmp_path / "alone", "train.max_steps=8"))
    assert tomllib.loads((tmp_path / "alone/resolved.toml").read_text())["data"]["train"] == str(old)
    beside = throng(*training(f"[{old},{few}]", tmp_path / "beside", "train.max_steps=8", "data.weights=[1,0]"))
    assert arrays(beside["checkpoint"])["head/centres"] == arrays(alone["checkpoint"])["head/centres"]
    assert losses(tmp_path / "beside") == losses(tmp_path / "alone")
    plan = throng("plan", DECK, f"data.train={listed(old, new)}", "data.weights=[0,1]")
    assert (plan["classes"], [part["passes"] for part in plan["sets"]]) == (25, [0, 1])


@pytest.mark.parametrize(("way", "classes"), [("merge", 25), ("apart", 30)])
def test_classes_are_learnt_validated_and_exported_under_their_names(way, classes, sets, tmp_path):
    old, new, _ = sets
    tested = synth(tmp_path / "tested", 22, 5, 20)  # which only the second set has
    keys = [
        f"data.shared_names={way}",
        "train.max_steps=60",
        "optimizer.lr=0.1",
        "head.sample_rate=1",
        "data.weights=[1,3]",
    ]
    keys += [f"validation.classification={tested}", "validation.every_steps=60", "head.margin=cosface"]
    keys += [f"augment.{name}=0" for name in ("flip", "crop", "low_res", "colour")]
    done = throng(*training(listed(old, new), tmp_path / "run", *keys))
    model = ["--model", done["checkpoint"]]
    throng("export", *model, "--centres", tmp_path / "centres.h5")
    throng("embed", *model, "--data", tested, "--out", tmp_path / "tested.h5")

    with h5py.File(tmp_path / "centres.h5") as head, h5py.File(tmp_path / "tested.h5") as images:
        names, centres = head["class_names"].asstr()[()], head["embeddings"][()]
        truth, embeddings = images["class_names"].asstr()[()][images["labels"][()]], images["embeddings"][()]
    first, second = ([f"id_{number:07}" for number in numbers] for numbers in (range(2, 22), range(17, 27)))
    apart = [f"old/{name}" for name in first] + [f"{new.name}/{name}" for name in second]
    assert [*names] == (apart if way == "apart" else first + second[5:])
    assert done["classes"] == classes
    nearest = names[np.argmax(embeddings @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T, axis=1)]
    top_1 = np.mean([found.endswith(name) for found, name in zip(nearest, truth, strict=True)])
    assert metrics(tmp_path / "run")[-1]["validation"]["tested"]["top-1"] == pytest.approx(top_1)
    assert top_1 >= 0.5


def test_what_is_doubtful_or_wrong_is_refused_with_its_cure(sets, tmp_path):
    old, new, few = sets

    def said(folders, *keys, **options):
        return refused(*training(listed(*folders), tmp_path / "run", "train.max_steps=2", *keys), **options)

    ones, others = (synth(tmp_path / f"seed-{seed}", 0, 4, 16, "--seed", seed) for seed in (1, 2))
    doubt = said([old, ones, others], ranks=2)
    assert doubt.count(f'"id_0000000" is the same class in {ones} and in {others}') == 1
    assert "data.shared_names=apart" in doubt
    assert "has one data set twice" in said([old, new, shutil.copytree(old, tmp_path / "copy")])
    assert f"has {tmp_path / 'absent'}, which does not exist" in said([old, tmp_path / "absent"])
    assert "one number for each set" in said([old, new], "data.weights=[1]")
    assert "draws no image" in said([old, new], "data.weights=[0,0]")
    assert "more than the 6 images of an epoch" in said([old, few], "data.weights=[0,1]")
    assert "several training sets have" in said(
        [old, few], "data.shared_names=apart", f"validation.classification={few}"
    )

    damaged = shutil.copytree(few, tmp_path / "damaged")
    with h5py.File(damaged / "shard-00000.h5", "r+") as shard:
        shard["bytes"][0] ^= 1
    assert f"{damaged}/shard-00000.h5, image 0 (id_" in said([old, damaged], status=1)
    with h5py.File(damaged / "dataset.h5", "r+") as index:
        index["class_name_bytes"][0] ^= 1
    assert "its names fail their checksum" in said([old, damaged])


def test_unlabelled_sets_serve_a_teacher_and_no_head(sets, tmp_path):
    old, new, _ = sets
    throng(
        "pack", synth(tmp_path / "photos", 0, 4, 16, "--folders"), "--label-from", "none", "--out", tmp_path / "plain"
    )
    both = listed(old, tmp_path / "plain")
    assert "whose images have no labels" in refused(*training(both, tmp_path / "head"))
    throng(*training(new, tmp_path / "teacher", "train.max_steps=1"))
    keys = ["objective=distil", f"distil.teacher={tmp_path / 'teacher'}", "head.margin=cosface", "head.scale=64"]
    student = throng(*training(both, tmp_path / "student", *keys, "head.sample_rate=1", "train.max_steps=2"))
    assert (student["step"], student["images"]) == (2, 116)


def test_the_loader_is_timed_on_a_mixture(sets):
    old, _, few = sets
    timed = throng(
        "bench", "loader", f"data.train={listed(old, few)}", "data.weights=[1,3]", "--batch", 16, "--steps", 9
    )
    old_bytes, few_bytes = (throng("inspect", folder)["bytes"] for folder in (old, few))
    assert timed["collective"]
    assert timed["bytes_per_s"] / timed["images_per_s"] == pytest.approx(old_bytes / 400 + few_bytes / 8, rel=1e-3)
