"""What the user reads: notes, warnings and refusals."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

IMAGE_SIDE_CURE = "With --side image, the image tower is imported alone."


class InputError(Exception):
    """The source, the weights or the options cannot be imported. The message names the cause and the cure."""


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def some(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, and how many follow."""
    every = list(names)
    return ", ".join(every[:limit]) + (f" and {len(every) - limit} more" if len(every) > limit else "")


def module_called(path: str) -> str:
    return f"module {path}" if path else "the model's own forward"


def summary_of(error: BaseException) -> str:
    """Another library's exception in one line."""
    without_colours = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    first_line = next((line.strip() for line in without_colours.splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {first_line[:300].rstrip('.')}"


def last_line_outside_torch(error: BaseException) -> str:
    """Where the model's own code was when the error arose, as " at FILE, line N", if it was running."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "throng_import", "sympy", *sys.stdlib_module_names):
            place = f" at {frame.f_code.co_filename}, line {line}"
    return place


@contextmanager
def refusing(what_failed: str, cure: str, *, with_place: bool = False) -> Iterator[None]:
    """Turns whatever a library or the user's code raises into an InputError."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        place = last_line_outside_torch(error) if with_place else ""
        raise InputError(f"{what_failed}{place} ({summary_of(error)}). {cure}") from error


def library(name: str, package: str) -> ModuleType:
    cure = f"Run `python $(which throng-import) ...` under the Python that has your model, or `pip install {package}`."
    with refusing(f"{sys.executable} cannot import {name}", cure):
        return importlib.import_module(name)
