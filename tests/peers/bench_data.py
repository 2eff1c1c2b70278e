"""The loader's speed and memory."""

import os
import statistics
import time
import zipfile

from harness import SHARED
from measuring import MIB, generated, job, ours


def faces(folder, copies):
    """LFW's aligned faces `copies` times over, or generated ones where ../shared is missing."""
    source = SHARED / "data/lfw/train.zip"
    if not source.exists():
        return generated(folder, 1000, 9525 * copies, 112)
    if not (folder / "faces").exists():
        zipfile.ZipFile(source).extractall(folder / "faces")
    rows = "".join(f"{path},{path.parent.name}\n" for path in (folder / "faces").rglob("*.jpg"))
    (folder / "list.csv").write_text(rows * copies)
    ours("pack", folder / "list.csv", "--out", folder / f"faces-{copies}", ranks=2)
    return folder / f"faces-{copies}"


def evict(data):
    for shard in data.iterdir():
        with open(shard, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def loader(folder):
    """112 x 112 faces from shard to network input on one core; then out of the page cache on two ranks"""
    small, large = faces(folder, 2), faces(folder, 20)
    runs = [ours("bench", "loader", "--data", small, "--steps", 200) for _ in range(3)]
    rate, bare = (statistics.median(run[key] for run in runs) for key in ("images_per_s", "bare_images_per_s"))
    yield f"{rate:.0f} images/s, {rate / bare:.0%} of libjpeg-turbo's {bare:.0f}"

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


BENCHMARKS = {function.__name__: function for function in (loader, long_run)}
