"""A step of learning in words."""

import numpy as np

from estimand.advice.learning.gain import MIN_ODDS, power_of_test
from estimand.advice.learning.step import LearningStep
from estimand.advice.learning.tables import LearningTables
from estimand.advice.learning.trust import rms
from estimand.advice.power import TOO_FEW
from estimand.config.advice_learning import LearningAdvice
from estimand.report.page import number
from estimand.report.summary import Rating

OBSTACLES = {
    "limits": "Within the inputs' bounds and rate limits, the model expects an error of about {} to remain.",
    "data": "The model expects an error of about {} to remain: past batches show no move of the inputs that lowers it. "
    "Vary the slices independently, or add an input.",
    "failures": "Moves towards the target have failed repeatedly, as at a peak or a ceiling; an error of {} remains.",
}


def verdict(settings: LearningAdvice, tables: LearningTables, step: LearningStep) -> tuple[Rating, list[str]]:
    name, last, response = settings.target.name, tables.ids[-1], step.response
    error, left = rms(tables.target - tables.outputs[-1]), rms(tables.target - step.expected)
    if settings.target.lab:
        result, wanted = number(tables.outputs[-1, 0], 4), number(tables.target[0], 4)
        lines = [f"Batch {last}, the last of {len(tables.ids)}, ended with {name} at {result}; the target is {wanted}."]
        outlook = f"The model expects {number(step.expected[0], 4)} of the next"
    else:
        lines = [f"In batch {last}, the last of {len(tables.ids)}, {name} missed its target by {number(error)} (RMS)."]
        outlook = f"The model expects the next to miss by {number(np.hypot(left, response.scatter), 2)}"
    changed = not np.allclose(step.inputs, tables.inputs[-1], rtol=1e-9, atol=0)
    hold = "Keep to the limits" if changed else "No change"
    match step.action:
        case "move":
            rating = Rating("good", "Move towards the target")
            lines.append(f"{outlook}; a batch scatters by about {number(response.scatter, 2)}.")
        case "on target":
            rating = Rating("good", f"{hold}: on target")
            lines.append(f"The lasting error is within a batch's scatter, about {number(response.scatter, 2)}.")
        case "no effect":
            finding, reasons = _no_effect(name, tables, step)
            rating = Rating("none", f"{hold}: {finding}")
            lines += reasons
        case "go back":
            rating = Rating("fair", f"Go back to the inputs of batch {tables.ids[step.kept[-1]]}")
            lines.append("The last move should have helped, and clearly did not. The next try will be shorter.")
        case "stuck":
            rating = Rating("poor", f"{hold}: the target is out of reach")
            if not step.obstacle:
                lines.append("No step helps within the limits and the range that 'explore' allows.")
    if step.obstacle:
        lines.append(OBSTACLES[step.obstacle].format(number(step.least_error, 2)))
        if step.action == "move":
            rating = Rating("fair", "Move closer; the target is out of reach")
    if changed and step.action not in ("move", "go back"):
        lines.append(f"Batch {last} broke the bounds or the rate limit; the advice changes it only to keep them.")
    seen = tables.inputs[step.kept]
    margin = 1e-9 * np.abs(step.inputs)
    if beyond := int(np.sum((step.inputs < seen.min(axis=0) - margin) | (step.inputs > seen.max(axis=0) + margin))):
        where = f" in {beyond} of {step.inputs.size} slices" if step.inputs.size > 1 else ""
        lines.append(f"The advice lies beyond the range of past batches{where}.")
    return rating, lines


def _no_effect(name: str, tables: LearningTables, step: LearningStep) -> tuple[str, list[str]]:
    """Finding no effect means little where the test could not have found one."""
    inputs = tables.inputs[step.kept]
    if np.allclose(inputs, inputs[-1], rtol=1e-9, atol=0):
        return "the inputs never varied", ["No batch shows what a change would do. Vary them from batch to batch."]
    power = power_of_test(inputs, tables.outputs.shape[1])
    return TOO_FEW if power.too_few else f"the inputs show no effect on {name}", [
        f"The odds for an effect are {number(step.response.odds, 2)} to 1, and a move takes {MIN_ODDS:.0f} to 1.",
        power.sentence(name),
        "Vary the inputs more from batch to batch, lower 'slices', or add batches.",
    ]
