"""Has Throng itself read the finished file, since only Throng knows all that it refuses."""

import re
import shlex
import subprocess
from pathlib import Path

from .messages import InputError, note, warn

TIME_LIMIT_S = 120
BAD_INPUT = 2  # Throng's exit status


class NoVerdictError(Exception):
    """Throng did not get as far as judging the file. The message says why."""


def run_inspect(throng: Path, argument: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [throng, "inspect", argument],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise NoVerdictError(f"{throng} did not answer within {TIME_LIMIT_S} s") from error
    except OSError as error:
        raise NoVerdictError(f"{throng} cannot start here ({error.strerror})") from error


def verdict_on(file: Path, throng: Path | None) -> subprocess.CompletedProcess[str]:
    if throng is None:
        raise NoVerdictError("no throng lies beside throng-import or on PATH")
    finished = run_inspect(throng, str(file))
    if finished.returncode == 0:
        return finished
    # A CUDA build without a driver also ends with BAD_INPUT, and so does a release that reads no .pt2.
    usage = run_inspect(throng, "--help")
    if usage.returncode != 0:
        raise NoVerdictError(f"{throng} cannot start here (status {usage.returncode})")
    if ".pt2" not in usage.stdout:
        raise NoVerdictError(f"{throng} is of a release that reads no .pt2")
    if finished.returncode != BAD_INPUT:
        raise NoVerdictError(f"{throng} failed with status {finished.returncode}")
    return finished


def inspect(partial: Path, out: Path, throng: Path | None) -> bool:
    """Whether Throng has read `partial`, which is to become `out`. A refusal is an InputError."""
    partial = partial.absolute()
    try:
        finished = verdict_on(partial, throng)
    except NoVerdictError as reason:
        note(f"not checked: `throng inspect {shlex.quote(str(out))}` is still to be run, since {reason}")
        return False
    if finished.returncode == BAD_INPUT:
        message = re.split(r"(?m)^error: ", finished.stderr, maxsplit=1)[-1].strip().replace(str(partial), str(out))
        raise InputError(f"Throng refuses the file: {message} (--no-inspect writes it all the same.)")
    note("checked: Throng reads the file (--no-inspect)")
    if found := re.search(r"cannot embed, since ([^;\n]+)", finished.stdout):
        warn(f"Throng trains this model but cannot embed with it, since {found[1]}. Change what it does in eval mode.")
    return True
