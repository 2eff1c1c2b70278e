"""`throng embed` and `throng retrieve` on other tools' files, and beside other tools."""

import h5py
import numpy as np
import pytest
import safetensors.numpy
import torch
from harness import refused, throng
from jobs import small_data, training
from pictures import samples

RANDOM = np.random.default_rng(1)
GALLERY = RANDOM.standard_normal((700, 24)).astype(np.float16)
QUERIES = (GALLERY + 1.5 * RANDOM.standard_normal(GALLERY.shape)).astype(np.float16)


def unit(rows):
    return rows.astype(np.float64) / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)


def saved(path, rows, **others):
    if path.suffix == ".npy":
        np.save(path, rows)
    elif path.suffix == ".pt":
        torch.save(torch.from_numpy(rows), path)
    elif path.suffix == ".safetensors":
        safetensors.numpy.save_file({"features": rows}, path)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("group/features" if not others else "embeddings", data=rows, compression="gzip")
            file.update(others)
    return path


def neighbours(folder, queries, gallery, *options, ranks=1):
    out = folder / "out.h5"
    throng("retrieve", "--queries", queries, "--gallery", gallery, "--out", out, "--force", *options, ranks=ranks)
    with h5py.File(out) as file:
        return file["ids"][:], file["scores"][:]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("half.npy", GALLERY),
        ("fortran.npy", np.asfortranarray(GALLERY.astype(np.float64))),
        ("turned.pt", np.asfortranarray(GALLERY.astype(np.float32))),
        ("g.safetensors", GALLERY),
        ("g.h5", GALLERY.astype(">f4")),
    ],
)
def test_every_kind_of_file_gives_the_same_neighbours(name, rows, tmp_path):
    ids, scores = neighbours(tmp_path, saved(tmp_path / "q.npy", QUERIES), saved(tmp_path / name, rows), ranks=3)
    all_scores = unit(QUERIES) @ unit(GALLERY).T
    np.testing.assert_array_equal(ids, np.argsort(-all_scores, kind="stable")[:, :10])
    np.testing.assert_allclose(scores, np.take_along_axis(all_scores, ids, 1), atol=1e-6)


def test_the_neighbours_are_faisss_in_memory_and_streamed(tmp_path):
    import faiss

    index = faiss.IndexFlatIP(GALLERY.shape[1])
    index.add(GALLERY.astype(np.float32))
    their_scores, their_ids = index.search(QUERIES.astype(np.float32), 100)
    files = saved(tmp_path / "q.npy", QUERIES), saved(tmp_path / "g.npy", GALLERY)
    for options in [], ["--memory", "1MiB"]:
        ids, scores = neighbours(tmp_path, *files, "-k", 100, "--metric", "dot", *options, ranks=2)
        np.testing.assert_allclose(scores, their_scores, atol=1e-4)
        assert (ids == their_ids).mean() > 0.999


def test_paired_metrics_are_open_clips(tmp_path):
    from open_clip_train.metrics import get_clip_metrics

    theirs = get_clip_metrics(torch.tensor(unit(QUERIES)), torch.tensor(unit(GALLERY)), torch.tensor(1.0))
    files = ["--queries", saved(tmp_path / "q.npy", QUERIES), "--gallery", saved(tmp_path / "g.npy", GALLERY)]
    ours = throng("retrieve", *files, "--paired", ranks=2)
    for direction, prefix in ("query_to_gallery", "image_to_text"), ("gallery_to_query", "text_to_image"):
        for key in "R@1", "R@5", "R@10", "mean_rank", "median_rank":
            assert ours[direction][key] == pytest.approx(theirs[f"{prefix}_{key}"], abs=1e-12)


def test_more_neighbours_and_more_ranks_than_rows(tmp_path):
    files = saved(tmp_path / "q.npy", QUERIES[:1]), saved(tmp_path / "g.npy", GALLERY[[0, 0]])
    assert neighbours(tmp_path, *files, "-k", 1024, ranks=4)[0].tolist() == [[0, 1]]


def test_distractors_without_labels_match_nothing(tmp_path):
    queries = saved(tmp_path / "q.h5", np.array([[1.0, 0], [0, 1]]), labels=[5, 6])
    mates = saved(tmp_path / "mates.h5", np.array([[1.0, 1], [0.1, 1]]), labels=[5, 6])
    distractors = saved(tmp_path / "others.npy", np.array([[1.0, 0.1], [-1, 0]]))
    found = throng("retrieve", "--queries", queries, "--gallery", mates, distractors)["query_to_gallery"]
    assert (found["R@1"], found["mean_rank"], found["MRR"]) == (0.5, 1.5, 0.75)
    assert throng("retrieve", "--queries", distractors)["query_to_gallery"]["R@1"] is None


def test_all_pairs_gives_the_rates_of_a_full_sort(tmp_path):
    rows, labels = np.concatenate([QUERIES, GALLERY]), np.tile(np.arange(700), 2)
    found = throng("retrieve", "--queries", saved(tmp_path / "e.h5", rows, labels=labels), "--all-pairs", ranks=2)
    first, second = np.triu_indices(1400, 1)
    scores, same = (unit(rows) @ unit(rows).T)[first, second], labels[first] == labels[second]
    impostors = np.sort(scores[~same])[::-1]
    for power in range(1, 7):
        expected = (scores[same] > impostors[len(impostors) // 10**power]).mean()
        assert found["all_pairs"][f"TAR@FAR=1e-{power}"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (np.where(np.arange(700)[:, None] == 650, np.nan, GALLERY), "row 650 holds a NaN"),
        (np.where(np.arange(700)[:, None] == 3, 0, GALLERY), "row 3 is all zeros"),
        (GALLERY[:, :20], "20"),
        (GALLERY[:0], "is empty"),
    ],
)
def test_bad_rows_are_named_with_their_file(rows, complaint, tmp_path):
    saved(tmp_path / "q.npy", QUERIES), saved(tmp_path / "bad.npy", rows)
    said = refused("retrieve", "--queries", "q.npy", "--gallery", "bad.npy", cwd=tmp_path, ranks=2)
    (line,) = [line for line in said.splitlines() if line.startswith("error: ")]
    assert "bad.npy" in line
    assert complaint in line


def test_embed_writes_unit_rows_in_the_sources_order_on_any_ranks(tmp_path):
    data = small_data(tmp_path / "data")
    throng(*training(data, tmp_path / "run", "train.max_steps=5"))
    embed = ["embed", "--model", tmp_path / "run", "--data", data, "--out"]
    throng(*embed, tmp_path / "e.npy")
    throng(*embed, tmp_path / "e.h5", ranks=3)
    assert "--force" in refused(*embed, tmp_path / "e.npy")
    rows = np.load(tmp_path / "e.npy")
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-6)
    with h5py.File(tmp_path / "e.h5") as file:
        np.testing.assert_allclose(file["embeddings"][:], rows, atol=1e-5)
        found = zip(file["names"][:], file["class_names"][:][file["labels"][:]], strict=True)
        assert [(name.decode(), label.decode()) for name, label in found] == [each[:2] for each in samples(data)]
