"""A run's best validation score, and the score that it started from."""

from dataclasses import dataclass

from .runs import Json, Run, is_finite

HEADLINES = ["accuracy", "R@1", "top-1", "image_to_text_R@1"]  # each kind of set has one


@dataclass
class Best:
    step: int
    score: float
    by: str  # the metric


def scored_lines(run: Run) -> list[Json]:
    """Those that have the sets of the last one, since scores on other sets do not compare."""
    lines = [line for line in run.metrics if line.get("validation")]
    return [line for line in lines if line["validation"].keys() == lines[-1]["validation"].keys()]


def is_summary_current(run: Run) -> bool:
    """The summary is the last job's that ended, and another may have scored the run since."""
    return all(line["step"] <= run.summary.get("step", -1) for line in scored_lines(run))


def recorded_best(run: Run, key: str) -> Best | None:
    """As training last named it. `key` is "best" or "best_averaged"."""
    is_in_summary = key in run.summary and is_summary_current(run)
    best = (run.summary if is_in_summary else [{}, *scored_lines(run)][-1]).get(key) or {}
    return Best(best["step"], best["score"], best.get("by", "")) if is_finite(best.get("score")) else None


def headline_score(line: Json) -> Best | None:
    """The mean of the sets' headlines. None if the model has diverged on one of them."""
    values = [
        (name, scores[name]) for scores in line["validation"].values() for name in HEADLINES if name in (scores or {})
    ]
    if len(values) != len(line["validation"]) or not all(is_finite(value) for _, value in values):
        return None
    names = " and ".join(dict.fromkeys(name for name, _ in values))
    mean = sum(value for _, value in values) / len(values)
    return Best(line["step"], mean, names if len(values) == 1 else f"mean {names}")


def best_of(run: Run) -> Best | None:
    """A release that recorded no best took the first step with the highest mean of the headlines."""
    scorings = (scoring for line in scored_lines(run) if (scoring := headline_score(line)))
    return recorded_best(run, "best") or max(scorings, key=lambda best: best.score, default=None)


def start_score(run: Run) -> float | None:
    """Of the weights that the run started from, if they were scored on the sets and by the metric of its best."""
    recorded = run.summary.get("best") or {}
    if recorded and is_summary_current(run):
        score = recorded.get("start_score") if recorded.get("start_step", 0) == 0 else None
    else:
        first, best = [*scored_lines(run), {}][0], best_of(run)
        is_alike = best and first.get("step") == 0 and (first.get("best") or {}).get("by") == best.by
        score = first.get("score") if is_alike else None
    return score if is_finite(score) else None
