"""The command line. Nothing here needs PyTorch."""

import argparse
import ast
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .preprocessing import COLOUR_ORDERS, CROP_ROUNDINGS, FILTERS, LARGEST_SIDE, parse_size

DESCRIPTION = """Turns a PyTorch model into one .pt2 file that Throng trains and embeds with.
Run it under the Python that has the model: python $(which throng-import) ...

SOURCE is one of:
  timm:NAME                  a timm model
  hf:NAME                    a Hugging Face transformers model
  open_clip:NAME             both towers of an open_clip model, or of open_clip:CONFIG.json
  FOLDER                     a model that one of those three libraries saved
  FILE.py:FUNCTION           the nn.Module that FUNCTION() returns"""

# The options that shape the network or its input, and so belong in the line that imports it again.
SHAPING = (
    *("tag", "trust_remote_code", "drop", "keep_classifier", "output", "training_output", "pool", "channel_axis"),
    *("projection", "size", "allow", "side", "siglip", "as_written"),
)  # Not the preprocessing, since an option would outrank what a run's exported weights say of that.


def positive(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text} must be a whole number above 0")
    return int(text)


def seed(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"{text} must be a whole number from 0 to {2**32 - 1}")
    return int(text)


def number(text: str) -> float:
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError(f"{text} must be a finite number")
    return float(text)


def model_argument(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is a Python literal, true or false, or else a string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(f"{text} must be KEY=VALUE, as in drop_path_rate=0.1")
    try:
        return key, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):
        return key, value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="throng-import",
        usage="%(prog)s SOURCE [options] --out M.pt2",
        description=DESCRIPTION,
        epilog="Example: throng-import hf:facebook/dinov2-small --size 112 112 --projection 256 --out dinov2.pt2",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the model, as above")
    add("--out", required=True, type=Path, metavar="M.pt2", help="the file to write")
    add("--force", action="store_true", help="replace that file")
    add("--json", action="store_true", help="print the result as one JSON object")
    add("--no-inspect", action="store_true", help="do not have `throng inspect` check the file")

    group = parser.add_argument_group("weights, which by default are the source's own")
    add = group.add_mutually_exclusive_group().add_argument
    add("--weights", type=Path, metavar="F", help="a state dict, by safetensors or torch.save")
    add("--random-weights", action="store_true", help="initialise afresh, and download no weights")
    add = group.add_argument
    add("--weights-prefix", metavar="P", help="take only F's entries under P, such as state_dict.backbone")
    add("--tag", help="which of an open_clip name's pretrained weights")
    add("--seed", type=seed, default=0, help="of whatever is initialised; by default 0")

    add = parser.add_argument_group("the network").add_argument
    add("--arg", action="extend", nargs="+", type=model_argument, default=[], metavar="KEY=VALUE", help="for its maker")
    add("--trust-remote-code", action="store_true", help="run the Python that a Hugging Face model brings")
    add("--drop", nargs="+", metavar="MODULE", help="replace these modules of a FUNCTION's model by the identity")
    add("--keep-classifier", action="store_true", help="take a timm or FUNCTION model's last layer as the embedding")
    add("--output", metavar="KEY", help="which of several outputs: a name or a position")
    add("--training-output", metavar="KEY", help="the same in training mode, where that differs")
    add("--pool", choices=["class-token", "mean", "max", "flatten"], help="how tokens or a map become one vector")
    add("--channel-axis", type=positive, metavar="N", help="for --pool; by default 2 of tokens and 1 of a map")
    add("--projection", type=positive, metavar="D", help="add a linear layer to D dimensions")
    add(
        "--allow",
        action="extend",
        nargs="+",
        choices=["custom-backward", "python-random", "python-state"],
        default=[],
        help="accept what export drops, provided that the comparison with PyTorch finds no difference",
    )

    add = parser.add_argument_group("open_clip's two towers").add_argument
    add("--side", choices=["both", "image"], help="image: the image tower alone, without text tower and tokenizer")
    add("--siglip", action="store_true", help="add a bias of -10, and start the scale at 10; weights outrank both")
    add("--as-written", action="store_true", help="export open_clip's own code, and not a leaner form of it")

    add = parser.add_argument_group("preprocessing, which by default is the model's or the run's own").add_argument
    add("--size", nargs="+", metavar=("H", "W"), help="the input's height and width; also HxW or H,W")
    add("--mean", nargs="+", type=number, metavar="X", help="of pixel / 255: one value, or R G B")
    add("--std", nargs="+", type=number, metavar="X", help="the deviation, likewise")
    add("--colour-order", type=str.upper, choices=COLOUR_ORDERS, help="what the model takes")
    add("--filter", type=str.lower, choices=FILTERS, help="for resizing")
    add("--centre-crop", type=number, metavar="F", help="size / resized side, such as 0.875; 0 stretches")
    add("--crop-rounding", choices=CROP_ROUNDINGS, help="of the crop's corner: torchvision's or Hugging Face's")
    parser.set_defaults(from_weights=[])  # the options that the notes in --weights have filled
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.size:
        text = " ".join(options.size)
        try:
            options.size = parse_size(text)
        except ValueError:
            parser.error(f"--size {text} must be one side or two, from 1 to {LARGEST_SIDE}: 112, 256 128 or 256x128")
    for name in "mean", "std":
        if values := getattr(options, name):
            if len(values) not in (1, 3):
                parser.error(f"--{name} takes one value, or R G B")
            setattr(options, name, tuple(values * (3 // len(values))))
    if options.weights_prefix is not None and not options.weights:
        parser.error("--weights-prefix needs --weights")
    if options.drop and options.keep_classifier:
        parser.error("--drop and --keep-classifier contradict each other")
    options.arg = dict(options.arg)
    return options


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def repeating_line(options: argparse.Namespace) -> str:
    """The source and the options that import the same architecture again, quoted for a shell."""
    words = [options.source]
    for key, value in options.arg.items():
        words += ["--arg", f"{key}={value!r}"]
    for name in SHAPING:
        value = getattr(options, name)
        if value is True:
            words.append(flag(name))
        elif isinstance(value, list | tuple):
            words += [flag(name), *map(str, value)] if value else []
        elif value is not None and value is not False:
            words += [flag(name), str(value)]
    return shlex.join(words)
