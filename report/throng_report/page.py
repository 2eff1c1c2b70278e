"""One HTML page that holds everything, and needs no other file."""

import html
import io

from .drawing import Plot
from .runs import Run
from .tables import Table, as_html
from .wording import subject

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
p, li, summary, .words, .named td:first-child { overflow-wrap: anywhere; }
pre { white-space: pre-wrap; }
figure { margin: 2rem 0; }
figure, table { break-inside: avoid; }
svg { width: 100%; height: auto; }
.wide { overflow-x: auto; margin: 1.5rem 0; }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: bold; padding-bottom: 0.3rem; }
th, td { padding: 0.2rem 0.35rem; border-bottom: 1px solid #ccc; text-align: right; }
th { font-weight: normal; vertical-align: bottom; border-color: #222; }
.named th:first-child, .named td:first-child { text-align: left; min-width: 10.5em; }
.words { text-align: left; min-width: 5em; padding-left: 0.8rem; }
@media print { table { font-size: 9px; } }
"""


def inline(plot: Plot) -> str:
    """The picture holds its own caption, as outlines. The label gives it to a screen reader."""
    text = io.StringIO()
    plot.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    picture = text.getvalue()[text.getvalue().index("<svg") :]
    return f'<figure role="img" aria-label="{html.escape(plot.caption)}">{picture}</figure>'


def page(
    runs: list[Run], results: list[Table], sections: dict[str, list[str]], plots: list[Plot], tables: list[Table]
) -> str:
    """In the order of the arguments. `sections` are lists under headings."""
    parts = ["<h1>Throng report</h1>", f"<p>{html.escape(subject(runs))}</p>", *map(as_html, results)]
    for heading, lines in sections.items():
        if lines:
            parts += [f"<h2>{heading}</h2>", "<ul>", *(f"<li>{html.escape(line)}</li>" for line in lines), "</ul>"]
    if plots:
        parts += ["<h2>Figures</h2>", *map(inline, plots)]
    if tables:
        parts += ["<h2>Tables</h2>", *map(as_html, tables)]
    parts.append("<h2>Decks</h2>")
    for run in runs:
        deck = html.escape((run.folder / "resolved.toml").read_text(encoding="utf-8-sig"))
        parts.append(f"<details><summary>{html.escape(run.name)}</summary><pre>{deck}</pre></details>")
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Throng report</title><style>{STYLE}</style>"
    )
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>\n' + "\n".join(parts) + "\n</body></html>\n"
