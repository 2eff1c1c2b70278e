"""FAISS's spherical k-means on all rows, and then each row's nearest centroid. Reading the rows is not timed."""

import argparse
import json
import time

import faiss
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", required=True, help="an .npy file of unit rows")
    parser.add_argument("-k", type=int, required=True)
    parser.add_argument("--iterations", type=int, required=True)
    options = parser.parse_args()
    rows = np.load(options.embeddings)
    start = time.perf_counter()
    k_means = faiss.Kmeans(
        rows.shape[1], options.k, niter=options.iterations, spherical=True, max_points_per_centroid=len(rows)
    )
    k_means.train(rows)
    cosines, _ = k_means.index.search(rows, 1)
    seconds = time.perf_counter() - start
    objective = cosines.mean(dtype=np.float64)
    print(json.dumps({"seconds": seconds, "objective": objective, "iterations": len(k_means.iteration_stats)}))


if __name__ == "__main__":
    main()
