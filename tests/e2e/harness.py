"""Runs the real program. `./run test` puts it on PATH."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from devices import skip_without_gpus_for

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PATIENCE_S = float(os.environ.get("THRONG_TEST_PATIENCE_S", "600"))  # only a hang should reach it


def shared(relative):
    """A path in ../shared; skips the test where that public data is missing."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is missing, so this test on real data was skipped")
    return path


def built(name):
    """A test program or library from the build that `throng` belongs to."""
    path = Path(shutil.which("throng")).parents[1] / "tests" / name
    assert path.exists(), f"{path} has not been built"
    return path


def faults(**settings):
    """The environment for tests/support/faulty_disk.cpp."""
    library = built("libfaulty_disk.so")
    return {"LD_PRELOAD": str(library), **{f"FAULT_{name.upper()}": str(value) for name, value in settings.items()}}


def command(*args, ranks=1):
    if args and ranks > 1:
        skip_without_gpus_for(args[0], ranks)
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, "throng", *map(str, args)]


def run(*args, ranks=1, status=0, env=None, cwd=None, timeout=PATIENCE_S):
    """Runs `throng ARGS`, checks the exit status and returns the finished process."""
    done = subprocess.run(
        command(*args, ranks=ranks),
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout,
    )
    assert done.returncode == status, f"status {done.returncode}, not {status}:\n{done.stderr}"
    return done


def throng(*args, **options):
    """Runs `throng ARGS --json` and returns the object that it prints."""
    return json.loads(run(*args, "--json", **options).stdout)


def refused(*args, status=2, **options):
    """Runs a command that must fail, and returns its standard error."""
    return run(*args, status=status, **options).stderr
