"""`throng search`, and the names, tables and thresholds of `throng retrieve`."""

import base64
import csv
import json
import re
import shutil

import h5py
import numpy as np
import pytest
import safetensors.numpy
from harness import ROOT, refused, run, throng
from pictures import picture, pixels, write_files, write_tar

MODEL = ROOT / "tests/fixtures/version-1/run"
CLASSES = ["<b>ana", "=bo", "cy"]
FILES = {f"{CLASSES[n // 4]}/{n:02}.png": picture(n, "PNG") for n in range(12)}
NAMES = list(FILES)
ASKED = [9, 2, 5]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    write_files(folder / "people", FILES)
    write_files(folder, {"photo.png": FILES[NAMES[9]], "more/a.png": FILES[NAMES[2]], "more/b.png": FILES[NAMES[5]]})
    throng("embed", "--model", MODEL, "--data", "people", "--out", "g.h5", "--flip", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def scores(folder):
    with h5py.File(folder / "g.h5") as file:
        rows = file["embeddings"][:].astype(np.float64)
    return rows @ rows.T


def searching(folder, *options, model=MODEL, gallery=None):
    return ["search", "--model", model, "--gallery", gallery or folder / "g.h5", folder / "photo.png", *options]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("ranks", "env"), [(1, {}), (3, {"THRONG_DEVICE": "simulated"})])
def test_neighbours_have_names_classes_and_scores(folder, scores, tmp_path, ranks, env):
    found = throng(*searching(folder, folder / "more", "--out", tmp_path / "n.csv"), ranks=ranks, env=env)
    queries = [str(folder / name) for name in ("photo.png", "more/a.png", "more/b.png")]
    assert [result["query"] for result in found["results"]] == queries
    lines = iter(table(tmp_path / "n.csv"))
    for result, asked in zip(found["results"], ASKED, strict=True):
        nearest = np.argsort(-scores[asked])[:5]
        for rank, (neighbour, row) in enumerate(zip(result["neighbours"], nearest, strict=True), 1):
            assert (neighbour["name"], neighbour["class"]) == (NAMES[row], CLASSES[row // 4])
            assert neighbour["score"] == pytest.approx(scores[asked, row], abs=1e-5)  # with the gallery's --flip
            wanted = [result["query"], str(rank), NAMES[row], CLASSES[row // 4], f"{neighbour['score']:.6f}"]
            assert list(next(lines).values()) == [text.replace("=bo", "'=bo") for text in wanted]


def assert_page_shows(page, rows):
    shown = [pixels(base64.b64decode(data)) for data in re.findall(r"base64,([\w+/=]+)", page.read_text())]
    colours = np.array([pixels(image).mean(axis=(0, 1)) for image in FILES.values()])
    assert [np.abs(colours - each.mean(axis=(0, 1))).sum(axis=1).argmin() for each in shown] == rows
    assert "<b>ana" not in page.read_text()


@pytest.mark.parametrize("kind", ["folder", "archives", "packed"])
def test_the_page_shows_the_pictures_from_the_gallerys_source(folder, scores, tmp_path, kind):
    data = [tmp_path / "source"]
    if kind == "folder":
        shutil.copytree(folder / "people", data[0])
    elif kind == "packed":
        throng("pack", folder / "people", "--out", data[0])
    else:
        data = [write_tar(tmp_path / f"{n}.tar", {name: FILES[name] for name in NAMES[n::2]}) for n in range(2)]
    throng("embed", "--model", MODEL, "--data", *(path.name for path in data), "--out", "g.h5", "--flip", cwd=tmp_path)
    page = tmp_path / "n.html"
    search = searching(folder, "-k", 20, "--out", page, "--force", gallery=tmp_path / "g.h5")
    assert "warning" not in run(*search).stderr
    wanted = [9, *np.argsort(-scores[9])]
    assert_page_shows(page, wanted)
    if kind != "folder":
        return
    data[0].rename(tmp_path / "moved")
    assert f"{data[0]} is gone" in run(*search).stderr
    assert "12 of 12 pictures" in page.read_text()
    run(*search, "--images", tmp_path / "moved")
    assert_page_shows(page, wanted)


def test_a_gallery_of_another_model_is_refused(folder, tmp_path):
    same, other = tmp_path / "same.safetensors", tmp_path / "other.safetensors"
    throng("export", "--model", MODEL, "--out", same)
    assert run(*searching(folder, "-k", 1, model=same)).stdout.splitlines()[1].split() == [
        *("1", "1.0000", "cy/09.png", "(class", "cy)")
    ]
    weights = safetensors.numpy.load_file(same)
    weights["conv1.weight"] *= 1.01
    with safetensors.safe_open(same, "numpy") as file:
        safetensors.numpy.save_file(weights, other, file.metadata())
    assert "with different weights" in refused(*searching(folder, model=other))
    assert "centre crop 0.5" in refused(*searching(folder, "--centre-crop", 0.5))

    plain = tmp_path / "plain.h5"
    throng("embed", "--model", MODEL, "--data", folder / "people", "--out", plain)
    assert "without and with --flip" in refused(*searching(folder, "--flip", gallery=plain))
    done = run(*searching(folder, "--flip", "--allow-mismatch", "--json", gallery=plain))
    assert "warning" in done.stderr
    assert len(json.loads(done.stdout)["results"][0]["neighbours"]) == 5
    assert "with and without --flip" in run("retrieve", "--queries", folder / "g.h5", "--gallery", plain).stderr


def test_retrieve_writes_names_and_a_table(folder, scores, tmp_path):
    with h5py.File(folder / "g.h5") as file:
        np.save(tmp_path / "unnamed.npy", -file["embeddings"][:2])
    search = [
        "retrieve",
        "--queries",
        folder / "g.h5",
        "--gallery",
        tmp_path / "unnamed.npy",
        folder / "g.h5",
        "-k",
        14,
    ]
    throng(*search, "--out", tmp_path / "n.h5")
    throng(*search, "--out", tmp_path / "n.csv", ranks=3)
    gallery = ["0", "1", *NAMES]
    with h5py.File(tmp_path / "n.h5") as file:
        assert list(file["query_names"].asstr()) == NAMES
        assert list(file["gallery_names"].asstr()) == gallery
        ids, found = file["ids"][:], file["scores"][:]
    np.testing.assert_array_equal(ids, np.argsort(-np.hstack([-scores[:, :2], scores])))
    wanted = [
        [NAMES[query], rank + 1, gallery[row], CLASSES[(row - 2) // 4] if row >= 2 else "", f"{found[query, rank]:.6f}"]
        + [CLASSES[query // 4], query, row]
        for (query, rank), row in np.ndenumerate(ids)
    ]
    assert [list(line.values()) for line in table(tmp_path / "n.csv")] == [
        [str(cell).replace("=bo", "'=bo") for cell in line] for line in wanted
    ]


def test_retrieve_gives_the_cosine_for_a_far(tmp_path):
    labels = np.arange(200) // 4
    random = np.random.default_rng(1)
    rows = random.standard_normal((50, 8))[labels] + random.standard_normal((200, 8))
    np.savez(tmp_path / "e.npz", embeddings=rows, labels=labels)
    found = throng("retrieve", "--queries", tmp_path / "e.npz", "--far", 0.03, ranks=2)["all_pairs"]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    first, second = np.triu_indices(200, 1)
    cosines, same = (rows @ rows.T)[first, second], labels[first] == labels[second]
    rejected = np.sort(cosines[~same])[::-1][int(0.03 * (~same).sum())]
    assert found["tar"] == pytest.approx((cosines[same] > rejected).mean())
    accepted = cosines >= found["far_threshold_cosine"]
    assert accepted[same].mean() == pytest.approx(found["tar"])
    assert accepted[~same].mean() <= 0.03
