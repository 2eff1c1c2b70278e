"""Every evaluation on the simulated GPU, against the same command on the CPU."""

import functools
import itertools
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pytest
from devices import is_cuda_build
from harness import run, throng
from jobs import DECK, metrics, small_data, training, write_pair_list
from pictures import write_files

pytestmark = pytest.mark.skipif(is_cuda_build(), reason="a CUDA build has no simulated GPU")
CPU, GPU = {"THRONG_DEVICE": ""}, {"THRONG_DEVICE": "simulated"}
# Where IJB's five landmarks lie in an aligned face of 16 pixels.
LANDMARKS = np.array([38.3, 51.7, 73.5, 51.5, 56.0, 71.7, 41.5, 92.4, 70.7, 92.2]) / 7


def validated(folder: Path, output: Path, *keys: str) -> list[Any]:
    return training(
        folder / "data",
        output,
        "train.max_steps=4",
        "validation.every_steps=2",
        f"validation.pairs={folder / 'pairs.txt'}",
        f"validation.images={folder / 'faces'}",
        f"validation.retrieval={folder / 'data'}",
        f"validation.classification={folder / 'data'}",
        *keys,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Images as folders, packed, as a pair list and in IJB's layout, and a CPU run that was validated on them."""
    folder = tmp_path_factory.mktemp("simulated_evaluation")
    faces = small_data(folder / "faces", "--folders")
    throng("pack", faces, "--out", folder / "data")
    write_pair_list(folder / "pairs.txt", faces)
    throng(*validated(folder, folder / "run"), env=CPU)

    # Template t has two images of subject t // 2.
    images = [image for person in sorted(faces.iterdir())[:12] for image in (sorted(person.iterdir()) * 4)[:4]]
    lists = {
        "name_5pts_score.txt": [f"{n}.jpg {' '.join(map(str, LANDMARKS))} 0.9" for n in range(len(images))],
        "face_tid_mid.txt": [f"{n}.jpg {n // 2} {n}" for n in range(len(images))],
        "template_pair_label.txt": [f"{a} {b} {a // 2 == b // 2:d}" for a, b in itertools.combinations(range(24), 2)],
        "1N_gallery_G1.csv": [f"{t},{t // 2}" for t in range(0, 24, 4)],
        "1N_gallery_G2.csv": [f"{t},{t // 2}" for t in range(2, 24, 4)],
        "1N_probe_mixed.csv": [f"{t},{t // 2}" for t in range(1, 24, 2)],
    }
    write_files(folder / "ijb", {f"loose_crop/{n}.jpg": image.read_bytes() for n, image in enumerate(images)})
    write_files(folder / "ijb", {f"meta/ijbc_{name}": "\n".join(lines).encode() for name, lines in lists.items()})
    return folder


def scores(result: Any, prefix: str = "") -> dict[str, Any]:
    """A result as a flat dict, without what depends on the device."""
    if not isinstance(result, dict):
        return {prefix: result}
    kept = {key: value for key, value in result.items() if key not in {"seconds", "peak_bytes", "tiles"}}
    return {name: score for key, value in kept.items() for name, score in scores(value, f"{prefix}/{key}").items()}


@functools.cache
def on_cpu(*args: object) -> dict[str, Any]:
    return throng(*args, env=CPU)


def embedding(folder: Path, out: Path, *options: object) -> list[Any]:
    return ["embed", "--model", folder / "run", "--data", folder / "data", "--out", out, "--flip", *options]


def read(path: Path, name: str = "embeddings") -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][:]


@pytest.fixture(scope="module")
def embedded(folder: Path) -> Path:
    throng(*embedding(folder, folder / "cpu.h5"), env=CPU)
    return folder / "cpu.h5"


def scoring(command: str, folder: Path) -> list[Any]:
    sets = {
        "verify": ["--pairs", folder / "pairs.txt", "--images", folder / "faces"],
        "ijb": ["--root", folder / "ijb"],
    }
    return [command, "--model", folder / "run", "--batch", 9, *sets[command]]


# On three ranks the first has 74 images, and so one batch more than the others.
@pytest.mark.parametrize(("ranks", "batch"), [(1, 32), (3, 73)])
def test_embed(folder: Path, embedded: Path, tmp_path: Path, ranks: int, batch: int) -> None:
    throng(*embedding(folder, tmp_path / "gpu.h5", "--batch", batch), ranks=ranks, env=GPU)
    np.testing.assert_allclose(read(tmp_path / "gpu.h5"), read(embedded), atol=2e-6)
    np.testing.assert_array_equal(read(tmp_path / "gpu.h5", "labels"), read(embedded, "labels"))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("command", ["verify", "ijb"])
def test_protocols(folder: Path, command: str, ranks: int) -> None:
    args = scoring(command, folder)
    assert scores(throng(*args, ranks=ranks, env=GPU)) == pytest.approx(scores(on_cpu(*args)), abs=1e-5)


@pytest.mark.parametrize("ranks", [1, 3])
def test_retrieve_is_the_same_to_the_bit(folder: Path, embedded: Path, tmp_path: Path, ranks: int) -> None:
    args = ["retrieve", "--queries", embedded, "--all-pairs", "--out"]
    wanted, found = on_cpu(*args, folder / "found.h5"), throng(*args, tmp_path / "found.h5", ranks=ranks, env=GPU)
    assert scores(found) == scores(wanted)
    assert found["all_pairs"]["tiles"]["fp32"] > 0
    for name in "ids", "scores":
        np.testing.assert_array_equal(read(tmp_path / "found.h5", name), read(folder / "found.h5", name))


@pytest.mark.parametrize(("ranks", "head_ranks"), [(1, 0), (2, 0), (3, 1)])
def test_validation_in_training(folder: Path, tmp_path: Path, ranks: int, head_ranks: int) -> None:
    throng(*validated(folder, tmp_path, f"layout.head_ranks={head_ranks}"), ranks=ranks, env=GPU)
    found, wanted = (
        scores({line["step"]: line["validation"] for line in metrics(output) if "validation" in line})
        for output in (tmp_path, folder / "run")
    )
    assert {"/2/pairs/auc", "/4/pairs/auc"} < wanted.keys()
    assert found == pytest.approx(wanted, rel=1e-3)


def test_a_search_in_training_takes_the_memory_that_the_plan_counted(folder: Path, tmp_path: Path) -> None:
    keys = ["train.max_steps=1", "backbone.embedding=512"]
    searching = [*keys, f"validation.retrieval={folder / 'data'}"]
    more, less = (
        throng(*training(folder / "data", tmp_path / name, *these), env=GPU)["peak_bytes"][0]
        for name, these in (("with", searching), ("without", keys))
    )
    planned = throng("plan", DECK, f"data.train={folder / 'data'}", *searching, "--ranks", 1, "--device", "gpu")
    assert 0.7 < (more - less) / planned["parts"][0]["validation"] <= 1


def test_tf32_is_close_and_auto_takes_it_only_within_the_bound(folder: Path, embedded: Path, tmp_path: Path) -> None:
    def embed(name: str, *options: object) -> tuple[dict[str, Any], np.ndarray]:
        return throng(*embedding(folder, tmp_path / name, "--precision", *options), env=GPU), read(tmp_path / name)

    exact = read(embedded)
    asked, fast = embed("tf32.h5", "tf32")
    assert asked["precision"] == "tf32"
    assert 2e-5 < abs(fast - exact).max() < 2e-3

    # The sample is the whole of so small a set.
    difference = abs(fast @ fast.T - exact @ exact.T).max()
    within, rows = embed("within.h5", "auto", "--tf32-bound", 1.1 * difference)
    assert (within["precision"], within["tf32_trial"]["pairs"]) == ("tf32", 220 * 219 // 2)
    assert within["tf32_trial"]["difference"] == pytest.approx(difference, rel=0.02)
    np.testing.assert_array_equal(rows, fast)

    beyond, rows = embed("beyond.h5", "auto", "--tf32-bound", 0.9 * difference)
    assert beyond["precision"] == "fp32"
    np.testing.assert_allclose(rows, exact, atol=2e-6)


@pytest.mark.parametrize(("command", "images"), [("verify", 60), ("ijb", 48)])
def test_auto_tries_tf32_on_the_commands_own_images(folder: Path, command: str, images: int) -> None:
    trial = throng(*scoring(command, folder), "--precision", "auto", ranks=2, env=GPU)["tf32_trial"]
    assert trial["pairs"] == images * (images - 1) // 2
    assert 0 < trial["difference"] == abs(trial["tf32_score"] - trial["fp32_score"])


def test_on_a_cpu_tf32_means_fp32_and_says_so(folder: Path, embedded: Path, tmp_path: Path) -> None:
    said = run(*embedding(folder, tmp_path / "out.h5", "--precision", "tf32"), env=CPU).stderr
    assert "--precision tf32 means fp32 here, since a CPU has no TF32" in said
    np.testing.assert_array_equal(read(tmp_path / "out.h5"), read(embedded))
    backbone = ["--arch", "iresnet", "--size", 16, "backbone.widths=[4]", "backbone.depths=[1]"]
    assert "iresnet in fp32" in run("bench", "backbone", "--precision", "tf32", "--steps", 1, *backbone, env=CPU).stdout
