"""The benchmarks of exported towers. Those of memory and accuracy download ResNet-18 and DINOv2-small."""

import shutil
import subprocess
import sys

from bench_backbones import step
from harness import ROOT, shared
from measuring import HAS_BF16, MIB, generated, job, ours
from results import Target

MODELS = {"ResNet-18": "timm:resnet18.a1_in1k", "DINOv2-small": "hf:facebook/dinov2-small"}
SIZE = 112


def imported(folder, name, size=SIZE, source=None, options=()):
    out = folder / f"{name}.pt2"
    importer = [sys.executable, shutil.which("throng-import"), source or MODELS[name], "--size", str(size), str(size)]
    subprocess.run([*importer, *options, "--out", out], check=True, capture_output=True)
    return out


def speed(folder):
    """a training step of timm's ResNet-50 and ViT-S, imported, 112 x 112, batch 16, one core"""
    precision = "bf16" if HAS_BF16 else "fp32"
    for name, source, options in [
        ("ResNet-50", "timm:resnet50", []),
        ("ViT-S", "timm:vit_small_patch16_224", ["--arg", f"img_size={SIZE}"]),
    ]:
        model = imported(folder, name, source=source, options=["--random-weights", *options])
        yield step(f"Imported {name}", source, precision, Target(ratio=1), "--model", model)[0]


def memory(folder):
    """the plan of ResNet-18 and DINOv2-small over their peak, in whole runs"""
    data = generated(folder, 100, 256, SIZE)
    for name in MODELS:
        model = imported(folder, name)
        for ranks, micro_batch, keys in [
            (1, 8, ["train.precision=fp32"]),
            (1, 32, ["train.precision=fp32"]),
            (1, 32, ["train.precision=bf16"]),
            (1, 32, ["train.precision=fp32", "backbone.recompute=true"]),
            (2, 16, ["train.precision=fp32", "train.batch=32", "layout.head_ranks=1"]),
        ]:
            sizes = [f"train.batch={micro_batch}", f"train.micro_batch={micro_batch}", "train.max_steps=2"]
            result = ours("train", *job(folder, data, f"backbone.init={model}", *sizes, *keys), ranks=ranks)
            pairs = zip(result["planned_bytes"], (rank["peak_bytes"] for rank in result["ranks"]), strict=True)
            figures = ", ".join(f"{planned / peak:.2f} of {peak / MIB:.0f} MiB" for planned, peak in pairs)
            yield f"{name}, micro-batch {micro_batch}, {' '.join(keys)}: {figures}"


def fine_tune(folder):
    """DINOv2-small at 84 x 84 on LFW's test half, before and after inputs/own_model.toml on its training half"""
    model = imported(folder, "DINOv2-small", size=84)
    ours("pack", shared("data/lfw/train.zip"), "--min-images", 8, "--out", folder / "train")
    ours("pack", shared("data/lfw/test.zip"), "--out", folder / "test")
    keys = [f"backbone.init={model}", f"data.train={folder / 'train'}", f"output={folder / 'run'}"]
    ours("train", ROOT / "inputs/own_model.toml", *keys)
    pairs = ["--pairs", shared("data/lfw/pairs_test_10fold.txt"), "--images", shared("data/lfw/test.zip")]
    for when, weights in ("before", model), ("after", folder / "run"):
        scored = ["--model", weights, "--centre-crop", 0]
        accuracy = ours("verify", *scored, *pairs)["accuracy"]
        ours("embed", *scored, "--data", folder / "test", "--out", folder / f"{when}.h5")
        scores = ours("retrieve", "--queries", folder / f"{when}.h5")["query_to_gallery"]
        yield f"{when}: accuracy {accuracy:.3f}, R@1 {scores['R@1']:.3f}, MAP@R {scores['MAP@R']:.3f}"


SPEED = {"exported": speed}
BENCHMARKS = {"exported-memory": memory, "exported-lfw": fine_tune}
