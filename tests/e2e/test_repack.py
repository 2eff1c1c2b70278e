"""`throng pack` with packed sets as its sources: merging, adding, cutting down, and labelling by clusters."""

import shutil
import signal
from collections import Counter

import h5py
import numpy as np
import pytest
from harness import ROOT, refused, run, throng
from pictures import picture, samples, stored, write_files
from test_pack_resume import cut_off

PICTURES = [picture(seed) for seed in range(40)]
SMALL_SHARDS = ["--shard-size", "32KiB"]
# Class n has n + 1 images. The names lie under two folders, which a second stripping would take from a part of them.
FILES = {
    f"{'latin' if n < 4 else 'greek'}/c{n:02}/{i}.jpg": PICTURES[(7 * n + i) % 40]
    for n in range(20)
    for i in range(n + 1)
}


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("raw") / "photos", FILES)


@pytest.fixture(scope="module")
def packed(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "set"
    assert throng("pack", raw, "--out", folder, "--seed", 5, *SMALL_SHARDS)["shards"] > 4
    return folder


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def classes_in(folder):
    return {sample.label for sample in samples(folder)}


def test_a_repack_is_the_same_set_also_if_it_is_cut_off(packed, tmp_path):
    before = files_in(packed)
    pack = ["pack", packed, "--out", tmp_path / "out", *SMALL_SHARDS]
    cut_off(pack, ".pack-progress", 3, signal.SIGTERM, status=75)
    result = throng(*pack, ranks=3)
    assert 0 < result["resumed_from"]["images"] < len(FILES)
    assert stored(tmp_path / "out") == stored(packed)
    with h5py.File(packed / "dataset.h5") as index:
        assert result["fingerprint"] == index.attrs["fingerprint"].decode()
    assert files_in(packed) == before


def test_sets_are_merged_and_added_to(packed, tmp_path):
    more = write_files(tmp_path / "more", {"greek/c04/new.jpg": PICTURES[0], "greek/c99/new.jpg": PICTURES[1]})
    result = throng("pack", more, packed, "--out", tmp_path / "out", ranks=2)
    added = [("more/greek/c04/new.jpg", "greek/c04", PICTURES[0]), ("more/greek/c99/new.jpg", "greek/c99", PICTURES[1])]
    assert samples(tmp_path / "out") == [*added, *samples(packed)]
    assert result["shared_classes"] == 1
    old = next(path.parent for path in (ROOT / "tests/fixtures/version-1").rglob("dataset.h5"))
    throng("pack", packed, old, "--out", tmp_path / "both")
    assert samples(tmp_path / "both") == [*samples(packed), *samples(old)]


def test_numbered_classes_of_two_sets_are_merged_with_a_warning_or_kept_apart(tmp_path):
    folder = write_files(tmp_path / "raw", {f"{n}/{i}.jpg": PICTURES[n + i] for n in (0, 2, 10) for i in range(2)})
    one, two, both = tmp_path / "one", tmp_path / "two", tmp_path / "both"
    throng("pack", folder, "--out", one)
    shutil.copytree(one, two)
    merged = run("pack", one, two, "--max-images", 3, "--dry-run")
    assert "have 12 images of 3 classes" in merged.stdout and "left to pack: 9 images of 3" in merged.stdout
    assert "warning: 3 classes have one name" in merged.stderr and "--classes apart" in merged.stderr
    first = throng("pack", one, two, "--classes", "apart", "--out", both)
    assert [sample.label for sample in samples(both)][::2] == ["1:0", "1:10", "1:2", "2:0", "2:10", "2:2"]
    assert throng("pack", both, "--out", tmp_path / "again")["fingerprint"] == first["fingerprint"], "labels stay"


def test_cutting_down_is_the_same_on_any_ranks(packed, tmp_path):
    listed = [f"greek/c{n:02}" for n in range(4, 16)]
    (tmp_path / "keep.txt").write_text("\ufeffclass\r\n" + "".join(f'"{name}"\r\n\r\n' for name in listed))
    cuts = ["--keep-classes", tmp_path / "keep.txt", "--min-images", 7, "--max-images", 8, "--max-classes", 9]
    result = throng("pack", packed, *cuts, "--out", tmp_path / "one", *SMALL_SHARDS)
    throng("pack", packed, *cuts, "--out", tmp_path / "three", *SMALL_SHARDS, ranks=3)
    assert stored(tmp_path / "one") == stored(tmp_path / "three")

    kept = samples(tmp_path / "one")
    sizes = Counter(sample.label for sample in kept)
    assert len(sizes) == 9 and set(sizes) < set(listed[2:])
    assert all(size == min(8, int(name[-2:]) + 1) for name, size in sizes.items())
    assert kept == [sample for sample in samples(packed) if sample in kept], "in the source's order"
    assert sorted(row for row, _ in stored(tmp_path / "one")) == list(range(len(kept)))
    assert (result["dropped_classes"], result["dropped_images"]) == (2, 11)
    assert (result["cut_classes"], result["cut_images"]) == (9, len(FILES) - 11 - len(kept))
    assert result["shards"] <= 3, "fewer shards, and not smaller ones"


def test_the_held_out_classes_are_those_of_earlier_releases(packed, tmp_path):
    throng("pack", packed, "--out", tmp_path / "a", "--holdout", 0.3, "--holdout-out", tmp_path / "held")
    held = ["greek/c06", "greek/c09", "greek/c10", "greek/c13", "greek/c16", "latin/c01"]
    assert samples(tmp_path / "held") == [one for one in samples(packed) if one.label in held]


def test_an_output_that_is_a_source_is_refused(packed, tmp_path):
    before = files_in(packed)
    (tmp_path / "link").symlink_to(packed)
    (tmp_path / "links").mkdir()
    for path in packed.iterdir():
        (tmp_path / "links" / path.name).symlink_to(path)
    held = ["--holdout", 0.5, "--holdout-out", tmp_path / "link", "--out", tmp_path / "out"]
    assert "--holdout-out" in refused("pack", packed, *held, "--force")
    assert "would change the source" in refused("pack", tmp_path / "links", "--out", packed, "--force")
    assert files_in(packed) == before and not (tmp_path / "out").exists()


def test_damage_fails_a_repack_or_is_left_out(packed, tmp_path):
    copy = shutil.copytree(packed, tmp_path / "copy")
    with h5py.File(copy / "shard-00000.h5", "r+") as shard:
        shard["bytes"][300] ^= 1
    damaged = stored(packed)[0][1]
    assert f"{damaged.name}: it fails its checksum" in refused("pack", copy, "--out", tmp_path / "out")
    with h5py.File(copy / "shard-00001.h5") as shard:
        lost = {stored(packed)[0][0], *shard["source_rows"][:]}
    (copy / "shard-00001.h5").unlink()
    assert throng("pack", copy, "--out", tmp_path / "out", "--on-bad", "skip")["skipped"] == len(lost)
    assert samples(tmp_path / "out") == [one for row, one in enumerate(samples(packed)) if row not in lost]


def write_clusters(path, labels, names):
    with h5py.File(path, "w") as file:
        file["centroids"] = np.zeros((12, 4), np.float32)
        file["labels"] = np.array(labels, np.int64)
        file["names"] = names
    return path


def test_clusters_label_a_packed_set_and_a_folder_alike(raw, packed, tmp_path):
    source = samples(packed)
    labels = [-1 if row == 17 else (row * row) % 11 for row in range(len(source))]
    clusters = write_clusters(tmp_path / "clusters.h5", labels, [sample.name for sample in source])
    expected = [one._replace(label=f"cluster_{n:06}") for one, n in zip(source, labels, strict=True) if n >= 0]
    for name, given, ranks in [("from-packed", packed, 1), ("from-raw", raw, 3)]:
        result = throng("pack", given, "--labels", clusters, "--out", tmp_path / name, ranks=ranks)
        assert samples(tmp_path / name) == expected
        assert (result["classes"], result["unclustered_images"]) == (6, 1)


def test_clusters_of_other_images_are_refused(packed, tmp_path):
    names = [sample.name for sample in samples(packed)]
    pack = ["pack", packed, "--out", tmp_path / "out", "--labels"]
    said = refused(*pack, write_clusters(tmp_path / "short.h5", [0] * 209, names[1:]))
    assert "has 209 rows, and the source has 210 images" in said
    names[150], names[151] = names[151], names[150]
    said = refused(*pack, write_clusters(tmp_path / "swapped.h5", [0] * 210, names), ranks=2)
    assert f'its row 150 is "{names[150]}", where the source has "{names[151]}". 2 of the 210' in said
    assert not list(tmp_path.glob("out*"))
