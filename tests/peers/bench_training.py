"""The head, and whole training on one rank and two, beside PyTorch's DDP and Partial FC."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from pathlib import Path

from harness import command
from measuring import GIB, generated, in_turn, job, on_cores, ours, peer, product_limit, product_rate
from results import Limit, Result, Target

ARCH, IMAGE_SIZE, DIMENSIONS, RATE = "iresnet18", 112, 512, 0.2
UNTIMED_STEPS = 3  # a run's summary leaves out its first steps
seconds = itemgetter("seconds_per_step")


def head_giga_operations(classes, batch):
    """Of the logits and their two gradients."""
    return 6 * batch * int(RATE * classes) * DIMENSIONS / 1e9


def backbone_alone(batch):
    return command("bench", "backbone", "--arch", ARCH, "--batch", batch, "--precision", "bf16", "--steps", 3, "--json")


def trained(folder, data, images_per_rank, timed_steps, ranks):
    """A run's summary. Its checkpoint is removed."""
    keys = {
        "backbone.arch": ARCH,
        "head.sample_rate": RATE,
        "train.batch": images_per_rank * ranks,
        "train.micro_batch": images_per_rank,
        "train.max_steps": UNTIMED_STEPS + timed_steps,
    }
    summary = ours("train", *job(folder, data, *(f"{key}={value}" for key, value in keys.items())), ranks=ranks)
    Path(summary["checkpoint"]).unlink()
    return summary | {"seconds_per_step": summary["step_seconds"]["median"]}


def trained_by_ddp(data, images_per_rank, timed_steps):
    """On two ranks."""
    work = ["--arch", ARCH, "--data", data, "--batch", 2 * images_per_rank, "--rate", RATE]
    return peer("training", *work, "--steps", timed_steps, ranks=2)


def phases(seconds_by_phase):
    """Those of a step that take any time. The checkpoint comes after the last step."""
    shown = {name: value for name, value in seconds_by_phase.items() if name != "checkpoint" and value >= 0.005}
    return ", ".join(f"{name} {value:.2f}" for name, value in shown.items())


def head(_, classes=257_488, batch=1024, rounds=3):
    """a head step, 257,488 classes, batch 1,024, rate 0.2, one core"""
    work = ["--classes", classes, "--batch", batch, "--dim", DIMENSIONS, "--rate", RATE]
    mine, theirs = in_turn(
        partial(ours, "bench", "head", *work, "--steps", 5, "--precision", "bf16"),
        partial(peer, "head", *work, "--steps", 3),
        rounds=rounds,
    )
    between_steps = {"seconds_per_step": 1 / mine["product_gflops"]}
    yield Result(
        f"Head step, {classes:,} classes, batch {batch:,}, rate {RATE}",
        seconds(mine),
        {"Partial FC": seconds(theirs)},
        product_limit(between_steps, head_giga_operations(classes, batch)),
        Target(share=0.85),
    )
    yield f"seconds by phase: {phases(mine['seconds'])}"
    yield f"Throng takes {mine['peak_bytes'] / GIB:.2f} GiB, and Partial FC {theirs['peak_bytes'] / GIB:.2f} GiB"


def training(folder, classes=500_000, images_per_rank=64):
    """whole training from shards: IR-18, 500,000 classes, rate 0.2, batch 128, two ranks"""
    data = generated(folder, classes, 1024, IMAGE_SIZE)
    mine, rate, theirs = in_turn(
        partial(trained, folder, data, images_per_rank, timed_steps=3, ranks=2),
        product_rate("bf16"),
        partial(trained_by_ddp, data, images_per_rank, timed_steps=3),
    )
    counted = on_cores(1, backbone_alone(2))
    giga_operations_per_image = counted["gflops"] / counted["images_per_s"]
    on_a_rank = images_per_rank * giga_operations_per_image + head_giga_operations(classes / 2, 2 * images_per_rank)
    yield Result(
        f"Whole training, IR-18, {classes:,} classes, batch {2 * images_per_rank}, two ranks",
        seconds(mine),
        {"DDP with Partial FC": seconds(theirs)},
        product_limit(rate, on_a_rank),
        Target(ratio=2),
    )
    yield f"rank 0's seconds by phase: {phases(mine['ranks'][0]['seconds'])}"
    yield f"a rank takes {max(mine['peak_bytes']) / GIB:.2f} GiB in Throng, and {theirs['peak_bytes'] / GIB:.2f} in DDP"


def two_ranks(folder, classes_per_rank=50_000, images_per_rank=16, rounds=3):
    """one rank to two with the same work on each: IR-18, 16 images and 50,000 classes a rank"""
    data = {ranks: generated(folder, classes_per_rank * ranks, 512, IMAGE_SIZE) for ranks in (1, 2)}

    def on(ranks):
        return trained(folder, data[ranks], images_per_rank, timed_steps=5, ranks=ranks)

    def backbones(count):
        """The slowest of so many that run at once, and share nothing but the machine."""
        with ThreadPoolExecutor(count) as pool:
            return max(pool.map(on_cores, [count] * count, [backbone_alone(images_per_rank)] * count), key=seconds)

    programs = (partial(work, count) for work in (on, backbones) for count in (1, 2))
    one, two, alone, together = in_turn(*programs, rounds=rounds)
    yield Result(
        f"One rank to two, IR-18, {images_per_rank} images and {classes_per_rank:,} classes a rank",
        seconds(two),
        {"DDP with Partial FC": seconds(trained_by_ddp(data[2], images_per_rank, timed_steps=5))},
        Limit("one rank", seconds(one)),
        Target(share=0.95),
    )
    yield f"one rank's seconds by phase: {phases(one['ranks'][0]['seconds'])}"
    yield f"the first of two ranks': {phases(two['ranks'][0]['seconds'])}"
    yield f"two backbones that never communicate reach {seconds(alone) / seconds(together):.0%} of one's rate"


SPEED = {function.__name__: function for function in (head, training, two_ranks)}
