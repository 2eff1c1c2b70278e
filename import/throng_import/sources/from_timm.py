"""timm:NAME, and folders that timm saved."""

import argparse
import difflib
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..messages import InputError, library, note, refusing, warn
from ..model import Model, call_text
from ..preprocessing import Preprocessing, height_and_width, known_filter, per_channel, warn_of_framing
from .pretrained import DOWNLOAD_CURE, short_name, wants_own_weights


class MissingWeights(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Missing keys"):
            names = record.getMessage().partition("(")[2].partition(")")[0]
            warn(f"the pretrained weights lack {names}, which start untrained. An --arg may have added them.")


@contextmanager
def warning_of_missing_weights() -> Iterator[None]:
    """Once the classifier changes, timm loads loosely, and tells only its log what stayed random."""
    logger, handler = logging.getLogger("timm.models._builder"), MissingWeights()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def preprocessing_of(config: dict[str, Any], options: argparse.Namespace) -> Preprocessing:
    size = options.size or height_and_width(options.arg.get("img_size") or config["input_size"])
    crop = min(side / math.floor(side / config["crop_pct"]) for side in size)
    if config["crop_mode"] == "squash" and crop == 1:
        crop = 0.0
    elif config["crop_mode"] != "center" or crop > 1:
        warn_of_framing(f"has crop_mode {config['crop_mode']} with crop_pct {config['crop_pct']}", options)
    return Preprocessing(
        size=size,
        mean=per_channel(config["mean"]),
        std=per_channel(config["std"]),
        filter=known_filter(config["interpolation"], options),
        centre_crop=min(crop, 1.0),
    )


def full_name(timm: Any, name: str) -> str:
    """The name as timm.create_model takes it."""
    if ":" in name or timm.is_model(name):
        return name
    if Path(name).is_dir():
        return f"local-dir:{name}"
    if "/" in name:
        return f"hf-hub:{name}"
    close = difflib.get_close_matches(name.partition(".")[0], timm.list_models())
    cure = f"Did you mean {' or '.join(close)}?" if close else "timm.list_models() names them all."
    raise InputError(f"timm {timm.__version__} has no model {name}. {cure}")


def build(name: str, options: argparse.Namespace) -> Model:
    timm = library("timm", "timm")
    timm_name = full_name(timm, name)
    arguments = ({} if options.keep_classifier else {"num_classes": 0}) | options.arg
    if "pretrained" in arguments:
        raise InputError("--arg pretrained is not needed: weights are pretrained unless --random-weights is given.")
    with refusing(f"timm cannot build {name}", DOWNLOAD_CURE), warning_of_missing_weights():
        # Only models whose weights depend on the input's size take img_size.
        if options.size and timm.create_model(timm_name, **arguments).pretrained_cfg.get("fixed_input_size"):
            arguments["img_size"] = options.size
        module = timm.create_model(timm_name, pretrained=wants_own_weights(options), **arguments)
        config = timm.data.resolve_model_data_config(module)

    tag = module.pretrained_cfg.get("tag")
    if tag and timm_name == name and "." not in name:
        name = timm_name = f"{name}.{tag}"
        options.source = f"timm:{name}"
        note(f"variant: {name}, timm's default (timm:NAME.TAG)")
    classifier = module.pretrained_cfg.get("classifier") or ()
    classifiers = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    dropped = classifiers if arguments.get("num_classes") == 0 else ()
    if dropped:
        note(f"classifier: {', '.join(dropped)} is dropped (--keep-classifier)")
    convert = getattr(sys.modules[type(module).__module__], "checkpoint_filter_fn", None)
    return Model(
        module,
        name=short_name(name),
        loads_into=call_text("timm.create_model", timm_name, **arguments),
        preprocessing=preprocessing_of(config, options),
        dropped=dropped,
        convert=(lambda state: convert(state, module)) if convert else None,
    )
