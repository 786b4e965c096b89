"""Supplies the times that a lab result lacks, and says how far off a guessed sample time may be.

An undated result was sampled `lab_delay` before it was sent. If it states no report time either, it was sent when it
arrived, unless it has waited through an outage. Results that have waited are spread evenly over the outage, in the
order in which they came.
"""

from typing import NamedTuple

from estimand.engine.types import LabResult
from estimand.links.types import LabDelivery
from estimand.store.ledger import LAB_DELAY_ERROR, MAX_SKEW_SECONDS, LedgerRow, TimeSource

MIN_SPACING_SECONDS = 0.001  # a result is known by its sample time, so each needs one of its own


class Arrival(NamedTuple):
    """When a result reached its link, by the config's clock."""

    time: float
    latest_time: float
    """The latest time at which something can have happened."""


class DatedLab(NamedTuple):
    """A result that is ready for the ledger."""

    row: LedgerRow
    sent_at: float | None = None
    """When an undated result left its source, as stated or guessed."""


def date_lab(
    delivery: LabDelivery, connection: str, arrival: Arrival, lab_delay: float, last_sent_at: float | None
) -> DatedLab:
    """`last_sent_at` is that of the tag's last undated message."""
    message = delivery.message
    reported = arrival.time if message.reported is None else message.reported
    if message.sampled is not None:
        sampled, time_error, sent_at = message.sampled, 0.0, None
        time_source, stated_time = TimeSource.GIVEN, sampled
    else:
        if message.reported is None:
            sent_at, sent_error = _guess_sent_at(delivery, arrival.time, last_sent_at)
        else:
            sent_at, sent_error = message.reported, 0.0
        sampled, time_error = sent_at - lab_delay, sent_error + LAB_DELAY_ERROR * lab_delay
        time_source, stated_time = TimeSource.ASSUMED, reported
    if stated_time > arrival.latest_time + MAX_SKEW_SECONDS:
        # To wait for such a time would pair the result with the inputs of some other sample.
        time_source = TimeSource.FUTURE
    lab = LabResult(message.tag, round(sampled, 6), min(reported, arrival.latest_time), message.value, time_error)
    return DatedLab(LedgerRow(lab, connection, time_source), sent_at)


def _guess_sent_at(delivery: LabDelivery, arrived: float, last_sent_at: float | None) -> tuple[float, float]:
    """The time, and by how much it may be off."""
    outage_start = arrived if delivery.outage_start is None else min(delivery.outage_start, arrived)
    earliest = outage_start
    # One that is far ahead was dated by a wrong clock.
    if last_sent_at is not None and last_sent_at < arrived + MAX_SKEW_SECONDS:
        earliest = max(earliest, last_sent_at + MIN_SPACING_SECONDS)
    spacing = max(arrived - earliest, 0.0) / (delivery.followers + 2)
    return round(earliest + spacing, 3), (arrived - outage_start) / 2
