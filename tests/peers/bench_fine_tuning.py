"""What inputs/fine_tune.toml gains, and what adding identities costs. They download ResNet-18."""

import tarfile
import time
from pathlib import PurePosixPath

import h5py
import numpy as np
from bench_exported import imported
from harness import ROOT, shared
from jobs import metrics
from lfw import lfw_people
from measuring import generated, job, ours
from pictures import write_files

DECK = ROOT / "inputs/fine_tune.toml"
SEEDS = 1, 2, 3


def omniglot_alphabet(alphabet):
    with tarfile.open(shared("data/omniglot/evaluation.tar.gz")) as archive:
        members = [each for each in archive if each.isfile() and PurePosixPath(each.name).parts[0] == alphabet]
        return {each.name: archive.extractfile(each).read() for each in members}


def packed(folder, files):
    ours("pack", write_files(folder.with_suffix(".source"), files), "--out", folder)
    return folder


def map_at_r(model, data):
    out = data.with_suffix(".h5")
    ours("embed", "--model", model, "--data", data, "--out", out, "--force", ranks=2)
    return ours("retrieve", "--queries", out)["query_to_gallery"]["MAP@R"]


def gains(folder, size=224):
    """MAP@R on unseen classes before and after inputs/fine_tune.toml, with timm's ResNet-18, on two cores"""
    model = imported(folder, "ResNet-18", size)
    for name, train, unseen in [
        ("LFW", lfw_people("train", slice(30)), lfw_people("test", slice(30))),
        ("Omniglot", omniglot_alphabet("Angelic"), omniglot_alphabet("Sylheti")),
    ]:
        train, unseen = packed(folder / f"{name}-train", train), packed(folder / f"{name}-unseen", unseen)
        yield f"{name}, before: {map_at_r(model, unseen):.3f}"
        for seed in SEEDS:
            output, start = folder / f"{name}-{seed}", time.monotonic()
            keys = [f"backbone.init={model}", f"data.train={train}", f"output={output}", f"seed={seed}"]
            ours("train", DECK, *keys, ranks=2)
            seconds = time.monotonic() - start
            yield f"{name}, seed {seed}: {map_at_r(output, unseen):.3f} after {seconds:.0f} s"


def loss_on_old_classes(deck, run, old, added, output):
    """Of the first step that goes on from `run`, with or without the `added` set's classes in the head.

    That set's weight is 0, so the step draws the old identities alone.
    """
    sets = [f"data.train=[{old},{added}]", "data.weights=[1,0]", "data.shared_names=merge"] if added else []
    starts = [f"backbone.init={run}", f"head.init={run}", "train.max_steps=1"]
    ours("train", *deck, f"data.train={old}", *sets, *starts, f"output={output}", ranks=2)
    return metrics(output)[-1]["loss"]


def growth(folder):
    """the first step's loss on a trained run's identities, before and after ten more are added"""
    old, added = generated(folder, 400, 8000, 32), folder / "added"
    ours("synth", "--classes", 10, "--images", 200, "--size", 32, "--first-class", 400, "--out", added)
    demo = [ROOT / "inputs/demo.toml", "data.classes=0", "data.images=0", "head.sample_rate=1"]
    faces = packed(folder / "faces", lfw_people("train", slice(30)))
    more_faces = packed(folder / "more-faces", lfw_people("train", slice(30, 40)))
    for name, deck, start, data, more, whole in [
        ("demo.toml, 400 generated identities", demo, [], old, added, 8000),
        (
            "fine_tune.toml, 30 people",
            [DECK],
            [f"backbone.init={imported(folder, 'ResNet-18')}"],
            faces,
            more_faces,
            300,
        ),
    ]:
        run = folder / f"{data.name}-run"
        ours("train", *deck, *start, f"data.train={data}", f"output={run}", ranks=2)
        wide = [*deck, f"train.batch={whole}", "train.micro_batch=50", "augment.flip=0", "augment.erase=0"]
        before = loss_on_old_classes(wide, run, data, None, run / "before")
        after = loss_on_old_classes(wide, run, data, more, run / "after")
        yield f"{name}: {before:.3f} and {after:.3f}, {after / before - 1:+.1%}"


def growth_at_scale(folder):
    """2,000,000 classes of 128 dimensions on four ranks, of which 1,000 leave and 1,000 come"""
    classes, changed = 2_000_000, 1000
    ours("synth", "--classes", classes, "--images", classes, "--size", 8, "--out", folder / "old", ranks=2)
    ours(
        "synth",
        "--classes",
        classes,
        "--images",
        classes,
        "--size",
        8,
        "--first-class",
        changed,
        "--out",
        folder / "new",
        ranks=2,
    )
    small = ["data.size=8", "backbone.widths=[8]", "backbone.depths=[1]", "backbone.embedding=128"]
    small += ["head.sample_rate=0.01", "train.max_steps=2", "train.batch=64", "train.micro_batch=16"]
    first = ours("train", *job(folder, folder / "old", *small), ranks=4)
    starts = [f"backbone.init={first['checkpoint']}", f"head.init={first['checkpoint']}", "optimizer.lr=0"]
    start = time.monotonic()
    second = ours("train", *job(folder, folder / "new", *small, *starts), ranks=4)
    yield f"{second['centres']}; the whole job took {time.monotonic() - start:.0f} s"
    pairs = zip(second["peak_bytes"], second["planned_bytes"], strict=True)
    yield "peak and plan, MiB: " + ", ".join(f"{peak / 2**20:.0f} of {planned / 2**20:.0f}" for peak, planned in pairs)
    for name, result in ("old", first), ("new", second):
        ours("export", "--model", result["checkpoint"], "--centres", folder / f"{name}.h5")
    with h5py.File(folder / "old.h5") as old, h5py.File(folder / "new.h5") as new:
        _, old_rows, new_rows = np.intersect1d(old["class_names"][:], new["class_names"][:], return_indices=True)
        difference = np.abs(old["embeddings"][:][old_rows] - new["embeddings"][:][new_rows]).max()
    yield f"the {len(old_rows)} kept centres differ by {difference} at most"


BENCHMARKS = {"fine-tune": gains, "growth": growth, "growth-at-scale": growth_at_scale}
