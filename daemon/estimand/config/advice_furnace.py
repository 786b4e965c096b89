"""An `advice` entry with `method: furnace`."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidatorFunctionWrapHandler, field_validator, model_validator

from estimand.config.advice_entry import AdviceEntry
from estimand.config.fields import Bounds, ConfigError, Duration

MAX_CHARGES = 200
MAX_CURRENT_KA = 300.0  # this and the other limits lie beyond any real furnace, to catch a wrong unit

Material = Literal["magnesite", "light-burned"]
ChargeTime = Annotated[Duration, Field(ge=1)]


class FurnaceAdvice(AdviceEntry):
    """The keys of `method: furnace`."""

    method: Literal["furnace"]
    """Work out a fused-magnesia furnace's current for each charge from its heat balance."""
    material: Material
    """Magnesite (MgCO3), or light-burned magnesia (MgO)."""
    charges: Annotated[
        tuple[Annotated[float, Field(ge=0.001, le=100)], ...], Field(min_length=1, max_length=MAX_CHARGES)
    ]
    """The tonnes of raw material in each charge, in order."""
    charge_time: ChargeTime | tuple[ChargeTime, ...]
    """The time to melt a charge: one for all, or one for each."""
    voltage: Annotated[float, Field(ge=10, le=2000)]
    """Between two electrodes, in V."""
    power_factor: Annotated[float, Field(gt=0, le=1)]
    """cos φ at the electrodes."""
    current: Bounds
    """[low, high] in kA: the least that holds the arc, and the rating."""
    diameter: Annotated[float, Field(gt=0, le=20)]
    """Of the melt, in m."""
    transformer: Annotated[float, Field(ge=10, le=1e6)] | None = None
    """Its rating in kVA, which also limits the current."""
    efficiency: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The share of the electric power that becomes heat in the furnace."""
    heat_loss: Annotated[float, Field(ge=0, le=1e5)] | None = None
    """Through the shell and the top, in kW; by default, what makes a furnace without preheat 64% efficient."""
    conductivity: Annotated[float, Field(ge=0, le=100)] = 1.5
    """Of the loose charge, in W/(m K)."""
    bulk_density: Annotated[float, Field(ge=100, le=3600)] = 1600.0
    """Of the loose charge, in kg/m3."""
    constant_current: Annotated[float, Field(gt=0, le=MAX_CURRENT_KA)] | None = None
    """The kA to compare with; by default, the least constant current that melts every charge in time."""

    @property
    def times(self) -> tuple[float, ...]:
        return self.charge_time if isinstance(self.charge_time, tuple) else (self.charge_time,) * len(self.charges)

    @property
    def kw_per_ka(self) -> float:
        return math.sqrt(3) * self.voltage * self.power_factor

    @property
    def ratings(self) -> tuple[float, float]:
        """The least and the greatest current."""
        low, high = self.current
        return max(low, 0.0), min(high, (self.transformer or math.inf) / (math.sqrt(3) * self.voltage))

    @field_validator("charge_time", mode="wrap")
    @classmethod
    def _one_or_each(cls, given: object, _: ValidatorFunctionWrapHandler) -> object:
        # Left to the union, a fault would be reported once for each of its forms.
        if isinstance(given, list | tuple):
            return TypeAdapter(tuple[ChargeTime, ...]).validate_python(given)
        return TypeAdapter(ChargeTime).validate_python(given)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.times) != len(self.charges):
            raise ConfigError(f"give one time for all, or one for each of the {len(self.charges)}", "charge_time")
        if not 0 < self.current[1] <= MAX_CURRENT_KA:
            raise ConfigError("write [low, high] in kA, such as [8, 16]", "current")
        low, high = self.ratings
        if high < low:
            raise ConfigError(f"this allows {high:.3g} kA, below the least current; give it in kVA", "transformer")
        return self
