"""From a furnace's schedule to its rows, verdict and page."""

from functools import partial

from markupsafe import Markup

from estimand.advice.contract import Advice, AdviceRow
from estimand.advice.furnace.charts import schedule_chart
from estimand.advice.furnace.schedule import Charge, EnergySchedule, plan
from estimand.config.advice_furnace import FurnaceAdvice
from estimand.report.page import number, percent, render
from estimand.report.summary import Rating
from estimand.times import format_duration
from estimand.words import listed

MAX_LISTED_CHARGES = 8


def advise_furnace(settings: FurnaceAdvice) -> Advice:
    schedule = plan(settings)
    rows = [
        AdviceRow("current_kA", charge.start, charge.end, schedule.constant_current, charge.current, _balance(charge))
        for charge in schedule.charges
    ]
    return Advice(*_verdict(settings, schedule), rows, partial(_draw, settings, schedule))


def _balance(charge: Charge) -> dict[str, float]:
    return {
        "charge_t": charge.tonnes,
        "mgo_t": charge.need.product,
        "heating_kwh": charge.need.heating,
        "decomposition_kwh": charge.need.decomposition,
        "melting_kwh": charge.need.melting,
        "heat_loss_kwh": charge.heat_loss,
        "electrical_loss_kwh": charge.electrical_loss,
        "preheat_kwh": charge.preheat,
        "electricity_kwh": charge.electricity,
    }


def _verdict(settings: FurnaceAdvice, schedule: EnergySchedule) -> tuple[Rating, list[str]]:
    charges, product = schedule.charges, schedule.product
    currents = [charge.current for charge in charges]
    preheat = sum(charge.preheat for charge in charges) / settings.efficiency / product
    lines = [
        f"{number(sum(settings.charges))} t of raw material give {number(product)} t of MgO in "
        f"{format_duration(charges[-1].end)}, at {number(min(currents))} to {number(max(currents))} kA.",
        f"That takes {schedule.electricity / product:.0f} kWh a tonne of MgO, against "
        f"{schedule.constant_electricity / product:.0f} at a constant {number(schedule.constant_current)} kA. "
        f"The preheat is worth {preheat:.0f}.",
    ]
    warnings = []
    for end, sign, rating in (("greatest", 1, settings.ratings[1]), ("least", -1, settings.ratings[0])):
        if held := [index for index, one in enumerate(charges, 1) if sign * (one.time - one.planned) > 0]:
            shift = format_duration(sum(abs(charges[index - 1].time - charges[index - 1].planned) for index in held))
            warnings.append(
                f"The {end} current, {number(rating)} kA, holds {_listed(held)}: "
                f"{shift} {'longer' if sign > 0 else 'shorter'} than planned in all."
            )
    if short := [index for index, current in enumerate(currents, 1) if current > schedule.constant_current]:
        warnings.append(f"By this balance, the constant current does not melt {_listed(short)} in time.")
    lines += [*warnings, "These figures are calculated. No real furnace has checked the model."]
    if schedule.saving < 0.5:
        return Rating("none", "No saving against a constant current"), lines
    share = percent(schedule.saving * product / schedule.constant_electricity, 1)
    return Rating("fair" if warnings else "good", f"Saves {schedule.saving:.0f} kWh a tonne ({share})"), lines


def _listed(charges: list[int]) -> str:
    numbers = listed([str(charge) for charge in charges], MAX_LISTED_CHARGES)
    return f"{'charge' if len(charges) == 1 else 'charges'} {numbers}"


def _draw(settings: FurnaceAdvice, schedule: EnergySchedule) -> Markup:
    balances = [_balance(charge) for charge in schedule.charges]
    chart = schedule_chart(schedule, settings.ratings)
    return render("advice_furnace.html", settings=settings, schedule=schedule, balances=balances, chart=chart)
