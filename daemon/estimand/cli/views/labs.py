"""The table of `estimand lab list`."""

import math
from collections.abc import Iterator

from estimand.config.root import Config
from estimand.engine.correction_state import LabOutcome
from estimand.store.analyser_results import AnalyserResults
from estimand.store.ledger import TimeSource
from estimand.store.model_store import ModelStore
from estimand.store.state import State
from estimand.times import format_duration, format_time

HEADINGS = ("SENSOR", "SAMPLED", "REPORTED", "VALUE", "EXPECTED", "VERDICT", "FROM", "")


def lab_rows(config: Config, state: State, sensor: str, count: int) -> Iterator[tuple[str, ...]]:
    """The sensor's last results, with what its live model made of each."""
    settings = config.sensors[sensor]
    entries = state.ledger.entries(settings.lab, count) if settings.lab else []
    model_id = ModelStore(config, sensor).live_id()
    outcomes: dict[float, LabOutcome] = {}
    if entries and model_id:
        outcomes = {one.lab.sampled: one for one in state.verdicts.outcomes(sensor, model_id, entries[0].lab.sampled)}
    for lab, who, time_source in entries:
        outcome = outcomes.get(lab.sampled)
        verdict: str
        if outcome:
            verdict = outcome.verdict
        elif lab.value is None:
            verdict = "withdrawn"
        else:
            verdict = "future" if time_source is TimeSource.FUTURE else "waiting"
        yield (
            sensor,
            format_time(lab.sampled),
            format_time(round(lab.reported)),
            "-" if lab.value is None else f"{lab.value:.10g}",
            _expected(outcome, settings.limits),
            verdict,
            who,
            _assumed(lab.time_error) if time_source is TimeSource.ASSUMED else "",
        )


def analyser_rows(config: Config, results: AnalyserResults, sensor: str, count: int) -> Iterator[tuple[str, ...]]:
    """The last results that the sensor's live model has had from its analyser."""
    model_id = ModelStore(config, sensor).live_id()
    for outcome in results.outcomes(sensor, model_id, count) if model_id else ():
        tag, sampled, reported, value, _ = outcome.lab
        times, expected = (
            (format_time(round(time)) for time in (sampled, reported)),
            _expected(outcome, config.sensors[sensor].limits),
        )
        yield sensor, *times, f"{value:.6g}", expected, outcome.verdict, tag, "analyser"


def _assumed(time_error: float) -> str:
    remark = "sample time assumed from lab_delay"
    return f"{remark}, to about {format_duration(time_error)}" if time_error else remark


def _expected(outcome: LabOutcome | None, limits: tuple[float, float] | None) -> str:
    if not outcome or not outcome.expected:
        return ""
    low, high = limits or (-math.inf, math.inf)
    value, lower, upper = (min(max(number, low), high) for number in outcome.expected)
    return f"{value:.4g} ({lower:.4g} to {upper:.4g})"
