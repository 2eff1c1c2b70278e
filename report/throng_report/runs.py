"""What a run folder records."""

import json
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

Json = dict[str, Any]


class InputError(Exception):
    """Names the cause and the cure."""


def objective_of(deck: Json) -> str:
    """What is learnt, as far as it changes the work of a step. Older runs lack the keys."""
    objective, distil = str(deck.get("objective", "classes")), deck.get("distil", {})
    if objective == "distil":
        return f"distil ({distil['loss']})"
    return objective + (" with a teacher" if distil.get("teacher") else "")


@dataclass
class Run:
    name: str
    folder: Path
    deck: Json
    metrics: list[Json]
    changes: list[Json]  # those that were accepted on a resume: the `step`, and its `changes`
    summary: Json  # empty until the run's first job has ended
    series: str | None  # as jobscripts/scaling.sh marks a point
    source_deck: Json  # of a point, the deck that it was made from, before any override; otherwise `deck`

    @property
    def is_simulated(self) -> bool:
        return self.summary.get("device") == "simulated"

    @property
    def is_timed(self) -> bool:
        return bool(self.summary.get("step_seconds")) and not self.is_simulated

    @property
    def ranks(self) -> int:
        return len(self.summary["ranks"])

    @property
    def layout(self) -> str:
        return "split" if self.summary["head_ranks"] else "shared"

    @property
    def on_gpus(self) -> bool:
        return bool(self.summary["machine"]["gpu"])

    @property
    def on_generated_data(self) -> bool:
        """jobscripts/scaling.sh generates a point's images unless it is given DATA."""
        return self.series is not None and Path(str(self.deck["data"]["train"])).name == "generated"

    @property
    def step_s(self) -> float:
        return float(self.summary["step_seconds"]["median"])

    @property
    def images_per_s(self) -> float:
        return float(self.summary["batch"] / self.step_s)

    @property
    def is_evidence(self) -> bool:
        """Ranks that share a core say nothing about scaling."""
        return not self.summary["oversubscribed"]

    def phases(self, rank: int = 0) -> dict[str, float]:
        return dict(self.summary["ranks"][rank]["seconds"])


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}. Write it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object. Write it again.")
    return content


def read_toml(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}. Resume the run, or measure the point again.") from error


def is_finite(value: object) -> TypeGuard[float]:
    """A log may hold null, NaN or a word where a number was not finite."""
    return isinstance(value, int | float) and math.isfinite(value)


def read_log(path: Path) -> list[Json]:
    """An object a line, each with its step. A job that is running, or was killed, may have left half a line."""
    lines = []
    for text in path.read_text(encoding="utf-8-sig", errors="replace").split("\n") if path.exists() else []:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if isinstance(line, dict) and is_finite(line.get("step")):
            lines.append(line)
    return lines


def read_summary(path: Path) -> Json:
    summary = read_json(path) if path.exists() else {}
    times = summary.get("step_seconds")
    if times and not all(is_finite(times[share]) and times[share] > 0 for share in ("p10", "median", "p90")):
        raise InputError(f"{path} has step_seconds = {times}, which are not times. Measure the run again.")
    return summary


def read_run(folder: Path, name: str) -> Run:
    deck = read_toml(folder / "resolved.toml")
    series, source = folder / "series", folder / "source.toml"
    return Run(
        name,
        folder,
        deck,
        read_log(folder / "metrics.jsonl"),
        read_log(folder / "changes.jsonl"),
        read_summary(folder / "summary.json"),
        series.read_text(errors="replace").strip() if series.exists() else None,
        read_toml(source) if source.exists() else deck,
    )


def find_runs(paths: list[Path]) -> list[Run]:
    """Each path is a run folder, or holds some."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = [path / "resolved.toml"] if (path / "resolved.toml").exists() else sorted(path.glob("*/resolved.toml"))
        if not found:
            problem = "holds no run" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Name the `output` of `throng train`, or a folder of such folders.")
        folders.update({deck.parent.resolve(): deck.parent for deck in found})
    names = [folder.name for folder in folders]
    return [
        read_run(given, folder.name if names.count(folder.name) == 1 else str(given))
        for folder, given in folders.items()
    ]


def find_left_out(paths: list[Path]) -> dict[str, list[str]]:
    """The points that jobscripts/scaling.sh did not measure, by its reason."""
    points: dict[str, list[str]] = {}
    for note in (note for path in paths for note in sorted(path.glob("left-out/*.txt"))):
        points.setdefault(note.read_text(errors="replace").strip(), []).append(note.stem)
    return points
