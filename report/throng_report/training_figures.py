"""Loss, learning rate, validation scores and ROC."""

import math
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .drawing import Plot, captioned, finish, label, panels, plain_numbers
from .runs import Json, Run, is_finite
from .scores import HEADLINES, best_of
from .settings import LABEL_LETTERS, Setting, curve_labels
from .wording import counted, subject

# arcface_torch's log of IR-100 with CosFace on WebFace42M.
PUBLISHED_LOSS = {1_000: 39.2, 10_000: 13.9, 50_000: 8.76, 100_000: 5.80, 207_380: 0.87}
WEBFACE42M_CLASSES = 2_059_906
MOST_POINTS = 2000
KEY_COLOUR = "0.3"  # of a legend's entry that explains a kind of line


@dataclass
class Curve:
    """A run as every figure draws it."""

    run: Run
    label: str
    colour: tuple[float, float, float, float]


def curves_of(runs: list[Run], settings: list[Setting]) -> list[Curve]:
    colours = matplotlib.colormaps["tab10"] if len(runs) <= 10 else matplotlib.colormaps["turbo"].resampled(len(runs))
    labels = [label(text, LABEL_LETTERS + 12) for text in curve_labels(runs, settings)]
    return [Curve(run, labels[index], colours(index)) for index, run in enumerate(runs)]


def subject_of(curves: list[Curve]) -> str:
    return subject([curve.run for curve in curves])


def is_webface42m(run: Run) -> bool:
    classes = run.summary.get("classes", run.deck["data"]["classes"])
    return bool(classes == WEBFACE42M_CLASSES and run.deck["train"]["batch"] == 4096)


def logged(run: Run, key: str) -> tuple[list[float], list[float]]:
    """Means of consecutive steps, where there are many."""
    lines = [line for line in run.metrics if is_finite(line.get(key))]
    size = 1 + len(lines) // MOST_POINTS
    parts = [lines[at : at + size] for at in range(0, len(lines), size)]
    steps, values = ([sum(line[name] for line in part) / len(part) for part in parts] for name in ("step", key))
    return steps, values


def against_steps(axes: Axes, title: str, y: str) -> None:
    finish(axes, title, "step", y)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    plain_numbers(axes.xaxis)
    plain_numbers(axes.yaxis)


def mark_changes(all_axes: list[Axes], curves: list[Curve]) -> None:
    """In each panel that has the run's curve. Call it last, so that its entry ends the legend."""
    marks = [
        axes.axvline(line["step"], color=curve.colour, linestyle="-.", linewidth=0.8)
        for axes in all_axes
        for curve in curves
        if curve.label in axes.get_legend_handles_labels()[1]
        for line in curve.run.changes
    ]
    if marks:
        all_axes[-1].plot([], [], "-.", color=KEY_COLOUR, linewidth=0.8, label="accepted change")


def over_steps(curves: list[Curve], key: str, title: str) -> Plot:
    runs = [curve.run for curve in curves]
    figure, (axes,) = panels(1, height_in=2.6)
    against_steps(axes, "", title.lower())
    caption = f"The {title.lower()} at each logged step of training."
    if any(len(run.metrics) >= MOST_POINTS for run in runs):
        caption += " In a long run, neighbouring steps are averaged."
    for curve in curves:
        steps, values = logged(curve.run, key)
        axes.plot(steps, values, "-" if len(steps) > 1 else "o", linewidth=1, color=curve.colour, label=curve.label)
    if missing := sum(key in line and not is_finite(line[key]) for run in runs for line in run.metrics):
        caption += f" Left out: {counted(missing, 'step')} at which it was not finite."
    if key == "loss" and any(map(is_webface42m, runs)):
        # Only as far as the next mark, so that a young run fills the picture.
        last = max(run.metrics[-1]["step"] for run in runs)
        steps = [float(step) for step in PUBLISHED_LOSS][: 1 + sum(step < last for step in PUBLISHED_LOSS)]
        losses = [PUBLISHED_LOSS[int(step)] for step in steps]
        axes.plot(steps, losses, "kD", markersize=4, label="published: arcface_torch, CosFace")
        caption += " The marks are from arcface_torch's log of IR-100 on WebFace42M; another margin gives other losses."
    if key == "lr":
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    mark_changes([axes], curves)
    return captioned(figure, title, subject(runs), caption)


def scorings(run: Run, key: str = "validation") -> dict[str, list[tuple[int, Json]]]:
    """For each set, the steps at which it was scored, with its metrics."""
    found: dict[str, list[tuple[int, Json]]] = {}
    for line in run.metrics:
        for name, metrics in (line.get(key) or {}).items():
            if metrics:
                found.setdefault(name, []).append((line["step"], metrics))
    return found


def points_of(run: Run, key: str, name: str, metric: str) -> list[tuple[int, float]]:
    return [(step, got[metric]) for step, got in scorings(run, key).get(name, []) if is_finite(got.get(metric))]


def shown_scores(runs: list[Run]) -> list[tuple[str, str]]:
    """Sets and metrics: the headlines, and what picks any run's best checkpoint."""
    deciding = [word.rpartition("/")[2] for run in runs if (best := best_of(run)) for word in best.by.split()]
    names = dict.fromkeys(name for run in runs for name in scorings(run))
    metrics = dict.fromkeys([*HEADLINES, "top-5", "text_to_image_R@1", *deciding])
    pairs = [(name, metric) for name in names for metric in metrics]
    return [pair for pair in pairs if any(points_of(run, "validation", *pair) for run in runs)]


def broken_before(steps: list[int], points: list[tuple[int, float]]) -> tuple[list[int], list[float]]:
    """The coordinates of a line that does not lead up to any of `steps`."""
    broken = [(step, each) for step, score in points for each in ([math.nan, score] if step in steps else [score])]
    return [step for step, _ in broken], [score for _, score in broken]


def draw_scores(axes: Axes, curve: Curve, name: str, metric: str) -> set[str]:
    """Returns the kinds of line that it has drawn beside the curve."""
    kinds = set()
    if points := points_of(curve.run, "validation", name, metric):
        style: Json = {"color": curve.colour, "linewidth": 1, "markersize": 3, "clip_on": False}
        breaks = [line["step"] for line in curve.run.metrics if line.get("ranked_anew")]
        axes.plot(*broken_before(breaks, points), "o-", label=curve.label, **style)
        if points[0][0] == 0 and not breaks:
            axes.axhline(points[0][1], color=curve.colour, linestyle=":", linewidth=0.8)
            kinds.add("start")
        if averaged := points_of(curve.run, "validation_averaged", name, metric):
            axes.plot(*broken_before(breaks, averaged), "s--", markerfacecolor="white", **style)
            kinds.add("averaged")
    return kinds


def score_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Two in a row."""
    columns = min(2, count)
    figure, all_axes = panels(columns, -(-count // columns), height_in=2.6 if count <= 2 else 2)
    if len(all_axes) > count:
        all_axes.pop().remove()
    return figure, all_axes


def validation(curves: list[Curve]) -> Plot | None:
    if not (shown := shown_scores([curve.run for curve in curves])):
        return None
    figure, all_axes = score_panels(len(shown))
    kinds: set[str] = set()
    for axes, (name, metric) in zip(all_axes, shown, strict=True):
        against_steps(axes, label(name), label(metric))
        for curve in curves:
            kinds |= draw_scores(axes, curve, name, metric)
    key: Json = {"color": KEY_COLOUR, "linewidth": 1, "markersize": 3, "markerfacecolor": "white"}
    for kind, line, meaning in ("averaged", "s--", "averaged weights"), ("start", ":", "score at step 0"):
        if kind in kinds:
            all_axes[-1].plot([], [], line, label=meaning, **key)
    mark_changes(all_axes, curves)
    for axes in all_axes:
        axes.set_xlim(left=0)
    caption = "Each validation set's score during training; 1 is perfect."
    if any(line.get("ranked_anew") for curve in curves for line in curve.run.metrics):
        caption += " A curve breaks where a resume changed the sets, their rules or the metric."
    return captioned(figure, "Validation", subject_of(curves), caption)


def roc(curves: list[Curve]) -> Plot | None:
    drawn: dict[str, list[tuple[Curve, int, list[list[float]]]]] = {}
    for curve in curves:
        for name, scored in scorings(curve.run).items():
            step, metrics = scored[-1]
            if points := [point for point in metrics.get("roc") or [] if all(map(is_finite, point)) and point[0] > 0]:
                drawn.setdefault(name, []).append((curve, step, points))
    if not drawn:
        return None
    figure, all_axes = score_panels(len(drawn))
    for axes, (name, lines) in zip(all_axes, drawn.items(), strict=True):
        for curve, step, points in lines:
            text = f"{curve.label}, step {step:,}"
            axes.plot(*zip(*points, strict=True), "o-", markersize=3, color=curve.colour, label=text)
        axes.set_xscale("log")
        plain_numbers(axes.xaxis)
        finish(axes, label(name), "false accept rate", "true accept rate")
    caption = "The share of matching pairs that a threshold accepts, against that of other pairs, at the last scoring."
    return captioned(figure, "ROC", subject_of(curves), caption)
