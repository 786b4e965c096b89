"""An `advice` entry with `method: curve`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from estimand.config.advice_entry import AdviceEntry, AdviceSource
from estimand.config.fields import Bounds, ConfigError, Duration, Name, Number, ScanInterval, Section
from estimand.config.sensors import Batch

MAX_SLICES, MAX_INPUTS = 200, 100


class RateLimit(Section):
    """A greatest change in a given time."""

    change: Annotated[Number, Field(gt=0)]
    """The most that the curve may rise or fall, in the tag's units."""
    per: Annotated[Duration, Field(gt=0)]
    """The time in which it may do so."""


class CurveAdvice(AdviceEntry):
    """The keys of `method: curve`."""

    method: Literal["curve"]
    """Correct an operating curve by what past batches show."""
    curve: Name
    """The tag whose course over the batch is to be improved."""
    lab: Name
    """The tag of the final quality."""
    goal: Literal["maximise", "minimise"]
    """Which way the quality is better."""
    batch: Batch
    """The tags that tell of the batch."""
    every: ScanInterval
    """The interval at which the history is read."""
    inputs: Annotated[tuple[Name, ...], Field(max_length=MAX_INPUTS)] = ()
    """Other process tags; without a phase tag, the phases change where their correlations do."""
    slices: Annotated[int, Field(ge=2, le=MAX_SLICES)] = 40
    """The number of steps in the curve; with a phase tag, the phases share them."""
    bounds: Bounds | None = None
    """[low, high] for the new curve; 'none' leaves an end open."""
    rate_limit: RateLimit | None = None
    """How fast the new curve may move."""
    total: Literal["free", "fixed"] = "free"
    """fixed keeps the area under the curve, such as the total feed."""
    step: Literal["guarded", "paper"] = "guarded"
    """paper takes the published step, which can leave the data and lose much of the yield."""

    @property
    def source(self) -> AdviceSource:
        return AdviceSource(tuple(dict.fromkeys([self.curve, *self.inputs])), self.batch, self.every, (self.lab,))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for role, tag in (("the lab", self.lab), ("the batch id", self.batch.id), ("the phase", self.batch.phase)):
            if tag == self.curve:
                raise ConfigError(f"'{tag}' is {role}; name the tag to be improved", "curve")
            if tag in self.inputs:
                raise ConfigError(f"'{tag}' is {role}; remove it from the inputs", "inputs")
        return self
