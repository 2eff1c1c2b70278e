"""The loader's speed and memory."""

import os
import time
import zipfile
from functools import partial
from statistics import median

from harness import ROOT, SHARED
from measuring import MIB, generated, in_turn, job, on_cores, ours, python_of
from photos import write_photos
from results import Limit, Result, Target

BATCH = 128


def faces(folder, copies):
    """LFW's aligned faces `copies` times over, or generated ones where ../shared is missing."""
    source = SHARED / "data/lfw/train.zip"
    if not source.exists():
        return generated(folder, 1000, 9525 * copies, 112)
    if (folder / f"faces-{copies}").exists():
        return folder / f"faces-{copies}"
    if not (folder / "faces").exists():
        zipfile.ZipFile(source).extractall(folder / "faces")
    rows = "".join(f"{path},{path.parent.name}\n" for path in (folder / "faces").rglob("*.jpg"))
    (folder / "list.csv").write_text(rows * copies)
    ours("pack", folder / "list.csv", "--out", folder / f"faces-{copies}", ranks=2)
    return folder / f"faces-{copies}"


def loading(data, *keys):
    """Times two epochs, after one that is not timed, as with FFCV. The window is smaller than the data, so every
    image is read from its shard each time, as in a large set."""
    steps = ours("inspect", data)["images"] // BATCH
    work = ["--data", data, "--batch", BATCH, "--warmup", steps, "--steps", 2 * steps, "data.window=64MiB"]
    return partial(ours, "bench", "loader", *work, *keys)


def peer_loading(script, data, steps, *options):
    """A program for in_turn(), in FFCV's environment, which has OpenCV too. None if that did not install."""
    python = python_of("ffcv")
    pool = "NUMBA_THREADING_LAYER=omp"  # on one core, the default of TBB can hang at Python's exit
    work = ["--data", data, "--batch", BATCH, "--steps", steps, *options]
    return python and partial(on_cores, 1, ["env", pool, python, ROOT / "tests/peers" / script, *work])


def compared(work, mine, peer_name, peer, target):
    """Each run of Throng's ends with bare decoding. A shared machine's speed changes within seconds, so the two
    alternate in many short runs, and each has its own median."""
    runs = []

    def several_runs():
        runs.extend(mine() for _ in range(4))
        return runs[-1]

    _, *theirs = in_turn(several_runs, *([peer] if peer else []))
    seconds, bare_rate = (median(run[key] for run in runs) for key in ("seconds_per_step", "bare_images_per_s"))
    limit = Limit("libjpeg-turbo decoding whole images", BATCH / bare_rate)
    peers = {peer_name: theirs[0]["seconds_per_step"]} if peer else {}
    return Result(f"Loader, a batch of {BATCH} {work}", seconds, peers, limit, target)


def ffcv(folder):
    """112 x 112 JPEG faces from the page cache to a flipped and normalised batch of 128, one core"""
    data = faces(folder, 2)
    peer = peer_loading("loader_peer.py", data, 200)
    yield compared("faces of 112 x 112", loading(data), "FFCV", peer, Target(share=0.85))


def augmented_faces(folder):
    """the same faces with AdaFace's augmentations, beside a PyTorch loader that works as AdaFace's does"""
    data = faces(folder, 2)
    mine = loading(data, "augment.crop=0.2", "augment.low_res=0.2", "augment.colour=0.2")
    peer = peer_loading("augmenting_peer.py", data, 50)
    yield compared("faces with AdaFace's augmentations", mine, "PyTorch", peer, Target(ratio=6, share=0.6))


def resized_crop(folder):
    """JPEG files of ImageNet's sizes to a batch of 128 random resized crops of 224 x 224, flipped and normalised"""
    data = folder / "photos-packed"
    write_photos(folder / "photos", 1024)
    ours("pack", folder / "photos", "--out", data, ranks=2)
    mine = loading(data, "data.size=224", "augment.resized_crop=1")
    peer = peer_loading("loader_peer.py", data, 16, "--resized-crop", 224)
    yield compared("resized crops of 224 from ImageNet-sized files", mine, "FFCV", peer, Target(ratio=1.5))


def evict(data):
    for shard in data.iterdir():
        with open(shard, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def loader(folder):
    """112 x 112 faces from out of the page cache, and the loader's memory, on two ranks"""
    small, large = faces(folder, 2), faces(folder, 20)

    def epoch(data):
        window = f"data.window={ours('inspect', large)['bytes'] // 20}"
        return ours("bench", "loader", "--data", data, "--steps", 9525 * 20 // 128, window, ranks=2)

    cached = epoch(large)
    evict(large)
    cold = epoch(large)
    evict(large)
    start = time.perf_counter()
    disk = sum(len(shard.read_bytes()) for shard in large.iterdir()) / (time.perf_counter() - start)
    share = cold["bytes_per_s"] / min(cached["bytes_per_s"], disk)
    yield f"20 windows, uncached: {cold['images_per_s']:.0f} images/s, {share:.0%} of the lower of the next two"
    yield f"cached {cached['bytes_per_s'] / MIB:.0f} MiB/s, the disk {disk / MIB:.0f} MiB/s"
    yield f"peak {cached['peak_bytes'] / MIB:.0f} MiB; with a tenth of it {epoch(small)['peak_bytes'] / MIB:.0f} MiB"


def long_run(folder):
    """a training run's peak memory after 2 epochs and after 40, two ranks"""
    data = generated(folder, 200, 4096, 32)
    keys = ["data.size=32", "data.window=1MiB", "backbone.widths=[4,8]", "backbone.depths=[1,1]", "train.batch=256"]
    for epochs in 2, 40:
        result = ours("train", *job(folder, data, *keys, "backbone.embedding=32", f"train.epochs={epochs}"), ranks=2)
        yield f"{epochs} epochs: {max(result['peak_bytes']) / MIB:.1f} MiB"


SPEED = {function.__name__: function for function in (ffcv, augmented_faces, resized_crop)}
BENCHMARKS = {function.__name__: function for function in (loader, long_run)}
