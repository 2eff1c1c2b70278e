"""The program: checks what it can without PyTorch, imports the model, and writes the file."""

import argparse
import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .inspection import inspect
from .messages import InputError, library, note, summary_of
from .options import parse
from .preprocessing import Preprocessing

OLDEST_TORCH = (2, 9)  # the first to save weights without a pickle


def require_torch() -> None:
    version = library("torch", "torch").__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise InputError(
            f"{sys.executable} has PyTorch {version}, but throng-import needs 2.9 or later. Upgrade it; a CPU build "
            "is enough."
        )


def check_output(options: argparse.Namespace) -> None:
    out = options.out
    if out.suffix != ".pt2":
        raise InputError(f"--out {out} must end in .pt2, by which PyTorch knows such a file.")
    if out.is_dir():
        raise InputError(f"{out} is a folder. Choose another --out.")
    if out.exists() and options.weights and options.weights.exists() and out.samefile(options.weights):
        raise InputError(f"{out} is the file of --weights. Choose another --out.")
    if os.path.lexists(out) and not options.force:
        raise InputError(f"{out} exists. Pass --force to replace it, or choose another --out.")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{out} cannot be written, since {folder} is no folder that you may write in.")


def write(content: memoryview, options: argparse.Namespace, throng: Path | None) -> bool:
    """The file appears whole or not at all. Returns whether Throng has read it."""
    out = options.out
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(suffix=".throng-partial", dir=out.parent) as folder:
        with (partial := Path(folder) / out.name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        inspected = not options.no_inspect and inspect(partial, out, throng)
        check_output(options)  # again, since an import takes a while
        partial.replace(out)
    return inspected


def import_and_write(options: argparse.Namespace, throng: Path | None) -> dict[str, Any]:
    check_output(options)
    Preprocessing().overridden_by(options).check(options)
    with contextlib.redirect_stdout(sys.stderr):  # a model's code may print
        require_torch()
        from .importing import import_model

        content, result = import_model(options)
    inspected = write(content.getbuffer(), options, throng)
    note(f"wrote {options.out}: {result['parameters']:,} parameters, {result['dimensions']} dimensions")
    return {"file": str(options.out), **result, "inspected": inspected}


def main(arguments: Sequence[str] | None = None, throng: Path | None = None) -> int:
    """`throng` is the program that checks the finished file."""
    options = parse(arguments)
    try:
        result = import_and_write(options, throng)
    except InputError as error:
        note(f"error: {error}")
        return 2
    except OSError as error:
        note(f"error: {error.filename or options.out}: {error.strerror}. Check the path and the disk's space.")
        return 1
    except (MemoryError, RuntimeError) as error:  # PyTorch's allocator raises the second
        note(f"error: the import failed ({summary_of(error)}). If memory ran out, use a machine with more.")
        return 1
    except KeyboardInterrupt:
        return 130
    if options.json:
        print(json.dumps(result))
    return 0
