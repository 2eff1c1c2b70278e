"""Memory at scale, and the plan against it."""

import shutil
import time

import numpy as np
from measuring import GIB, MIB, generated, job, ours

SMALL_BACKBONE = ["data.size=16", "backbone.widths=[8,16]", "backbone.depths=[1,1]"]


def planned_and_measured(folder, data, *keys, ranks=2):
    arguments = job(folder, data, "train.max_steps=2", *keys)
    result = ours("train", *arguments, ranks=ranks)
    shutil.rmtree(arguments[2].partition("=")[2])
    pairs = zip(result["planned_bytes"], result["peak_bytes"], strict=True)
    ranks = ", ".join(f"{peak / MIB:.0f} MiB (plan {plan / peak - 1:+.1%})" for plan, peak in pairs)
    return f"{ranks}; {sum(result['peak_bytes']) / GIB:.2f} GiB in all"


def many_classes(folder):
    """2,059,906 classes in fp32 and 8 million in bf16; 512 dimensions, rate 0.2, batch 1,024, two ranks"""
    for classes, state in (2_059_906, "fp32"), (8_000_000, "bf16"):
        keys = [*SMALL_BACKBONE, "head.margin=adaface", "head.sample_rate=0.2", f"head.state={state}"]
        keys += ["head.recompute=true"] if state == "bf16" else []
        data = generated(folder, classes, 2048, 16)
        yield f"{classes:,}: {planned_and_measured(folder, data, *keys, 'train.batch=1024', 'train.micro_batch=512')}"


def plan(folder):
    """each rank's measured peak, and how far off the plan is"""
    decks = {
        "head-heavy": (generated(folder, 400_000, 512, 16), *SMALL_BACKBONE, "train.batch=256", "train.micro_batch=64"),
        "backbone-heavy": (generated(folder, 100, 64, 112), "train.batch=16", "train.micro_batch=8"),
    }
    for name, deck in decks.items():
        for heads in 0, 1:
            found = planned_and_measured(folder, *deck, "head.sample_rate=0.2", f"layout.head_ranks={heads}")
            yield f"{name}, {'1 + 1' if heads else 'shared'}: {found}"


def waiting(folder):
    """1 + 1 ranks, with a head that costs about a third of the backbone"""
    keys = ["data.size=56", "backbone.widths=[32,64,128,256]", "train.batch=128", "train.micro_batch=32"]
    data = generated(folder, 55_000, 1024, 56)
    result = ours("train", *job(folder, data, *keys, "layout.head_ranks=1", "train.max_steps=7"), ranks=2)
    backbone, head = (rank["seconds"] for rank in result["ranks"])
    yield f"the head costs {head['head'] / (backbone['forward'] + backbone['backward']):.0%} of the backbone"
    yield f"the backbone waits for {result['waiting']['backbone']:.1%} of a step"


def large_search(folder):
    """95,702 x 95,702 x 512 in both directions, then 8,192 queries in that gallery and in ten times it; two ranks"""
    random = np.random.default_rng(1)

    def rows(name, count):
        file = np.lib.format.open_memmap(folder / name, "w+", np.float32, (count, 512))
        for at in range(0, count, 65536):
            file[at : at + 65536] = random.standard_normal(file[at : at + 65536].shape, np.float32)
        return folder / name

    def search(queries, gallery, *options):
        start = time.perf_counter()
        result = ours("retrieve", "--queries", queries, "--gallery", gallery, *options, ranks=2)
        return f"{time.perf_counter() - start:.1f} s in {max(result['peak_bytes']) / MIB:.0f} MiB a rank"

    gallery, few = rows("gallery.npy", 95_702), rows("few.npy", 8192)
    yield f"paired: {search(rows('queries.npy', 95_702), gallery, '--paired')}"
    yield f"--memory 256MiB: {search(few, gallery, '--memory', '256MiB')}"
    yield f"ten times the gallery: {search(few, rows('large.npy', 957_020), '--memory', '256MiB')}"


def ijb_pairs(folder):
    """IJB-C's 15,658,489 pairs of 23,124 templates of 512 dimensions, two ranks"""
    templates, pairs = 23_124, 15_658_489
    ours("synth", "--classes", 1, "--images", 1, "--size", 112, "--folders", "--out", folder / "loose_crop")
    (image,) = (path.relative_to(folder / "loose_crop") for path in (folder / "loose_crop").rglob("*.jpg"))
    random = np.random.default_rng(1)
    landmarks = [38, 52, 74, 52, 56, 72, 42, 92, 71, 92] + random.integers(-6, 7, (templates, 10))
    first, second = random.integers(templates, size=(2, pairs)).tolist()
    lists = {
        "name_5pts_score": (f"{image} {' '.join(map(str, points))} 1\n" for points in landmarks),
        "face_tid_mid": (f"{image} {number} 0\n" for number in range(templates)),
        "template_pair_label": (f"{a} {b} {int(a // 29 == b // 29)}\n" for a, b in zip(first, second, strict=True)),
    }
    (folder / "meta").mkdir()
    for name, lines in lists.items():
        with open(folder / f"meta/ijbc_{name}.txt", "w") as file:
            file.writelines(lines)
    model = ours("train", *job(folder, generated(folder, 4, 8, 16), *SMALL_BACKBONE, "train.batch=8", "train.epochs=9"))
    result = ours("ijb", "--model", model["checkpoint"], "--root", folder, ranks=2)
    yield ", ".join(f"{name} {seconds:.1f} s" for name, seconds in result["seconds"].items())
    yield f"{result['verification']['pairs']:,} pairs in {max(result['peak_bytes']) / MIB:.0f} MiB a rank"


BENCHMARKS = {function.__name__: function for function in (many_classes, plan, waiting, large_search, ijb_pairs)}
