"""Loss, learning rate, validation scores and ROC."""

from matplotlib.figure import Figure

from .drawing import finish, label, panels, plain_log_axis
from .runs import Json, Run

# arcface_torch's log of IR-100 with CosFace on WebFace42M.
PUBLISHED_LOSS = {1_000: 39.2, 10_000: 13.9, 50_000: 8.76, 100_000: 5.80, 207_380: 0.87}
WEBFACE42M_CLASSES = 2_059_906
HEADLINES = ["accuracy", "R@1", "top-1", "top-5"]
MOST_POINTS = 2000


def is_webface42m(run: Run) -> bool:
    classes = run.summary.get("classes", run.deck["data"]["classes"])
    return bool(classes == WEBFACE42M_CLASSES and run.deck["train"]["batch"] == 4096)


def curve(run: Run, key: str) -> tuple[list[float], list[float]]:
    """Means of consecutive steps, where there are many."""
    lines = [line for line in run.metrics if line.get(key) is not None]
    size = 1 + len(lines) // MOST_POINTS
    parts = [lines[at : at + size] for at in range(0, len(lines), size)]
    steps, values = ([sum(line[name] for line in part) / len(part) for part in parts] for name in ("step", key))
    return steps, values


def over_steps(runs: list[Run], key: str, title: str) -> Figure:
    figure, (axes,) = panels(1)
    for run in runs:
        steps, values = curve(run, key)
        axes.plot(steps, values, "-" if len(steps) > 1 else "o", linewidth=1, label=label(run.name))
    if key == "loss" and any(map(is_webface42m, runs)):
        # Only as far as the next mark, so that a young run fills the picture.
        last = max(run.metrics[-1]["step"] for run in runs)
        steps = [float(step) for step in PUBLISHED_LOSS][: 1 + sum(step < last for step in PUBLISHED_LOSS)]
        axes.plot(steps, [PUBLISHED_LOSS[int(step)] for step in steps], "kD", label="published: arcface_torch, CosFace")
    finish(axes, title, "step", title.lower())
    return figure


def scorings(runs: list[Run]) -> dict[str, list[tuple[int, Json]]]:
    found: dict[str, list[tuple[int, Json]]] = {}
    for run in runs:
        for line in run.metrics:
            for name, metrics in line.get("validation", {}).items():
                if metrics:
                    found.setdefault(f"{run.name}: {name}", []).append((line["step"], metrics))
    return found


def validation(runs: list[Run]) -> Figure | None:
    figure, (axes,) = panels(1)
    for name, scored in scorings(runs).items():
        for key in HEADLINES:
            if points := [(step, metrics[key]) for step, metrics in scored if metrics.get(key) is not None]:
                axes.plot(*zip(*points, strict=True), "o-", markersize=3, label=label(f"{name} {key}"))
    if not axes.lines:
        return None
    finish(axes, "Validation", "step", "score")
    return figure


def roc(runs: list[Run]) -> Figure | None:
    figure, (axes,) = panels(1)
    for name, scored in scorings(runs).items():
        step, metrics = scored[-1]
        if metrics.get("roc"):
            axes.plot(*zip(*metrics["roc"], strict=True), "o-", markersize=3, label=label(f"{name}, step {step}"))
    if not axes.lines:
        return None
    plain_log_axis(axes, "x", 10)
    finish(axes, "ROC", "false accept rate", "true accept rate")
    return figure
