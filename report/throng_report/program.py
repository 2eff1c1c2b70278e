"""Questions that only `throng` itself can answer."""

import functools
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from .runs import InputError, Json


def throng(*arguments: str) -> Json:
    """Asks the program that was installed beside this one, or else the one on PATH."""
    path = os.pathsep.join([str(Path(sys.argv[0]).resolve().parent), os.environ.get("PATH", "")])
    try:
        done = subprocess.run(
            ["throng", *arguments, "--json"],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PATH": path},
        )
    except FileNotFoundError as error:
        raise InputError(
            "throng, which reads the campaign's deck, is not on PATH. Source the machine's file."
        ) from error
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
        raise InputError(f"the campaign's deck cannot be read: {said}")
    return dict(json.loads(done.stdout))


@functools.cache
def default_deck() -> Json:
    """Every key's default. Empty where the program does not run, since a report can do without."""
    try:
        return tomllib.loads(throng("keys").get("defaults", ""))
    except InputError:
        return {}
