"""What a reader must know about how the figures were made, and about what is missing from them."""

from .projection import Link
from .runs import Run
from .series import Series, outside_series
from .wording import listed, number

UNSTEADY = 1.25  # the 90th percentile of a step over its 10th


def refused_projections(all_series: list[Series]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for series in all_series:
        if series.refusal:
            opening = "Not projected further" if series.projected else "Not projected"
            by_reason.setdefault(f"{opening}, since {series.refusal}", []).append(series.title.lower())
    return [f"{reason} ({'; '.join(titles)})." for reason, titles in by_reason.items()]


def on_method(runs: list[Run], all_series: list[Series], link: Link | None) -> list[str]:
    machines = [run.summary["machine"] for run in runs if run.is_timed]
    programs = {"; ".join(machine[key] for key in ("throng", "device", "mpi", "kernels")) for machine in machines}
    notes = [f"Measured with {program}." for program in sorted(programs)]
    if link and any(series.projected for series in all_series):
        notes.append(
            "Dashed lines are projections, not measurements: measured compute plus traffic at a latency of "
            f"{number(link.latency_s * 1e6)} microseconds and {number(link.bytes_per_s / 1e9)} GB/s, as "
            f"{link.ranks:,} ranks had "
            + ("within one host. A real network will differ." if link.hosts == 1 else f"on {link.hosts:,} hosts.")
            + " None is drawn above the ideal. Whether a projected job fits in memory is not checked."
        )
    return notes


def on_runs(runs: list[Run], all_series: list[Series]) -> list[str]:
    notes = []
    timed = sorted((run for run in runs if run.is_timed), key=lambda run: run.ranks)
    others = outside_series(runs, all_series)
    if others and len({run.ranks for run in timed}) > 1:
        notes.append(
            f"In no scaling series: {', '.join(run.name for run in others)}. A series' runs share their network, image "
            "size, precision and sample rate, and either the batch and the micro-batch or the batch of each rank."
        )
    points = [run for series in all_series for run in series.points]
    if len(threads := {run.summary["machine"]["threads"] for run in points if not run.on_gpus}) > 1:
        notes.append(
            f"A rank had from {min(threads)} to {max(threads)} threads, so the speed-up is not that of more cores. "
            "Export OMP_NUM_THREADS, and measure again."
        )
    if uneven := [run.name for run in timed if micro_batches(run) % run.summary["backbone_ranks"]]:
        notes.append(f"Some ranks idle in {listed(uneven)}, whose micro-batches do not divide among the backbones.")
    if crowded := [run.name for run in timed if not run.is_evidence]:
        notes.append(f"No evidence: {listed(crowded)} had more ranks or threads than cores.")
    if unsteady := [run.name for run in points if spread(run) > UNSTEADY]:
        notes.append(
            f"Slow steps took over {UNSTEADY} times as long as fast ones in {listed(list(dict.fromkeys(unsteady)))}. "
            "Other work may have shared the machine: remove those points, and measure again."
        )
    cold = [run for run in timed if not run.summary["warmed_up"]]
    notes += [f"{run.name} was timed during warm-up, and looks too slow. Give it more steps." for run in cold]
    if simulated := [run.name for run in runs if run.is_simulated]:
        notes.append(f"The times of {listed(simulated)} are left out, since they are the simulated GPU's.")
    unfinished = [run for run in runs if not run.is_timed and not run.is_simulated]
    return notes + [f"{run.name} has no timings until its first job ends." for run in unfinished]


def spread(run: Run) -> float:
    return float(run.summary["step_seconds"]["p90"] / run.summary["step_seconds"]["p10"])


def micro_batches(run: Run) -> int:
    return int(run.summary["batch"] // run.summary["micro_batch"])
