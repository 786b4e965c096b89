"""Each charge's heat balance, and the current that meets it. Energies are in kWh, currents in kA, times in s."""

import math
from dataclasses import dataclass
from functools import partial

from scipy.optimize import brentq

from estimand.advice.furnace.chemistry import AMBIENT, MELTING_POINT, MGO, HeatDemand, enthalpy, need
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.errors import InputError

HOUR = 3600.0
USUAL_EFFICIENCY = 0.64  # a full-scale furnace measured 62.2% and 65.5% (Energies 15(1), 214, 2022)


@dataclass(frozen=True)
class Charge:
    """One charge's time, current and heat balance."""

    tonnes: float
    start: float
    time: float
    planned: float
    """The time asked for; `time` differs where a rating holds the current."""
    current: float
    need: HeatDemand
    preheat: float
    heat_loss: float
    electricity: float
    electrical_loss: float

    @property
    def end(self) -> float:
        return self.start + self.time

    @property
    def power(self) -> float:
        return self.electricity * HOUR / self.time

    @property
    def heat(self) -> float:
        """The kW that the charge takes up, from the arc and from the melt below."""
        return self.need.total * HOUR / self.time


@dataclass(frozen=True)
class EnergySchedule:
    """A batch's charges, beside running it at a constant current."""

    charges: list[Charge]
    heat_loss: float
    """In kW."""
    constant_current: float
    constant_electricity: float
    """At that current, over the same time."""

    @property
    def product(self) -> float:
        return sum(charge.need.product for charge in self.charges)

    @property
    def electricity(self) -> float:
        return sum(charge.electricity for charge in self.charges)

    @property
    def saving(self) -> float:
        """In kWh per tonne of MgO."""
        return (self.constant_electricity - self.electricity) / self.product


def plan(furnace: FurnaceAdvice) -> EnergySchedule:
    needs = [need(furnace.material, tonnes) for tonnes in furnace.charges]
    useful = sum(one.total for one in needs) * HOUR / sum(furnace.times)
    loss = (
        useful * max(furnace.efficiency / USUAL_EFFICIENCY - 1, 0) if furnace.heat_loss is None else furnace.heat_loss
    )
    if (most := furnace.efficiency * furnace.kw_per_ka * furnace.ratings[1]) <= loss:
        raise InputError(
            f"at {furnace.ratings[1]:.3g} kA the furnace gets {most:.0f} kW of heat and loses {loss:.0f} kW, so "
            "nothing melts; check 'charges' (tonnes), 'charge_time', 'heat_loss' and the ratings"
        )
    charges: list[Charge] = []
    latent = 0.0  # what the melt can give before it has all frozen
    for tonnes, planned, wanted in zip(furnace.charges, furnace.times, needs, strict=True):
        preheat = partial(_preheat, furnace, min(latent, wanted.heating))
        current, time = _set_point(furnace, wanted.total, loss, preheat, planned)
        electricity, start = furnace.kw_per_ka * current * time / HOUR, charges[-1].end if charges else 0.0
        flows = preheat(time), loss * time / HOUR, electricity, (1 - furnace.efficiency) * electricity
        charges.append(Charge(tonnes, start, time, planned, current, wanted, *flows))
        latent += wanted.melting - preheat(time)
    constant = furnace.constant_current or max(charge.current for charge in charges)
    return EnergySchedule(charges, loss, constant, furnace.kw_per_ka * constant * charges[-1].end / HOUR)


def _preheat(furnace: FurnaceAdvice, most: float, time: float) -> float:
    """Conduction into a deep, cold bed from a face at the melting point: 2 A ΔT √(k ρ c t / π)."""
    rise, area = MELTING_POINT - AMBIENT, math.pi * furnace.diameter**2 / 4
    capacity = enthalpy(MELTING_POINT) * 1e6 / MGO / rise  # J/(kg K)
    joules = 2 * area * rise * math.sqrt(furnace.conductivity * furnace.bulk_density * capacity * time / math.pi)
    return min(joules / 1000 / HOUR, most)


def _set_point(
    furnace: FurnaceAdvice, wanted: float, loss: float, preheat: partial[float], planned: float
) -> tuple[float, float]:
    """I = Q / (√3 U cos φ η Δt). Where the ratings forbid that current, the time gives way."""
    heat_per_ka, (low, high) = furnace.efficiency * furnace.kw_per_ka, furnace.ratings
    free = ((wanted - preheat(planned)) * HOUR / planned + loss) / heat_per_ka
    if low <= free <= high:
        return free, planned
    current = min(max(free, low), high)
    net = (heat_per_ka * current - loss) / HOUR
    return current, float(brentq(lambda time: net * time + preheat(time) - wanted, 0, 2 * wanted / net))
