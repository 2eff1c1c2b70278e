"""`throng cluster` beside FAISS."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bench_search import screen_rate
from harness import ROOT
from measuring import on_cores, ours, product_limit
from results import Result

ROWS, DIMENSIONS, CENTROIDS, ITERATIONS = 100_000, 256, 2000, 25


def made_up_rows(clustered: bool) -> np.ndarray:
    """Unit rows. Clustered ones lie around as many centres as there are centroids, at a cosine of about 0.7."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((ROWS, DIMENSIONS), np.float32)
    if clustered:
        rows += random.standard_normal((CENTROIDS, DIMENSIONS), np.float32)[random.integers(CENTROIDS, size=ROWS)]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def cluster(folder: Path) -> Iterator[Result | str]:
    """spherical k-means of 100,000 x 256 into 2,000 centroids, at most 25 iterations, on one core and on two"""
    work = ["--embeddings", folder / "rows.npy", "-k", CENTROIDS, "--iterations", ITERATIONS]
    _, bare_product = screen_rate(DIMENSIONS)
    for kind in "clustered", "Gaussian":
        np.save(folder / "rows.npy", made_up_rows(kind == "clustered"))
        for cores in range(1, min(2, len(os.sched_getaffinity(0))) + 1):
            start = time.perf_counter()
            mine = ours("cluster", *work, "--out", folder / "clusters.h5", "--force", ranks=cores)
            seconds = time.perf_counter() - start
            peer = ["env", f"OMP_NUM_THREADS={cores}", sys.executable, ROOT / "tests/peers/cluster_peer.py"]
            theirs = on_cores(cores, [*peer, *work])
            giga_operations = 2e-9 * ROWS * CENTROIDS * DIMENSIONS * mine["full_passes"]
            yield Result(
                f"k-means of {kind} rows, the whole command, {cores} core(s)",
                seconds,
                {"FAISS": theirs["seconds"]},
                product_limit({"seconds_per_step": bare_product()["seconds_per_step"] / cores}, giga_operations),
            )
            yield (
                f"Throng: objective {mine['objective']:.5f}, {mine['iterations']} iterations for "
                f"{mine['full_passes']:.1f} full passes. FAISS: objective {theirs['objective']:.5f}, "
                f"{theirs['iterations']} iterations. Throng's objective is "
                f"{mine['objective'] / theirs['objective'] - 1:+.2%}"
            )


BENCHMARKS = {"cluster": cluster}
