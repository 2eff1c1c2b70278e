"""Runs as scaling series, and when a series may be projected."""

import math
from dataclasses import dataclass, field

from .projection import Link, projected_images_per_s
from .runs import Run, objective_of
from .wording import counted, number, rank_noun

KINDS = {"strong": "Strong scaling", "weak": "Weak scaling", "classes": "Growing classes"}
LAYOUTS = {"shared": "head on every rank", "split": "head on its own ranks"}
# Less than this for each doubling of the ranks is no speed-up: two timings of one job can differ by a tenth.
LEAST_GAIN = 1.2
DEFAULT_DOUBLINGS = 3


@dataclass
class Series:
    kind: str
    layout: str
    points: list[Run]  # by rising rank count
    baseline: Run  # the same for both layouts, so that they can be compared
    projected: dict[int, float] = field(default_factory=dict)  # images/s by rank count
    refusal: str | None = None  # why a projection that was wanted is missing, or ends early

    @property
    def name(self) -> str:
        return f"{self.kind}, {self.layout}"

    @property
    def title(self) -> str:
        return f"{KINDS[self.kind]}, {LAYOUTS[self.layout]}"

    @property
    def evidence(self) -> list[Run]:
        return [run for run in self.points if run.is_evidence]

    def speed_up(self, images_per_s: float) -> float:
        return images_per_s / self.baseline.images_per_s

    def efficiency(self, ranks: int, images_per_s: float) -> float:
        return self.speed_up(images_per_s) * self.baseline.ranks / ranks

    def capped(self, ranks: int, images_per_s: float) -> float:
        """A measurement may beat the ideal through caches or by chance. A projection must not count on that."""
        return min(images_per_s, self.baseline.images_per_s * ranks / self.baseline.ranks)

    def why_not_project_from(self, base: Run) -> str | None:
        """`base` must be faster than each smaller point. If it is the smallest, the next must be faster than it."""
        noun = rank_noun(self.points)
        pairs = [(run, base) for run in self.evidence if run.ranks < base.ranks]
        pairs = pairs or [(base, run) for run in self.evidence if run.ranks > base.ranks][:1]
        if not pairs:
            return f"a single point, on {counted(base.ranks, noun)}, shows no speed-up"
        for few, many in reversed(pairs):
            gain, least = many.images_per_s / few.images_per_s, LEAST_GAIN ** math.log2(many.ranks / few.ranks)
            if gain < least:
                return (
                    f"the points show no speed-up: {counted(many.ranks, noun)} ran {number(gain)} times as fast as "
                    f"{few.ranks:,}, and a projection needs {number(least)}"
                )
        return None

    def rate_on(self, ranks: int, base: Run, link: Link) -> float | None:
        """Projected images/s. None where the batch has too few micro-batches for so many ranks."""
        rate = projected_images_per_s(base, self.kind, ranks, link)
        return None if rate is None else self.capped(ranks, rate)


def held_constant(kind: str, run: Run) -> str:
    """What the runs of one series have in common."""
    deck, summary = run.deck, run.summary
    work = [deck["backbone"], deck["data"]["size"], deck["train"]["precision"], deck["head"]["sample_rate"]]
    batch = (
        [summary["batch"], summary["micro_batch"]] if kind == "strong" else summary["batch"] / summary["backbone_ranks"]
    )
    return repr([work, objective_of(deck), batch, summary["classes"] if kind != "classes" else None, run.on_gpus])


def alike(kind: str, runs: list[Run]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(held_constant(kind, run), []).append(run)
    return list(groups.values())


def recognise(kind: str, runs: list[Run]) -> list[Run]:
    """The largest series of this kind among runs that are not marked as points, and come by rising rank count."""
    groups = alike(kind, runs)
    if kind == "classes":
        groups = [
            [first, *(run for run in others if run.summary["classes"] != first.summary["classes"])]
            for first, *others in groups
        ]
    return max((group for group in groups if group[0].ranks < group[-1].ranks), key=len, default=[])


def group_series(runs: list[Run]) -> list[Series]:
    timed = sorted((run for run in runs if run.is_timed), key=lambda run: run.ranks)
    unmarked = [run for run in timed if run.series is None]
    found = []
    for kind in KINDS:
        # A mark is not enough, since the folders may hold points of several decks.
        marked = alike(kind, [run for run in timed if run.series == kind])
        members = max(marked, key=len, default=[]) or recognise(kind, unmarked)
        baseline = None
        for layout in LAYOUTS:
            if points := [run for run in members if run.layout == layout]:
                baseline = baseline or points[0]
                found.append(Series(kind, layout, points, baseline))
    return found


def outside_series(runs: list[Run], all_series: list[Series]) -> list[Run]:
    placed = {run.folder for series in all_series for run in series.points}
    return [run for run in runs if run.is_timed and run.folder not in placed]


def project(series: Series, link: Link, rank_counts: list[int]) -> None:
    """From the largest point that is evidence."""
    if not series.evidence:
        series.refusal = "every point had more ranks or threads than cores"
        return
    base = series.evidence[-1]
    wanted = sorted(rank_counts) or [base.ranks * 2**power for power in range(1, DEFAULT_DOUBLINGS + 1)]
    for ranks in (ranks for ranks in wanted if ranks > base.ranks):
        if refusal := series.why_not_project_from(base):
            series.refusal = refusal
            return
        if (rate := series.rate_on(ranks, base, link)) is None:
            batch, micro_batch = base.summary["batch"], base.summary["micro_batch"]
            series.refusal = (
                f"the batch of {batch:,} has too few micro-batches of {micro_batch} for "
                f"{counted(ranks, rank_noun(series.points))}"
            )
            return
        series.projected[ranks] = rate
