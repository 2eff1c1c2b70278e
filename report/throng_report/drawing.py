"""What all figures share. Each is as wide as the text of a page, so that its type is printed at the size set here."""

import functools
import textwrap
from dataclasses import dataclass

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, NullFormatter

from .wording import number, shortened

WIDTH_IN = 6.5
LINE_IN = 0.145  # of a caption or a legend
LINE_LETTERS = 112
FONTS = ["DejaVu Sans"]  # matplotlib's own; `drawable` adds others

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # names are users' text, in which dollars start no formula
        "font.family": FONTS,
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.fontsize": 7.5,
        "pdf.fonttype": 42,
        "svg.hashsalt": "throng",
    }
)


@dataclass
class Plot:
    figure: Figure
    caption: str


@functools.cache
def family_with(letter: str) -> str | None:
    """An installed font that has `letter`. Last Resort has every letter, but only as a box."""
    installed = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    for font in sorted(installed, key=lambda font: (font.name not in FONTS, "Sans" not in font.name, font.name)):
        is_plain = font.style == "normal" and font.weight == 400
        if is_plain and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return str(font.name)
    return None


def drawable(text: str) -> str:
    """Finds fonts for `text`. A letter that no installed font has is spelled as its code, so that names stay apart."""
    letters = []
    for letter in text:
        family = family_with(letter) if letter.isprintable() else None
        if family and family not in FONTS:
            FONTS.append(family)
            matplotlib.rcParams["font.family"] = FONTS
        letters.append(letter if family or letter == "\n" else letter.encode("unicode_escape").decode())
    return "".join(letters)


def label(name: str, most: int = 48) -> str:
    """A user's name for a legend, which would leave out one that starts with an underscore."""
    name = shortened(drawable(name.replace("\n", " ")), most)
    return f" {name}" if name.startswith("_") else name


def panels(columns: int, rows: int = 1, height_in: float = 2.3, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    """Row by row. `height_in` is a row's."""
    figure = Figure(figsize=(WIDTH_IN, height_in * rows))
    return figure, list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)


def plain_numbers(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value, 6)))
    axis.set_minor_formatter(NullFormatter())


def finish(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y, axisbelow=True)
    axes.grid(alpha=0.3, linewidth=0.5)


def wrapped(text: str) -> list[str]:
    return [line for part in drawable(text).split("\n") for line in textwrap.wrap(part, LINE_LETTERS)]


def captioned(figure: Figure, title: str, subject: str, caption: str) -> Plot:
    """Makes room above the panels for the title and its subject, and below them for one legend and the caption."""
    entries = {name: mark for axes in figure.axes for mark, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    columns = max(1, min(4, (LINE_LETTERS + 10) // (max(map(len, entries), default=0) + 6)))
    above, below = wrapped(subject), wrapped(caption)
    caption_in = 0.1 + LINE_IN * len(below)
    bottom_in = caption_in + 0.1 + 1.15 * LINE_IN * -(-len(entries) // columns)
    top_in = 0.32 + LINE_IN * len(above)
    panels_in = figure.get_figheight()
    height_in = bottom_in + panels_in + top_in

    figure.set_figheight(height_in)
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, bottom_in / height_in, 1, panels_in / height_in)))
    figure.text(0.01, 1 - 0.06 / height_in, title, va="top", fontsize=11)
    figure.text(0.01, 1 - 0.28 / height_in, "\n".join(above), va="top", fontsize=7.5, linespacing=1.35)
    figure.text(0.01, caption_in / height_in, "\n".join(below), va="top", fontsize=7.5, linespacing=1.35)
    place = 0.5, bottom_in / height_in
    figure.legend(entries.values(), entries, loc="upper center", bbox_to_anchor=place, ncols=columns, frameon=False)
    return Plot(figure, caption)
