"""The built-in networks' training steps, beside PyTorch's two modes and the plain product."""

import sys
from functools import partial

from harness import ROOT
from measuring import HAS_BF16, MIB, in_turn, on_cores, ours, product_limit, product_rate, standing_by
from results import Result, Target

BATCH, STEPS = 16, 2


def pytorch(arch, precision, *options):
    """The peer's command. In fp32 on a processor without bf16, which PyTorch would only imitate."""
    work = ["--arch", arch, "--batch", BATCH, "--precision", precision if HAS_BF16 else "fp32"]
    return [sys.executable, ROOT / "tests/peers/backbone_peer.py", *work, *options]


def step(name, arch, precision, target, *network):
    """The Result, and Throng's own report. `arch` names the network to PyTorch, and `network` to Throng."""

    def in_mode(mode):
        return standing_by(pytorch(arch, precision, "--mode", mode, "--steps", STEPS, "--stand-by"))

    with in_mode("compile") as compiled_steps, in_mode("eager") as eager_steps:
        mine, rate, compiled, eager = in_turn(
            partial(ours, "bench", "backbone", "--batch", BATCH, "--precision", precision, "--steps", STEPS, *network),
            product_rate(precision),
            compiled_steps,
            eager_steps,
            rounds=7,
        )
    seconds = mine["seconds_per_step"]
    peers = {"PyTorch, eager": eager["seconds_per_step"], "PyTorch, compiled": compiled["seconds_per_step"]}
    limit = product_limit(rate, mine["gflops"] * seconds)
    return Result(f"{name} step in {precision}, batch {BATCH}", seconds, peers, limit, target), mine


def backbone(_):
    """an IR-18 training step, 112 x 112, batch 16, one core"""
    result, mine = step("IR-18", "iresnet18", "bf16", Target(), "--arch=iresnet18")
    yield result
    lean = on_cores(1, pytorch("iresnet18", "bf16", "--steps", 2, "--warmup", 0, "--allocator", "plain"))["step_bytes"]
    yield f"a step adds {mine['step_bytes'] / MIB:.0f} MiB to Throng, and {lean / MIB:.0f} MiB to eager PyTorch"


def light_backbones(_):
    """ViT-T and MobileFaceNet training steps in fp32, 112 x 112, batch 16, one core"""
    target = Target(ratio=1.6, share=0.85, needs_both=False)
    # The peer's ViT masks no token and drops no path, so Throng's must not either.
    yield step("ViT-T", "vit_t", "fp32", target, "--arch=vit_t", "backbone.mask_ratio=0", "backbone.drop_path=0")[0]
    yield step("MobileFaceNet", "mobilefacenet", "fp32", target, "--arch=mobilefacenet")[0]


SPEED = {function.__name__: function for function in (backbone, light_backbones)}
