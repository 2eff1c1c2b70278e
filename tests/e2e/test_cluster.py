"""`throng cluster`, against plain k-means in NumPy."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from devices import cpu_only, is_cuda_build
from harness import ROOT, refused, run, throng
from jobs import checkpoints, training
from PIL import Image
from plain_k_means import k_means, nearest, units

MODEL = ROOT / "tests/fixtures/version-1/run"
SIMULATED = {} if is_cuda_build() else {"THRONG_DEVICE": "simulated"}


def cluster(folder, *arguments, **options):
    """The JSON, and the arrays of the file."""
    result = throng("cluster", *arguments, "--out", folder / "clusters.h5", "--force", **options)
    with h5py.File(folder / "clusters.h5") as file:
        return result, {name: file[name][()] for name in file}


def saved(path, values):
    np.save(path, values)
    return path


def assert_is_plain_k_means(result, arrays, rows, start, iterations):
    expected, history = k_means(rows, start, iterations)
    assert arrays["labels"].dtype == np.int64
    for name in "labels", "sizes":
        np.testing.assert_array_equal(arrays[name], expected[name])
    np.testing.assert_allclose(arrays["centroids"], expected["centroids"], rtol=0, atol=1e-7)
    np.testing.assert_allclose(arrays["scores"], nearest(rows, arrays["centroids"])[1], rtol=0, atol=1e-14)
    assert result["history"] == [pytest.approx(iteration, abs=1e-8) for iteration in history]
    assert result["objective"] == pytest.approx(arrays["scores"].mean(), abs=1e-9)


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    """Rows of any length around 40 centres, with copies, in two files that have names and some labels."""
    folder = tmp_path_factory.mktemp("blobs")
    random = np.random.default_rng(1)
    labels = random.integers(40, size=4500)
    rows = (random.normal(size=(40, 20))[labels] + 0.7 * random.normal(size=(4500, 20))).astype(np.float32)
    rows[:300] = rows[-1]
    rows *= 2.0 ** random.integers(-5, 5, size=(4500, 1))
    labels[::7] = -1
    names = np.array([f"é/{row}.jpg".encode() for row in range(4500)])
    for name, part in ("a.h5", slice(1000)), ("b.h5", slice(1000, None)):
        with h5py.File(folder / name, "w") as file:
            file.update(embeddings=rows[part], labels=labels[part], names=names[part])
    arguments = ["--embeddings", folder / "a.h5", folder / "b.h5", "-k", 150, "--iterations", 60]
    return {"rows": rows, "labels": labels, "names": names, "arguments": arguments, "run": cluster(folder, *arguments)}


def test_it_gives_what_scoring_every_pair_gives_from_distinct_rows_in_any_order(blobs, tmp_path):
    backwards = saved(tmp_path / "rows.npy", blobs["rows"][::-1])
    start = cluster(tmp_path, "--embeddings", backwards, "-k", 150, "--iterations", 0)[1]["centroids"]
    assert nearest(start, blobs["rows"])[1].min() > 1 - 1e-12
    assert len(np.unique(start, axis=0)) == 150
    result, arrays = blobs["run"]
    assert_is_plain_k_means(result, arrays, blobs["rows"], start, 60)
    assert result["converged"]
    assert 10 < result["iterations"] < 60
    assert result["full_passes"] < 0.7 * result["iterations"]
    assert list(arrays["names"]) == list(blobs["names"])

    other = cluster(tmp_path, "--embeddings", backwards, "-k", 150, "--iterations", 0, "--seed", 1)[1]["centroids"]
    assert (nearest(other, start)[1] > 1 - 1e-12).sum() < 20


@pytest.mark.parametrize(("ranks", "device"), [(2, SIMULATED), (3, {})])
def test_other_ranks_and_devices_give_the_same_bits(blobs, tmp_path, ranks, device):
    result, arrays = cluster(tmp_path, *blobs["arguments"], ranks=ranks, env=device)
    expected_result, expected = blobs["run"]
    assert {name: values.tolist() for name, values in arrays.items()} == {n: v.tolist() for n, v in expected.items()}
    for key in expected_result.keys() - {"seconds", "peak_bytes"}:
        assert result[key] == expected_result[key]


def test_it_says_how_well_the_clusters_agree_with_the_labels(blobs):
    result, arrays = blobs["run"]
    known = blobs["labels"] >= 0
    table = np.zeros((150, 40))
    np.add.at(table, (arrays["labels"][known], blobs["labels"][known]), 1 / known.sum())
    clusters, classes, both = (-(p[p > 0] * np.log(p[p > 0])).sum() for p in (table.sum(1), table.sum(0), table))
    nmi = 2 * (clusters + classes - both) / (clusters + classes)
    expected = {"rows": known.sum(), "classes": 40, "purity": table.max(1).sum(), "NMI": nmi}
    assert result["agreement"] == pytest.approx(expected, abs=1e-8)


def test_empty_clusters_split_large_ones_and_ties_go_to_the_lower_centroid(tmp_path):
    random = np.random.default_rng(2)
    rows = random.integers(-2, 3, size=(900, 4))  # int64, which is scored in fp64
    rows = rows[rows.any(1)]
    start = units(rows[random.integers(6, size=70)])
    files = ["--embeddings", saved(tmp_path / "rows.npy", rows), "--init", saved(tmp_path / "start.npy", start)]
    (tmp_path / "start.npy.names.csv").write_text("name,class\n" + "a.jpg,ana\n" * 70)
    result, arrays = cluster(tmp_path, *files, "-k", 70, ranks=2)
    assert_is_plain_k_means(result, arrays, rows, units(start), 25)
    assert (result["history"][0]["empty_clusters"], result["history"][1]["splits"]) == (64, 6)
    assert arrays["sizes"].min() > 0

    centroids = f"{tmp_path / 'clusters.h5'}:centroids"
    throng("retrieve", "--queries", tmp_path / "rows.npy", "--gallery", centroids, "-k", 1, "--out", tmp_path / "n.h5")
    with h5py.File(tmp_path / "n.h5") as file:
        np.testing.assert_allclose(file["scores"][:, 0], arrays["scores"], rtol=0, atol=1e-6)


def test_more_ranks_than_rows_and_rows_that_cancel_out(tmp_path):
    rows = saved(tmp_path / "rows.npy", np.array([[3, 4], [-3, -4]], np.float16))
    result, arrays = cluster(tmp_path, "--embeddings", rows, "-k", 1, ranks=3)
    assert (result["objective"], result["converged"], list(arrays["labels"])) == (0, True, [0, 0])
    np.testing.assert_allclose(abs(arrays["centroids"]), [[0.6, 0.8]])


def test_copies_are_never_parted_to_fill_a_cluster(tmp_path):
    rows = saved(tmp_path / "rows.npy", np.repeat([[1.0, 2, 3], [3, 1, 2]], 5, axis=0))
    start = saved(tmp_path / "start.npy", np.ones((3, 3)))
    done = run("cluster", "--embeddings", rows, "--init", start, "-k", 3, "--out", tmp_path / "out.h5")
    assert "1 of the 3 clusters have no row" in done.stderr
    assert ", settled after" in done.stdout
    with h5py.File(tmp_path / "out.h5") as file:
        assert sorted(file["sizes"]) == [0, 5, 5]
        assert file["scores"][()].min() > 1 - 1e-12


@pytest.mark.parametrize(
    ("row", "arguments", "ranks", "message"),
    [
        ([1, 1], ["-k", 5], 1, "more clusters than rows.npy has rows. Give -k 4 or less"),
        ([0, 2], ["-k", 4], 2, "1 of its 4 repeat another's direction. Give -k 3 or less"),
        ([0, 0], ["-k", 2], 1, "rows.npy, row 3 is all zeros"),
        ([1, np.nan], ["-k", 2], 2, "rows.npy, row 3 holds a NaN"),
        ([1, 1], ["-k", 2, "--init", "rows.npy"], 1, "has 4 centroids of 2 dimensions, but -k is 2"),
    ],
)
def test_what_cannot_be_clustered_is_refused(tmp_path, row, arguments, ranks, message):
    saved(tmp_path / "rows.npy", np.array([[1, 0], [0, 1], [1, 2], row], np.float32))
    said = refused("cluster", "--embeddings", "rows.npy", *arguments, "--out", "out.h5", ranks=ranks, cwd=tmp_path)
    assert message in said
    assert "Iteration" not in said
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


def test_damaged_centroids_are_bad_input(blobs, tmp_path):
    (tmp_path / "cut.h5").write_bytes(blobs["arguments"][1].read_bytes()[:3000])
    said = refused("cluster", *blobs["arguments"], "--init", tmp_path / "cut.h5", "--out", tmp_path / "out.h5")
    assert "Write or copy the file again" in said


@cpu_only("--memory is a GPU's there")
def test_it_keeps_to_the_least_memory_that_it_asks_for(tmp_path):
    rows = np.random.default_rng(3).standard_normal((200_000, 128), np.float32)  # 98 MiB
    arguments = ["--embeddings", saved(tmp_path / "rows.npy", rows), "-k", 40, "--iterations", 1]
    said = refused("cluster", *arguments, "--memory", "1MiB", "--out", tmp_path / "out.h5")
    least_mib = float(re.search(r"need ([\d.]+) MiB a rank", said)[1]) + 3
    result, arrays = cluster(tmp_path, *arguments, "--memory", f"{least_mib}MiB")
    assert result["peak_bytes"][0] < least_mib * 2**20
    np.testing.assert_array_equal(arrays["labels"][::97], nearest(rows[::97], arrays["centroids"])[0])


def test_clusters_label_a_heap_of_images_for_training(tmp_path):
    """The commands of docs/clustering.md."""
    heap = tmp_path / "photos"
    heap.mkdir()
    random = np.random.default_rng(4)
    for number in range(48):
        colour = np.eye(3)[number % 3] * 230 + random.integers(20, size=(16, 16, 3))
        Image.fromarray(colour.astype(np.uint8)).save(heap / f"{number}.png")
    throng("embed", "--model", MODEL, "--data", heap, "--out", tmp_path / "photos.h5")
    result, arrays = cluster(tmp_path, "--embeddings", tmp_path / "photos.h5", "-k", 6)
    assert "agreement" not in result
    colours = np.array([int(Path(name.decode()).stem) % 3 for name in arrays["names"]])
    assert [len(set(colours[arrays["labels"] == label])) for label in range(6)] == [1] * 6

    packed = throng("pack", heap, "--labels", tmp_path / "clusters.h5", "--out", tmp_path / "data")
    assert (packed["images"], packed["classes"]) == (48, 6)
    throng(*training(tmp_path / "data", tmp_path / "run", "train.max_steps=2"))
    with h5py.File(checkpoints(tmp_path / "run")[-1]) as file:
        assert len(file["head/centres"]) == 6
