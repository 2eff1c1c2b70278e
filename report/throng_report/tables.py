"""The table of runs, as CSV, Markdown, LaTeX and HTML. Users' text stays text in each."""

import csv
import html
import io
import re

from .runs import Run
from .series import Series, outside_series

Row = dict[str, str | int | float]

PHASES = ["reading", "forward", "head", "backward", "communication", "update"]
BRIEF = [
    "run",
    "ranks",
    "nodes",
    "classes",
    "batch",
    "step s",
    "images/s",
    "speed-up",
    "efficiency",
    "peak GiB",
    "basis",
]
COLUMNS = [
    *BRIEF,
    "series",
    "step p10 s",
    "step p90 s",
    *(f"{phase} s" for phase in PHASES),
    "checkpoint s",
    "read MB/s",
    "lagging rank",
    "machine",
    "versions",
    "deck",
]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
LATEX |= {letter: "\\" + letter for letter in "&%$#_{}"} | {letter: f"{{{letter}}}" for letter in "[]*"}


def row_of(run: Run) -> Row:
    summary = run.summary
    lagging = summary["lagging_rank"]
    return {
        "run": run.name,
        "ranks": run.ranks,
        **{key: summary[key] for key in ("nodes", "classes", "batch")},
        "step s": run.step_s,
        "images/s": run.images_per_s,
        "peak GiB": max(summary["peak_bytes"]) / 2**30,
        "basis": "measured" if run.is_evidence else "no evidence: more ranks or threads than cores",
        **{f"step {share} s": summary["step_seconds"][share] for share in ("p10", "p90")},
        **{f"{phase} s": run.phases()[phase] for phase in PHASES},
        "checkpoint s": summary["checkpoint_seconds"],
        "read MB/s": summary["read_bytes_per_s"] / 1e6,
        "lagging rank": f"{lagging} ({summary['ranks'][lagging]['host']})",
        "machine": summary["machine"]["device"],
        "versions": "; ".join(summary["machine"][key] for key in ("throng", "mpi", "kernels")),
        "deck": str(run.folder / "resolved.toml"),
    }


def rows_of(runs: list[Run], all_series: list[Series]) -> list[Row]:
    rows = []
    for series in all_series:
        of_series = [row_of(run) for run in series.points]
        for ranks, rate in series.projected.items():
            of_series.append({"run": series.name, "ranks": ranks, "images/s": rate, "basis": "projection"})
        for row in of_series:
            ranks, rate = int(row["ranks"]), float(row["images/s"])
            row |= {"series": series.name, "speed-up": series.speed_up(rate)}
            rows.append(row | {"efficiency": series.efficiency(ranks, rate)})
    return rows + [row_of(run) for run in outside_series(runs, all_series)]


def shown(value: str | int | float) -> str:
    if isinstance(value, str):
        return re.sub(r"[\x00-\x1f\x7f]", " ", value)
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else f"{value:,.0f}"


def cells(rows: list[Row], columns: list[str]) -> list[list[str]]:
    return [columns, *([shown(row.get(column, "")) for column in columns] for row in rows)]


def as_csv(rows: list[Row]) -> str:
    def inert(value: str | int | float) -> str | int | float:
        """A spreadsheet would compute it, also after a semicolon where that is its separator."""
        return re.sub(r"(^|;)(\s*[=+\-@])", r"\1'\2", shown(value)) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([inert(row.get(column, "")) for column in COLUMNS] for row in rows)])
    return text.getvalue()


def as_markdown(rows: list[Row]) -> str:
    lines = [[re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", cell) for cell in line] for line in cells(rows, BRIEF)]
    lines.insert(1, ["---"] * len(BRIEF))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(rows: list[Row]) -> str:
    lines = [
        " & ".join("".join(LATEX.get(x, x) for x in cell) for cell in line) + r" \\" for line in cells(rows, BRIEF)
    ]
    opening = rf"\begin{{tabular}}{{l{'r' * (len(BRIEF) - 2)}l}}"
    return "\n".join([opening, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""])


def as_html(rows: list[Row]) -> str:
    def line(tag: str, texts: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>\n"

    heading, *body = cells(rows, COLUMNS)
    return f"<table>\n{line('th', heading)}{''.join(line('td', texts) for texts in body)}</table>"
