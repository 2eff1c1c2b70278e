"""What all figures share."""

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

# Names are users' text, in which dollars start no formula.
matplotlib.rcParams.update({"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42, "svg.hashsalt": "throng"})


def panels(count: int, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    """Side by side, up to three in a row."""
    columns, rows = min(count, 3), -(-count // 3)
    figure = Figure(figsize=(max(5.5, 4.0 * columns), height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def plain_log_axis(axes: Axes, which: str, base: int) -> None:
    (axes.set_xscale if which == "x" else axes.set_yscale)("log", base=base)
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def label(name: str) -> str:
    """A legend leaves out a label that starts with an underscore."""
    return f" {name}" if name.startswith("_") else name


def one_legend(figure: Figure) -> None:
    entries = {name: mark for axes in figure.axes for mark, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=len(figure.axes[:2]) + 2, fontsize=7)


def finish(axes: Axes, title: str, x: str, y: str, legend: bool = True) -> None:
    axes.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(alpha=0.3)
    if legend:
        axes.legend(fontsize=7)
