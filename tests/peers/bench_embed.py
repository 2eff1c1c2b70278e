"""`embed` beside ONNX Runtime."""

import time
from functools import partial

from measuring import generated, in_turn, job, ours, peer, product_limit, product_rate
from results import Result, Target

BATCH = 32  # embed's default on a CPU
BATCHES = 8
GIGA_OPERATIONS = 5.22  # of IR-18's forward pass on one image, with plain convolutions


def whole_command(model, data):
    start = time.perf_counter()
    ours("embed", "--model", model, "--data", data, "--out", data.with_suffix(".h5"), "--force")
    return time.perf_counter() - start


def embed(folder):
    """`embed`, IR-18 in fp32, one core. The peer is spared reading, decoding and writing"""
    few, many = (generated(folder, 8, BATCH * count, 112) for count in (1, 1 + BATCHES))
    keys = ["backbone.arch=iresnet18", "train.batch=8", "train.micro_batch=8", "train.max_steps=1"]
    model = ours("train", *job(folder, few, *keys))["checkpoint"]
    ours("export", "--model", model, "--out", folder / "model.onnx")

    def further_batches():
        """The difference of two runs leaves out starting and loading."""
        return {"seconds_per_step": (whole_command(model, many) - whole_command(model, few)) / BATCHES}

    def onnx_runtime(batch):
        work = ["--model", folder / "model.onnx", "--batch", batch, "--size", 112, "--steps", 2 * BATCH // batch]
        return {"seconds_per_step": peer("embedding", *work)["seconds_per_step"] * BATCH / batch}

    batches = 1, BATCH
    mine, rate, *theirs = in_turn(further_batches, product_rate("fp32"), *(partial(onnx_runtime, n) for n in batches))
    peers = {f"ONNX Runtime, batch {n}": each["seconds_per_step"] for n, each in zip(batches, theirs, strict=True)}
    limit = product_limit(rate, BATCH * GIGA_OPERATIONS)
    yield Result("`embed`, IR-18, fp32, 32 images", mine["seconds_per_step"], peers, limit, Target(ratio=1.8))


SPEED = {"embed": embed}
