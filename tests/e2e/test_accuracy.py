"""Whole runs: the two reference decks on real data, and the demo."""

import io
import json
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from harness import PATIENCE_S, ROOT, shared, throng
from pictures import samples
from PIL import Image


@pytest.mark.whole_recipe
def test_faces_of_unseen_people_are_verified(lfw, tmp_path):
    throng("train", shared("decks/lfw_small.toml"), f"data.train={lfw}", f"output={tmp_path}", ranks=2)
    pairs = ["--pairs", shared("data/lfw/pairs_test_10fold.txt"), "--images", shared("data/lfw/test.zip")]
    assert throng("verify", "--model", tmp_path, *pairs, ranks=2)["accuracy"] >= 0.825


@pytest.mark.whole_recipe
def test_unseen_characters_are_retrieved(tmp_path):
    for name in "background", "evaluation":
        throng("pack", shared(f"data/omniglot/{name}.tar.gz"), "--out", tmp_path / name, ranks=2)
    keys = [f"data.train={tmp_path / 'background'}", f"output={tmp_path / 'run'}"]
    throng("train", shared("decks/omniglot_small.toml"), *keys, ranks=2)
    throng("embed", "--model", tmp_path / "run", "--data", tmp_path / "evaluation", "--out", tmp_path / "e.h5", ranks=2)
    assert throng("retrieve", "--queries", tmp_path / "e.h5", ranks=2)["query_to_gallery"]["R@1"] >= 0.77


def demo(folder, *arguments, says=""):
    """The scores before and after. The page that it names must be there."""
    done = subprocess.run(
        [ROOT / "run", "demo", *arguments], cwd=folder, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert done.returncode == 0, done.stderr
    assert says in done.stdout
    assert "<svg" in (folder / done.stdout.split()[-1]).read_text()
    return map(float, re.search(r"([\d.]+) before training, ([\d.]+) after", done.stdout).groups())


def test_the_demo_learns(tmp_path):
    before, after = demo(tmp_path)
    assert before < 0.3
    assert after > 0.7


def recall_at_1(run, images):
    """Of the run's exported model, by Pillow, ONNX Runtime and NumPy."""
    throng("export", "--model", run, "--out", run / "model.onnx")
    model = onnxruntime.InferenceSession(run / "model.onnx")
    notes = model.get_modelmeta().custom_metadata_map
    size = [int(notes["input_size"])] * 2
    rgb = np.stack([Image.open(io.BytesIO(each.image)).resize(size, Image.BILINEAR) for each in images]) / 255
    inputs = ((rgb - json.loads(notes["mean"])) / json.loads(notes["std"])).transpose(0, 3, 1, 2).astype(np.float32)
    rows = model.run(None, {"input": inputs})[0]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    scores = rows @ rows.T
    np.fill_diagonal(scores, -np.inf)
    labels = np.array([each.label for each in images])
    return (labels[scores.argmax(1)] == labels).mean()


def test_the_demo_takes_a_users_folders(tmp_path):
    throng("synth", "--classes", 20, "--images", 120, "--size", 40, "--folders", "--out", tmp_path / "my faces")
    (tmp_path / "my faces/broken").mkdir()
    (tmp_path / "my faces/broken/0.jpg").write_bytes(b"no picture")
    before, after = demo(tmp_path, "my faces", says="too small to gain much from training from nothing")
    folder = tmp_path / "runs/demo"
    unseen = samples(folder / "unseen")
    held_out, trained_on = ({each.label for each in images} for images in (unseen, samples(folder / "train")))
    assert (len(unseen), len(held_out), len(trained_on - held_out)) == (24, 4, 16)
    assert before == pytest.approx(recall_at_1(folder / "untrained", unseen), abs=1e-3)
    assert after == pytest.approx(recall_at_1(folder / "run", unseen), abs=1e-3)
    assert after > before

    before, after = demo(tmp_path, "my faces", folder / "untrained", says="MAP@R on unseen identities")
    for model, score in (folder / "untrained", before), (tmp_path / "runs/demo-2/run/best.h5", after):
        throng("embed", "--model", model, "--data", folder / "unseen", "--out", tmp_path / "e.h5", "--force")
        found = throng("retrieve", "--queries", tmp_path / "e.h5")["query_to_gallery"]["MAP@R"]
        assert score == pytest.approx(found, abs=1e-3)
