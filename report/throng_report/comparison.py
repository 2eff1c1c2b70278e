"""Training runs side by side: what each reached, the settings in which they differ, and the changes on the way."""

from .runs import Run, is_finite
from .scores import best_of, recorded_best, scored_lines, start_score
from .settings import Setting, spelled
from .tables import Row, Table, plain
from .wording import listed, number

RESULT_COLUMNS = ["last step", "last loss", "start score", "best score", "best step", "metric"]
AVERAGED_COLUMNS = ["best averaged score", "best averaged step"]
SET_KEYS = ["pairs", "images", "retrieval", "queries", "gallery", "captions", "classification"]
SCORED_BY = {f"validation.{key}" for key in (*SET_KEYS, "cameras", "junk", "distractors", "flip_retrieval")}


def results_of(run: Run) -> Row:
    """A column that the run has nothing for is left out."""
    row: Row = {"run": run.name, "last step": run.metrics[-1]["step"]}
    if trained := [line for line in run.metrics if "loss" in line]:
        row["last loss"] = trained[-1]["loss"] if is_finite(trained[-1]["loss"]) else "not finite"
    if (start := start_score(run)) is not None:
        row["start score"] = start
    if best := best_of(run):
        row |= {"best score": best.score, "best step": best.step, "metric": best.by}
    if averaged := recorded_best(run, "best_averaged"):
        row |= {"best averaged score": averaged.score, "best averaged step": averaged.step}
    return row


def comparison_rows(runs: list[Run], settings: list[Setting]) -> list[Row]:
    """With a column for each setting, in full."""
    return [
        results_of(run) | {setting.key: cell_of(setting.values[index]) for setting in settings}
        for index, run in enumerate(runs)
    ]


def cell_of(value: object) -> str | int | float:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else spelled(value)


def comparison_columns(settings: list[Setting]) -> list[str]:
    return [*RESULT_COLUMNS, *AVERAGED_COLUMNS, *(setting.key for setting in settings)]


def joined(timings: list[Row], runs: list[Run], rows: list[Row]) -> list[Row]:
    """`timings` with the `rows` of those of `runs` that are among them, and then the rows of the others."""
    by_deck = {str(run.folder / "resolved.toml"): row for run, row in zip(runs, rows, strict=True)}
    timed = {timing.get("deck") for timing in timings}
    untimed = [row | {"deck": deck} for deck, row in by_deck.items() if deck not in timed]
    return [timing | by_deck.get(str(timing.get("deck")), {}) for timing in timings] + untimed


def comparison_table(rows: list[Row], settings: list[Setting]) -> Table:
    """For a page: the settings share one column, and a run's averaged weights get a line of their own."""
    lines: list[Row] = []
    for index, row in enumerate(rows):
        words = ", ".join(f"{setting.key}={setting.texts[index]}" for setting in settings)
        lines.append(row | {"settings that differ": words})
        if "best averaged score" in row:
            best = {"best score": row["best averaged score"], "best step": row["best averaged step"]}
            lines.append({"run": f"{row['run']}, averaged", "metric": row.get("metric", ""), **best})

    def shown(line: Row, column: str) -> str:
        value = line.get(column, "")
        if isinstance(value, str):
            return plain(value)
        return f"{value:.4f}" if column.endswith("score") else number(value, 4, keep_zeros=column == "last loss")

    columns = ["run", *RESULT_COLUMNS, "settings that differ"]
    columns = [column for column in columns if any(shown(line, column) for line in lines)]
    return Table("Training runs", columns, [[shown(line, column) for column in columns] for line in lines])


def change_rows(runs: list[Run]) -> list[Row]:
    return [
        {"run": run.name, "step": line["step"], **{part: spelled(change.get(part)) for part in ("key", "was", "now")}}
        for run in runs
        for line in run.changes
        for change in line["changes"]
    ]


def change_table(rows: list[Row]) -> Table:
    body = [[plain(value) if isinstance(value, str) else number(value) for value in row.values()] for row in rows]
    return Table("Changes that were accepted on resuming from a step", [*rows[0]], body)


def comparison_notes(runs: list[Run], rows: list[Row], settings: list[Setting]) -> list[str]:
    notes = []
    measures = {
        (row["metric"], *lines[-1]["validation"])
        for run, row in zip(runs, rows, strict=True)
        if "metric" in row and (lines := scored_lines(run))
    }
    if len(measures) > 1:
        notes.append("The runs' best scores are on different sets or by different metrics, so they do not compare.")
    elif len(rows) > 1 and (keys := [each.key for each in settings if each.key in SCORED_BY]):
        notes.append(f"The runs differ in {listed(keys)}, so their scores may not compare.")
    for row in rows:
        scores = [float(row[column]) for column in ("best score", "best averaged score") if column in row]
        if scores and row["last step"] and "start score" in row and max(scores) <= float(row["start score"]):
            notes.append(f"{row['run']} never scored better than the weights that it started from.")
    if len(runs) > 1 and not settings:
        notes.append("The training runs have the same settings.")
    if changed := [run.name for run in runs if run.changes]:
        notes.append(f"The settings of {listed(changed)} changed on the way. Those shown are the latest.")
    return notes
