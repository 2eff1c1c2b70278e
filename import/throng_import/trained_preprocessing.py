"""The preprocessing that a run trained with, which `throng export` notes in the weights' file."""

import argparse
import json
from collections.abc import Callable, Mapping
from typing import Any

from .messages import InputError, note, warn
from .options import flag
from .preprocessing import COLOUR_ORDERS, CROP_ROUNDINGS, FILTERS, Preprocessing, parse_size


def one_of(names: tuple[str, ...]) -> Callable[[str], str]:
    return lambda text: names[names.index(text)]


def read_setting(name: str, notes: Mapping[str, str], options: argparse.Namespace) -> Any:
    """A field of Preprocessing. What an earlier release did not note is what Throng does by default."""

    def in_rgb_order(text: str) -> tuple[float, ...]:  # the notes have the network's own order
        first, second, third = map(float, json.loads(text))
        return (third, second, first) if notes.get("colour_order") == "BGR" else (first, second, third)

    parsers: dict[str, Callable[[str], object]] = {
        **{"size": parse_size, "mean": in_rgb_order, "std": in_rgb_order, "colour_order": one_of(COLOUR_ORDERS)},
        **{"filter": one_of(FILTERS), "centre_crop": float, "crop_rounding": one_of(CROP_ROUNDINGS)},
    }
    key = "input_size" if name == "size" else name
    try:
        return parsers[name](notes[key]) if key in notes else getattr(Preprocessing(), name)
    except (ValueError, TypeError) as error:
        if getattr(options, name) is not None:
            return getattr(options, name)
        raise InputError(
            f"{options.weights} says that its {key} is {notes[key]!r:.40}, which throng-import does not know. "
            f"Give {flag(name)}."
        ) from error


def as_option(name: str, value: object) -> str:
    values = value if isinstance(value, tuple) else (value,)
    return " ".join([flag(name), *(f"{each:.6g}" if isinstance(each, float) else str(each) for each in values)])


def adopt_trained_preprocessing(notes: Mapping[str, str], options: argparse.Namespace) -> None:
    """Fills the options that were not given, before the source builds its model for that size."""
    if not notes:
        return
    note(f"preprocessing: what {options.weights} was trained with, except where an option says otherwise")
    for name in vars(Preprocessing()):
        trained, given = read_setting(name, notes, options), getattr(options, name)
        if given is None:
            setattr(options, name, trained)
            options.from_weights.append(name)
        elif name != "size" and as_option(name, given) != as_option(name, trained):  # another size is a usual wish
            warn(
                f"{options.weights} was trained with {as_option(name, trained)}, but {as_option(name, given)} is "
                "given. Leave that out to embed as the run did."
            )
