"""Whether a head whose state is bf16 is less accurate."""

import shutil
import statistics

from harness import shared
from measuring import ours

SEEDS = range(1, 11)
STUDENTS_T = 2.262  # of a 95% interval, with the 9 degrees of freedom of those seeds


def lfw_scores(folder, *keys):
    """Trains on LFW's development split, and scores the people of its test half."""
    run, embeddings = folder / "run", folder / "run/test.h5"
    ours("train", shared("decks/lfw_small.toml"), f"data.train={folder / 'train'}", f"output={run}", *keys)
    pairs = ["--pairs", shared("data/lfw/pairs_test_10fold.txt"), "--images", shared("data/lfw/test.zip")]
    accuracy = ours("verify", "--model", run, *pairs)["accuracy"]
    ours("embed", "--model", run, "--data", folder / "test", "--out", embeddings)
    found = ours("retrieve", "--queries", embeddings, "--all-pairs", "--far", 0.01)
    shutil.rmtree(run)
    return {"accuracy": accuracy, "TAR at FAR 1e-2": found["all_pairs"]["tar"], "R@1": found["query_to_gallery"]["R@1"]}


def head_state(folder):
    """lfw_small.toml with the head's state in fp32 and in bf16, ten seeds: 1,000 pairs, and all 6.9 million"""
    for half in "train", "test":
        ours("pack", shared(f"data/lfw/{half}.zip"), "--out", folder / half)
    runs = {"fp32": [], "bf16": []}
    for seed in SEEDS:
        for state, scores in runs.items():
            scores.append(lfw_scores(folder, f"seed={seed}", f"head.state={state}"))
            yield f"seed {seed}, {state}: " + ", ".join(f"{name} {score:.4f}" for name, score in scores[-1].items())
    for name in runs["fp32"][0]:
        wide, narrow = ([run[name] for run in scores] for scores in runs.values())
        changes = [b - a for a, b in zip(wide, narrow, strict=True)]
        margin = STUDENTS_T * statistics.stdev(changes) / len(changes) ** 0.5
        means = f"fp32 {statistics.mean(wide):.4f} (deviation {statistics.stdev(wide):.4f})"
        means += f", bf16 {statistics.mean(narrow):.4f} ({statistics.stdev(narrow):.4f})"
        yield f"{name}: {means}; bf16 changes it by {statistics.mean(changes):+.4f} +- {margin:.4f}, at 95%"


BENCHMARKS = {"head-state": head_state}
