"""CLIP and SigLIP beside open_clip, and the memory of their losses at a large batch."""

import shutil
import subprocess
import sys
import zipfile
from functools import partial

from bench_speed import beside
from harness import ROOT, shared
from measuring import GIB, HAS_BF16, MIB, in_turn, on_cores, ours

LOSSES = {"clip": "ClipLoss", "siglip": "SigLipLoss"}
PRECISIONS = ["fp32", "bf16"] if HAS_BF16 else ["fp32"]  # elsewhere PyTorch imitates bf16


def open_clip(*arguments):
    return on_cores(1, [sys.executable, ROOT / "tests/peers/open_clip_peer.py", *arguments])


def against_target(ratio, target):
    return f"the target of {target} x is {'met' if ratio >= target else 'MISSED'}"


def loss(_, batch=8192):
    """CLIP's and SigLIP's loss with their gradients, batch 8,192 x 512, fp32, one core"""
    for name, their_name in LOSSES.items():
        work = ["--loss", name, "--batch", batch, "--dim", 512, "--steps", 3]
        mine, *peers = in_turn(
            partial(ours, "bench", "contrastive", *work, "--precision", "fp32"),
            *(partial(open_clip, *work, "--precision", precision) for precision in PRECISIONS),
        )
        yield f"Throng, {name}: {mine['seconds_per_step']:.3g} s in {mine['peak_bytes'] / MIB:.0f} MiB"
        for precision, theirs in zip(PRECISIONS, peers, strict=True):
            line = beside(f"{their_name} in {precision}, in {theirs['peak_bytes'] / MIB:.0f} MiB", theirs, mine)
            ratio = theirs["seconds_per_step"] / mine["seconds_per_step"]
            yield f"  {line}; {against_target(ratio, 1.5) if precision == 'fp32' else 'Throng is still in fp32'}"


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

    work = ["--pairs", pairs, "--model", model, "--batch", batch, "--steps", 3]
    results = in_turn(
        *(partial(trained, folder, batch, precision) for precision in PRECISIONS),
        *(partial(open_clip, *work, "--precision", precision) for precision in PRECISIONS),
    )
    all_mine, all_theirs = results[: len(PRECISIONS)], results[len(PRECISIONS) :]
    for precision, mine, theirs in zip(PRECISIONS, all_mine, all_theirs, strict=True):
        yield f"Throng in {precision}: {mine['seconds_per_step']:.3g} s in {mine['peak_bytes'] / GIB:.2f} GiB"
        yield "  " + beside(f"open_clip in {precision}, in {theirs['peak_bytes'] / GIB:.2f} GiB", theirs, mine)
    best_mine, best_theirs = (min(each["seconds_per_step"] for each in side) for side in (all_mine, all_theirs))
    ratio = best_theirs / best_mine
    yield f"each in its faster precision: Throng is {ratio:.2f} x as fast; {against_target(ratio, 1.3)}"


BENCHMARKS = {"contrastive-loss": loss, "contrastive-memory": loss_memory, "clip-step": step}
