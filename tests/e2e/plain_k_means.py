"""Spherical k-means in NumPy, which scores every pair and sums every cluster afresh in each iteration.

It adds in Throng's order for rows of under 16 dimensions, so that it breaks even their ties alike.
"""

import numpy as np

ONE = 2**30


def norms(rows):
    return np.sqrt(sum(column**2 for column in rows.astype(np.float64).T))


def units(rows):
    return (rows / norms(rows)[:, None]).astype(np.float32)


def nearest(rows, centroids):
    """Each row's nearest centroid, or the first of several, and its cosine."""
    dots = sum(map(np.outer, rows.astype(np.float64).T, centroids.astype(np.float64).T))
    scores = dots / np.outer(norms(rows), norms(centroids))
    return scores.argmax(1), scores.max(1)


def split(centroids, directions, labels, scores):
    sizes = np.bincount(labels, minlength=len(centroids))
    donors = [c for c in np.argsort(-sizes, kind="stable") if sizes[c] > 1 and scores[labels == c].min() < 1 - 1e-9]
    pairs = list(zip(np.flatnonzero(sizes == 0), donors, strict=False))
    for empty, donor in pairs:
        worst = directions[np.where(labels == donor, scores, np.inf).argmin()] / ONE
        centroids[empty] = units((centroids[donor] + (worst - centroids[donor]) / 32)[None])
    return len(pairs)


def k_means(rows, centroids, iterations):
    """The arrays of Throng's file, and its history."""
    directions = np.rint(rows * (ONE / norms(rows))[:, None]).astype(np.int64)
    labels, scores, history = np.full(len(rows), -1), None, []
    for number in range(iterations + 1):
        moved_centroids, splits = len(centroids), 0
        if number > 0:
            old, centroids = centroids, centroids.copy()
            sums = np.zeros(centroids.shape, np.int64)
            np.add.at(sums, labels, directions)
            centroids[sums.any(1)] = units(sums[sums.any(1)])
            splits = split(centroids, directions, labels, scores)
            if (moved_centroids := (centroids != old).any(1).sum()) == 0:
                break
        before, (labels, scores) = labels, nearest(rows, centroids)
        sizes = np.bincount(labels, minlength=len(centroids))
        history.append(
            {
                "iteration": number,
                "objective": scores.mean(),
                "moved_rows": (labels != before).sum(),
                "moved_centroids": moved_centroids,
                "imbalance": len(sizes) * ((sizes / len(rows)) ** 2).sum(),
                "splits": splits,
                "empty_clusters": (sizes == 0).sum(),
            }
        )
        if (labels == before).all() and sizes.all():
            break
    return {"centroids": centroids, "labels": labels, "scores": scores, "sizes": sizes}, history
