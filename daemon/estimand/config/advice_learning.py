"""An `advice` entry with `method: learning`."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from estimand.config.advice_curve import MAX_SLICES, RateLimit
from estimand.config.advice_entry import AdviceEntry, AdviceSource
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.config.fields import Bounds, ConfigError, Duration, File, Name, Number, ScanInterval, Section
from estimand.config.sensors import Batch
from estimand.errors import suggestion

USUAL_SLICES = 10
MAX_UNKNOWNS = 200  # inputs times slices


class AdjustableInput(Section):
    """The limits of an input that the advice may change."""

    bounds: Bounds | None = None
    """[low, high] for this input; 'none' leaves an end open."""
    step: Annotated[Number, Field(gt=0)] | None = None
    """The most that any slice may differ from the last batch's, in the tag's units."""
    rate_limit: RateLimit | None = None
    """How fast this input may move within the batch."""


class LearningTarget(Section):
    """A final quality or a trajectory that the batch is to reach."""

    lab: Name | None = None
    """The tag of a final quality that is to reach 'value'."""
    tag: Name | None = None
    """A process tag that is to follow 'value', 'points', 'file' or 'schedule'."""
    value: Number | None = None
    """The final quality, or a level for the whole batch."""
    points: Annotated[tuple[tuple[Duration, Number], ...], Field(min_length=2)] | None = None
    """[batch age, value] pairs from 0s on, joined by straight lines."""
    file: File | None = None
    """A historian export of one model batch, from its start to its end, with this tag."""
    schedule: Name | None = None
    """The name of an entry with 'method: furnace'."""
    follow: Literal["current", "power", "heat"] | None = None
    """What the tag measures of that schedule: kA, electric kW, or the kW that the charge takes up."""

    @property
    def name(self) -> str:
        return str(self.lab or self.tag)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        forms = [key for key in ("value", "points", "file", "schedule") if getattr(self, key) is not None]
        if (self.lab is None) == (self.tag is None):
            raise ValueError("give either 'lab' for a final quality or 'tag' for a trajectory")
        if self.lab and forms != ["value"]:
            raise ValueError("a final quality takes a 'value' alone")
        if len(forms) != 1:
            raise ValueError("give one of 'value', 'points', 'file' and 'schedule'")
        if (self.schedule is None) != (self.follow is None):
            raise ValueError("'schedule' and 'follow' go together; follow current, power or heat")
        if self.points and (self.points[0][0] or any(b[0] <= a[0] for a, b in pairwise(self.points))):
            raise ConfigError("give rising batch ages from 0s, such as [[0s, 20], [2h, 80]]", "points")
        return self


class LearningAdvice(AdviceEntry):
    """The keys of `method: learning`."""

    method: Literal["learning"]
    """Bring a quality or a trajectory to its target, batch by batch."""
    inputs: Annotated[dict[Name, AdjustableInput], Field(min_length=1)]
    """The tags that can be set, each with its limits, or {} for none."""
    target: LearningTarget
    """What the batch is to reach."""
    batch: Batch
    """The tags that tell of the batch."""
    every: ScanInterval
    """The interval at which the history is read."""
    slices: Annotated[int, Field(ge=1, le=MAX_SLICES)] | None = None
    """The number of equal steps in each input; by default 10, or one for each charge of a schedule."""
    explore: Annotated[float, Field(ge=0, le=1)] = 0.25
    """How far an input may go beyond the past batches, as a share of their range."""

    @property
    def phase(self) -> str | None:
        """The tag by which the batches are aligned. A target that is given by batch age rules that out."""
        return None if self.target.points or self.target.schedule else self.batch.phase

    @property
    def source(self) -> AdviceSource:
        batch = self.batch.model_copy(update={"phase": self.phase})
        if self.target.lab:
            return AdviceSource(tuple(self.inputs), batch, self.every, (self.target.lab,))
        return AdviceSource((*self.inputs, self.target.name), batch, self.every)

    @property
    def files(self) -> list[Path]:
        return [self.target.file] if self.target.file else []

    def check_schedule(self, entries: Mapping[str, AdviceEntry], *place: str) -> None:
        furnaces = [name for name, entry in entries.items() if isinstance(entry, FurnaceAdvice)]
        if (name := self.target.schedule) and name not in furnaces:
            message = f"no entry '{name}' has 'method: furnace'; {suggestion(name, furnaces)}"
            raise ConfigError(message, *place, "target", "schedule")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        batch_roles = ("the batch id", self.batch.id), ("the phase", self.batch.phase)
        for role, tag in (*batch_roles, ("the target", self.target.name)):
            if tag in self.inputs:
                raise ConfigError(f"'{tag}' is {role}; remove it from the inputs", "inputs", str(tag))
        for role, tag in batch_roles:
            if tag == self.target.name:
                raise ConfigError(f"'{tag}' is {role}; name what is to reach the target", "target")
        return self
