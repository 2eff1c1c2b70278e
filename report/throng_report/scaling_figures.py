"""Speed-up, efficiency, time by phase and memory."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .drawing import finish, one_legend, panels, plain_log_axis
from .runs import Run
from .series import KINDS, Series
from .tables import PHASES

LAYOUTS = {"shared": ("C0", "head on every rank"), "split": ("C1", "head on its own ranks")}
NO_EVIDENCE = "more ranks or threads than cores: no evidence"
PHASE_NAMES = {"communication": "exposed communication"}

Measure = Callable[[Series, int, float], float]


def draw_series(axes: Axes, series: Series, measure: Measure) -> None:
    colour, name = LAYOUTS[series.layout]

    def at(run: Run, share: str) -> float:
        return measure(series, run.ranks, run.summary["batch"] / run.summary["step_seconds"][share])

    sound = [run for run in series.points if run.is_evidence]
    crowded = [run for run in series.points if not run.is_evidence]
    if sound:
        spread = [[abs(at(run, share) - at(run, "median")) for run in sound] for share in ("p90", "p10")]
        values = [at(run, "median") for run in sound]
        axes.errorbar([run.ranks for run in sound], values, spread, fmt="o-", color=colour, capsize=2, label=name)
    if crowded:
        values = [at(run, "median") for run in crowded]
        axes.plot([run.ranks for run in crowded], values, "x", color=colour, label=NO_EVIDENCE)
    if series.projected:
        rates = {sound[-1].ranks: sound[-1].images_per_s, **series.projected}
        values = [measure(series, ranks, rate) for ranks, rate in rates.items()]
        axes.plot(list(rates), values, "--", color=colour, linewidth=1, label=f"{name}: projected")


def against_ranks(all_series: list[Series], y: str, measure: Measure, ideal: Callable[[int], float]) -> Figure:
    kinds = [kind for kind in KINDS if any(series.kind == kind for series in all_series)]
    figure, all_axes = panels(len(kinds))
    for kind, axes in zip(kinds, all_axes, strict=True):
        chosen = [series for series in all_series if series.kind == kind]
        counts = sorted({n for series in chosen for n in [*series.projected, *(run.ranks for run in series.points)]})
        axes.plot(counts, [ideal(ranks) for ranks in counts], ":", color="grey", label="ideal")
        for series in chosen:
            draw_series(axes, series, measure)
        plain_log_axis(axes, "x", 2)
        finish(axes, KINDS[kind], "ranks", y, legend=False)
    one_legend(figure)
    return figure


def speed_up(all_series: list[Series]) -> Figure:
    """The baseline counts as its own number of ranks, and so lies on the ideal line."""
    figure = against_ranks(
        all_series,
        "speed-up, in ranks",
        lambda series, _, rate: series.speed_up(rate) * series.baseline.ranks,
        float,
    )
    for axes in figure.axes:
        plain_log_axis(axes, "y", 2)
    return figure


def efficiency(all_series: list[Series]) -> Figure:
    figure = against_ranks(all_series, "efficiency", Series.efficiency, lambda _: 1)
    for axes in figure.axes:
        axes.set_ylim(bottom=0)
    return figure


def bar_names(runs: list[Run], by_ranks: bool) -> list[str]:
    return [(str(run.ranks) if by_ranks else run.name) + ("" if run.is_evidence else "*") for run in runs]


def bar_panels(groups: dict[str, list[Run]], y: str, draw: Callable[[Axes, list[Run]], None]) -> Figure:
    figure, all_axes = panels(len(groups), 3.0)
    for (title, runs), axes in zip(groups.items(), all_axes, strict=True):
        draw(axes, runs)
        by_ranks = len({run.ranks for run in runs}) == len(runs) > 1 or runs[0].series is not None
        axes.set_xticks(range(len(runs)), bar_names(runs, by_ranks))
        axes.set_xlim(-0.8, len(runs) - 0.2)
        note = "" if all(run.is_evidence for run in runs) else f" (* {NO_EVIDENCE})"
        finish(axes, title, ("ranks" if by_ranks else "run") + note, y, legend=False)
    one_legend(figure)
    return figure


def time_by_phase(groups: dict[str, list[Run]]) -> Figure:
    def draw(axes: Axes, runs: list[Run]) -> None:
        below = [0.0] * len(runs)
        for phase in [*PHASES, "checkpoint"]:
            # A point's one checkpoint would swamp its few steps, so it is spread over the deck's interval.
            seconds = [checkpoint_s(run) if phase == "checkpoint" else run.phases()[phase] for run in runs]
            axes.bar(range(len(runs)), seconds, 0.6, bottom=below, label=PHASE_NAMES.get(phase, phase))
            below = [low + high for low, high in zip(below, seconds, strict=True)]

    return bar_panels(groups, "seconds a step, on rank 0", draw)


def checkpoint_s(run: Run) -> float:
    """What checkpoints cost a step, at the deck's intervals."""
    steps, minutes = run.deck["checkpoint"]["every_steps"], run.deck["checkpoint"]["every_minutes"]
    per_step = max(1 / steps if steps else 0, run.step_s / (60 * minutes) if minutes else 0)
    return float(run.summary["checkpoint_seconds"] * per_step)


def memory(groups: dict[str, list[Run]]) -> Figure:
    def draw(axes: Axes, runs: list[Run]) -> None:
        def gib(key: str, pick: Callable[[list[int]], int]) -> list[float]:
            return [pick(run.summary[key]) / 2**30 for run in runs]

        places = range(len(runs))
        axes.bar([at - 0.15 for at in places], gib("peak_bytes", max), 0.3, label="largest rank")
        axes.bar([at + 0.15 for at in places], gib("peak_bytes", min), 0.3, label="smallest rank")
        axes.plot([at - 0.15 for at in places], gib("planned_bytes", max), "k_", markersize=14, label="its plan")

    return bar_panels(groups, "peak GiB a rank", draw)
