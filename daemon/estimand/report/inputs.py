"""A fitted model's inputs, as tables and as a figure of their step responses."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimand.config.root import Config
from estimand.config.sensors import SIGNS, SensorConfig
from estimand.engine.model import Model
from estimand.models.basis import Array, evenly
from estimand.report import figures
from estimand.report.age_axis import AgeAxis
from estimand.report.page import number
from estimand.report.step_response import StepResponse, StepTests

if TYPE_CHECKING:
    from estimand.training.fit import Fit

MIN_INFLUENCE = 0.02  # of the greatest influence
MIN_SIGN_CONSISTENCY = 0.5  # the mean gain over its root mean square; below this, the sign depends on the point
MAX_PANELS = 48
MAX_RANGE_SCANS = 20_000
PANELS_A_ROW = 4


class InputRow(NamedTuple):
    """One input, in the table of gains."""

    tag: str
    auc: float
    """NaN for a tag that only the base reads."""
    influence: float
    """Over the greatest."""
    effect: str
    gains: Array
    """At each operating point; a lone NaN for an input that the model does not use."""
    bounds: tuple[float, float] | None

    @property
    def gain(self) -> float:
        return float(self.gains.mean())

    @property
    def is_ranked(self) -> bool:
        return math.isfinite(self.auc)

    @property
    def gain_range(self) -> str:
        low, high = number(self.gains.min()), number(self.gains.max())
        return "" if not math.isfinite(self.gain) else "constant" if low == high else f"{low} to {high}"

    @property
    def configured(self) -> str:
        if self.bounds is None:
            return ""
        signs = {bounds: word for word, bounds in SIGNS.items()}
        return signs.get(self.bounds) or " to ".join(f"{end:g}" if math.isfinite(end) else "any" for end in self.bounds)


class RangeRow(NamedTuple):
    """One input, in the table of valid ranges."""

    tag: str
    formula: str
    trained: str
    valid: str


def input_rows(fit: "Fit", settings: SensorConfig, tests: StepTests) -> list[InputRow]:
    """In the order of the inputs' ranking."""
    gains = {tag: tests.gains(tag) for tag in tests.tags}
    sizes = {tag: float(np.sqrt(np.mean(own**2))) for tag, own in gains.items()}
    greatest = max((size * tests.spreads[tag] for tag, size in sizes.items()), default=0.0) or 1.0
    rows = []
    for tag in dict.fromkeys([*fit.ranking, *tests.tags]):
        own = gains.get(tag, np.array([np.nan]))
        influence = sizes[tag] * tests.spreads[tag] / greatest if tag in gains else 0.0
        if tag not in gains:
            effect = "not used"
        elif influence < MIN_INFLUENCE:
            effect = "next to none"
        elif abs(own.mean()) < MIN_SIGN_CONSISTENCY * sizes[tag]:
            effect = "± varies"
        else:
            effect = "+ raises" if own.mean() > 0 else "− lowers"
        rows.append(InputRow(tag, 0.5 + fit.ranking.get(tag, np.nan), influence, effect, own, settings.gains.get(tag)))
    return rows


def range_rows(fit: "Fit", config: Config) -> list[RangeRow]:
    model, domain = fit.model, fit.model.domain
    scans = np.flatnonzero(fit.data.supported)
    trained = np.nanquantile(fit.data.scans.values[scans[evenly(len(scans), MAX_RANGE_SCANS)]], [0.001, 0.999], axis=0)
    codes = {code.input: code.values for code in domain.codes}
    rows = []
    for column, tag in enumerate(model.inputs):
        reach = domain.univariate_limit[column] * domain.std[column]
        valid = domain.centre[column] + np.array([-reach, reach])
        valid = valid.clip(*config.tag(tag).range or (-math.inf, math.inf))
        in_words = "one of " + ", ".join(f"{code:g}" for code in codes[column]) if column in codes else _span(*valid)
        rows.append(RangeRow(tag, model.formulas.get(tag, ""), _span(*trained[:, column]), in_words))
    return rows


def shown_inputs(rows: Sequence[InputRow]) -> list[InputRow]:
    """Those that get a panel, the greatest influence first."""
    return sorted((row for row in rows if math.isfinite(row.gain)), key=lambda row: -row.influence)[:MAX_PANELS]


@figures.chart
def step_responses(model: Model, tests: StepTests, inputs: Sequence[InputRow]) -> Figure:
    """All panels have the same axes, so that the inputs' speeds and sizes can be compared."""
    responses = [tests.response(row.tag) for row in inputs]
    end = responses[0].times[-1]
    if not model.kind.batched:
        matter = [one for one, row in zip(responses, inputs, strict=True) if row.influence >= MIN_INFLUENCE]
        end = min(end, max([10 * model.features.every, *(1.5 * one.settling_time for one in matter)]))
    unit, seconds = figures.age_unit(end)
    across = min(len(inputs), PANELS_A_ROW)
    title, width = (
        f"{'Batch age' if model.kind.batched else 'Time since the step'} ({unit})",
        0.84 * figures.WIDTH / across,
    )
    axis, names_height = AgeAxis(model) if model.phases else None, 0.0
    if axis:
        title, seconds, names_height = axis.label, axis.seconds, axis.height_of_names(width)
    down = math.ceil(len(inputs) / across)
    # A fixed layout, since solving one takes seconds for dozens of panels.
    height = 0.75 + names_height + 1.85 * down
    figure = figures.canvas(height)
    figure.set_layout_engine("none")
    margins = {"left": 0.08, "right": 0.98, "top": 1 - (0.7 + names_height) / height, "bottom": 0.48 / height}
    panels = figure.subplots(down, across, squeeze=False, gridspec_kw={**margins, "wspace": 0.08, "hspace": 0.55})
    low = min(0.0, *(one.moves.min() for one in responses))
    high = max(0.0, *(one.moves.max() for one in responses))
    # A bound far from every response would flatten them all, and is in the table.
    bounds = [bound * tests.step(row.tag) for row in inputs for bound in row.bounds or ()]
    near = [bound for bound in bounds if 2 * low - high <= bound <= 2 * high - low]
    low, high = min([low, *near]), max([high, *near])
    margin = 0.1 * (high - low) or 1.0
    for place, (axes, row, response) in enumerate(zip(panels.flat, inputs, responses, strict=False)):
        _panel(axes, row, response, tests.step(row.tag), end, seconds, steady=not model.kind.batched)
        axes.set(xlim=(-0.06 * end / seconds, end / seconds), ylim=(low - margin, high + margin))
        if axis:
            axis.shade(axes)
            if place < across:
                axis.name(axes, width)
                axes.set_title(axes.get_title("left"), fontsize=8.5, y=1.0, pad=6 + 72 * names_height)
        axes.locator_params(nbins=4)
        axes.tick_params(labelleft=place % across == 0)
    for axes in panels.flat[len(inputs) :]:
        axes.remove()
    figure.supxlabel(title, fontsize=9, y=0)
    figure.supylabel(f"Move of {figures.label(model.lab, 24)}", fontsize=9, x=0)
    figures.legend_of_panels(figure)
    return figure


def _panel(
    axes: Axes, row: InputRow, response: StepResponse, step: float, end: float, seconds: float, *, steady: bool
) -> None:
    # The estimate stands at zero until the step.
    times = np.concatenate([[-end, 0.0], response.times]) / seconds
    moves = np.pad(response.moves, ((0, 0), (2, 0)))
    axes.axhline(0, color=figures.FAINT, linewidth=0.7)
    band = moves.min(axis=0), moves.max(axis=0)
    axes.fill_between(times, *band, color=figures.BAND, linewidth=0, label="Range over operating points")
    axes.plot(times, moves.mean(axis=0), color=figures.BLUE, linewidth=1.4, label="Mean response", zorder=3)
    if steady:
        axes.axhline(row.gain * step, color=figures.INK, linestyle=":", linewidth=0.9, label="Steady state")
    for bound in filter(math.isfinite, row.bounds or ()):
        axes.axhline(bound * step, color=figures.AMBER, linestyle="--", linewidth=1.1, label="Bound from 'gains'")
    title = f"{figures.label(row.tag, 28)}\nstep +{step:g}, gain {number(row.gain)}"
    axes.set_title(title, fontsize=8.5, y=1.0)


def _span(low: float, high: float) -> str:
    """With enough digits to tell a hundredth of it."""
    if not high > low:
        return f"{low:g}"
    decimals = 2 - math.floor(math.log10(high - low))
    return f"{low:.{max(decimals, 0)}f} to {high:.{max(decimals, 0)}f}" if abs(decimals) < 8 else f"{low:g} to {high:g}"
