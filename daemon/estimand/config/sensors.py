"""The `sensors` section."""

import math
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from estimand.config.connections import Tag
from estimand.config.fields import Bounds, ConfigError, Duration, Name, PositiveDuration, ScanInterval, Section
from estimand.config.formula import FormulaText, parse_formula
from estimand.config.protocols.dispatch import AnyOutput
from estimand.config.signals import BASE, CORRECT_WHEN, RUNNING, Signals, signals_for
from estimand.errors import suggestion

MAX_INPUTS = 500
MAX_MODES = 12
MAX_LAG = 20_000  # scans; each is a row that the sensor keeps in memory

ModelKind = Literal["auto", "rvm", "gpr", "rbf-wpls", "pls", "none"]
CorrectionKind = Literal["auto", "adaptive", "arma", "bias", "none"]
ModeRule = Literal["auto", "none", "idpc"]
FORMULA_KEYS = {"base": BASE, "running": RUNNING, "correct_when": CORRECT_WHEN}
"""Each with the name of its column in a scan."""
SIGNS = {"positive": (0.0, math.inf), "negative": (-math.inf, 0.0)}


def _sign_as_bounds(given: object) -> object:
    if isinstance(given, str) and given.lower() not in SIGNS:
        raise ValueError("write positive, negative, or [low, high] in lab units for each unit of the input")
    return SIGNS[given.lower()] if isinstance(given, str) else given


PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
GainBounds = Annotated[
    Bounds,
    BeforeValidator(_sign_as_bounds),
    WithJsonSchema({"anyOf": [{"enum": list(SIGNS)}, TypeAdapter(Bounds).json_schema()]}),
]


class Batch(Section):
    """The tags that tell which batch is running, and its age."""

    id: Name | None = None
    """The tag that names the batch; empty or 0 means idle."""
    age: Name | None = None
    """The tag with the control system's own batch clock."""
    age_unit: Annotated[Duration, Field(gt=0)] = 1.0
    """What one count of `age` stands for."""
    phase: Name | None = None
    """The tag with the control system's phase, as text or a number; the modes then follow it."""

    @property
    def tags(self) -> list[str]:
        """Those that tell the batch and its age."""
        return [tag for tag in (self.id, self.age) if tag]

    @model_validator(mode="after")
    def _has_tag(self) -> Self:
        if not self.tags:
            raise ValueError("give 'id: TAG' or 'age: TAG', or leave 'batch' out for a continuous unit")
        if self.phase in self.tags:
            raise ConfigError(f"'{self.phase}' already tells the batch or its age; give the phase's own tag", "phase")
        return self


class Dynamics(Section):
    """What is known of how the quality responds to one input."""

    dead_time: Duration = 0.0
    """How long a change of this input takes to reach the sample point."""
    filter: Duration | None = None
    """The time constant of the response; with it, no other time scale is tried for this input."""


class Analyser(Section):
    """An on-line analyser, whose tag holds each result until the next."""

    tag: Name
    """The process tag with its value."""
    delay: Duration
    """From the draw of a sample to the first appearance of its result."""
    calibration: Duration | None = None
    """How long results are held after a leap; by default five cycles, and at least an hour."""


class SensorConfig(Section):
    """An entry under `sensors`."""

    inputs: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_INPUTS)]
    """Tags, or other sensors."""
    lab: Name | None = None
    """The tag of the lab results."""
    analyser: Analyser | None = None
    """An on-line analyser of the quality, beside `lab` or in its place."""
    every: ScanInterval
    """The scan interval."""
    batch: Batch | None = None
    """The tags that tell of the batch; leave it out for a continuous unit."""
    model: ModelKind = "auto"
    """The kind of regression; auto blends several, and none leaves `base` as it is."""
    modes: ModeRule | tuple[Duration, ...] = "auto"
    """auto, none, idpc, or the batch ages between the modes."""
    correction: CorrectionKind = "auto"
    """How lab results correct the estimate; adaptive is ARMA, and updates the weights too."""
    quality: Literal["auto", "running", "final"] = "auto"
    """Whether to estimate the quality now, or at the end of the batch."""
    running: FormulaText | None = None
    """A formula, such as FEED > 20. While it is false, the estimate is bad and nothing is learnt."""
    grade: Name | None = None
    """The tag with the product, feedstock or recipe, as text or a code."""
    pool: Name | None = None
    """Sensors with the same pool are fitted together, with their inputs paired by position."""
    base: FormulaText | None = None
    """A formula for the quality; the model learns what it misses."""
    gains: dict[Name, GainBounds] = Field(default_factory=dict)
    """For an input: positive, negative, or [low, high] in lab units for each unit of it, in the steady state."""
    correct_when: FormulaText | None = None
    """A formula. While it is false, lab results are recorded and the correction stands still."""
    max_correction: PositiveNumber | None = None
    """How far the value may be from the uncorrected one, in lab units."""
    max_step: PositiveNumber | None = None
    """How far the correction may move in one scan, in lab units."""
    dynamics: dict[Name, Dynamics] = Field(default_factory=dict)
    """What is known of an input's response."""
    best_inputs: Annotated[int, Field(ge=1)] | None = None
    """Use at most this many of the inputs. One with `gains` or `dynamics` is always among them."""
    ranking: Literal["joint", "roc"] = "joint"
    """How `best_inputs` chooses: those that explain the labs best together, or one at a time by the ROC curve."""
    scale: Literal["linear", "log"] = "linear"
    """log suits a quality that spans decades."""
    limits: Bounds | None = None
    """[low, high]: what the quality can physically be; 'none' leaves an end open."""
    leave_out: tuple[tuple[str, str], ...] = ()
    """Periods [from, to] whose labs are not used in a fit; a date alone is that whole day."""
    lab_overdue: PositiveDuration | None = None
    """How long without a lab makes the estimate uncertain; by default, learnt from the labs."""
    outputs: tuple[AnyOutput, ...] = ()
    """Where the estimates go; nothing else is ever written."""

    _calculated_tags: dict[str, Tag] = PrivateAttr(default_factory=dict)
    _text_tags: frozenset[str] = PrivateAttr(frozenset())

    def resolve(self, calculated_tags: Mapping[str, Tag], text_tags: Collection[str]) -> None:
        """The whole config calls this, since it knows which of the sensor's tags have a formula or hold text."""
        self._calculated_tags = dict(sorted(calculated_tags.items()))
        self._text_tags = frozenset(text_tags)

    @property
    def phase(self) -> str | None:
        return self.batch.phase if self.batch else None

    @property
    def formulas(self) -> dict[str, str]:
        """Its own, by the names of their columns."""
        return {column: text for key, column in FORMULA_KEYS.items() if (text := getattr(self, key))}

    @property
    def signals(self) -> Signals:
        own = self.formulas
        wanted = (*self.inputs, *own, *filter(None, [self.grade, self.phase, self.analyser and self.analyser.tag]))
        of_tags = ((name, str(tag.formula)) for name, tag in self._calculated_tags.items())
        return signals_for(wanted, (*of_tags, *own.items()), self._text_tags)

    @property
    def limits_correction(self) -> bool:
        return bool(self.correct_when or self.max_correction or self.max_step)

    @property
    def calculated_ranges(self) -> dict[str, tuple[float, float]]:
        return {name: tag.range for name, tag in self._calculated_tags.items() if tag.range}

    @property
    def model_inputs(self) -> tuple[str, ...]:
        """The base is one of them, so that it is held to the domain, and inferred from the others while it is lost."""
        return (*self.inputs, BASE) if self.base else self.inputs

    @property
    def optional_inputs(self) -> list[str]:
        """Those that `best_inputs` may leave out."""
        if not self.best_inputs:
            return []
        return [tag for tag in self.inputs if tag not in self.gains and tag not in self.dynamics]

    def with_inputs(self, chosen: Collection[str]) -> Self:
        """As if it named only the inputs that `best_inputs` has chosen."""
        if not self.best_inputs:
            return self
        inputs = tuple(tag for tag in self.inputs if tag in chosen)
        return self.model_copy(update={"inputs": inputs, "best_inputs": None})

    @property
    def tags(self) -> list[str]:
        """Everything that a scan reads from the plant or from other sensors."""
        return list(dict.fromkeys([*self.signals.measured, *(self.batch.tags if self.batch else ())]))

    @property
    def awaited_tags(self) -> list[str]:
        """Those without which scans do not begin. An analyser may be dead from the start."""
        return self.model_copy(update={"analyser": None}).tags if self.analyser else self.tags

    @property
    def result_tag(self) -> str:
        """The tag whose results the sensor estimates: its lab, or else its analyser."""
        return self.lab or (self.analyser.tag if self.analyser else "")

    @model_validator(mode="before")
    @classmethod
    def _inputs_default_to_those_of_the_base(cls, keys: object) -> object:
        if isinstance(keys, dict) and "inputs" not in keys and isinstance(keys.get("base"), str):
            try:
                formula = parse_formula(keys["base"])
            except ValueError as error:
                raise ConfigError(str(error), "base") from None
            not_numbers = {*formula.text_names, keys.get("grade")}
            return keys | {"inputs": [name for name in formula.names if name not in not_numbers]}
        return keys

    @field_validator("modes", mode="wrap")
    @classmethod
    def _rule_or_boundaries(cls, given: object, _: ValidatorFunctionWrapHandler) -> object:
        # Left to the union, a fault would be reported once for each of its forms.
        if isinstance(given, str):
            return TypeAdapter(ModeRule).validate_python(given)
        ages = TypeAdapter(tuple[Duration, ...]).validate_python(given)
        if len(ages) >= MAX_MODES or any(late <= early for early, late in pairwise((0, *ages))):
            raise ValueError(f"give fewer than {MAX_MODES} batch ages in rising order, such as [44h, 120h]")
        return ages

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for index, name in enumerate(self.inputs):
            if name in self.inputs[:index]:
                raise ConfigError(f"'{name}' is listed twice; remove one", "inputs", index)
            if name == self.lab:
                raise ConfigError(f"'{name}' is this sensor's lab; remove it from the inputs", "inputs", index)
        for name, known in self.dynamics.items():
            if name not in self.inputs:
                raise ConfigError(f"'{name}' is not an input; {suggestion(name, self.inputs)}", "dynamics", name)
            if known.dead_time > MAX_LAG * self.every:
                raise ConfigError(f"a dead time spans at most {MAX_LAG} scans; raise 'every'", "dynamics", name)
        if not self.batch and self.modes not in ("auto", "none"):
            raise ConfigError("modes follow the batch age; add 'batch', or remove 'modes'", "modes")
        if self.phase and self.modes not in ("auto", "none"):
            raise ConfigError("with 'phase', each phase is a mode; remove 'modes'", "modes")
        if not self.batch and self.quality == "final":
            raise ConfigError("a final quality belongs to a batch; add 'batch', or remove 'quality'", "quality")
        if self.model == "rbf-wpls" and self.correction == "adaptive":
            raise ConfigError("rbf-wpls has no fixed weights for labs to update; use 'arma'", "correction")
        self._check_analyser()
        self._check_base()
        self._check_gains()
        return self

    def _check_analyser(self) -> None:
        if not self.analyser:
            if not self.lab:
                raise ConfigError("add the key 'lab', or 'analyser' for a held process tag")
            return
        tag = self.analyser.tag
        if tag == self.lab:
            raise ConfigError(f"'{tag}' is this sensor's analyser; remove 'lab', or give the lab's own tag", "lab")
        if tag in self.inputs:
            place = self.inputs.index(tag)
            raise ConfigError(f"'{tag}' is this sensor's analyser; remove it from the inputs", "inputs", place)
        if self.quality == "final":
            raise ConfigError("an analyser measures the quality as it is now; remove 'quality: final'", "quality")

    def _check_base(self) -> None:
        if self.model == "none" and not self.base:
            raise ConfigError("without a model, the sensor needs a formula; add 'base'", "model")
        if self.base and not parse_formula(self.base).names:
            raise ConfigError("the formula reads no tag, so it says nothing of the quality", "base")
        for key in ("base", "gains"):
            if getattr(self, key) and self.quality == "final":
                raise ConfigError("this is for the quality as it is now; remove it, or 'quality: final'", key)

    def _check_gains(self) -> None:
        if self.gains and self.model in ("rvm", "rbf-wpls"):
            raise ConfigError(f"{self.model} cannot keep to 'gains'; use auto, gpr or pls", "model")
        for name, bounds in self.gains.items():
            if name not in self.inputs:
                raise ConfigError(f"'{name}' is not an input; {suggestion(name, self.inputs)}", "gains", name)
            if self.scale == "log" and bounds not in SIGNS.values():
                message = "on a log scale, a gain grows with the quality; write positive or negative"
                raise ConfigError(message, "gains", name)
