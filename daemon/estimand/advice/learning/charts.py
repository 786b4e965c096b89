"""The figures of a step of learning."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from estimand.advice.learning.step import LearningStep
from estimand.advice.learning.tables import LearningTables
from estimand.advice.phase_marks import age_axis, mark_phases
from estimand.models.basis import Array
from estimand.report.figures import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    RULE,
    canvas,
    chart,
    dots,
    label,
    legend,
)


@chart
def input_chart(tags: list[str], tables: LearningTables, step: LearningStep) -> Figure:
    figure = canvas(0.9 + 2.0 * len(tags))
    column = figure.subplots(len(tags), sharex=True, squeeze=False)[:, 0]
    for index, (tag, axes) in enumerate(zip(tags, column, strict=True)):
        edges = _past(axes, tag, tables, tables.inputs[:, index], named=not index)
        for limit, name in ((step.allowed.low, "Limits of this step"), (step.allowed.high, "")):
            axes.stairs(limit[index], edges, baseline=None, color=AMBER, linestyle=":", label=name)
        axes.stairs(step.inputs[index], edges, baseline=None, color=BLUE, linewidth=2, label="Next batch")
        axes.label_outer()
    legend(column[0])
    return figure


@chart
def trajectory_chart(name: str, tables: LearningTables, step: LearningStep) -> Figure:
    figure = canvas(2.9)
    axes = figure.subplots()
    edges = _past(axes, name, tables, tables.outputs)
    axes.stairs(step.expected, edges, baseline=None, color=BLUE, linewidth=2, label="Expected next")
    axes.stairs(tables.target, edges, baseline=None, color=GREEN, linewidth=1.6, linestyle="--", label="Target")
    legend(axes)
    return figure


@chart
def progress_chart(name: str, tables: LearningTables, step: LearningStep, *, final: bool) -> Figure:
    figure = canvas(2.5)
    axes = figure.subplots()
    outputs = np.vstack([tables.outputs, step.expected])
    values = outputs[:, 0] if final else np.sqrt(((outputs - tables.target) ** 2).mean(axis=1))
    order, names = np.arange(len(values), dtype=float), [*tables.ids, "next"]
    failed = np.setdiff1d(np.arange(len(tables.ids)), step.kept)
    dots(axes, order[step.kept], values[step.kept], INK, "Past batches")
    dots(axes, order[failed], values[failed], RED, "Failed moves")
    dots(axes, order[-1:], values[-1:], BLUE, "Expected next", marker="D", markersize=6)
    axes.axhline(tables.target[0] if final else 0, color=GREEN, linestyle="--", label="Target")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: label(names[int(at)], 14) if at in order else ""))
    axes.set(xlabel="Batch", ylabel=label(name, 24) if final else f"RMS error of {label(name, 16)}")
    legend(axes)
    return figure


def _past(axes: Axes, name: str, tables: LearningTables, curves: Array, *, named: bool = True) -> Array:
    """Draws the past batches' range and the last batch; gives the slices' edges in the axis's unit."""
    edges = age_axis(axes, tables.edges, aligned=bool(tables.grid))
    axes.use_sticky_edges = False
    axes.stairs(curves.max(axis=0), edges, baseline=curves.min(axis=0), fill=True, color=RULE, label="Past batches")
    axes.stairs(curves[-1], edges, baseline=None, color=GREY, linewidth=1.2, label="Last batch")
    axes.set_ylabel(label(name, 26))
    if tables.grid:
        mark_phases(axes, edges, tables.grid.phases, tables.grid.names if named else ())
    return edges
