"""open_clip's two losses with their gradients, and its whole training step."""

import argparse
import csv
import itertools
import math
from pathlib import Path

import open_clip
import torch
from backbone_peer import PRECISIONS, WARM_UP_STEPS, keep_freed_memory
from head_peer import print_timing
from open_clip.loss import ClipLoss, SigLipLoss
from open_clip_train.optim import wd_param_groups
from PIL import Image
from torch.nn.functional import normalize


def autocast(options):
    return torch.autocast("cpu", PRECISIONS[options.precision], enabled=options.precision != "fp32")


def loss_step(options):
    """From embeddings that are not yet of unit length, as Throng's objective takes them."""
    images, texts = (torch.randn(options.batch, options.dim, requires_grad=True) for _ in range(2))
    log_scale, bias = (torch.tensor(value, requires_grad=True) for value in (math.log(1 / 0.07), -10.0))
    loss, biases = (ClipLoss(cache_labels=True), []) if options.loss == "clip" else (SigLipLoss(), [bias])

    def step():
        with autocast(options):
            value = loss(normalize(images), normalize(texts), log_scale.exp(), *biases)
        torch.autograd.grad(value, [images, texts, log_scale, *biases])

    return step


def training_step(options):
    """The batches wait in memory, decoded and tokenised, which spares the peer its loader."""
    model, transform, _ = open_clip.create_model_and_transforms(options.model)
    tokenizer = open_clip.get_tokenizer(options.model)
    with options.pairs.open(encoding="utf-8", newline="") as file:
        pairs = csv.DictReader(file, delimiter="\t")
        rows = [list(itertools.islice(pairs, options.batch)) for _ in range(options.warmup + options.steps)]
    images = [[transform(Image.open(options.pairs.parent / row["filepath"])) for row in batch] for batch in rows]
    tokens = [tokenizer([row["title"] for row in batch]) for batch in rows]
    batches = zip(list(map(torch.stack, images)), tokens, strict=True)
    optimiser = torch.optim.AdamW(wd_param_groups(model, 0.2), lr=1e-5, betas=(0.9, 0.98), eps=1e-6, fused=True)
    loss = ClipLoss(cache_labels=True)
    model.train()

    def step():
        with autocast(options):
            value = loss(*model(*next(batches)))
        value.backward()
        optimiser.step()
        optimiser.zero_grad()
        with torch.no_grad():
            model.logit_scale.clamp_(0, math.log(100))

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--loss", choices=["clip", "siglip"], help="time this loss alone")
    work.add_argument("--pairs", type=Path, help="time training on this CSV of open_clip's")
    parser.add_argument("--model", default="ViT-B-32")
    parser.add_argument("--dim", type=int, default=512)
    parser.add_argument("--warmup", type=int, default=WARM_UP_STEPS)
    for name in "batch", "steps":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="fp32")
    options = parser.parse_args()
    keep_freed_memory()
    print_timing(loss_step(options) if options.loss else training_step(options), options.steps, options.warmup)


if __name__ == "__main__":
    main()
