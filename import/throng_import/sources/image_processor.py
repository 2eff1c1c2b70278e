"""Reads a Hugging Face image processor, and checks the reading against what the processor does to a picture."""

import argparse
from typing import Any

import torch

from ..messages import library, warn
from ..preprocessing import Preprocessing, known_filter, per_channel, warn_of_framing

PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
CONVNEXT_STRETCHES_FROM = 384
TOLERATED_GREY_LEVELS = 1.0  # on average: the processors round in several ways


def sides_of(size: Any) -> tuple[tuple[int, int] | None, int | None]:
    """A processor's size as (height, width) or as its shortest edge, whichever it has."""
    if not size:
        return None, None
    return (size["height"], size["width"]) if size.get("height") else None, size.get("shortest_edge")


def framing_of(processor: Any, options: argparse.Namespace) -> tuple[tuple[int, int] | None, float, bool]:
    """The input's size, the centre crop, and whether those two say all that the processor does."""
    resized, edge = sides_of(processor.size) if getattr(processor, "do_resize", False) else (None, None)
    cropped, _ = sides_of(processor.crop_size) if getattr(processor, "do_center_crop", False) else (None, None)
    crop_pct = getattr(processor, "crop_pct", None)
    if edge and crop_pct:
        if not cropped and edge >= CONVNEXT_STRETCHES_FROM:
            return (edge, edge), 0.0, True
        cropped, edge = cropped or (edge, edge), int(edge / crop_pct)
    if edge and cropped and max(cropped) <= edge:
        return cropped, max(cropped) / edge, True
    if resized and cropped in (None, resized):
        return resized, 0.0, True
    if resized and cropped:
        warn_of_framing(f"stretches to {resized[0]} x {resized[1]} and then crops", options)
        return cropped, min(cropped[0] / resized[0], 1.0), False
    warn_of_framing("does not resize and crop every picture to one size", options)
    return cropped or ((edge, edge) if edge else None), 1.0, False


def scaling_of(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and deviation of pixel / 255, measured on black and white, which covers every processor's options."""
    image = library("PIL.Image", "pillow")
    greys = [image.new("RGB", (256, 256), (level,) * 3) for level in (0, 255)]
    pixels = processor(greys, return_tensors="pt")["pixel_values"].double()
    black, white = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2].reshape(2, 3)
    if getattr(processor, "do_flip_channel_order", False):
        black, white = black.flip(0), white.flip(0)
    measured = (-black / (white - black)).tolist(), (1 / (white - black)).tolist()
    # The stated values are free of the measurement's rounding.
    stated = [per_channel(getattr(processor, key, None) or 0.0) for key in ("image_mean", "image_std")]
    mean, std = (
        exact if torch.allclose(torch.tensor(exact), torch.tensor(values), atol=1e-5) else per_channel(values)
        for exact, values in zip(stated, measured, strict=True)
    )
    return mean, std


def grey_levels_apart(processor: Any, reading: Preprocessing) -> float:
    """How far the processor's result for a made-up picture is from what `reading` prescribes."""
    image, numpy = library("PIL.Image", "pillow"), library("numpy", "numpy")
    blotches = numpy.random.default_rng(0).integers(0, 256, (8, 12, 3), dtype="uint8")
    picture = image.fromarray(blotches).resize((480, 320), PILLOW_FILTERS.index("bicubic"))
    height, width = resized = reading.size
    if reading.centre_crop:
        scale = max(height / picture.height, width / picture.width) / reading.centre_crop
        resized = int(picture.height * scale + 1e-6), int(picture.width * scale + 1e-6)
    top, left = (resized[0] - height) // 2, (resized[1] - width) // 2
    ours = picture.resize(resized[::-1], PILLOW_FILTERS.index(reading.filter))
    ours = torch.tensor(numpy.array(ours))[top : top + height, left : left + width]
    theirs = processor(picture, return_tensors="pt")["pixel_values"]
    if theirs.shape != (1, 3, height, width):
        return float("inf")
    theirs = theirs[0].permute(1, 2, 0)
    theirs = theirs.flip(2) if reading.colour_order == "BGR" else theirs
    return float((255 * (theirs * torch.tensor(reading.std) + torch.tensor(reading.mean)) - ours).abs().mean())


def preprocessing_of(processor: Any, model_size: tuple[int, ...], options: argparse.Namespace) -> Preprocessing:
    size, crop, is_whole = framing_of(processor, options)
    mean, std = scaling_of(processor)
    resample = getattr(processor, "resample", None) or 0
    filter_name = PILLOW_FILTERS[resample] if isinstance(resample, int) else resample.value.removesuffix("-exact")
    reading = Preprocessing(
        size=size or model_size,
        mean=mean,
        std=std,
        colour_order="BGR" if getattr(processor, "do_flip_channel_order", False) else "RGB",
        filter=known_filter(filter_name, options),
        centre_crop=crop,
        crop_rounding="down",
    )
    if is_whole and (apart := grey_levels_apart(processor, reading)) > TOLERATED_GREY_LEVELS:
        warn(
            f"{type(processor).__name__} does more than its settings tell: on a test picture it is {apart:.1f} grey "
            "levels from the preprocessing below. Embeddings will differ from the library's, unless options mend that."
        )
    return reading
