"""From past batches and a target to the rows, verdict and page of the next step."""

from functools import partial

import numpy as np
from markupsafe import Markup

from estimand.advice.batches import Past
from estimand.advice.contract import Advice, AdviceRow
from estimand.advice.learning import charts
from estimand.advice.learning.limits import StepLimits
from estimand.advice.learning.step import LearningStep, next_step
from estimand.advice.learning.tables import LearningTables, tabulate
from estimand.advice.learning.verdict import verdict
from estimand.config.advice_learning import LearningAdvice
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.report.page import render
from estimand.times import format_duration


def advise_learning(settings: LearningAdvice, config: Config, past: Past) -> Advice:
    tables = tabulate(settings, config, past.batches)
    limits, now = _limits(settings, tables)
    step = next_step(tables.inputs, tables.outputs, tables.target, limits, now, settings.explore)
    edges, slices = tables.edges.tolist(), len(tables.edges) - 1
    wanted, expected = (np.broadcast_to(values, slices).tolist() for values in (tables.target, step.expected))
    places = tables.grid.columns() if tables.grid else [{}] * slices
    more = [{**place, "target": wanted[at], "expected": expected[at]} for at, place in enumerate(places)]
    rows = [
        AdviceRow(tag, edges[at], edges[at + 1], old[at], new[at], more[at])
        for tag, old, new in zip(settings.inputs, tables.inputs[-1].tolist(), step.inputs.tolist(), strict=True)
        for at in range(slices)
    ]
    rating, lines = verdict(settings, tables, step)
    draw = partial(_draw, settings, tables, step, rows)
    return Advice(rating, [*lines, *tables.notes], rows, draw, tables.left_out)


def _limits(settings: LearningAdvice, tables: LearningTables) -> tuple[StepLimits, StepLimits]:
    """Those of every batch, and those of the next."""
    settings_by_input, last, edges = settings.inputs.values(), tables.inputs[-1], tables.edges
    bounds = np.array([one.bounds or (-np.inf, np.inf) for one in settings_by_input])
    low, high = bounds.T[:, :, None] + np.zeros_like(last)
    spacing = np.diff(edges[:-1] + edges[1:]).min(initial=np.inf) / 2
    places = (edges[:-1] + edges[1:]) / 2 / spacing if tables.grid else None
    rates = [
        one.rate_limit.change / one.rate_limit.per * spacing if one.rate_limit else np.inf for one in settings_by_input
    ]
    steps = np.array([[one.step or np.inf] for one in settings_by_input])
    limits = StepLimits(low, high, np.array(rates), places)
    now = limits.within(last - steps, last + steps).tightened()
    if len(without_room := np.argwhere(now.low > now.high + 1e-9 * np.abs(last))):
        tag, at = without_room[0]
        raise InputError(
            f"near {format_duration(edges[at])}, {list(settings.inputs)[tag]} of batch {tables.ids[-1]} is more than "
            "one 'step' from any curve that keeps 'bounds' and 'rate_limit'; raise 'step', or widen those"
        )
    return limits, now


def _draw(settings: LearningAdvice, tables: LearningTables, step: LearningStep, rows: list[AdviceRow]) -> Markup:
    name, final = settings.target.name, bool(settings.target.lab)
    return render(
        "advice_learning.html",
        settings=settings,
        tables=tables,
        step=step,
        rows=rows,
        inputs=charts.input_chart(list(settings.inputs), tables, step),
        trajectory=None if final else charts.trajectory_chart(name, tables, step),
        progress=charts.progress_chart(name, tables, step, final=final),
    )
