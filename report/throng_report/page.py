"""One HTML page that holds everything, and needs no other file."""

import html
import io

from matplotlib.figure import Figure

from .runs import Run
from .tables import Row, as_html

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
svg { max-width: 100%; height: auto; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; white-space: nowrap; }
th, td { padding: 0.2rem 0.6rem; border-bottom: 1px solid #ccc; text-align: right; }
th:first-child, td:first-child { text-align: left; }
"""


def inline(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return text.getvalue()[text.getvalue().index("<svg") :]


def page(runs: list[Run], figures: dict[str, Figure], rows: list[Row], notes: list[str], campaign: list[str]) -> str:
    def listed(lines: list[str]) -> str:
        return "<ul>" + "".join(f"<li>{html.escape(line)}</li>" for line in lines) + "</ul>"

    parts = ["<h1>Throng report</h1>", listed(notes), *map(inline, figures.values())]
    if rows:
        parts += ["<h2>Runs</h2>", f'<div class="wide">{as_html(rows)}</div>']
    if campaign:
        parts += ["<h2>Campaign</h2>", listed(campaign)]
    parts.append("<h2>Decks</h2>")
    for run in runs:
        deck = html.escape((run.folder / "resolved.toml").read_text(encoding="utf-8"))
        parts.append(f"<details><summary>{html.escape(run.name)}</summary><pre>{deck}</pre></details>")
    head = f'<meta charset="utf-8"><title>Throng report</title><style>{STYLE}</style>'
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>\n' + "\n".join(parts) + "\n</body></html>\n"
