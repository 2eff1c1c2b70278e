"""The exact search beside FAISS and open_clip."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import ROOT
from measuring import in_turn, on_cores, ours, peer, product_limit, product_rate
from results import Result, Target

ROWS, DIMENSIONS = 20480, 512
SEARCHES = [
    ("Exact top 10", [], "FAISS", Target(ratio=2)),
    ("Exact ranks in both directions", ["--paired"], "open_clip", Target(ratio=4)),
]


def screen_rate(dimensions: int) -> tuple[str, Callable[[], dict]]:
    """The type in which this machine screens such rows, and a program for in_turn() that times its bare product."""
    tiles = ours("bench", "retrieve", "--queries", 1, "--dim", dimensions, "--steps", 1)["tiles"]
    screen = max(tiles, key=tiles.get)
    if screen == "int8":
        return screen, partial(on_cores, 1, [sys.executable, ROOT / "tests/peers/int8_rate.py"])
    return screen, product_rate("fp32" if screen == "fp32" else "bf16")  # without bf16, that product runs in int16


def retrieval(_: Path) -> Iterator[Result | str]:
    """exact search of 20,480 x 20,480 x 512, one core"""
    screen, bare_product = screen_rate(DIMENSIONS)
    for work, options, name, target in SEARCHES:
        mine, theirs, rate = in_turn(
            partial(ours, "bench", "retrieve", "--queries", ROWS, "--dim", DIMENSIONS, "--steps", 1, *options),
            partial(peer, "retrieval", name.lower(), "--rows", ROWS, "--dim", DIMENSIONS, "--steps", 1),
            bare_product,
            rounds=5,
        )
        yield Result(
            f"{work}, {ROWS:,} x {ROWS:,} x {DIMENSIONS}, screened in {screen}",
            mine["seconds_per_step"],
            {name: theirs["seconds_per_step"]},
            product_limit(rate, 2e-9 * ROWS * ROWS * DIMENSIONS),
            target,
        )
        yield "tiles: " + ", ".join(f"{count} in {kind}" for kind, count in mine["tiles"].items() if count)


SPEED = {"retrieval": retrieval}
