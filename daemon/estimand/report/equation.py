"""A linear model as an equation in engineering units, which a control system can run as a fallback.

It gives the `uncorrected` estimate. The engine scales each input, filters it, scales the feature again for the member,
and clips both at six standard deviations. The filters are linear, so here the inputs are only centred, the scales go
into the coefficients, and the clips become limits.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from estimand.config.formula import KEYWORDS, TRUTH_VALUES
from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.models.basis import CLIP, Array, Basis, Indices, Scaling
from estimand.models.grades import GradeEffects
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap

NEGLIGIBLE = 1e-9  # of the labs' spread
OWN_NAMES = r"(?:[xfdmuw]\d+|base|age|offset|estimate)"


class Term(NamedTuple):
    """An entry of a feature row, in its input's units and within limits."""

    column: int
    low: float
    high: float


def equation(model: Model, limits: tuple[float, float] | None = None) -> str | None:
    """Statements of the form `name = formula`; the last gives `estimate`. None for a model that is not linear.

    One with phases is not linear in the time, by which it aligns them.
    """
    members = model.ensemble.members
    if model.phases or len({member.modes for member in members}) > 1 or not all(map(_is_linear, members)):
        return None
    return _Writer(model).text(limits)


def _is_linear(member: Member) -> bool:
    """A radial column that reads no input is a constant."""
    return not member.rate_span and all(
        isinstance(basis, Basis) and not (len(basis.centres) and basis.inverse_lengthscale.any())
        for basis in member.bases
    )


class _Writer:
    """Writes the sums first, and then the statements for the features and inputs that they read."""

    def __init__(self, model: Model) -> None:
        self._model = model
        spec = model.features
        self._scales = np.append(spec.scaling.inverse_std[[term.input for term in spec.terms]], 1.0)
        """For each entry of a feature row, what it is for one unit of its input."""
        self._used: set[int] = set()
        texts = [*model.inputs, *model.formulas, *model.formulas.values(), model.grade_tag or ""]
        tags = " ".join(text for text in texts if text != BASE)
        self._suffix = next("_" * n for n in count() if not re.search(rf"\b{OWN_NAMES}{'_' * n}\b", tags))
        """Keeps the equation's own names apart from the tags'."""

    def text(self, limits: tuple[float, float] | None) -> str:
        model, statements = self._model, []
        modes, grades = model.ensemble.members[0].modes, model.ensemble.grades
        if len(modes) == 1:
            terms = self._mode_terms(0)
        else:
            statements += [f"{self._own('m', mode)} = {_sum(self._mode_terms(mode))}" for mode in range(len(modes))]
            statements += self._mode_weights(modes)
            terms = [self._own("m", 0)]
            for mode in range(1, len(modes)):
                terms.append(f"{self._own('w', mode)} * ({self._own('m', mode)} - {self._own('m', mode - 1)})")
        if grades:
            statements += [*self._departures(grades), self._offset(grades)]
            terms += self._grade_terms(grades)
        base = [self._own("base")] if model.ensemble.base else []
        total = " * ".join([*base, f"exp({_sum(terms)})"]) if model.scale.log else _sum(base + terms)
        statements.append(f"{self._own('estimate')} = {_limited(total, *limits or (-math.inf, math.inf))}")
        groups = [self._formulas(), self._inputs(), self._features(), statements]
        return "\n\n".join(filter(None, map("\n".join, groups)))

    def _mode_terms(self, mode: int) -> list[str]:
        """The blend of the members in one mode."""
        ensemble, scale = self._model.ensemble, self._model.scale
        constant, coefficients = scale.mean, defaultdict[Term, float](float)
        for member, share in zip(ensemble.members, ensemble.weights_without_labs, strict=True):
            basis = member.bases[mode]
            assert isinstance(basis, Basis)
            weights = share * scale.std * member.weights[member.offsets[mode] : member.offsets[mode + 1]]
            slopes = basis.linear @ weights[1 : 1 + basis.linear.shape[1]] * basis.scaling.inverse_std
            constant += float(basis(basis.scaling.mean)[0] @ weights - slopes @ basis.scaling.mean)
            for column, slope, low, high in zip(member.feature_columns, slopes, *_ends(basis.scaling), strict=True):
                if slope and (own := self._scales[column]):
                    coefficients[Term(int(column), low / own, high / own)] += slope * own
        terms = [
            f"{coefficient:.7g} * {_limited(self._feature(term.column), term.low, term.high)}"
            for term, coefficient in sorted(coefficients.items(), key=lambda item: self._order(item[0].column))
        ]
        return [f"{constant:.10g}", *terms] if abs(constant) > NEGLIGIBLE * scale.std else terms

    def _mode_weights(self, modes: ModeMap) -> Iterator[str]:
        """Each rises smoothly from 0 to 1 around the age at which its mode begins."""
        for mode, (boundary, overlap) in enumerate(zip(modes.boundaries, modes.overlaps, strict=True), 1):
            u = self._own("u", mode)
            yield f"{u} = limit(({self._own('age')} - {boundary - overlap:.10g}) / {2 * overlap:.10g}, 0, 1)"
            yield f"{self._own('w', mode)} = {u} * {u} * (3 - 2 * {u})"

    def _departures(self, grades: GradeEffects) -> Iterator[str]:
        for place, (direction, centre) in enumerate(zip(grades.directions.T, grades.centres, strict=True)):
            terms = [f"{-centre:.10g}", *self._weighted(grades.feature_columns, direction)]
            yield f"{self._own('d', place)} = {_limited(_sum(terms), -CLIP, CLIP)}"

    def _offset(self, grades: GradeEffects) -> str:
        offsets = grades.effects[:, 0] * self._model.scale.std
        terms = [
            f"{offset:.7g} * {_is_grade(grades.tag, name)}" for name, offset in zip(grades.names, offsets, strict=True)
        ]
        return f"{self._own('offset')} = {_sum(terms)}"

    def _grade_terms(self, grades: GradeEffects) -> Iterator[str]:
        """A change of grade moves the offset with a lag, and the gains at once."""
        yield f"filter({self._own('offset')}, {grades.lag:.10g})" if grades.lag else self._own("offset")
        for name, slopes in zip(grades.names, grades.effects[:, 1:] * self._model.scale.std, strict=True):
            if own := [f"{slope:.7g} * {self._own('d', place)}" for place, slope in enumerate(slopes)]:
                yield f"{_is_grade(grades.tag, name)} * ({_sum(own, ' ')})"

    def _weighted(self, columns: Indices, weights: Array) -> list[str]:
        pairs = zip(columns.tolist(), weights * self._scales[columns], strict=True)
        return [f"{weight:.7g} * {self._feature(column)}" for column, weight in pairs if weight]

    def _formulas(self) -> list[str]:
        return [
            f"{self._own('base') if name == BASE else _tag(name)} = {' '.join(text.splitlines())}"
            for name, text in self._model.formulas.items()
        ]

    def _inputs(self) -> Iterator[str]:
        spec = self._model.features
        low, high = _ends(spec.scaling)
        for index in sorted({spec.terms[column].input for column in self._used}):
            mean = spec.scaling.mean[index]
            centred = _sum([_tag(self._model.inputs[index]), f"{-mean:.10g}"], " ")
            yield f"{self._own('x', index)} = {_limited(centred, low[index] - mean, high[index] - mean)}"

    def _features(self) -> Iterator[str]:
        spec = self._model.features
        for column in sorted(self._used, key=self._order):
            term = spec.terms[column]
            text = self._own("x", term.input)
            if scans := round(term.lag / spec.every):
                text = f"delay({text}, {scans * spec.every:.10g})"
            if term.window:
                ages = ", ".join(f"{age:.10g}" for age in term.window if math.isfinite(age))
                text = f"integral({text}, {ages})"
            elif term.tau:
                text = f"filter({text}, {term.tau:.10g})"
            if text != (name := self._feature(column)):
                yield f"{name} = {text}"

    def _feature(self, column: int) -> str:
        """Its name. The number counts the features in the order of their inputs."""
        if column < 0:
            return self._own("age")
        self._used.add(column)
        term = self._model.features.terms[column]
        if not (round(term.lag / self._model.features.every) or term.tau or term.window):
            return self._own("x", term.input)
        return self._own("f", self._numbers[column])

    @cached_property
    def _numbers(self) -> dict[int, int]:
        terms = self._model.features.terms
        dynamic = [column for column, term in enumerate(terms) if term.lag or term.tau or term.window]
        return {column: number for number, column in enumerate(sorted(dynamic, key=self._order))}

    def _order(self, column: int) -> tuple[int, int]:
        return self._model.features.terms[column].input if column >= 0 else -1, column

    def _own(self, name: str, index: int | None = None) -> str:
        return f"{name}{'' if index is None else index + 1}{self._suffix}"


def _ends(scaling: Scaling) -> tuple[Array, Array]:
    """Where each column is clipped."""
    with np.errstate(divide="ignore"):
        reach = (CLIP if scaling.limit is None else scaling.limit) / scaling.inverse_std
    return scaling.mean - reach, scaling.mean + reach


def _limited(text: str, low: float, high: float) -> str:
    if math.isfinite(low) and math.isfinite(high):
        return f"limit({text}, {low:.7g}, {high:.7g})"
    if math.isfinite(low):
        return f"max({text}, {low:.7g})"
    return f"min({text}, {high:.7g})" if math.isfinite(high) else text


def _sum(terms: list[str], between: str = "\n    ") -> str:
    first, *rest = terms or ["0"]
    return between.join([first, *(f"- {term[1:]}" if term.startswith("-") else f"+ {term}" for term in rest)])


def _tag(name: str) -> str:
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in (*KEYWORDS, *TRUTH_VALUES)
    return name if is_plain else f"`{name}`"


def _is_grade(tag: str, grade: str) -> str:
    quote = "'" if '"' in grade else '"'
    return f"({_tag(tag)} == {quote}{grade}{quote})"
