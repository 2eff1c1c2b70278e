"""CLIP and SigLIP beside open_clip, and the memory of their losses at a large batch."""

import shutil
import subprocess
import sys
import zipfile
from functools import partial

from harness import ROOT, shared
from measuring import GIB, HAS_BF16, MIB, in_turn, on_cores, ours, product_limit, product_rate
from results import Result, Target

LOSSES = {"clip": "CLIP", "siglip": "SigLIP"}
PRECISIONS = ["fp32", "bf16"] if HAS_BF16 else ["fp32"]  # elsewhere PyTorch imitates bf16


def open_clip(*arguments):
    return on_cores(1, [sys.executable, ROOT / "tests/peers/open_clip_peer.py", *arguments])


def loss(_, batch=8192):
    """CLIP's and SigLIP's loss with their gradients, batch 8,192 x 512, fp32, one core"""
    for name, title in LOSSES.items():
        work = ["--loss", name, "--batch", batch, "--dim", 512, "--steps", 1]
        mine, rate, *theirs = in_turn(
            partial(ours, "bench", "contrastive", *work, "--precision", "fp32"),
            product_rate("fp32"),
            *(partial(open_clip, *work, "--precision", precision) for precision in PRECISIONS),
        )
        seconds, peers = mine["seconds_per_step"], {"open_clip in fp32": theirs[0]["seconds_per_step"]}
        limit = product_limit(rate, 3 * 2e-9 * batch * batch * 512)  # the logits, and their two gradients
        yield Result(f"{title}'s loss, {batch:,} x 512, fp32", seconds, peers, limit, Target(ratio=1.5))
        yield f"Throng takes {mine['peak_bytes'] / MIB:.0f} MiB, and open_clip {theirs[0]['peak_bytes'] / MIB:.0f} MiB"
        for narrow in theirs[1:]:
            yield f"open_clip in bf16, which Throng's loss never takes: {narrow['seconds_per_step']:.3g} s"


def loss_memory(_, batch=65536):
    """those losses at a batch of 65,536 x 512 on two ranks, where one fp32 matrix of logits would take 16 GiB"""
    for name in LOSSES:
        work = ["--loss", name, "--batch", batch, "--dim", 512, "--steps", 1, "--warm-up", 0]
        result = ours("bench", "contrastive", *work, ranks=2)
        peaks = " and ".join(f"{peak / MIB:.0f}" for peak in result["rank_peak_bytes"])
        verdict = f"the target of under 1 GiB a rank is {'met' if result['peak_bytes'] < GIB else 'MISSED'}"
        yield f"{name}: peaks of {peaks} MiB; {verdict}"
        errors = max(result["errors"].values())
        yield f"  {result['seconds_per_step']:.3g} s; loss and gradients are within {errors:.1g} of the reference"


def trained(folder, batch, precision):
    """Throng's steps include reading, decoding, cropping and tokenising. It does not time the first three."""
    keys = [f"backbone.init={folder / 'model.pt2'}", f"data.train={folder / 'pairs'}", f"output={folder / 'run'}"]
    keys += [f"train.batch={batch}", f"train.micro_batch={batch}", f"train.precision={precision}", "train.max_steps=6"]
    result = ours("train", ROOT / "inputs/clip_vit_b16.toml", *keys, "checkpoint.write=blocking")
    shutil.rmtree(folder / "run")
    return {"seconds_per_step": result["step_seconds"]["median"], "peak_bytes": max(result["peak_bytes"])}


def step(folder, model="ViT-B-32", batch=32):
    """a whole ViT-B-32 training step with AdamW on the emoji set's pairs, batch 32, one core"""
    with zipfile.ZipFile(shared("data/emoji.zip")) as archive:
        archive.extractall(folder)
    pairs = folder / "emoji/train.csv"
    ours("pack", pairs, "--captions", "--out", folder / "pairs")
    importer = [sys.executable, shutil.which("throng-import"), f"open_clip:{model}", "--random-weights"]
    subprocess.run([*importer, "--out", folder / "model.pt2"], check=True, capture_output=True)

    precision = PRECISIONS[-1]
    mine, theirs, rate = in_turn(
        partial(trained, folder, batch, precision),
        partial(
            open_clip, "--pairs", pairs, "--model", model, "--batch", batch, "--steps", 3, "--precision", precision
        ),
        product_rate(precision),
        rounds=1,  # each is the median of three long steps
    )
    images = ours("bench", "backbone", "--model", folder / "model.pt2", "--batch", 2, "--steps", 1, "--warmup", 0)
    limit = product_limit(rate, batch * images["gflops"] / images["images_per_s"])
    work, peers = f"CLIP {model} step in {precision}, batch {batch}", {"open_clip": theirs["seconds_per_step"]}
    yield Result(work, mine["seconds_per_step"], peers, limit, Target(ratio=1.3))
    yield f"Throng takes {mine['peak_bytes'] / GIB:.2f} GiB, and open_clip {theirs['peak_bytes'] / GIB:.2f} GiB"
    yield "the limit counts the image tower alone"


SPEED = {"contrastive-loss": loss, "clip-step": step}
BENCHMARKS = {"contrastive-memory": loss_memory}
