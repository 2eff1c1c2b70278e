"""Runs as scaling series, and their projection to larger machines."""

from dataclasses import dataclass, field
from pathlib import Path

from .runs import InputError, Json, Run, read_json

KINDS = {"strong": "Strong scaling", "weak": "Weak scaling", "classes": "Classes grow with the ranks"}


@dataclass
class Link:
    """From `throng bench comm`."""

    latency_s: float
    bytes_per_s: float
    ranks: int
    hosts: int

    def ring_pass_s(self, size_bytes: float, ranks: float, messages: float = 1) -> float:
        """An all-gather or a reduce-scatter. An all-reduce is one of each."""
        return (ranks - 1) * (messages * self.latency_s + size_bytes / ranks / self.bytes_per_s)


@dataclass
class Series:
    kind: str
    layout: str
    points: list[Run]  # by rising rank count
    baseline: Run  # the same for both layouts, so that they can be compared
    projected: dict[int, float] = field(default_factory=dict)  # images/s by rank count

    @property
    def name(self) -> str:
        return f"{self.kind}, {self.layout}"

    def speed_up(self, images_per_s: float) -> float:
        return images_per_s / self.baseline.images_per_s

    def efficiency(self, ranks: int, images_per_s: float) -> float:
        return self.speed_up(images_per_s) * self.baseline.ranks / ranks


def read_link(path: Path) -> Link:
    found = read_json(path)
    keys = "latency_s", "bandwidth_bytes_per_s", "ranks", "hosts"
    if not all(isinstance(found.get(key), int | float) and found[key] > 0 for key in keys):
        raise InputError(f"{path} has no latency and bandwidth. Write it with `mpirun -n 2 throng bench comm --json`.")
    return Link(*(found[key] for key in keys))


def held_constant(kind: str, run: Run) -> str:
    """What the runs of one series have in common."""
    deck, summary = run.deck, run.summary
    work = [deck["backbone"], deck["data"]["size"], deck["train"]["precision"], deck["head"]["sample_rate"]]
    batch = (
        [summary["batch"], summary["micro_batch"]] if kind == "strong" else summary["batch"] / summary["backbone_ranks"]
    )
    return repr([work, batch, summary["classes"] if kind != "classes" else None])


def recognise(kind: str, runs: list[Run]) -> list[Run]:
    """The largest series of this kind among runs that are not marked as points."""
    groups: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.ranks):
        group = groups.setdefault(held_constant(kind, run), [])
        if kind != "classes" or not group or run.summary["classes"] != group[0].summary["classes"]:
            group.append(run)
    return max((group for group in groups.values() if group[0].ranks < group[-1].ranks), key=len, default=[])


def group_series(runs: list[Run]) -> list[Series]:
    timed = sorted((run for run in runs if run.is_timed), key=lambda run: run.ranks)
    unmarked = [run for run in timed if run.series is None]
    found = []
    for kind in KINDS:
        members = [run for run in timed if run.series == kind] or recognise(kind, unmarked)
        baseline = None
        for layout in "shared", "split":
            if points := [run for run in members if run.layout == layout]:
                baseline = baseline or points[0]
                found.append(Series(kind, layout, points, baseline))
    return found


def outside_series(runs: list[Run], all_series: list[Series]) -> list[Run]:
    placed = {run.folder for series in all_series for run in series.points}
    return [run for run in runs if run.is_timed and run.folder not in placed]


def modelled_step_s(base: Run, kind: str, ranks: int, link: Link) -> float:
    """The base's compute, scaled, plus ring collectives of which none is hidden."""
    summary: Json = base.summary
    growth = ranks / base.ranks
    backbones = summary["backbone_ranks"] * growth
    batch = summary["batch"] * (1 if kind == "strong" else growth)
    micro_batches = batch / backbones / summary["micro_batch"]
    images_of_rank = batch / growth / summary["batch"]  # relative to the base's
    phases = base.phases()
    backbone_s = (phases["reading"] + phases["forward"] + phases["backward"]) * images_of_rank + phases["update"]
    head_s = base.phases(-1)["head"] * images_of_rank * (growth if kind == "classes" else 1)
    gradient_bytes = summary["parameters"] * (2 if base.deck["train"]["bf16_gradients"] else 4)
    embedding_bytes = batch * base.deck["backbone"]["embedding"] * 4
    backbone_s += 2 * link.ring_pass_s(gradient_bytes, backbones)
    head_s += 2 * link.ring_pass_s(embedding_bytes, ranks, micro_batches)
    return float(backbone_s + head_s if base.layout == "shared" else max(backbone_s, head_s))


def projected_images_per_s(base: Run, kind: str, ranks: int, link: Link) -> float | None:
    """What the model leaves unexplained of the base's step stays in every step. None if the batch is too small."""
    growth = ranks / base.ranks
    batch = base.summary["batch"] * (1 if kind == "strong" else growth)
    if batch < base.summary["backbone_ranks"] * growth * base.summary["micro_batch"]:
        return None
    unexplained_s = max(0, base.step_s - modelled_step_s(base, kind, base.ranks, link))
    return float(batch / (modelled_step_s(base, kind, ranks, link) + unexplained_s))


def project(series: Series, link: Link, rank_counts: list[int]) -> None:
    """From the largest point that is evidence."""
    evidence = [run for run in series.points if run.is_evidence]
    if not evidence:
        return
    base = evidence[-1]
    for ranks in sorted(rank_counts) or [base.ranks * 2**power for power in range(1, 6)]:
        if ranks > base.ranks and (rate := projected_images_per_s(base, series.kind, ranks, link)):
            series.projected[ranks] = rate
