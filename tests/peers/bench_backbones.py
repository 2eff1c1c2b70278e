"""The built-in networks' training steps, beside PyTorch's two modes and the plain product."""

import sys
from functools import cache, partial

from harness import ROOT
from measuring import HAS_BF16, MIB, in_turn, on_cores, ours, product_limit, product_rate
from results import Result, Target

BATCH = 16


def pytorch(arch, precision, *options):
    """In fp32 on a processor without bf16, which PyTorch would only imitate."""
    work = ["--arch", arch, "--batch", BATCH, "--precision", precision if HAS_BF16 else "fp32"]
    return on_cores(1, [sys.executable, ROOT / "tests/peers/backbone_peer.py", *work, *options])


def step(name, arch, precision, target, *keys):
    """The Result, and Throng's own report."""
    work = ["--arch", arch, "--batch", BATCH, "--precision", precision, "--steps", 3]
    mine, compiled, eager, rate = in_turn(
        partial(ours, "bench", "backbone", *work, *keys),
        # Starting the compiler takes far longer than the steps, so one longer run stands for all rounds.
        cache(partial(pytorch, arch, precision, "--mode", "compile", "--warmup", 2, "--steps", 9)),
        partial(pytorch, arch, precision, "--mode", "eager", "--warmup", 1, "--steps", 3),
        product_rate(precision),
    )
    seconds = mine["seconds_per_step"]
    peers = {"PyTorch, eager": eager["seconds_per_step"], "PyTorch, compiled": compiled["seconds_per_step"]}
    limit = product_limit(rate, mine["gflops"] * seconds)
    return Result(f"{name} step in {precision}, batch {BATCH}", seconds, peers, limit, target), mine


def backbone(_):
    """an IR-18 training step, 112 x 112, batch 16, one core"""
    result, mine = step("IR-18", "iresnet18", "bf16", Target())
    yield result
    lean = pytorch("iresnet18", "bf16", "--steps", 2, "--warmup", 0, "--allocator", "plain")["step_bytes"]
    yield f"a step adds {mine['step_bytes'] / MIB:.0f} MiB to Throng, and {lean / MIB:.0f} MiB to eager PyTorch"


def light_backbones(_):
    """ViT-T and MobileFaceNet training steps in fp32, 112 x 112, batch 16, one core"""
    target = Target(ratio=1.6, share=0.85, needs_both=False)
    # The peer's ViT masks no token and drops no path, so Throng's must not either.
    yield step("ViT-T", "vit_t", "fp32", target, "backbone.mask_ratio=0", "backbone.drop_path=0")[0]
    yield step("MobileFaceNet", "mobilefacenet", "fp32", target)[0]


SPEED = {function.__name__: function for function in (backbone, light_backbones)}
