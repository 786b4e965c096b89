"""Find the tag with the grade: one whose few values last, come back, and make a difference to the lab."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimand.engine.scan_table import boxed
from estimand.engine.types import text_key
from estimand.estimators.marginal_likelihood import Drift, Fixed, KernelTerm, MarginalLikelihood, Noise
from estimand.history.series import History, Series
from estimand.models.basis import Array, Scaling, evenly
from estimand.training.data_checks import MAX_GRADES
from estimand.training.responses import AGE_SCALE, medians

GRADE = re.compile(r"grade|product|recipe|crude|feedstock|sorte|rezept|марка", re.IGNORECASE)
SETTING = re.compile(r"(?<![a-z])(?:sp|sv|op|mv)(?![a-z])|set.?p|target|soll", re.IGNORECASE)
MIN_RUN_SAMPLES = 8  # of the process, in which a value lasts
MIN_KNOWN = 0.8  # of the labs
MAX_TRIED = 6
MAX_LABS = 200
MIN_EVIDENCE = 5.0  # the log of the likelihood ratio


@dataclass(frozen=True, eq=False)
class CodedTag:
    """A tag's stretches of one value."""

    starts: Array
    codes: NDArray[np.object_]
    numbers: Array | None
    """The same as numbers, where they all are."""

    def rows(self, times: Array) -> NDArray[np.intp]:
        """−1 before the first."""
        return self.starts.searchsorted(times, "right") - 1


def may_hide_text(series: Series) -> bool:
    """Of a tag that was read as numbers: whether its bad samples could be codes with letters, as in 101, 102, 102A."""
    bad = np.isnan(series.values)
    numbers = series.values[~bad]
    return bool(bad.any() and not (numbers % 1).any() and len(np.unique(numbers)) <= MAX_GRADES)


def coded_tags(history: History, texts: History, step: float) -> dict[str, CodedTag]:
    """Those that could be a grade, whatever the lab. `texts` has the tags that were read as text too."""
    found = {}
    for tag, series in history.items():
        own = texts.get(tag, series)
        own = own[pd.notna(own.values)]
        firsts = np.flatnonzero(np.append(True, own.values[1:] != own.values[:-1])[: len(own)])
        if len(firsts) < 3 or np.quantile(np.diff(own.times[firsts]), 0.25) < MIN_RUN_SAMPLES * step:
            continue
        codes = boxed([text_key(value) for value in own.values[firsts].tolist()])
        if not 1 < len(set(codes)) <= min(MAX_GRADES, len(codes) - 1):
            continue
        numbers = pd.to_numeric(pd.Series(codes), errors="coerce").to_numpy(float)
        coded = CodedTag(own.times[firsts], codes, numbers if np.isfinite(numbers).all() else None)
        if not _is_quantity(tag, coded, history):
            found[tag] = coded
    return found


def _is_quantity(tag: str, coded: CodedTag, history: History) -> bool:
    """A set-point or a coarse instrument, which is better left an input."""
    if coded.numbers is None:
        return False
    if SETTING.search(tag):
        return True
    levels, places = np.unique(coded.numbers, return_inverse=True)
    # An instrument passes through its levels in order. So does a switch, for which a number serves as well as a grade.
    in_order = np.mean(np.abs(np.diff(places)) == 1) > 0.9
    if (levels % 1).any() or (in_order and not GRADE.search(tag)):
        return True
    middles, held = (coded.starts[1:] + coded.starts[:-1]) / 2, coded.numbers[:-1]
    near = np.diff(levels).min() / 4
    others = (series for other, series in history.items() if other != tag and len(series))
    return any(_follows(series, middles, held, near) for series in others)


def _follows(series: Series, times: Array, set_points: Array, near: float) -> bool:
    """As a measurement follows its set-point: closely, but not to the last digit."""
    misses = np.abs(series.values[(series.times.searchsorted(times, "right") - 1).clip(0)] - set_points)
    return bool(np.mean((misses > 0) & (misses < near)) > 0.8)


def suggest_grade(
    coded: dict[str, CodedTag], sampled: Array, values: Array, at_labs: dict[str, Array], ages: Array | None
) -> str | None:
    """The tag that explains most of what the inputs, the drift and the batch's age leave."""
    evidence = {}
    for tag in sorted(coded, key=lambda tag: (not GRADE.search(tag), len(coded[tag].codes)))[:MAX_TRIED]:
        rows = coded[tag].rows(sampled)
        known = np.flatnonzero(rows >= 0)
        if len(known) < MIN_KNOWN * len(rows) or len(set(coded[tag].codes[rows[known]])) < 2:
            continue
        known = known[evenly(len(known), MAX_LABS)]
        labs = sampled[known], values[known], None if ages is None else ages[known]
        inputs = [own[known] for other, own in at_labs.items() if other != tag]
        codes, numbers = coded[tag].codes[rows[known]], coded[tag].numbers
        if GRADE.search(tag):
            # It is what it says, even where the inputs show each grade too.
            evidence[tag] = max(_evidence(*labs, codes, inputs, []), _evidence(*labs, codes, [], []))
        else:
            evidence[tag] = _evidence(*labs, codes, inputs, [] if numbers is None else [numbers[rows[known]]])
    telling = [tag for tag, found in evidence.items() if found >= MIN_EVIDENCE]
    return max(telling, key=lambda tag: (bool(GRADE.search(tag)), evidence[tag]), default=None)


def _evidence(
    sampled: Array,
    values: Array,
    ages: Array | None,
    codes: NDArray[np.object_],
    inputs: list[Array],
    as_number: list[Array],
) -> float:
    """That each code has an offset of its own, beyond what it would do as a number."""
    low, high = np.quantile(values, [0.05, 0.95])
    y = np.clip(values, 2 * low - high, 2 * high - low)
    y = (y - y.mean()) / (y.std() or 1.0)
    lags = np.abs(sampled - sampled[:, None])
    terms: list[KernelTerm] = [Noise(np.ones(len(y)), 0.1), Drift(lags, 5 * float(np.ptp(sampled)) / len(y))]
    for columns in filter(None, (inputs, as_number)):
        x = np.column_stack(columns)
        x = np.where(np.isnan(x), medians(x), x)
        z = Scaling.of(x)(x)
        terms.append(Fixed(z @ z.T / z.shape[1], 0.5))
    if ages is not None:
        terms.append(Fixed(np.exp(-0.5 * ((ages - ages[:, None]) / (AGE_SCALE * ages.max() + 1e-9)) ** 2), 0.5))
    offsets = Fixed((codes == codes[:, None]).astype(float), 0.5)
    without, with_offsets = (MarginalLikelihood(own, y).maximise(30).cost for own in (terms, [*terms, offsets]))
    return without - with_offsets
