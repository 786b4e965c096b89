"""The heat that it takes to make molten MgO. The data are those of the NIST-JANAF tables (Chase, 1998)."""

from typing import NamedTuple

from estimand.config.advice_furnace import Material

AMBIENT, MELTING_POINT = 298.15, 3105.0  # K
MGO, MGCO3 = 40.304, 84.314  # g/mol
FUSION = 77.823  # kJ/mol
DECOMPOSITION = -601.241 - 393.522 + 1111.689  # kJ/mol at 298 K: the heats of formation of MgO, CO₂ and MgCO₃
OFF_GAS = 33.397  # kJ/mol: CO₂ from 298 K to 1000 K, at which it is taken to leave
SHOMATE = 47.25995, 5.681621, -0.872665, 0.104300, -1.053955  # solid MgO


class HeatDemand(NamedTuple):
    """Of one charge: the tonnes of MgO that it gives, and kWh."""

    product: float
    heating: float
    decomposition: float
    """With the heat that the CO₂ carries off."""
    melting: float

    @property
    def total(self) -> float:
        return self.heating + self.decomposition + self.melting


def enthalpy(kelvin: float) -> float:
    """Of solid MgO, in kJ/mol above that at 298 K."""
    a, b, c, d, e = SHOMATE
    hot, cold = (a * t + b * t**2 / 2 + c * t**3 / 3 + d * t**4 / 4 - e / t for t in (kelvin / 1000, AMBIENT / 1000))
    return hot - cold


def need(material: Material, tonnes: float) -> HeatDemand:
    """By Hess's law the path is free: decompose cold, then heat the products."""
    carbonate = material == "magnesite"
    moles = tonnes * 1e6 / (MGCO3 if carbonate else MGO)
    heats = enthalpy(MELTING_POINT), DECOMPOSITION + OFF_GAS if carbonate else 0.0, FUSION
    return HeatDemand(moles * MGO / 1e6, *(moles * heat / 3600 for heat in heats))
