"""The guides' commands, as their pages print them, on generated pictures.

test_fine_tuning_guide.py runs that guide on real photos, and tests/slurm/test_cluster_guides.py the cluster's guides.
"""

import csv
import io
import json
import re
import runpy
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import open_clip
import pytest
import safetensors.torch
import torch
from captioned import squares
from guides import Guide
from harness import ROOT
from jobs import metrics
from pictures import encoded, samples, write_files
from PIL import Image
from planted import class_of, findings, plant
from two_towers import CLIP_CONFIG, open_clip_model

IDENTITIES, IMAGES_EACH, SIDE = 100, 12, 32
SMALLER_DECK = {"size = 48": "size = 8", "epochs = 10": "epochs = 5"}


def portrait(identity, number):
    """An identity's pattern, the same in a mirror, under a tint that hides it from an untrained network."""
    half = np.random.default_rng([1, identity]).normal(128, 12, (4, 2, 3))
    own = np.random.default_rng([2, identity, number])
    cells = np.hstack([half, half[:, ::-1]]) + own.normal(0, 3, (4, 4, 3)) + own.normal(0, 30, 3)
    return encoded(Image.fromarray(cells.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.BICUBIC), "PNG")


def portraits(identities, numbers):
    return {f"id{who}/{who}_{number}.png": portrait(who, number) for who in identities for number in numbers}


def inputs(images, side):
    pictures = [Image.open(io.BytesIO(each.image)).resize((side, side), Image.BILINEAR) for each in images]
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


def recall_at_1(embeddings, images):
    rows = torch.nn.functional.normalize(torch.as_tensor(embeddings))
    nearest = (rows @ rows.T).fill_diagonal_(-2).argmax(1)
    return np.mean([image.label == images[other].label for image, other in zip(images, nearest, strict=True)])


def scores(run):
    return [line["score"] for line in metrics(run) if "score" in line]


def rows_of(path):
    with h5py.File(path) as file:
        return file["embeddings"][:], [name.decode() for name in file["names"]]


@pytest.fixture(scope="module")
def planted():
    return plant(portraits(range(IDENTITIES), range(IMAGES_EACH)), flipped_share=0.03, copies=4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("guides")


@pytest.fixture(scope="module")
def trained(folder, planted):
    """Three more guides go on from this one's files."""
    write_files(folder / "faces", planted.files)
    return Guide("training.md", SMALLER_DECK).follow_in(folder)


def test_training_gives_a_model_that_knows_unseen_identities(trained, folder, planted):
    unseen = samples(folder / "data/unseen")
    assert len({image.label for image in unseen}) == IDENTITIES // 10
    assert f"{len(planted.files) - len(unseen)} images of 90 classes" in trained.output("throng inspect")

    session = onnxruntime.InferenceSession(folder / "faces.onnx")
    (exported,) = session.run(None, {"input": inputs(unseen, 8).numpy()})
    exported /= np.linalg.norm(exported, axis=1, keepdims=True)
    np.testing.assert_allclose(rows_of(folder / "unseen.h5")[0], exported, atol=1e-4)
    recall = recall_at_1(exported, unseen)
    assert recall > 0.85
    assert recall_at_1(inputs(unseen, 8).flatten(1), unseen) < 0.75, "bare pixels must not do as well"
    assert float(re.search(r"R@1\s+([\d.]+)", trained.output("throng retrieve"))[1]) == pytest.approx(recall, abs=1e-3)
    assert f"{max(scores(folder / 'runs/faces')):.4f}" in (folder / "report/index.html").read_text()


def test_searching_finds_a_strangers_other_photos(trained, folder):
    strangers = range(IDENTITIES, IDENTITIES + 5)
    write_files(folder / "people", portraits(strangers, range(4)))
    write_files(folder, {"photo.jpg": portrait(strangers[2], 4)})
    write_files(folder / "holiday", {f"id{who}.png": portrait(who, 5) for who in strangers})
    guide = Guide("search.md").follow_in(folder)

    assert re.findall(r"\(class (\w+)\)", guide.output("photo.jpg")) == [f"id{strangers[2]}"] * 3
    (gallery, names), (queries, query_names) = rows_of(folder / "people.h5"), rows_of(folder / "holiday.h5")
    with open(folder / "neighbours.csv") as table:
        found = list(csv.DictReader(table))
    assert [row["name"] for row in found] == [names[row] for row in (-queries @ gallery.T).argsort()[:, :5].flat]
    assert [row["class"] for row in found[::5]] == [Path(name).stem for name in query_names]
    assert (folder / "found.html").read_text().count("data:image/") > len(queries)


def test_cleaning_mends_the_planted_faults(trained, folder, planted):
    Guide("cleaning.md", {"output=runs/clean": "output=runs/clean train.max_steps=2"}).follow_in(folder)

    dirty, clean = samples(folder / "data/faces"), samples(folder / "data/clean")

    def wrong_labels(images):
        return sum(image.label != planted.flipped.get(image.name, class_of(image.name)) for image in images)

    assert wrong_labels(dirty) > 25 and wrong_labels(clean) <= wrong_labels(dirty) // 4
    assert len(clean) > 0.9 * len(dirty)
    assert len({image.image for image in clean}) == len(clean), "no exact copy is left"
    assert len({image.image for image in dirty}) < len(dirty)
    assert findings(folder / "audit")[0]["image"] in (folder / "audit/index.html").read_text()
    assert json.loads((folder / "runs/clean/summary.json").read_text())["images"] == len(clean)


def test_an_own_model_comes_back_better(trained, folder):
    # Random weights stand in for trained ones, and need more training.
    keys = "optimizer.lr=1e-3 optimizer.head_lr_factor=1 train.epochs=4"
    guide = Guide("own-models.md", {"own_model.toml": f"own_model.toml {keys}"})
    guide.write_files(folder)
    torch.manual_seed(1)
    network = runpy.run_path(str(folder / "net.py"))["build"]().eval()
    torch.save(network.state_dict(), folder / "net.pth")
    guide.import_here(folder).follow_in(folder)

    unseen = samples(folder / "data/unseen")
    pixels = inputs(unseen, SIDE)
    with torch.no_grad():
        before = recall_at_1(network(pixels), unseen)
        network.load_state_dict(torch.load(folder / "tuned.pt"))
        after = recall_at_1(network(pixels), unseen)
        torch.testing.assert_close(torch.export.load(folder / "tuned.pt2").module()(pixels), network(pixels))
    assert after > before + 0.1
    validated = scores(folder / "runs/own_model")
    assert [validated[0], max(validated)] == pytest.approx([before, after], abs=0.01)


def write_captioned(folder, table, seeds):
    drawn = {f"{name}.png": pair for seed in seeds for name, pair in squares(seed).items()}
    write_files(folder, {name: image for name, (image, _) in drawn.items()})
    rows = "".join(f"{name}\t{caption}\n" for name, (_, caption) in drawn.items())
    (folder / table).write_text(f"filepath\ttitle\n{rows}")


def test_two_towers_find_images_by_text(tmp_path):
    write_captioned(tmp_path, "train.csv", seeds=range(4))
    write_captioned(tmp_path, "test.csv", seeds=[9])
    (tmp_path / "guide-clip.json").write_text(json.dumps(CLIP_CONFIG))
    changes = {
        "$(throng home)/inputs/emoji.json": "guide-clip.json",
        " --arg pretrained_image=True": "",
        "emoji.toml": "emoji.toml train.batch=24 train.micro_batch=12 train.epochs=12 augment.resized_crop=0",
        "red apple": "red at the left",
    }
    guide = Guide("two-towers.md", changes).import_here(tmp_path).follow_in(tmp_path)

    assert metrics(tmp_path / "runs/clip")[-1]["validation"]["test"]["text_to_image_mean_rank"] < 6, "chance is 12.5"
    model = open_clip_model(tmp_path / "clip.pt2")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "clip.safetensors"))
    rows, names = rows_of(tmp_path / "images.h5")
    transform = open_clip.image_transform(SIDE, is_train=False)
    with torch.no_grad():
        theirs = model.encode_image(torch.stack([transform(Image.open(tmp_path / name)) for name in names]), True)
        query = model.encode_text(open_clip.tokenize("red at the left", model.context_length), True)[0]
    np.testing.assert_allclose(rows, theirs, atol=1e-4)
    found = re.findall(r"\d+\.png", guide.output("throng search"))
    assert found == [names[row] for row in (theirs @ query).topk(3).indices]


def test_every_guide_in_the_readme_is_run_by_a_test():
    table = (ROOT / "README.md").read_text().partition("## Guides")[2].partition("\n## ")[0]
    pages = re.findall(r"^\| \[.*?\]\(docs/([\w-]+\.md)\)", table, re.MULTILINE)
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("*/test_*guide*.py"))
    assert sorted(pages) == sorted(set(re.findall(r'Guide\(\s*"([\w-]+\.md)"', tests)))
