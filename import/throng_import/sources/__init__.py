"""Finds the library that SOURCE names, and has it build the model."""

import argparse
import json
from pathlib import Path

from ..messages import InputError, refusing
from ..model import Model, StateDict
from ..options import flag
from ..weights_file import refuse_other_formats
from . import from_function, from_open_clip, from_timm, from_transformers

LIBRARIES = ("timm", "hf", "open_clip")
KINDS_BY_OPTION = {
    **{option: ["open_clip:NAME"] for option in ("tag", "siglip", "as_written")},
    "trust_remote_code": ["hf:NAME"],
    "drop": ["FILE.py:FUNCTION"],
    "keep_classifier": ["timm:NAME", "FILE.py:FUNCTION"],
    "random_weights": [f"{library}:NAME" for library in LIBRARIES],
}


def library_of(folder: Path) -> str:
    if (folder / "open_clip_config.json").is_file():
        return "open_clip"
    cure = "Give one that transformers, timm or open_clip saved. For a run, `throng export` writes the --weights."
    with refusing(f"{folder} is no model's folder", cure):
        config = json.loads((folder / "config.json").read_text())
        return "timm" if "architecture" in config and "pretrained_cfg" in config else "hf"


def split(source: str) -> tuple[str, str]:
    """The kind of source, and the name within that kind."""
    kind, _, name = source.partition(":")
    if kind in LIBRARIES and name:
        return kind, name
    if Path(source).is_dir():
        return library_of(Path(source)), source
    if source.rpartition(":")[0].endswith(".py"):
        return "function", source
    if source.endswith(".py"):
        raise InputError(f"{source} needs the function that returns the model, as in {source}:build.")
    forms = "timm:NAME, hf:NAME, open_clip:NAME, a model's folder or FILE.py:FUNCTION"
    if Path(source).is_file():
        refuse_other_formats(Path(source))
        raise InputError(f"{source} is a file, but no source. Name the network by {forms}, and add --weights {source}.")
    raise InputError(f"{source!r} is no folder, and names no library. Write {forms}.")


def build(options: argparse.Namespace, weights: StateDict | None) -> Model:
    """The model. `weights`, which the caller loads afterwards, only tell which optional parts it has."""
    kind, name = split(options.source)
    form = "FILE.py:FUNCTION" if kind == "function" else f"{kind}:NAME"
    for option, forms in KINDS_BY_OPTION.items():
        if getattr(options, option) and form not in forms:
            raise InputError(f"{flag(option)} is for {' or '.join(forms)}, not for {options.source}. Leave it out.")
    if kind == "open_clip":
        return from_open_clip.build(name, options, weights)
    if options.side == "both":
        raise InputError(f"--side both is for open_clip:NAME. Of {options.source} only an image tower is imported.")
    if kind == "hf":
        return from_transformers.build(name, options, weights)
    return from_timm.build(name, options) if kind == "timm" else from_function.build(name, options)
