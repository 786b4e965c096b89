"""The `sensors` section."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidatorFunctionWrapHandler, field_validator, model_validator

from estimand.config.fields import Bounds, ConfigError, Duration, Name, PositiveDuration, ScanInterval, Section
from estimand.config.protocols.dispatch import AnyOutput
from estimand.errors import suggestion

MAX_INPUTS = 500
MAX_MODES = 12
MAX_LAG = 20_000  # scans; each is a row that the sensor keeps in memory

ModelKind = Literal["auto", "rvm", "gpr", "rbf-wpls", "pls"]
CorrectionKind = Literal["auto", "adaptive", "arma", "bias", "none"]
ModeRule = Literal["auto", "none", "idpc"]


class Batch(Section):
    """The tags that tell which batch is running, and its age."""

    id: Name | None = None
    """The tag that names the batch; empty or 0 means idle."""
    age: Name | None = None
    """The tag with the control system's own batch clock."""
    age_unit: Annotated[Duration, Field(gt=0)] = 1.0
    """What one count of `age` stands for."""

    @property
    def tags(self) -> list[str]:
        return [tag for tag in (self.id, self.age) if tag]

    @model_validator(mode="after")
    def _has_tag(self) -> Self:
        if not self.tags:
            raise ValueError("give 'id: TAG' or 'age: TAG', or leave 'batch' out for a continuous unit")
        return self


class Dynamics(Section):
    """What is known of how the quality responds to one input."""

    dead_time: Duration = 0.0
    """How long a change of this input takes to reach the sample point."""
    filter: Duration | None = None
    """The time constant of the response; with it, no other time scale is tried for this input."""


class SensorConfig(Section):
    """An entry under `sensors`."""

    inputs: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_INPUTS)]
    """Tags, or other sensors."""
    lab: Name
    """The tag of the lab results."""
    every: ScanInterval
    """The scan interval."""
    batch: Batch | None = None
    """The tags that tell of the batch; leave it out for a continuous unit."""
    model: ModelKind = "auto"
    """The kind of regression; auto blends several."""
    modes: ModeRule | tuple[Duration, ...] = "auto"
    """auto, none, idpc, or the batch ages between the modes."""
    correction: CorrectionKind = "auto"
    """How lab results correct the estimate; adaptive is ARMA, and updates the weights too."""
    quality: Literal["auto", "running", "final"] = "auto"
    """Whether to estimate the quality now, or at the end of the batch."""
    dynamics: dict[Name, Dynamics] = Field(default_factory=dict)
    """What is known of an input's response."""
    best_inputs: Annotated[int, Field(ge=1)] | None = None
    """Use only this many inputs, the first in the ROC ranking."""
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

    @property
    def tags(self) -> list[str]:
        """Everything that a scan reads."""
        return list(dict.fromkeys([*self.inputs, *(self.batch.tags if self.batch else ())]))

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
        if not self.batch and self.quality == "final":
            raise ConfigError("a final quality belongs to a batch; add 'batch', or remove 'quality'", "quality")
        if self.model == "rbf-wpls" and self.correction == "adaptive":
            raise ConfigError("rbf-wpls has no fixed weights for labs to update; use 'arma'", "correction")
        return self
