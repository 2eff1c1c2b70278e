"""What `embed` asks of the file system, and the memory that `plan` counts for validation sets."""

import functools
import pickle
import subprocess
import zipfile

import h5py
import numpy as np
import pytest
from harness import PATIENCE_S, command, run, throng
from jobs import DECK, small_data, training
from pictures import write_files

IMAGES = 4300
WIDE = "backbone.embedding=2048"
ROW_BYTES = 4 * 2048  # so that the embeddings of IMAGES just overfill the 32 MiB in which a rank sorts them


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costs")
    throng(*training(small_data(folder / "small"), folder / "run", WIDE, "train.max_steps=1"))
    throng("synth", "--classes", 430, "--images", IMAGES, "--size", 16, "--out", folder / "large")
    return folder


def writes_of(*args):
    """Linux adds a finished child's counts to its parent's."""
    shell = ["sh", "-c", '"$@" >/dev/null && cat /proc/$$/io', "sh", *command(*args)]
    counts = subprocess.run(shell, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE_S).stdout
    return int(dict(line.split(": ") for line in counts.splitlines())["syscw"])


def test_embed_writes_in_blocks(folder, tmp_path):
    embed = ["embed", "--model", folder / "run", "--data"]
    for kind in "npy", "h5":
        few = writes_of(*embed, folder / "small", "--out", tmp_path / f"small.{kind}")
        many = writes_of(*embed, folder / "large", "--out", tmp_path / f"large.{kind}")
        assert 60 < many - few < 100  # 68 pieces of 512 KiB to the scratch files, and two blocks
    throng(*embed, folder / "large", "--out", tmp_path / "in_memory.h5", ranks=2)
    assert len(list(tmp_path.iterdir())) == 7  # with the names of each .npy
    with h5py.File(tmp_path / "large.h5") as spilled, h5py.File(tmp_path / "in_memory.h5") as kept:
        np.testing.assert_array_equal(np.load(tmp_path / "large.npy"), spilled["embeddings"])
        np.testing.assert_allclose(spilled["embeddings"], kept["embeddings"], atol=1e-5)
        np.testing.assert_array_equal(spilled["labels"], kept["labels"])

    # Several sources take the way of unpacked images, through a spool of many slabs.
    throng(*embed, folder / "large", folder / "small", "--out", tmp_path / "both.h5", ranks=2)
    with h5py.File(tmp_path / "both.h5") as both:
        for part, rows in ("large", slice(IMAGES)), ("small", slice(IMAGES, None)):
            with h5py.File(tmp_path / f"{part}.h5") as alone:
                np.testing.assert_allclose(both["embeddings"][rows], alone["embeddings"], atol=1e-5)
                np.testing.assert_array_equal(both["names"][rows], alone["names"])
                np.testing.assert_array_equal(
                    both["class_names"][:][both["labels"][rows]], alone["class_names"][:][alone["labels"][:]]
                )


@functools.cache
def peak(folder, ranks, *sets):
    job = [DECK, f"data.train={folder / 'small'}", WIDE, *sets]
    return throng("plan", *job, "--ranks", ranks, "--device", "cpu")["peak_bytes"][0]


def planned(folder, *sets, ranks=1):
    """The bytes that the sets add to a rank's plan."""
    return peak(folder, ranks, *sets) - peak(folder, ranks)


def test_a_pair_set_counts_its_own_images_in_any_form(folder, tmp_path):
    images = {f"{n}.jpg": bytes([n % 256]) * (60_000 if n < 100 else 1_000) for n in range(200)}
    write_files(tmp_path / "images", images)
    with zipfile.ZipFile(tmp_path / "images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in images.items():
            archive.writestr(name, content)
    (tmp_path / "pairs.txt").write_text("".join(f"{n}.jpg {n + 1}.jpg {n // 2 % 2}\n" for n in range(0, 200, 2)) * 5)
    pairs = f"validation.pairs={tmp_path / 'pairs.txt'}"
    # The list and a micro-batch take 0.14 MB. The first of four ranks has 50 large images and their embeddings.
    for store, ranks, share in ("images", 1, 6_100_000), ("images.zip", 4, 3_000_000):
        found = planned(folder, pairs, f"validation.images={tmp_path / store}", ranks=ranks)
        assert found == pytest.approx(share + (200 + 200 / ranks) * ROW_BYTES + 140_000, rel=0.01)

    # A pickle is read whole and its images are copied out, before a rank keeps its share.
    (tmp_path / "large.bin").write_bytes(pickle.dumps((list(images.values()), [True, False] * 50)))
    assert planned(folder, f"validation.pairs={tmp_path / 'large.bin'}", ranks=4) == pytest.approx(12.2e6, rel=0.01)
    (tmp_path / "many.bin").write_bytes(pickle.dumps(([b"%8d" % n for n in range(20_000)], [True, False] * 5_000)))
    found = planned(folder, f"validation.pairs={tmp_path / 'many.bin'}", ranks=4)
    assert found == pytest.approx(25_000 * ROW_BYTES, rel=0.01)


def test_a_retrieval_set_counts_its_largest_class(folder, tmp_path):
    def with_classes(classes):
        throng("synth", "--classes", classes, "--images", 600, "--size", 16, "--out", tmp_path / str(classes))
        with h5py.File(tmp_path / str(classes) / "shard-00000.h5") as shard:
            largest = np.bincount(shard["labels"]).max()
        return largest, planned(folder, f"validation.retrieval={tmp_path / str(classes)}")

    (large, more), (small, less) = with_classes(2), with_classes(100)
    assert more - less == 600 * (large - small) * 64  # each query has room for as many matches as any has
    assert less > 3 * 600 * ROW_BYTES  # the embeddings, and their copies as queries and as the gallery


def test_a_set_that_is_not_there_yet_is_named(folder):
    said = run("plan", DECK, f"data.train={folder / 'small'}", "validation.pairs=later.bin").stderr
    assert "later.bin is not there yet" in said
