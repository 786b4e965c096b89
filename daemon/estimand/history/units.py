"""Keeps a series to one unit, where a column gives the unit of each value.

The most common unit stands. Values in another are converted if only a metric prefix differs. Otherwise they are kept
if they lie among the others, as when ppm is also written mg/L, and left out if not.
"""

import re
import unicodedata
from collections import Counter

import numpy as np

from estimand.history.labels import Role
from estimand.history.notes import Notes
from estimand.history.tag_rows import TagRows, label_texts, with_label

_PREFIXES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "c": 1e-2, "d": 1e-1, "": 1.0, "k": 1e3}
_QUANTITY = re.compile(r"(?P<prefix>[numcdk]?)(?P<base>g|l|mol|eq|s|m)")
_FRACTIONS = {"%": 1e-2, "ppm": 1e-6, "ppb": 1e-9}
_NAMED = re.compile(
    r"pp[mbt][vw]?|ph|ebc|ntu|fnu|c?p|cst|[mk]?pa\.?s?|m?bar[ag]?|psi[ag]?|(?:deg|°)?[cfk]|[mk]?[gvawl]|[mu]?m|t|rpm|hz"
    r"|brix|api|apha|[iu]|od|au|pct|percent|none|-"
)
_RATIO = re.compile(r"(?:[numcdkµμ]?(?:g|l|mol|eq|s|m[23]?|j|cal)|t|lbs?|nm3|gal|cfu|cells|i?u|mgkoh|1)/\w+")
_FORMATTED = re.compile(r"[-+−]?\d+(?P<decimals>(?:[.,]\d+)+)?(?: |(?=°))(?P<unit>(?:°|[^\W\d])\S{0,11})")
USUAL_RANGE = (0.05, 0.95)  # quantiles


def _spelling(unit: str) -> str:
    text = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u").replace("mcg", "ug")
    return re.sub(r"[\s()\[\]^]|°|deg", "", text)


def is_unit(text: str) -> bool:
    return bool(re.search(r"[%°]", text) or _NAMED.fullmatch(_spelling(text)) or _RATIO.fullmatch(_spelling(text)))


def is_formatted(cell: str) -> bool:
    """Whether it is a number with its unit, as Grafana writes 81.5 °C."""
    found = _FORMATTED.fullmatch(cell)
    return bool(found and found["unit"].lower() not in ("am", "pm") and (found["decimals"] or is_unit(found["unit"])))


def _scale(unit: str) -> tuple[str, float]:
    """What the unit measures, and its size."""
    spelling = _spelling(unit)
    if spelling in _FRACTIONS:
        return "fraction", _FRACTIONS[spelling]
    above, slash, below = spelling.replace("m3", "kl").replace("ckl", "ml").replace("dkl", "l").partition("/")
    top, bottom = _QUANTITY.fullmatch(above), _QUANTITY.fullmatch(below)
    if not top or (slash and not bottom):
        return spelling, 1.0
    size = _PREFIXES[top["prefix"]] / (_PREFIXES[bottom["prefix"]] if bottom else 1)
    return f"{top['base']}/{bottom['base'] if bottom else ''}", size


def in_one_unit(parts: list[TagRows], notes: Notes) -> list[TagRows]:
    key = next((codes.label.key for part in parts for codes, _ in part.labels if codes.label.role is Role.UNIT), None)
    if key is None or parts[0].values.dtype == object:
        return parts
    texts = label_texts(parts, key) - {""}
    if len(set(map(_spelling, texts))) < 2:
        return parts
    by_unit = with_label(parts, key)
    values = {unit: np.concatenate([part.values for part in own]) for unit, own in by_unit.items()}
    values = {unit: own[np.isfinite(own)] for unit, own in values.items()}
    counts: Counter[str] = Counter()
    for unit in filter(None, by_unit):
        counts[_spelling(unit)] += len(values[unit])
    usual = next(unit for unit in by_unit if unit and _spelling(unit) == counts.most_common(1)[0][0])
    kept = []
    for unit, own in by_unit.items():
        if not unit or _spelling(unit) == _spelling(usual) or not len(values[unit]):
            kept += own
            continue
        (quantity, size), (usual_quantity, usual_size) = _scale(unit), _scale(usual)
        low, high = np.quantile(values[usual], USUAL_RANGE) if len(values[usual]) else (np.inf, np.inf)
        if quantity == usual_quantity:
            outcome = "converted"
            factors = [one / other for one in _sizes(unit, size) for other in _sizes(usual, usual_size)]
            factor = _nearest(factors, values[unit], values[usual])
            kept += [part._replace(values=_converted(part, factor)) for part in own]
        elif low <= np.median(values[unit]) <= high:
            outcome = "taken as it stands, since the values agree"
            kept += own
        else:
            outcome = "left out; convert these values to use them"
        for part in own:
            notes.add(
                part.origin, f"{part.tag} is in {unit} here, but mostly in {usual}; {outcome}", part.lines.tolist()
            )
    return kept


def _sizes(unit: str, size: float) -> list[float]:
    """A capital M means mega, unless a LIMS or a spreadsheet has capitalised a milli."""
    return [size, size * 1e9] if re.match(r"\W*M(?:g|[lL]|mol)", unit) else [size]


def _nearest(factors: list[float], values: np.ndarray, usual: np.ndarray) -> float:
    """The factor that brings the values nearest to the usual ones in size; the first where all are zero."""
    if not (values.any() and usual.any()):
        return factors[0]
    ratio = np.median(np.abs(usual[usual != 0])) / np.median(np.abs(values[values != 0]))
    return min(factors, key=lambda factor: abs(np.log(factor / ratio)))


def _converted(part: TagRows, factor: float) -> np.ndarray:
    """Rounded, so that 7910 ug/L equals the 7.91 mg/L of another export."""
    return np.array([float(f"{value:.12g}") for value in (part.values * factor).tolist()])
