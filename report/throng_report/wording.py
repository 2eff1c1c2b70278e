"""Numbers, models and machines in the words of a proposal."""

import math
import re
from pathlib import PurePath

from .runs import Json, Run

MARGINS = {"adaface": "AdaFace", "arcface": "ArcFace", "cosface": "CosFace", "softmax": "a softmax head"}
CONTRASTIVE_LOSSES = {"clip": "CLIP's loss", "siglip": "SigLIP's loss"}
NETWORKS = {
    r"iresnet(\d+)": r"IR-\1",
    r"adaface_ir(\d+)": r"AdaFace's IR-\1",
    r"resnet(\d+)": r"ResNet-\1",
    r"mobilefacenet": "MobileFaceNet",
    **{f"vit_{size}": f"ViT-{size.upper()}" for size in "tsbl"},
}


def number(value: float, digits: int = 3, keep_zeros: bool = False) -> str:
    """At least `digits` significant digits and never an exponent: 10,312, 1.6, 0.000042. A column keeps its zeros."""
    if value == 0 or not math.isfinite(value):
        return f"{value:.0f}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals and not keep_zeros else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: list[str]) -> str:
    """a, b and c."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def shortened(text: str, most: int) -> str:
    """Without its middle, if it has more than `most` letters."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def network_name(deck: Json) -> str:
    backbone = deck["backbone"]
    for pattern, name in NETWORKS.items():
        if match := re.fullmatch(pattern, backbone["arch"]):
            return match.expand(name)
    if backbone["arch"] == "exported":
        return f"the exported model of {PurePath(backbone['init']).name}"
    widths, depths = ("/".join(map(str, backbone[key])) for key in ("widths", "depths"))
    return f"{backbone['arch']} (widths {widths}, depths {depths})"


def loss_name(deck: Json) -> str:
    """A deck has a head.margin even where there is no head. Older runs lack the other keys."""
    objective, distil = deck.get("objective", "classes"), deck.get("distil", {})
    if objective in CONTRASTIVE_LOSSES:
        return CONTRASTIVE_LOSSES[objective]
    if objective == "distil":
        return "AdaDistill" if distil["loss"] == "adadistill" else "a teacher's feature loss"
    margin: str = deck["head"]["margin"]
    return MARGINS.get(margin, margin) + (" and a teacher's feature loss" if distil.get("teacher") else "")


def model_name(deck: Json) -> str:
    """IR-100 with AdaFace, 112 x 112 pixels, bf16."""
    size = deck["data"]["size"]
    height, width = size if isinstance(size, list) else (size, size)
    precision = deck["train"]["precision"]
    return f"{network_name(deck)} with {loss_name(deck)}, {height} x {width} pixels, {precision}"


def rank_noun(runs: list[Run]) -> str:
    """A rank that computes on a GPU is called a GPU."""
    return "GPU" if all(run.on_gpus for run in runs) else "rank"


def machine_name(run: Run) -> str:
    """The processor, without the version of LibTorch that precedes it in summary.json."""
    machine = run.summary["machine"]
    processor = str(machine["device"]).split(" on ", 1)[-1]
    return processor if run.on_gpus else f"{processor}, {counted(machine['threads'], 'thread')} a rank"


def subject(runs: list[Run]) -> str:
    """The models and the machines of `runs`, for the line under a title."""
    models = sorted({model_name(run.deck) for run in runs})
    machines = sorted({machine_name(run) for run in runs if run.is_timed})
    return "; ".join(models) + (f", on {'; '.join(machines)}" if machines else "")
