"""How a picture becomes the model's input. The fields are those of extra/throng.json."""

import argparse
import re
from dataclasses import dataclass, fields, replace

from .messages import InputError, note, warn

FILTERS = ("nearest", "bilinear", "box", "bicubic", "lanczos")
COLOUR_ORDERS = ("RGB", "BGR")
CROP_ROUNDINGS = ("even", "down")
LARGEST_SIDE = 4096


def listed(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:.6g}" for value in values)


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

    def check(self, options: argparse.Namespace) -> None:
        """Refuses what Throng's reader of the description would."""

        def called(name: str, *values: float) -> str:
            if name in options.from_weights:
                return f"the {name} of {options.weights}, {listed(values)},"
            if getattr(options, name) is None:
                return f"the source's {name}, {listed(values)},"
            return f"--{name.replace('_', '-')} {listed(values)}"

        for name, values, interval in ("mean", self.mean, "[0, 1]"), ("std", self.std, "(0, 1]"):
            if all(0 <= value <= 1 for value in values) and (name == "mean" or min(values) > 0):
                continue
            cure = f"Give --{name} within that, and do any other scaling in the model's forward."
            if min(values) > 0 and 2 < max(values) <= 255:
                scaled = listed(tuple(value / 255 for value in values))
                cure = f"For pixels from 0 to 255, divide both mean and std by 255, as in --{name} {scaled}."
            raise InputError(f"{called(name, *values)} must be in {interval}, since it is of pixel / 255. {cure}")
        if not 0 <= self.centre_crop <= 1:
            raise InputError(
                f"{called('centre_crop', self.centre_crop)} must be in (0, 1], or 0 to stretch. For resize 256 and "
                "crop 224, write --centre-crop 0.875."
            )
        if max(self.size) > LARGEST_SIDE:
            raise InputError(f"{called('size', *self.size)} is above Throng's {LARGEST_SIDE}. Give a smaller --size.")

    def print(self) -> None:
        framing = f"a centre crop of {self.centre_crop:.6g}" if self.centre_crop else "stretched"
        note(f"input: {self.size[0]} x {self.size[1]} (--size), {self.colour_order} (--colour-order)")
        note(f"scaling: mean {listed(self.mean)} (--mean), deviation {listed(self.std)} (--std)")
        note(f"resizing: {self.filter} (--filter), {framing} (--centre-crop)")


def per_channel(values: float | list[float] | tuple[float, ...]) -> tuple[float, ...]:
    given = [values] if isinstance(values, int | float) else list(values)
    return tuple(float(value) for value in (given * 3 if len(given) == 1 else given))


def parse_size(text: str) -> tuple[int, ...]:
    """Height and width, written as `throng` takes them: 112, 256 128, 256x128, 256,128 or [256, 128]."""
    text = re.sub(r"^([1-4]),(\d{3})$", r"\1\2", text.strip())  # as in 1,024
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    found = re.fullmatch(r"([0-9]+)(?:\s*[,xX\u00d7*\s]\s*([0-9]+))?", text)
    sides = (int(found[1]), int(found[2] or found[1])) if found else ()
    if not sides or not all(1 <= side <= LARGEST_SIDE for side in sides):
        raise ValueError(f"{text} is no size")
    return sides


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
