"""The runs as one CSV table, and as tables that fit a page in Markdown, LaTeX and HTML. Users' text stays text."""

import csv
import html
import io
import re
from dataclasses import dataclass

from .projection import projected_sent_bytes
from .runs import Run
from .series import Series, outside_series
from .wording import model_name, number, rank_noun

Row = dict[str, str | int | float]

PHASES = ["reading", "forward", "head", "backward", "communication", "update"]
WORK = ["ranks", "nodes", "classes", "batch", "step s", "images/s"]
SERIES_COLUMNS = [*WORK, "speed-up", "efficiency", "peak GiB", "basis"]
RUN_COLUMNS = ["run", *WORK, "peak GiB", "basis"]
DETAIL_COLUMNS = ["run", "step p10 s", "step p90 s", *(f"{phase} s" for phase in [*PHASES, "checkpoint"]), "read MB/s"]
CSV_COLUMNS = [
    "run",
    *SERIES_COLUMNS,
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
    "sent MB a step",
]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
LATEX |= {letter: "\\" + letter for letter in "&%$#_{}"} | {letter: f"{{{letter}}}" for letter in "[]*"}
# The columns of words, each with its share of a line in LaTeX. They wrap.
WORDS = {"run": 0.24, "metric": 0.12, "settings that differ": 0.25, "key": 0.22, "was": 0.2, "now": 0.2}
NARROW_RUN = 0.16  # beside the metric and the settings
LATEX_UNBROKEN = 12  # letters of a name, after which its line may break


@dataclass
class Table:
    title: str
    heading: list[str]
    body: list[list[str]]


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
        of_series = [(row_of(run), run) for run in series.points]  # each with the run that it comes from
        for ranks, rate in series.projected.items():
            projected: Row = {"run": series.name, "ranks": ranks, "images/s": rate, "basis": "projection"}
            of_series.append((projected, series.evidence[-1]))
        for row, base in of_series:
            ranks, rate = int(row["ranks"]), float(row["images/s"])
            row |= {"series": series.name, "speed-up": series.speed_up(rate)}
            row["sent MB a step"] = projected_sent_bytes(base, series.kind, ranks) / 1e6
            rows.append(row | {"efficiency": series.efficiency(ranks, rate)})
    return rows + [row_of(run) for run in outside_series(runs, all_series)]


def plain(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def shown(row: Row, column: str) -> str:
    value = row.get(column, "")
    if isinstance(value, str):
        return plain(value.split(":")[0] if column == "basis" else value)
    return f"{value:.0%}" if column == "efficiency" else number(value, keep_zeros=isinstance(value, float))


def table_of(title: str, rows: list[Row], columns: list[str], noun: str = "rank") -> Table:
    heading = [f"{noun}s" if column == "ranks" else re.sub(r" (s|GiB|MB/s)$", r" (\1)", column) for column in columns]
    return Table(title, heading, [[shown(row, column) for column in columns] for row in rows])


def brief_tables(rows: list[Row], runs: list[Run], all_series: list[Series]) -> list[Table]:
    """One for each series, and one for each model among the other runs."""
    tables = []
    for series in all_series:
        chosen = [row for row in rows if row.get("series") == series.name]
        title = f"{series.title}: {model_name(series.baseline.deck)}"
        tables.append(table_of(title, chosen, SERIES_COLUMNS, rank_noun(series.points)))
    others: dict[str, list[Run]] = {}
    for run in outside_series(runs, all_series):
        others.setdefault(model_name(run.deck), []).append(run)
    for model, of_model in others.items():
        tables.append(table_of(model, [row_of(run) for run in of_model], RUN_COLUMNS, rank_noun(of_model)))
    return tables


def detail_table(rows: list[Row]) -> Table:
    measured = {row["deck"]: row for row in rows if "deck" in row}
    return table_of("Each run's step on rank 0, and its last checkpoint", [*measured.values()], DETAIL_COLUMNS)


def as_csv(rows: list[Row], columns: list[str]) -> str:
    def inert(value: str | int | float) -> str | int | float:
        """A spreadsheet would compute it, also after a semicolon where that is its separator."""
        return re.sub(r"(^|;)(\s*[=+\-@])", r"\1'\2", plain(value)) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text).writerows([map(inert, columns), *([inert(row.get(name, "")) for name in columns] for row in rows)])
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)

    rule = ["---" if column in (*WORDS, "basis") else "---:" for column in table.heading]
    lines = [table.heading, rule, *([*map(escaped, line)] for line in table.body)]
    return f"**{escaped(table.title)}**\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    """As wide as the line, and with no package. Words wrap."""

    def escaped(text: str) -> str:
        return "".join(LATEX.get(letter, letter) for letter in text)

    def cell(text: str) -> str:
        pieces = re.findall(rf"\s*\S{{1,{LATEX_UNBROKEN}}}[\d.,]{{0,8}}\s*", text)  # a number stays whole
        return r"\allowbreak{}".join(map(escaped, pieces))

    def stacked(heading: str) -> str:
        return r"\shortstack[r]{" + r"\strut\\[-3pt]".join(map(escaped, heading.split())) + "}"

    widths = WORDS | ({"run": NARROW_RUN} if "last step" in table.heading else {})

    def ragged(column: str, text: str) -> str:
        """In a row's last cell, a bare \\raggedright would redefine the row's end."""
        if column == table.heading[-1] and column in widths:
            return rf"\parbox[t]{{\linewidth}}{{\raggedright {cell(text)}\strut}}"
        return rf"\raggedright {cell(text)}" if column in widths else cell(text)

    kinds = {column: rf"p{{{width}\linewidth}}" for column, width in widths.items()} | {"basis": "l"}
    columns = "".join(kinds.get(column, "r") for column in table.heading)
    lines = [
        r"\par\noindent\begin{minipage}{\linewidth}\footnotesize\raggedright\setlength{\tabcolsep}{2pt}",
        r"\renewcommand{\arraystretch}{1.15}",
        rf"\textbf{{{escaped(table.title)}}}\par\smallskip",
        rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}",
        r"\hline",
        " & ".join(stacked(name) if " " in name else name for name in table.heading) + r" \\",
        r"\hline",
        *(" & ".join(map(ragged, table.heading, line)) + r" \\" for line in table.body),
        r"\hline",
        r"\end{tabular*}\end{minipage}\par\bigskip",
    ]
    return "\n".join(lines) + "\n"


def as_html(table: Table) -> str:
    kinds = [' class="words"' if column in WORDS and column != "run" else "" for column in table.heading]

    def line(tag: str, texts: list[str]) -> str:
        cells = (f"<{tag}{kind}>{html.escape(text)}</{tag}>" for kind, text in zip(kinds, texts, strict=True))
        return f"<tr>{''.join(cells)}</tr>\n"

    kind = ' class="named"' if table.heading[0] == "run" else ""
    rows = line("th", table.heading) + "".join(line("td", texts) for texts in table.body)
    return f'<div class="wide"><table{kind}>\n<caption>{html.escape(table.title)}</caption>\n{rows}</table></div>'
