"""`inspect`'s time and memory, at two sizes."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench_pack import download
from harness import command
from measuring import ours


def measured(*arguments: object) -> str:
    start = time.perf_counter()
    with subprocess.Popen(command("inspect", *arguments, "--json"), stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        result = json.loads(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    return (
        f"{result['images_read']:,} of {result['images']:,} images read in {time.perf_counter() - start:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), at most {usage.ru_maxrss / 1024:.0f} MiB"
    )


def inspect(folder: Path) -> Iterator[str]:
    """0.14 and 1.4 million JPEGs of 16 x 16 pixels on one rank: sampled as a large set is, and with --verify"""
    for images in 140_000, 1_400_000:
        data = folder / f"packed-{images}"
        # A shard then has about as many images as one of 256 MiB has faces.
        ours("pack", download(folder, images), "--out", data, "--shard-size", "32MiB", ranks=2)
        yield "sampled: " + measured(data, "--read-limit", "1MiB")
        yield "--verify: " + measured(data, "--verify", "--memory", "8MiB", "--scratch", folder)


BENCHMARKS = {"inspect": inspect}
