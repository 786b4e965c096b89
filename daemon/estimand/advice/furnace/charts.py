"""The figure of a furnace's schedule."""

import numpy as np
from matplotlib.figure import Figure

from estimand.advice.furnace.schedule import HOUR, EnergySchedule
from estimand.advice.phase_marks import age_axis
from estimand.report.figures import AMBER, BAND, BLUE, FAINT, GREEN, GREY, RED, canvas, chart


@chart
def schedule_chart(schedule: EnergySchedule, ratings: tuple[float, float]) -> Figure:
    figure, charges = canvas(5.0), schedule.charges
    top, bottom = figure.subplots(2, sharex=True)
    edges = age_axis(bottom, np.array([0.0, *(charge.end for charge in charges)]), aligned=False)
    currents = [charge.current for charge in charges]
    top.stairs(currents, edges, baseline=None, color=BLUE, linewidth=2, label="Set-point", zorder=3)
    top.axhline(schedule.constant_current, color=GREY, linestyle="--", label="Constant current")
    top.hlines(ratings, 0, edges[-1], color=RED, linestyle=":", label="Ratings")
    top.set_ylabel("Current (kA)")

    to_kw, below = np.array([HOUR / charge.time for charge in charges]), np.zeros(len(charges))
    for name, colour, energies in (
        ("Heating", BLUE, [charge.need.heating for charge in charges]),
        ("Decomposition", BAND, [charge.need.decomposition for charge in charges]),
        ("Melting", AMBER, [charge.need.melting for charge in charges]),
        ("Losses", FAINT, [charge.heat_loss + charge.electrical_loss for charge in charges]),
    ):
        if any(energies):
            bottom.bar(edges[:-1], energies * to_kw, np.diff(edges), below, align="edge", color=colour, label=name)
            below = below + energies * to_kw
    preheat = [-charge.preheat for charge in charges] * to_kw
    bottom.bar(edges[:-1], preheat, np.diff(edges), align="edge", color=GREEN, label="Preheat")
    for bar in bottom.patches:
        bar.set(edgecolor="white", linewidth=0.6)
    bottom.set_ylabel("Mean power (kW)")
    for axes in (top, bottom):
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, borderaxespad=0)
    return figure
