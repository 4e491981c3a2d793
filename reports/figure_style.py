"""What a report's figures share: line styles, legends that fit, and saving."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

# Okabe and Ito's colours and Tol's indigo, which stay apart for colour-blind readers. Grey is for references.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288")
_DASHES = ((), (4.0, 1.5), (1.0, 1.2))
_FONT_SIZE = 7  # of names and ticks
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # dollar signs in a name are not math
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "joyride",
    "font.size": _FONT_SIZE + 1,
    "legend.fontsize": _FONT_SIZE,
    "axes.titlesize": "medium",
    "figure.labelsize": "medium",
    "xtick.labelsize": _FONT_SIZE,
    "ytick.labelsize": _FONT_SIZE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
}
_METADATA: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_LEGEND_GAP = 1.5  # between columns, in font sizes


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...]
    width: float = 1.3

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": (0, self.dashes) if self.dashes else "solid", "lw": self.width}


class Rendered(NamedTuple):
    files: dict[str, bytes]  # by suffix
    lacks_glyphs: bool


def styles(variants: Iterable[str]) -> dict[str, Style]:
    """No two are alike: after the plain dashes, each round of the colours has a dash with one more dot."""
    result = {}
    for index, variant in enumerate(variants):
        turn, colour = divmod(index, len(_COLOURS))
        dashes = _DASHES[turn] if turn < len(_DASHES) else _DASHES[1] + _DASHES[2] * (turn - len(_DASHES) + 1)
        result[variant] = Style(_COLOURS[colour], dashes)
    return result


def new_figure(width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)  # to measure text
    return figure


def add_legend(figure: Figure, keys: Sequence[tuple[str, Style | Line2D]]) -> None:
    """Below the plots, in as many columns as fit. The figure grows by the legend's height."""
    handles = [Line2D([], [], **key.line) if isinstance(key, Style) else key for _, key in keys]
    width, height = figure.get_size_inches()
    longest_dashes = max(sum(key.dashes) for _, key in keys if isinstance(key, Style))
    handle_length = max(2.5, 1.3 * (longest_dashes + 4) / _FONT_SIZE)
    em = _FONT_SIZE / 72
    room = width - 0.25
    labels = [wrapped(name, room - (handle_length + 1) * em) for name, _ in keys]
    column = max(map(text_width, labels)) + (handle_length + 0.8 + _LEGEND_GAP) * em
    rows = -(-len(labels) // max(int((room + _LEGEND_GAP * em) / column), 1))
    legend = figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=-(-len(labels) // rows),
        frameon=False,
        handlelength=handle_length,
        columnspacing=_LEGEND_GAP,
        labelspacing=0.35,
    )
    figure.set_size_inches(width, height + legend.get_window_extent().height / figure.dpi + 0.1)


def text_width(text: str) -> float:
    """Of its longest line, in inches, with a little to spare for hinting."""
    font = FontProperties(size=_FONT_SIZE)
    return 1.04 * max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in text.split("\n")) / 72


def wrapped(text: str, inches: float, is_title: bool = False) -> str:
    inches *= _FONT_SIZE / (_FONT_SIZE + is_title)
    result = text
    length = len(text)
    while length > 4 and (width := text_width(result)) > inches:
        length = max(min(length - 1, int(length * inches / width) + 2), 4)
        result = textwrap.fill(text, length)
    return result


def height_of(labels: Iterable[str]) -> float:
    """Of the tallest, in inches."""
    return 1.25 * _FONT_SIZE / 72 * max(label.count("\n") + 1 for label in labels)


def rendered(draw: Callable[[], Figure]) -> Rendered:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True, action="always") as caught:
        figure = draw()
        files = {}
        for suffix, metadata in _METADATA.items():
            file = io.BytesIO()
            figure.savefig(file, format=suffix, dpi=200, metadata=metadata)
            figure.set_layout_engine("none")  # once is enough, and it takes longer than drawing
            files[suffix] = file.getvalue()
    return Rendered(files, any("Glyph" in str(warning.message) for warning in caught))
