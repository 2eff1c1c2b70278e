"""What a run folder records."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class InputError(Exception):
    """Names the cause and the cure."""


@dataclass
class Run:
    name: str
    folder: Path
    deck: Json
    metrics: list[Json]
    summary: Json  # empty until the run's first job has ended
    series: str | None  # as jobscripts/scaling.sh marks a point

    @property
    def is_timed(self) -> bool:
        return bool(self.summary.get("step_seconds"))

    @property
    def ranks(self) -> int:
        return len(self.summary["ranks"])

    @property
    def layout(self) -> str:
        return "split" if self.summary["head_ranks"] else "shared"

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


def read_metrics(path: Path) -> list[Json]:
    """A job that is running, or was killed, may have left half a line."""
    lines = []
    for text in path.read_text(errors="replace").splitlines() if path.exists() else []:
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if isinstance(line, dict) and "step" in line:
            lines.append(line)
    return lines


def read_run(folder: Path, name: str) -> Run:
    try:
        deck = tomllib.loads((folder / "resolved.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / 'resolved.toml'} cannot be read: {error}. A resume rewrites it.") from error
    summary, series = folder / "summary.json", folder / "series"
    return Run(
        name,
        folder,
        deck,
        read_metrics(folder / "metrics.jsonl"),
        read_json(summary) if summary.exists() else {},
        series.read_text().strip() if series.exists() else None,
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
