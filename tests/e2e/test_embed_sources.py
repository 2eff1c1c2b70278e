"""`throng embed` on images that are not packed, and the names that go with its rows."""

import csv
import shutil
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from harness import ROOT, refused, run, throng
from pictures import picture, write_files, write_tar

MODEL = ROOT / "tests/fixtures/version-1/run"
CLASSES = ["10", "9", "=ana", 'bo, "b"', "zo\u00eb"]
# More than one piece of an archive.
FILES = {f"people/{CLASSES[n % 5]}/{n:03}.jpg": picture(n) for n in range(300)}


def embed(out, *data, ranks=1):
    return throng("embed", "--model", MODEL, "--out", out, "--data", *data, ranks=ranks)


def read(path):
    with h5py.File(path) as file:
        return {name: array.asstr()[:].tolist() if "names" in name else array[:] for name, array in file.items()}


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    np.testing.assert_allclose(found["embeddings"], wanted["embeddings"], atol=1e-5)
    for name in wanted.keys() - {"embeddings"}:
        assert list(found[name]) == list(wanted[name])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three sources, and what packing and embedding them gives."""
    folder = tmp_path_factory.mktemp("sources")
    write_files(folder / "loose", FILES)
    write_tar(folder / "all.tar", FILES)
    write_files(folder / "flat", {f"{n}.png": picture(n, "PNG") for n in range(4)})
    throng("pack", folder / "loose", folder / "all.tar", "--out", folder / "packed", "--shard-size", "64KiB")
    embed(folder / "packed.h5", folder / "packed", ranks=2)
    return folder


@pytest.mark.parametrize("ranks", [1, 3])
def test_sources_give_what_packing_them_gives(folder, tmp_path, ranks):
    result = embed(tmp_path / "e.h5", folder / "loose", folder / "all.tar", ranks=ranks)
    assert (result["images"], result["classes"], result["skipped"]) == (600, 5, 0)
    found = read(tmp_path / "e.h5")
    assert_same(found, read(folder / "packed.h5"))
    assert found["class_names"] == ["9", "10", *CLASSES[2:]]
    assert found["names"] == [*(f"loose/{name}" for name in sorted(FILES)), *(f"all/{name}" for name in FILES)]
    assert np.abs(np.diff(found["embeddings"], axis=0)).max(axis=1).min() > 1e-3  # so a wrong order would show
    assert [path.name for path in tmp_path.iterdir()] == ["e.h5"]


def test_an_npy_has_its_names_beside_it_and_retrieve_takes_them(folder, tmp_path):
    embed(tmp_path / "e.npy", folder / "loose", folder / "all.tar", ranks=2)
    wanted, names = read(folder / "packed.h5"), tmp_path / "e.npy.names.csv"
    np.testing.assert_allclose(np.load(tmp_path / "e.npy"), wanted["embeddings"], atol=1e-5)
    with names.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    classes = [wanted["class_names"][label].replace("=", "'=") for label in wanted["labels"]]
    values = np.load(tmp_path / "e.npy")
    checks = [f"x{zlib.crc32(row):08x}" for row in values]
    lines = zip(wanted["names"], classes, map(str, range(600)), checks, strict=True)
    assert rows == [["name", "class", "row", "check"], *map(list, lines)]

    def save_as_a_spreadsheet(lines):
        with names.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows([name, label.lstrip("'"), *rest] for name, label, *rest in lines)

    save_as_a_spreadsheet(rows)
    search = ["retrieve", "--queries", folder / "packed.h5", "--gallery"]
    found = throng(*search, tmp_path / "e.npy", "--out", tmp_path / "found.h5", ranks=2)["query_to_gallery"]
    assert (found["queries"], found["R@1"]) == (600, 1)
    assert read(tmp_path / "found.h5")["gallery_names"] == wanted["names"]
    # Beside a labelled file its rows are distractors, so no query finds its own copy a match.
    with h5py.File(tmp_path / "far.h5", "w") as file:
        file.update(embeddings=-wanted["embeddings"], labels=wanted["labels"], class_names=wanted["class_names"])
    assert throng(*search, tmp_path / "e.npy", tmp_path / "far.h5")["query_to_gallery"]["R@1"] == 0

    save_as_a_spreadsheet([*rows[:5], rows[6], rows[5], *rows[7:]])
    assert 'where row 4 belongs, its column row says "5"' in refused(*search, tmp_path / "e.npy")
    save_as_a_spreadsheet(rows)
    np.save(tmp_path / "e.npy", np.vstack([values[:599], values[:1]]))
    assert "row 599 fails its check" in refused(*search, tmp_path / "e.npy")
    save_as_a_spreadsheet(row[:2] for row in rows)  # as a user writes it
    # The same holds among the queries, so only those of far.h5 have a match.
    assert throng("retrieve", "--queries", tmp_path / "far.h5", tmp_path / "e.npy")["queries_without_match"] == 600
    np.save(tmp_path / "e.npy", wanted["embeddings"][:599])
    assert "has 599 rows, but" in refused(*search, tmp_path / "e.npy")


def test_a_flat_folder_gives_no_metrics_packed_or_not(folder, tmp_path):
    data = [folder / "flat", folder / "flat/2.png"]
    said = run("embed", "--model", MODEL, "--data", *data, "--out", tmp_path / "flat.h5").stderr
    assert "no labels, since they lie in no folders" in said
    flat = read(tmp_path / "flat.h5")
    assert flat.keys() == {"embeddings", "names"}
    done = run("retrieve", "--queries", tmp_path / "flat.h5")
    assert "has no labels" in done.stderr
    assert "warning" not in done.stderr
    assert "R@1" not in done.stdout
    assert done.stdout.startswith("Query flat/0.png: ")

    throng("pack", folder / "flat", "--out", tmp_path / "packed")
    embed(tmp_path / "packed.h5", tmp_path / "packed")
    names = [f"{n}.png" for n in range(4)]
    one_class = {"embeddings": flat["embeddings"][:4], "names": names, "labels": [0] * 4, "class_names": ["flat"]}
    assert_same(read(tmp_path / "packed.h5"), one_class)

    embed(tmp_path / "one.h5", folder / "flat/2.png", ranks=3)
    assert_same(read(tmp_path / "one.h5"), {"embeddings": flat["embeddings"][2:3], "names": ["2.png"]})

    embed(tmp_path / "stated.h5", folder / "flat", "--label-from", "folder")
    assert_same(read(tmp_path / "stated.h5"), one_class)
    done = run("retrieve", "--queries", tmp_path / "packed.h5", tmp_path / "one.h5", ranks=2)
    assert "All rows are of one class" in done.stderr
    assert "R@1" not in done.stdout


def test_images_without_labels_get_none_beside_labelled_ones(folder, tmp_path):
    write_files(tmp_path / "few", {f"people/{name}/0.jpg": picture(0) for name in ("ana", "bo")})
    throng("pack", folder / "flat", "--label-from", "none", "--out", tmp_path / "none")
    assert embed(tmp_path / "e.h5", folder / "flat", tmp_path / "few", tmp_path / "none", ranks=2)["classes"] == 2
    found = read(tmp_path / "e.h5")
    assert (list(found["labels"]), found["class_names"]) == ([-1] * 4 + [0, 1] + [-1] * 4, ["ana", "bo"])


def test_bad_images_are_refused_by_name_or_skipped(folder, tmp_path):
    source = shutil.copytree(folder / "flat", tmp_path / "flat")
    write_files(source, {"0a.jpg": picture(1)[:200], "9.jpg": b"text"})
    said = refused("embed", "--model", MODEL, "--data", source, "--out", tmp_path / "e.h5", ranks=2)
    assert [line.split(": ")[1] for line in said.splitlines() if line.startswith("bad: ")] == [
        str(source / "0a.jpg"),
        str(source / "9.jpg"),
    ]
    assert "2 of 6 images are bad" in said
    assert [path.name for path in tmp_path.iterdir()] == ["flat"]

    with zipfile.ZipFile(tmp_path / "good.zip", "w") as archive:
        for path in sorted((folder / "flat").iterdir()):
            archive.write(path, path.name)
    assert embed(tmp_path / "e.h5", source, "--on-bad", "skip")["skipped"] == 2
    embed(tmp_path / "good.h5", tmp_path / "good.zip")
    assert_same(read(tmp_path / "e.h5"), read(tmp_path / "good.h5"))
