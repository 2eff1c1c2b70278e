"""Runs commands within a fixed time, so that one which fails or hangs costs the others nothing."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

KEPT_OUTPUT_BYTES = 8000
MOST_BUDGETS = 3  # so that one hang does not take all the time that earlier stages saved
GRACE_S = 1.0  # for mpirun to end its ranks


def last_json_line(output: str) -> Json:
    result: Json = json.loads(output.splitlines()[-1])
    return result


@dataclass(frozen=True)
class Part:
    name: str
    command: Sequence[object]
    read: Callable[[str], Json] | None = last_json_line  # turns standard output into the result
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """Parts that run at once. A part that is timed has a stage to itself."""

    budget: float  # its share of the whole time, relative to the other stages'
    parts: Sequence[Part]


def ends_of(file: IO[bytes]) -> str:
    """The first error is often at the start of an output, and the summary at its end."""
    file.seek(0)
    text, half = file.read(), KEPT_OUTPUT_BYTES // 2
    return (text if len(text) <= 2 * half else text[:half] + b"\n[...]\n" + text[-half:]).decode(errors="replace")


class Running:
    """A part's process, in a group of its own. It writes to files, which never fill up as pipes do."""

    def __init__(self, part: Part, folder: Path, files: contextlib.ExitStack) -> None:
        self.part = part
        self.command = [str(word) for word in part.command]
        self.stdout, self.stderr = (files.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self.start = time.monotonic()
        self.process: subprocess.Popen[bytes] | None = None
        self.refusal = ""
        try:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=self.stdout,
                stderr=self.stderr,
                cwd=folder,
                env={**os.environ, **part.environment},
                start_new_session=True,
            )
        except OSError as error:
            self.refusal = f"{self.command[0]} could not be started: {error.strerror}. Put it on PATH."

    def has_ended(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def send(self, number: signal.Signals) -> None:
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def record(self, limit_s: float, *, in_time: bool) -> Json:
        record: Json = {
            "status": "failed",
            "command": shlex.join(self.command),
            "seconds": round(time.monotonic() - self.start, 1),
            "limit_s": round(limit_s, 1),
        }
        if self.process is None:
            return record | {"cause": self.refusal}
        if self.part.read is not None:  # a selftest that fails still says which checks did
            self.stdout.seek(0)
            try:
                record["result"] = self.part.read(self.stdout.read().decode(errors="replace"))
            except (ValueError, LookupError, OSError) as error:
                record["cause"] = f"its result could not be read: {error!r}"
        if not in_time:
            record |= {"status": "out of time", "cause": f"it was ended after {limit_s:.0f} s"}
        elif (status := self.process.returncode) != 0:
            record["cause"] = f"exit status {status}" if status > 0 else f"signal {-status}"
        elif "cause" not in record:
            record["status"] = "passed"
        if "result" not in record:
            record["stdout"] = ends_of(self.stdout)
        return record | {"stderr": ends_of(self.stderr)}


def run_stage(stage: Stage, limit_s: float, folder: Path) -> Iterator[tuple[str, Json]]:
    deadline = time.monotonic() + limit_s
    with contextlib.ExitStack() as files:
        running = [Running(part, folder, files) for part in stage.parts]
        try:
            while running and time.monotonic() < deadline:
                time.sleep(0.02)
                for ended in [each for each in running if each.has_ended()]:
                    running.remove(ended)
                    yield ended.part.name, ended.record(limit_s, in_time=True)
        finally:  # also if the check itself is interrupted
            for each in running:
                each.send(signal.SIGTERM)
            grace_ends = time.monotonic() + GRACE_S
            while time.monotonic() < grace_ends and not all(each.has_ended() for each in running):
                time.sleep(0.02)
            for each in running:
                each.send(signal.SIGKILL)
        for each in running:
            yield each.part.name, each.record(limit_s, in_time=False)


def stage_limit(budgets: Sequence[float], index: int, total_s: float, elapsed_s: float) -> float:
    """A stage may use the time that earlier ones saved, but none of the later ones'."""
    second = total_s / sum(budgets)
    left_s = total_s - elapsed_s - second * sum(budgets[index + 1 :])
    return max(0.0, min(left_s, MOST_BUDGETS * second * budgets[index]))


def run_stages(stages: Sequence[Stage], total_s: float, folder: Path) -> Generator[tuple[str, Json], None, None]:
    """Each part's name and record, as it ends. The commands run in `folder`."""
    start = time.monotonic()
    budgets = [stage.budget for stage in stages]
    for index, stage in enumerate(stages):
        yield from run_stage(stage, stage_limit(budgets, index, total_s, time.monotonic() - start), folder)
