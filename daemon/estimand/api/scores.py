"""What a fit and a replay both say of a sensor: its verdict, and its errors on labs that it had not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimand.config.root import Config
from estimand.history.labs import LabFile
from estimand.offline.batch_table import BatchRow
from estimand.offline.scorecard import Scorecard
from estimand.times import format_duration, to_datetime


@dataclass(frozen=True)
class Scores:
    """Errors in the lab's units, each lab scored before it was used. Without labs, they are NaN."""

    labs: int
    rmse: float
    last_lab_rmse: float
    """Of holding the last lab result."""
    linear_rmse: float
    """Of PLS with a bias update."""
    r2: float
    coverage: float
    """The share of labs inside the 90% interval."""


class ScoredSensor:
    """One sensor's part in a fit or a replay."""

    def __init__(self, name: str, model_id: str | None, verdict: list[str], scorecard: Scorecard) -> None:
        self.name = name
        self.model_id = model_id
        """None for a model that is not saved."""
        self.verdict = verdict
        """The sentences that the command prints."""
        self._scorecard = scorecard

    @property
    def scores(self) -> Scores:
        card = self._scorecard
        if not len(card):
            return Scores(0, math.nan, math.nan, math.nan, math.nan, math.nan)
        rmse, last_lab_rmse, linear_rmse = map(card.rmse, (card.value, card.last_lab, card.linear))
        return Scores(len(card), rmse, last_lab_rmse, linear_rmse, card.r2, card.coverage)

    def scored_labs(self) -> pd.DataFrame:
        """Each lab behind the scores, beside the estimate and the two baselines."""
        card = self._scorecard
        sampled = pd.DatetimeIndex([to_datetime(time) for time in card.sampled.tolist()], tz="UTC")
        numbers = {name: getattr(card, name) for name in ("lab", "value", "lower", "upper", "last_lab", "linear")}
        return pd.DataFrame({"sampled": sampled, **numbers}).sort_values("sampled", ignore_index=True)

    def __repr__(self) -> str:
        title = f"{self.name}: model {self.model_id}" if self.model_id else f"{self.name}: model not saved"
        return "\n  ".join([title, *self.verdict])


def batches_frame(batches: Sequence[BatchRow]) -> pd.DataFrame:
    """The report's table of batches. Where a batch had no alarm, `first_alarm` is NaT and `deviating` is empty."""
    alarms = [batch.alarm for batch in batches]
    return pd.DataFrame(
        {
            "batch": pd.array([batch.id for batch in batches], "str"),
            "grade": pd.array([batch.grade for batch in batches], "str"),
            "start": _times([batch.start for batch in batches]),
            "max_deviation": np.array([batch.max_deviation for batch in batches]),
            "alarm_share": np.array([batch.alarm_share for batch in batches]),
            "first_alarm": _times([alarm.time if alarm else None for alarm in alarms]),
            "phase": pd.array([alarm.phase if alarm else "" for alarm in alarms], "str"),
            "deviating": pd.array(["; ".join(alarm.tags) if alarm else "" for alarm in alarms], "str"),
        }
    )


def _times(times: Sequence[float | None]) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(
        [None if time is None else to_datetime(time) for time in times], dtype="datetime64[us, UTC]"
    )


def delay_lines(config: Config, labs: LabFile, sensor: str) -> list[str]:
    """The end of a verdict that rests on assumed report times."""
    tag = config.sensors[sensor].lab
    if not tag or tag not in labs.assumed_delay:
        return []
    delay = format_duration(config.tag(tag).lab_delay)
    return [f"The labs have no 'reported' time, so the tag's lab_delay of {delay} was assumed."]
