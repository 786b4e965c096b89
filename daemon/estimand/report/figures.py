"""The look of every figure, and its way into a page."""

import base64
import io
import warnings
from collections.abc import Callable
from datetime import UTC
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from estimand.models.basis import Array
from estimand.times import UNITS

INK, GREY, FAINT, RULE = "#1c2530", "#667180", "#aab2bd", "#e6e9ed"
BLUE, BAND, GREEN, AMBER, RED = "#1f5fa8", "#c5d9ef", "#3c8a5a", "#d98e04", "#b3372c"
WIDTH = 9.6  # inches; about the page's column at 96 dots each
MAX_VECTORS = 400  # more marks than this are smaller as a bitmap

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a tag may hold a $
    "svg.fonttype": "none",  # the browser sets the text, and has fonts for any script
    "svg.hashsalt": "estimand",
    "font.size": 9,
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "axes.xmargin": 0.01,
    "grid.color": RULE,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

P = ParamSpec("P")


def chart(draw: Callable[P, Figure]) -> Callable[P, str]:
    """Makes a function that draws a figure give a `data:` address for an <img> instead."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> str:
        svg = io.BytesIO()
        # From "default", so that a user's matplotlibrc has no say.
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            draw(*args, **kwargs).savefig(svg, format="svg", dpi=170, metadata=unsigned)
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

    return drawn


def canvas(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height))


def label(text: str, longest: int = 40) -> str:
    """A user's text, fit for a figure: SVG cannot hold control characters. A tag's end tells most, so it stays."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= longest else f"…{text[1 - longest :]}"


def legend(axes: Axes) -> None:
    """One row above the whole figure, of what these axes hold."""
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        axes.figure.legend(handles, labels, loc="outside upper right", ncols=len(handles))


def legend_of_panels(figure: Figure) -> None:
    """For a fixed layout: one row, with each name that any panel has."""
    names = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(names.values(), names, loc="upper right", ncols=len(names), borderaxespad=0)


def dots(axes: Axes, x: Array, y: Array, colour: str = INK, name: str = "", **style: Any) -> None:
    if len(x):
        size = 4.5 if len(x) < 100 else 3.2 if len(x) < 1000 else 2.0
        style = {"marker": "o", "markersize": size, "markeredgewidth": 0, "zorder": 3, **style}
        axes.plot(x, y, linestyle="none", color=colour, label=name, rasterized=len(x) > MAX_VECTORS, **style)


def days(times: Array) -> Array:
    """Times as a `time_axis` takes them."""
    return np.asarray(times) / UNITS["d"]


def time_axis(axes: Axes) -> None:
    locator = AutoDateLocator(UTC, minticks=4, maxticks=11)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    axes.set_xlabel("Time (UTC)")


def age_unit(longest: float) -> tuple[str, float]:
    """The name and the seconds of a unit that suits batches of this length."""
    name = "d" if longest > 30 * UNITS["d"] else next((one for one in ("h", "min") if longest > 4 * UNITS[one]), "s")
    return name, UNITS[name]
