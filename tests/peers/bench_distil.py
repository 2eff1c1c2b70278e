"""What a teacher is worth to a small network."""

import statistics

from harness import ROOT, SHARED
from measuring import ours

DECK = ROOT / "inputs/omniglot_student.toml"
SEEDS = (1, 2, 3)
ALONE = ["distil.teacher="]
TEACHER = [*ALONE, "data.size=32", "backbone.widths=[16,32,64,128]", "backbone.depths=[1,1,1,1]"]
TEACHER += ["backbone.embedding=128", "train.epochs=6"]
STUDENTS = {
    "alone": ALONE,
    "feature loss added": [],
    "feature loss alone": ["objective=distil", "head.m=0.4", "head.scale=64"],  # there is no head, so its defaults
    "AdaDistill": ["objective=distil", "distil.loss=adadistill"],
}


def recall_at_1(folder, name, *keys):
    """Trains on the background alphabets, and searches the others' characters against each other."""
    run = folder / name
    ours("train", DECK, f"data.train={folder / 'background'}", f"output={run}", *keys)
    ours("embed", "--model", run, "--data", folder / "evaluation", "--out", run / "embeddings.h5")
    return ours("retrieve", "--queries", run / "embeddings.h5")["query_to_gallery"]["R@1"]


def distillation(folder):
    """R@1 on Omniglot's unseen alphabets: a small network alone and with a teacher, over three seeds."""
    for name in "background", "evaluation":
        ours("pack", SHARED / f"data/omniglot/{name}.tar.gz", "--out", folder / name)
    yield f"teacher: {recall_at_1(folder, 'teacher', *TEACHER):.3f}"
    for name, keys in STUDENTS.items():
        keys = [f"distil.teacher={folder / 'teacher'}", *keys]
        scores = [recall_at_1(folder, f"{name} {seed}", *keys, f"seed={seed}") for seed in SEEDS]
        yield f"{name}: {', '.join(f'{score:.3f}' for score in scores)}; mean {statistics.mean(scores):.3f}"


BENCHMARKS = {"distillation": distillation}
