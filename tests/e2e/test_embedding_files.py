"""`retrieve` reads embeddings and labels however they were saved, and neither drops nor merges a label."""

import unicodedata

import h5py
import numpy as np
import pytest
import torch
from harness import refused, run, throng

CLASSES = np.repeat(np.arange(10), 4)
ROWS = (np.eye(10)[CLASSES] + np.random.default_rng(0).normal(0, 0.3, (40, 10))).astype(np.float32)
HASHES = (CLASSES.astype(np.uint64) + np.uint64(1)) * np.uint64(2**64 // 11)
NAMES = [f"Zo\u00eb {number}" for number in CLASSES]


def expected_scores():
    unit = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    hits = CLASSES[np.argsort(-(unit @ unit.T - 9 * np.eye(40)))[:, :3]] == CLASSES[:, None]
    return pytest.approx([40, hits[:, 0].mean(), (hits * hits.cumsum(1) / [1, 2, 3]).mean()])


def scores(*args, **options):
    found = throng("retrieve", "--queries", *args, **options)["query_to_gallery"]
    return [found["queries"], found["R@1"], found.get("MAP@R")]


def saved(path, **arrays):
    if path.suffix == ".pt":
        torch.save(arrays, path)
    elif path.suffix == ".npz":
        (np.savez_compressed if path.stem == "compressed" else np.savez)(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize(
    ("name", "rows", "labels"),
    [
        ("arrays.pt", ROWS, CLASSES),
        ("lists.pt", ROWS.tolist(), HASHES.tolist()),
        ("batches.pt", list(torch.tensor(ROWS).split(16)), list(torch.tensor(CLASSES).split(16))),
        ("names.pt", list(ROWS), NAMES),
        ("hashes.npz", ROWS, HASHES),
        ("compressed.npz", ROWS, np.array(NAMES)),
        ("objects.npz", ROWS, np.array(NAMES, object)),
        ("hashes.h5", ROWS, HASHES),
        ("negative.h5", ROWS, HASHES.view(np.int64)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_to_save_one_set_scores_alike(name, rows, labels, tmp_path):
    assert scores(saved(tmp_path / name, embeddings=rows, labels=labels), ranks=2) == expected_scores()


def test_fvecs_gives_the_same_neighbours(tmp_path):
    np.hstack([np.full((40, 1), 10, np.int32).view(np.float32), ROWS]).tofile(tmp_path / "base.fvecs")
    throng("retrieve", "--queries", tmp_path / "base.fvecs", "--metric", "dot", "--out", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["ids"][:], np.argsort(-(ROWS @ ROWS.T - 99 * np.eye(40)))[:, :10])


def test_names_match_across_files_however_they_are_composed(tmp_path):
    decomposed = [unicodedata.normalize("NFD", name) for name in NAMES]
    queries = saved(tmp_path / "q.pt", embeddings=ROWS, labels=decomposed)
    gallery = saved(tmp_path / "g.npz", embeddings=ROWS[::-1], labels=NAMES[::-1])
    assert scores(queries, "--gallery", gallery)[:2] == [40, 1]
    numbered = saved(tmp_path / "n.h5", embeddings=ROWS, labels=CLASSES)
    assert "--labels-by names" in refused("retrieve", "--queries", queries, "--gallery", numbered)


def test_labels_under_another_name_are_pointed_out(tmp_path):
    file = saved(tmp_path / "set.npz", feats=ROWS, pids=CLASSES)
    assert "pass --labels pids" in run("retrieve", "--queries", file).stderr
    assert scores(file, "--labels", "pids") == expected_scores()


def test_each_side_of_one_file_takes_its_own_labels(tmp_path):
    sides = {"query_feats": ROWS, "query_pids": CLASSES, "gallery": ROWS[::-1], "gallery_pids": CLASSES[::-1]}
    file = saved(tmp_path / "set.npz", **sides)
    args = [f"{file}:query_feats", "--gallery", f"{file}:gallery", "--labels"]
    assert scores(*args, "pids")[:2] == [40, 1]
    assert 'neither takes "gallery_pids"' in run("retrieve", "--queries", *args, "query_pids").stderr
    assert "no file has names" in refused("retrieve", "--queries", *args, "pids", "--labels-by", "names")


def test_batches_are_one_matrix_and_their_labels_are_never_dropped(tmp_path):
    batches, labels = (list(torch.tensor(array).split(13)) for array in (ROWS, CLASSES))
    assert scores(saved(tmp_path / "set.pt", features=batches, labels=labels)) == expected_scores()
    file = saved(tmp_path / "set.pt", features=batches, labels=[batch.squeeze() for batch in labels])
    assert "Join them" in refused("retrieve", "--queries", file)


def test_minus_one_is_no_label_unless_the_user_says_so(tmp_path):
    file = saved(tmp_path / "set.h5", embeddings=ROWS, labels=CLASSES - 1)
    assert "4 rows of" in run("retrieve", "--queries", file).stderr
    assert scores(file)[0] == 36
    assert scores(file, "--unlabelled", "none") == expected_scores()


def test_labels_that_their_type_has_merged_are_refused(tmp_path):
    file = saved(tmp_path / "set.h5", embeddings=ROWS, labels=(CLASSES + 10**8).astype(np.float32))
    assert "Store integers" in refused("retrieve", "--queries", file)


def joined_virtually(path, parts):
    """A file whose arrays are those of the named files beside it, one after another."""
    with h5py.File(path, "w") as file:
        for name, whole in {"embeddings": ROWS, "labels": CLASSES}.items():
            layout = h5py.VirtualLayout(whole.shape, whole.dtype)
            rows = len(whole) // len(parts)
            for number, part in enumerate(parts):
                layout[number * rows : (number + 1) * rows] = h5py.VirtualSource(part, name, whole[:rows].shape)
            file.create_virtual_dataset(name, layout)
    return path


@pytest.fixture
def linked(tmp_path):
    """Three files that hold no rows themselves, but reach those of a.h5 and b.h5."""
    saved(tmp_path / "a.h5", embeddings=ROWS[:20], labels=CLASSES[:20])
    saved(tmp_path / "b.h5", embeddings=ROWS[20:], labels=CLASSES[20:])
    links = {name: h5py.ExternalLink("virtual.h5", name) for name in ("embeddings", "labels")}
    return [
        joined_virtually(tmp_path / "virtual.h5", ["a.h5", "/where/it/once/was/b.h5"]),
        joined_virtually(tmp_path / "nested.h5", ["virtual.h5"]),
        saved(tmp_path / "links.h5", **links),
    ]


def test_a_file_that_an_input_links_to_is_read_and_never_replaced(linked, tmp_path):
    for file in linked:
        for part in ("b.h5", "virtual.h5"):
            assert "one of the inputs" in refused("retrieve", "--queries", file, "--out", tmp_path / part, "--force")
        assert scores(file) == expected_scores()


def test_a_missing_part_of_a_virtual_data_set_is_not_read_as_zeros(linked, tmp_path):
    saved(tmp_path / "b.h5", embeddings=ROWS[20:])
    assert '"labels" of /where/it/once/was/b.h5, which is missing' in refused("retrieve", "--queries", linked[0])
    (tmp_path / "a.h5").unlink()
    for file in linked:
        assert "a.h5, which is missing" in refused("retrieve", "--queries", file, "--metric", "dot")


def test_the_parts_may_lie_where_hdf5s_variable_says(linked, tmp_path, monkeypatch):
    (tmp_path / "moved").mkdir()
    (tmp_path / "a.h5").rename(tmp_path / "moved/a.h5")
    monkeypatch.setenv("HDF5_VDS_PREFIX", f"{tmp_path / 'nowhere'}:{tmp_path / 'moved'}")
    assert scores(linked[0]) == expected_scores()


def test_a_compression_that_hdf5_lacks_is_named(tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset("embeddings", data=ROWS, compression="lzf")
    assert 'compressed with "lzf"' in refused("retrieve", "--queries", tmp_path / "set.h5")


def test_the_costly_metric_is_named_and_can_be_left_out(tmp_path):
    file = saved(tmp_path / "set.npz", embeddings=np.tile(ROWS, (30, 1)), labels=np.tile(CLASSES, 30))
    assert "--no-map-at-r" in run("retrieve", "--queries", file).stderr
    assert "MAP@R and R-precision were left out" in run("retrieve", "--queries", file, "--no-map-at-r").stdout
    assert scores(file, "--no-map-at-r") == [1200, 1, None]
