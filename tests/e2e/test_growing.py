"""Centres follow their classes' names into other data, and new classes start at their images' mean."""

import json
import shutil

import h5py
import numpy as np
import onnxruntime
import pytest
from exported_models import save_plain
from harness import ROOT, refused, run, throng
from jobs import arrays, checkpoints, header, losses, training
from pictures import pixels, samples
from torch import nn

TRAINED_STEPS = 150
STANDING_STILL = ["optimizer.lr=0", "backbone.freeze_norm_stats=true"]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """32 folders of 6 images."""
    folder = tmp_path_factory.mktemp("growing") / "people"
    throng("synth", "--classes", 32, "--images", 192, "--size", 16, "--folders", "--out", folder)
    return sorted(folder.iterdir())


def packed(folder, people_by_name):
    for name, person in people_by_name.items():
        shutil.copytree(person, folder.with_suffix(".source") / name)
    throng("pack", folder.with_suffix(".source"), "--out", folder)
    return folder


def named(people, numbers):
    return {f"person {number:02}": people[number] for number in numbers}


@pytest.fixture(scope="module")
def january(people):
    return packed(people[0].parents[1] / "january", named(people, range(1, 25)))


@pytest.fixture(scope="module")
def february(people):
    """Three people have left and three have come, so the count is the same and most rows have moved."""
    return packed(people[0].parents[1] / "february", named(people, [0, *range(1, 9), *range(12, 27)]))


@pytest.fixture(scope="module")
def trained(january):
    output = january.parent / "trained"
    keys = [f"train.max_steps={TRAINED_STEPS}", "optimizer.lr=0.02", "augment.crop=0", "augment.low_res=0"]
    throng(*training(january, output, *keys, "train.micro_batch=8"), ranks=2)
    return output


def centres(model, out):
    """By name, each with its bias last if it has one."""
    throng("export", "--model", model, "--centres", out, "--force")
    with h5py.File(out) as file:
        rows = np.column_stack([file[name][:] for name in ("embeddings", "biases") if name in file])
        return dict(zip(file["class_names"].asstr()[:], rows, strict=True))


def momenta(checkpoint):
    """By name, as they stand at the checkpoint's step."""
    with h5py.File(checkpoint) as file:
        names = file["head/names"][:].tobytes().decode().split("\0")[:-1]
        idle = file["head/idle_table"][:][file["head/idle_since"][:, 0]]
        present = idle[:, 2:3] * file["head/centres"][:] + idle[:, 3:4] * file["head/momentum"][:]
    return dict(zip(names, present, strict=True))


def mean_directions(model, data, out):
    throng("embed", "--model", model, "--data", data, "--out", out, "--force")
    with h5py.File(out) as file:
        rows, labels = file["embeddings"][:], file["labels"][:]
        means = {name: rows[labels == label].mean(0) for label, name in enumerate(file["class_names"].asstr()[:])}
    return {name: unit(mean) for name, mean in means.items()}


def starting_from(run_folder):
    return [f"backbone.init={run_folder}", f"head.init={run_folder}"]


@pytest.mark.parametrize(
    ("ranks", "keys", "resumes"),
    [(1, [], True), (3, ["layout.head_ranks=2"], True), (3, [], False), (2, ["head.state=bf16"], False)],
)
def test_a_class_keeps_its_centre_and_a_new_one_starts_at_its_mean(trained, february, tmp_path, ranks, keys, resumes):
    output = tmp_path / "run"
    if resumes:
        shutil.copytree(trained, output)
        keys = [*keys, f"train.max_steps={TRAINED_STEPS + 1}", "--accept-changes"]
    else:
        keys = [*keys, "train.max_steps=1", *starting_from(trained)]
    done = run(*training(february, output, *STANDING_STILL, "head.level_new=false", *keys), "--json", ranks=ranks)
    assert json.loads(done.stdout)["centres"] == {"kept": 21, "added": 3, "dropped": 3}
    assert "21 kept by name" in done.stderr
    assert (
        "3 added at the mean embeddings of their 18 images, 3 dropped (person 09, person 10, person 11)" in done.stderr
    )
    assert "little better than chance" not in done.stderr

    before, after = centres(trained, tmp_path / "c.h5"), centres(output, tmp_path / "c.h5")
    earliest = run("export", "--model", checkpoints(output)[0], "--centres", tmp_path / "old.h5").stderr
    assert ("from before the run changed its data" in earliest) == resumes
    rounding = 2**-7 if "head.state=bf16" in keys else 1e-5
    kept = before.keys() & after.keys()
    for name in kept:
        np.testing.assert_allclose(after[name], before[name], rtol=rounding)
    length = np.mean([np.linalg.norm(before[name]) for name in kept])
    means = mean_directions(trained, february, tmp_path / "e.h5")
    assert sorted(after.keys() - kept) == ["person 00", "person 25", "person 26"]
    for name in after.keys() - kept:
        np.testing.assert_allclose(after[name], length * means[name], atol=rounding * length)


def test_a_class_keeps_its_momentum(trained, february, tmp_path):
    """A validated run's checkpoint of step 0 holds the head as it starts."""
    keys = ["train.max_steps=1", *STANDING_STILL, f"validation.retrieval=['{february}']", *starting_from(trained)]
    said = run(*training(february, tmp_path / "run", *keys), ranks=2).stderr
    assert f"24 of the 24 classes of {february} have names that data.train has too" in said
    start = checkpoints(tmp_path / "run")[0]
    assert header(start)["step"] == 0
    assert "its head has not been trained" in run("export", "--model", start, "--centres", tmp_path / "c.h5").stderr
    before = momenta(checkpoints(trained)[-1])
    assert min(np.abs(row).max() for row in before.values()) > 0
    for name, row in momenta(start).items():
        np.testing.assert_allclose(row, before.get(name, 0), rtol=1e-6)


def test_centres_start_from_the_data(trained, february, tmp_path):
    keys = ["train.max_steps=1", *STANDING_STILL, f"backbone.init={trained}", "head.init=data"]
    assert throng(*training(february, tmp_path / "run", *keys), ranks=2)["centres"]["added"] == 24
    means = mean_directions(trained, february, tmp_path / "e.h5")
    for name, centre in centres(tmp_path / "run", tmp_path / "c.h5").items():
        np.testing.assert_allclose(centre, 0.04 * means[name], atol=1e-6)  # 0.01 x sqrt(16), as a random start


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def loss_on(embeddings, rows, margin):
    """Of raw_embeddings(). The rows have a bias if there is no margin."""
    names, matrix = list(rows), np.stack(list(rows.values())).astype(np.float64)
    images, labels = embeddings
    own = np.array([[name == label for name in names] for label in labels])
    if margin is None:
        logits = images @ matrix[:, :-1].T + matrix[:, -1]
    else:
        logits = 16 * (unit(images) @ unit(matrix).T - margin * own)
    return float(np.mean(np.logaddexp.reduce(logits, axis=1) - logits[own]))


def raw_embeddings(model, data, out):
    """By ONNX Runtime, with each image's class."""
    throng("export", "--model", model, "--out", out, "--force")
    session, images = onnxruntime.InferenceSession(out), samples(data)
    notes = session.get_modelmeta().custom_metadata_map
    rgb = (np.stack([pixels(each.image) for each in images]) / 255 - json.loads(notes["mean"])) / json.loads(
        notes["std"]
    )
    return session.run(None, {"input": rgb.transpose(0, 3, 1, 2).astype(np.float32)})[0], [e.label for e in images]


@pytest.mark.parametrize(("head", "margin"), [("cosface", 0.35), ("softmax", None)])
def test_new_classes_do_not_claim_the_old_ones_images(people, january, tmp_path, head, margin):
    """A ResNet's pooled features are all positive, so they have much in common."""
    recipe = [f"head.margin={head}", "head.m=0.35", "head.sample_rate=1", "optimizer.kind=adamw", "augment.crop=0"]
    recipe += ["backbone.arch=resnet", "backbone.fc=false", "backbone.widths=[8,16]"]
    first = tmp_path / "first"
    throng(*training(january, first, *recipe, "optimizer.lr=0.01", f"train.max_steps={TRAINED_STEPS}"))
    grown = packed(tmp_path / "grown", named(people, range(28)))
    old_images = raw_embeddings(first, january, tmp_path / "model.onnx")
    before = loss_on(old_images, centres(first, tmp_path / "c.h5"), margin)

    found = {}
    for name, ranks, keys in ("one", 1, []), ("three", 3, []), ("means", 1, ["head.level_new=false"]):
        keys = [*recipe, *STANDING_STILL, *starting_from(first), "train.max_steps=1", *keys]
        throng(*training(grown, tmp_path / name, *keys), ranks=ranks)
        found[name] = centres(tmp_path / name, tmp_path / "c.h5")
    assert loss_on(old_images, found["means"], margin) > 1.25 * before
    assert loss_on(old_images, found["one"], margin) == pytest.approx(1.07 * before, rel=0.028)
    for name, row in found["one"].items():
        np.testing.assert_allclose(found["three"][name], row, atol=1e-3)


def test_names_that_stand_for_other_people_are_warned_of(people, trained, tmp_path):
    others = packed(tmp_path / "others", {f"person {n:02}": people[n + 7] for n in range(1, 25)})
    said = run(*training(others, tmp_path / "run", "train.max_steps=1", *starting_from(trained))).stderr
    assert "24 kept by name" in said
    assert f"the kept centres fit {others} little better than chance" in said


def test_a_set_keeps_its_centres_when_another_is_put_before_it_and_kept_apart(trained, january, february, tmp_path):
    keys = ["data.shared_names=apart", "train.max_steps=1", *STANDING_STILL, *starting_from(trained)]
    result = throng(*training(f"['{february}','{january}']", tmp_path / "run", *keys), ranks=2)
    assert result["centres"] == {"kept": 24, "added": 24, "dropped": 0}
    after = centres(tmp_path / "run", tmp_path / "c.h5")
    for name, centre in centres(trained, tmp_path / "c.h5").items():
        np.testing.assert_allclose(after[f"january/{name}"], centre, rtol=1e-5)


def test_a_head_that_cannot_serve_is_refused(trained, january, tmp_path):
    job = training(january, tmp_path / "run", "train.max_steps=1")
    assert "its centres have 16 dimensions" in refused(*job, f"head.init={trained}", "backbone.embedding=8")
    assert "its head has a margin" in refused(*job, f"head.init={trained}", "head.margin=softmax")
    assert 'or write "data" or "random"' in refused(*job, "head.init=means", ranks=2)


@pytest.mark.parametrize("array", ["head/names", "head/momentum"])
def test_damage_to_what_is_kept_is_found(trained, february, tmp_path, array):
    source = checkpoints(trained)[-1]
    content, part = bytearray(source.read_bytes()), arrays(source)[array]
    content[content.index(part) + 3] ^= 1
    (tmp_path / "damaged.h5").write_bytes(content)
    said = refused(*training(february, tmp_path / "run", f"head.init={tmp_path / 'damaged.h5'}"), ranks=2)
    assert f'"{array}" fails its checksum' in said


def test_a_checkpoint_without_names_takes_them_from_its_data(tmp_path):
    version = ROOT / "tests/fixtures/version-1"
    old = throng("inspect", version / "data")
    more = tmp_path / "more"
    throng("synth", "--classes", old["classes"] + 2, "--images", 100, "--size", 16, "--out", more)

    def resumed(name, *keys):
        output = shutil.copytree(version / "run", tmp_path / name)
        deck = [output / "resolved.toml", f"data.train={more}", f"output={output}", "train.max_steps=4"]
        return ["train", *deck, *keys, "--accept-changes"]

    found = throng(*resumed("found", f"head.names_from={version / 'data'}"))
    assert found["centres"] == {"kept": old["classes"], "added": 2, "dropped": 0}
    assert "is not the packed set that" in refused(*resumed("wrong", f"head.names_from={more}"))
    said = run(*resumed("lost"), cwd=tmp_path).stderr
    assert "no class keeps its centre" in said
    assert "head.names_from" in said


def test_a_grown_run_resumes_without_its_source(trained, february, tmp_path):
    source = shutil.copytree(trained, tmp_path / "source")
    for name, stops in ("whole", [4]), ("parts", [2, 4]):
        for stop in stops:
            if (name, stop) == ("parts", 4):
                shutil.rmtree(source)
            throng(*training(february, tmp_path / name, f"train.max_steps={stop}", *starting_from(source)))
    np.testing.assert_allclose(losses(tmp_path / "parts"), losses(tmp_path / "whole"), rtol=1e-5)


def test_other_data_is_refused_if_no_step_is_left_for_it(trained, february, tmp_path):
    output = shutil.copytree(trained, tmp_path / "run")
    said = refused(*training(february, output, "train.epochs=2"), "--accept-changes", ranks=2)
    assert f"gives 18 steps on the new data, and the run is at step {TRAINED_STEPS}" in said
    assert (output / "resolved.toml").read_text() == (trained / "resolved.toml").read_text()


def test_a_class_whose_one_image_is_damaged_starts_at_random(tmp_path):
    data = tmp_path / "data"
    throng("synth", "--classes", 20, "--images", 20, "--size", 16, "--out", data)
    with h5py.File(data / "shard-00000.h5", "r+") as shard:
        shard["bytes"][shard["offsets"][4] - 5] ^= 1
    job = training(data, tmp_path / "run", "head.init=data", "train.max_steps=1", *STANDING_STILL)
    assert "fails its checksum" in refused(*job, status=1)
    said = run(*job, "data.on_bad=replace", ranks=2).stderr
    assert "of their 19 images" in said
    assert "1 new classes have no image" in said
    lengths = np.linalg.norm(list(centres(tmp_path / "run", tmp_path / "c.h5").values()), axis=1)
    np.testing.assert_allclose(lengths, 0.04, rtol=1e-5)


def test_a_model_that_cannot_evaluate_gives_no_means(january, tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = save_plain(network.train(), tmp_path / "model.pt2", size=(16, 16))
    said = refused(*training(january, tmp_path / "run", f"backbone.init={model}", "head.init=data"), ranks=2)
    assert "It was exported in training mode" in said
