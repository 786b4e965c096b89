"""Fed-batch penicillin fermentation, after Birol, Ündey and Çinar, Comput. Chem. Eng. 26 (2002) 1553–1565.

Evaporation, dilution, death and the heat balance take the form of the authors' simulator, Pensim V2.0, which
differs from the printed one. Time is in hours. Every variable is an array with one element for each batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimand.demo.recipes import NOISE, Recipe
from estimand.models.basis import Array

MU_X, K_X, K_OX = 0.092, 0.15, 2e-2  # growth
MU_P, K_P, K_I, K_OP, HYDROLYSIS = 0.005, 2e-4, 0.10, 5e-4, 0.04  # production
K_1, K_2 = 1e-10, 7e-5  # inhibition by pH
K_G, E_G, K_D, E_D, R = 7e3, 5100.0, 1e33, 50000.0, 1.987  # growth and death by temperature
Y_XS, Y_PS, M_X = 0.45, 0.90, 0.014  # glucose yields and maintenance
Y_XO, Y_PO, M_O = 0.04, 0.20, 0.467  # the same for oxygen
FEED_GLUCOSE, SATURATION, EVAPORATION = 600.0, 1.16, 1e-4
CO2_GROWTH, CO2_MAINTENANCE, CO2_BASE = 0.143, 4e-7, 1e-4
HEAT_GROWTH, HEAT_MAINTENANCE, HEAT_CAPACITY, COOLANT_INLET = 60.0, 1.6783e-4, 1500.0, 290.0
PROTONS, MOLARITY, WATER = 1e-5, 3.0, 1e-14
PH, PH_GAP, TEMPERATURE = 5.0, 0.05, 298.0
FEED_BELOW = 0.3  # g/L of glucose

BATCH_HOURS = 400
CONTROL_STEP = 0.1
SUBSTEPS = 10


@dataclass(frozen=True)
class Log:
    """The simulator's variables over a set of batches."""

    ages: Array
    columns: dict[str, Array]
    """One row for each batch, one column for each age. A plant cannot see glucose, biomass or penicillin."""

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]


def ferment(recipes: Sequence[Recipe], hours: float = BATCH_HOURS, every: float = 1.0) -> Log:
    """Run the batches side by side, logging at ages 0, `every`, ... up to `hours`."""
    stride = round(every / CONTROL_STEP)
    if stride < 1 or not math.isclose(stride * CONTROL_STEP, every):
        raise ValueError(f"the logging interval must be a multiple of {CONTROL_STEP} h")
    ages: Array = (np.arange(round(hours / CONTROL_STEP) + 1, dtype=np.float64) * CONTROL_STEP).round(6)
    inputs = np.stack([recipe.inputs(ages) for recipe in recipes], axis=-1)
    vessels, rows = _Vessels(recipes), []
    for step in range(len(ages)):
        vessels.control(inputs[:, step])
        if step % stride == 0:
            rows.append(vessels.readings())
        vessels.advance()
    columns = {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}
    for name in NOISE:
        columns[name] += [recipe.noise(name, len(rows)) for recipe in recipes]
    return Log(ages[::stride], columns)


class _Loop:
    """A PID controller in velocity form, whose output is a flow."""

    def __init__(self, gain: float, integral: float, derivative: float, most: float, error: Array) -> None:
        self.gain, self.integral, self.derivative, self.most = gain, integral, derivative, most
        self.errors = error, error
        self.flow = np.zeros_like(error)

    def act(self, error: Array) -> None:
        last, before = self.errors
        change = error - last + CONTROL_STEP / self.integral * error
        change += self.derivative / CONTROL_STEP * (error - 2 * last + before)
        self.flow = np.minimum(np.maximum(self.flow + self.gain * change, 0), self.most)
        self.errors = error, last


class _Vessels:
    def __init__(self, recipes: Sequence[Recipe]) -> None:
        def each(name: str) -> Array:
            return np.array([getattr(recipe, name) for recipe in recipes], float)

        ones = np.ones(len(recipes))
        self.S, self.V, self.co2, self.H = each("glucose"), each("volume"), each("co2"), 10 ** -each("ph")
        self.C, self.X, self.P, self.Q, self.T = SATURATION * ones, 0.1 * ones, 0 * ones, 0 * ones, TEMPERATURE * ones
        self.mu_x, self.mu_p = MU_X * each("growth"), MU_P * each("production")
        self.feeding = self.S < FEED_BELOW
        self.base = _Loop(8e-4, 4.2, 0.2625, 0.1, PH - each("ph"))
        self.acid = _Loop(1e-4, 8.4, 0.125, 1e-5, each("ph") - PH)
        self.coolant = _Loop(70, 0.5, 0.01, math.inf, 0 * ones)

    def control(self, inputs: Array) -> None:
        self.aeration, self.power, self.feed, self.feed_temperature = inputs
        self.ph = -np.log10(self.H)
        self.base.act(PH - self.ph)
        self.acid.act(self.ph - PH)
        self.acid.flow *= self.ph > PH + PH_GAP  # so that the two loops do not fight at the set-point
        self.coolant.act(self.T - TEMPERATURE)

    def readings(self) -> dict[str, Array]:
        return {
            "aeration": self.aeration,
            "agitator_power": self.power,
            "feed": self.feed * self.feeding,
            "feed_temperature": self.feed_temperature,
            "oxygen": self.C,
            "volume": self.V,
            "co2": self.co2,
            "ph": self.ph,
            "temperature": self.T,
            "acid": self.acid.flow,
            "base": self.base.flow,
            "coolant": self.coolant.flow,
            "glucose": self.S,
            "biomass": self.X,
            "penicillin": self.P,
        }

    def advance(self) -> None:
        """One control step. Volume, pH and temperature move slowly, so the culture sees them as constant."""
        X, V, T, H, dt = self.X, self.V, self.T, self.H, CONTROL_STEP
        acid, base, coolant = self.acid.flow, self.base.flow, self.coolant.flow
        inflow = acid + base - EVAPORATION * V * np.expm1(5 * (T - 273) / 100)
        feed = self._grow(inflow)
        grown = self.X - X

        self.V = V + dt * (feed + inflow)
        self.co2 = self.co2 + CO2_GROWTH * grown + dt * (CO2_MAINTENANCE * X + CO2_BASE)
        self.Q = self.Q + V * (HEAT_GROWTH * grown + dt * HEAT_MAINTENANCE * X)
        transfer = 1000 * coolant / (coolant**0.4 + 0.5)
        warming = (self.Q - transfer * (T - COOLANT_INLET)) / (HEAT_CAPACITY * V)
        self.T = T + dt * (warming + feed / FEED_GLUCOSE * (self.feed_temperature - T))
        # The balance is on protons less hydroxide, which keeps H positive under an excess of base.
        excess = H - WATER / H + PROTONS * grown + dt * MOLARITY * (acid - base) / V
        self.H = (excess + np.sqrt(excess**2 + 4 * WATER)) / 2

    def _grow(self, inflow: Array) -> Array:
        """Step the culture; returns the mean feed. Glucose and oxygen are stiff, so their uptake is implicit."""
        S, C, X, P, V, T, H, dt = self.S, self.C, self.X, self.P, self.V, self.T, self.H, CONTROL_STEP / SUBSTEPS
        short = C < SATURATION / 2
        mu_x = self.mu_x / (1 + K_1 / H + H / K_2) * K_G * np.exp(-E_G / (R * T)) * C / (K_OX * short * X + C)
        mu_p = self.mu_p * C**3 / (K_OP * short * X + C**3)
        death = K_D * np.exp(-E_D / (R * T))
        aerating = 70 * np.sqrt(self.aeration) * (self.power / V) ** 0.4
        upkeep, swelling, full_dilution = M_X - death / Y_XS, inflow / V, self.feed / V
        fed = np.zeros_like(V)
        for _ in range(SUBSTEPS):
            self.feeding |= S < FEED_BELOW
            dilution = full_dilution * self.feeding
            growing, producing = mu_x / (K_X * X + S), mu_p / (K_P + S + S * S / K_I)  # each per g/L of glucose
            uptake = (growing / Y_XS + producing / Y_PS) * X + dilution + swelling
            S = np.maximum(S + dt * (FEED_GLUCOSE * dilution - upkeep * X), 0) / (1 + dt * uptake)
            mu, mu_pp = growing * S - death, producing * S
            demand = (mu / Y_XO + mu_pp / Y_PO + M_O) * X
            C = np.maximum((C + dt * (aerating * SATURATION - demand)) / (1 + dt * (aerating + dilution)), 1e-6)
            P = P + dt * (mu_pp * X - (HYDROLYSIS + dilution) * P)
            X = X * (1 + dt * (mu - dilution))
            fed += dilution
        self.S, self.C, self.X, self.P = S, C, X, P
        return fed * V / SUBSTEPS
