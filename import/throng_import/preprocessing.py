"""How a picture becomes the model's input. The fields are those of extra/throng.json."""

import argparse
from dataclasses import dataclass, fields, replace

from .messages import note, warn

FILTERS = ("nearest", "bilinear", "box", "bicubic", "lanczos")


@dataclass(frozen=True)
class Preprocessing:
    size: tuple[int, ...] = (112, 112)  # height, width
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)  # of pixel / 255, in RGB order whatever the model takes
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    colour_order: str = "RGB"
    filter: str = "bilinear"
    centre_crop: float = 0.0  # size / resized side, or 0 to stretch
    crop_rounding: str = "even"

    def overridden_by(self, options: argparse.Namespace) -> "Preprocessing":
        given = {field.name: getattr(options, field.name) for field in fields(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def print(self) -> None:
        def listed(values: tuple[float, ...]) -> str:
            return " ".join(f"{value:.6g}" for value in values)

        framing = f"a centre crop of {self.centre_crop:.6g}" if self.centre_crop else "stretched"
        note(f"input: {self.size[0]} x {self.size[1]} (--size), {self.colour_order} (--colour-order)")
        note(f"scaling: mean {listed(self.mean)} (--mean), deviation {listed(self.std)} (--std)")
        note(f"resizing: {self.filter} (--filter), {framing} (--centre-crop)")


def per_channel(values: float | list[float] | tuple[float, ...]) -> tuple[float, ...]:
    listed = [values] if isinstance(values, int | float) else list(values)
    return tuple(float(value) for value in (listed * 3 if len(listed) == 1 else listed))


def height_and_width(size: int | list[int] | tuple[int, ...]) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else tuple(size[-2:])


def known_filter(name: str, options: argparse.Namespace) -> str:
    if name not in FILTERS and not options.filter:
        warn(f"the model resizes with the filter {name}, which Throng lacks. Bicubic stands in; --filter chooses.")
    return name if name in FILTERS else "bicubic"


def warn_of_framing(what_it_does: str, options: argparse.Namespace) -> None:
    if options.centre_crop is None:
        warn(
            f"the model's own transform {what_it_does}, which Throng cannot do. Embeddings of pictures of another "
            "shape than the input's will differ from the library's. Choose with --centre-crop."
        )
