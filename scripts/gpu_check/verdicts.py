"""What follows from the parts' records. A verdict's `passed` is null where it cannot be judged, and `why` says why."""

import math
import statistics
from collections.abc import Mapping

from .schedule import Json

GOAL_STEP_S = 0.035
GOAL_SPEED_UP = 1.5
GOAL_ARCHITECTURE = 90  # an H100's, and an H200's
# cuDNN may choose other algorithms in each run, so two runs differ by rounding. A batch or a sample of classes that a
# graph kept from its capture, or an update that it lost, makes them differ by about as much as steps differ.
MOST_LOSS_DIFFERENCE = 0.25


def result_of(parts: Mapping[str, Json], name: str) -> Json:
    """Empty unless the part passed."""
    record = parts.get(name, {})
    return record.get("result", {}) if record.get("status") == "passed" else {}


def speeds(parts: Mapping[str, Json]) -> Json:
    """For each kind of work, all its timings, and how many times as fast as each of the others Throng is."""
    table: Json = {}
    for name in parts:
        work, _, runner = name.partition("/")
        if (seconds := result_of(parts, name).get("seconds_per_step")) is not None:
            table.setdefault(work, {"seconds_per_step": {}, "speed_up": {}})["seconds_per_step"][runner] = seconds
    for work, row in table.items():
        timings, ours = row["seconds_per_step"], "graphs" if work == "training" else "throng"
        if ours in timings:
            row["speed_up"] = {runner: seconds / timings[ours] for runner, seconds in timings.items() if runner != ours}
    return table


def graphs(parts: Mapping[str, Json]) -> Json:
    """Whether training from CUDA graphs gives the losses that it gives without."""
    replayed, plain = result_of(parts, "training/graphs"), result_of(parts, "training/plain")
    if not replayed or not plain:
        return {"passed": None, "why": "it needs training/graphs and training/plain to pass"}
    figures: Json = {key: replayed[key] for key in ("graphs", "launches_per_step")}
    if len(replayed["losses"]) != len(plain["losses"]) or None in replayed["losses"] + plain["losses"]:
        return {"passed": False, "why": "a step is missing, or its loss is not finite"} | figures
    difference = math.dist(replayed["losses"], plain["losses"]) / math.sqrt(len(plain["losses"]))
    spread = statistics.pstdev(plain["losses"])
    figures |= {"loss_difference": difference, "loss_spread": spread}
    if difference > MOST_LOSS_DIFFERENCE * spread:
        why = f"the losses differ by {difference:.3g}, where those of the steps spread by {spread:.3g}"
        return {"passed": False, "why": why} | figures
    if replayed["device"] == "cpu":
        return {"passed": None, "why": "a CPU has no graphs"} | figures
    if not replayed["graphs"] or plain["graphs"]:
        return {"passed": False, "why": "graphs were not used as train.graphs asked: see the runs' stderr"} | figures
    launches = replayed["launches_per_step"]
    why = f"{launches} launches a step, and losses that differ by {difference:.3g} and spread by {spread:.3g}"
    return {"passed": True, "why": why} | figures


def goal(parts: Mapping[str, Json], sizes: str) -> Json:
    """Whether a whole IR-100 step is as fast as it should be on an H100."""
    ours, theirs = result_of(parts, "training/graphs"), result_of(parts, "training/arcface_torch")
    if not ours or not theirs:
        return {"passed": None, "why": "it needs training/graphs and training/arcface_torch to pass"}
    step_s = ours["seconds_per_step"]
    speed_up = theirs["seconds_per_step"] / step_s
    figures = {"step_s": step_s, "most_step_s": GOAL_STEP_S, "speed_up": speed_up, "least_speed_up": GOAL_SPEED_UP}
    if sizes != "full" or f"(sm_{GOAL_ARCHITECTURE})" not in ours["machine"]["device"]:
        return {"passed": None, "why": "the goal is for the full sizes on an H100"} | figures
    why = (
        f"{1000 * step_s:.1f} ms a step (at most {1000 * GOAL_STEP_S:.0f}), and {speed_up:.2f} times as fast as "
        f"arcface_torch's way (at least {GOAL_SPEED_UP})"
    )
    return {"passed": step_s <= GOAL_STEP_S and speed_up >= GOAL_SPEED_UP, "why": why} | figures


def warnings(parts: Mapping[str, Json]) -> list[str]:
    """Throng's own, each once. They often explain a timing, as when Kokkos was built for another GPU."""
    records = (record for name, record in parts.items() if not name.startswith("tests/"))  # which provoke some
    lines = (line for record in records for line in record.get("stderr", "").splitlines())
    return list(dict.fromkeys(line.removeprefix("warning: ") for line in lines if line.startswith("warning: ")))


def judged(parts: Mapping[str, Json], sizes: str) -> Json:
    verdicts = {"graphs": graphs(parts), "goal": goal(parts, sizes), "speeds": speeds(parts)}
    not_passed = [name for name, record in parts.items() if record["status"] != "passed"]
    passed = not not_passed and verdicts["graphs"]["passed"] is not False
    return {"passed": passed, "not_passed": not_passed, "warnings": warnings(parts)} | verdicts


def exit_status(report: Json) -> int:
    if not report["passed"]:
        return 1
    return 3 if report["goal"]["passed"] is False else 0
