"""From a query's row to a result. Drivers give numbers and times in many types, and LIMS keep both as text."""

from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal

from estimand.config.files import Files
from estimand.links.values import as_result, as_time
from estimand.store.polled_labs import PolledLab
from estimand.times import to_datetime


def is_empty(cell: object) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def read_row(tag: str, row: tuple[object, object, object], zone: tzinfo | None, files: Files) -> PolledLab | None:
    """None for a row that is left out on purpose. Raises ValueError if its times cannot be read."""
    sampled_cell, reported_cell, value_cell = row
    if is_empty(sampled_cell):
        if is_empty(value_cell):  # a sample that is planned
            return None
        raise ValueError("it has no sample time")
    # A report in a repeated hour is taken as the later one, which never lets a result arrive early.
    reported = None if is_empty(reported_cell) else _instants(reported_cell, zone, files.date_order)[1]
    sampled, second = _instants(sampled_cell, zone, files.date_order)
    if sampled != second and not (reported is not None and sampled <= reported < second):
        if files.repeated_hour is None:
            raise ValueError(f"that time came twice in {zone}; set 'files.repeated_hour' to first, second or leave-out")
        if files.repeated_hour == "leave-out":
            return None
        sampled = sampled if files.repeated_hour == "first" else second
    return PolledLab(tag, sampled, reported, read_value(value_cell, files.below_limit, files.decimal))


def read_value(cell: object, below_limit: str, decimal: str | None) -> float | None:
    return as_result(float(cell) if isinstance(cell, Decimal) else cell, below_limit, decimal)


def _instants(cell: object, zone: tzinfo | None, date_order: str | None) -> tuple[float, float]:
    """The first and the last instant that it can mean. They differ only in the hour that repeats as clocks go back."""
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    else:
        cell = float(cell) if isinstance(cell, Decimal) else cell
        try:
            instant = round(as_time(cell, zone, date_order), 6)
            return instant, instant
        except ValueError:
            # If it can be read in UTC, the fault lies with the zone.
            moment = to_datetime(as_time(cell, UTC, date_order)).replace(tzinfo=None)
    if moment.tzinfo is None:
        if zone is None:
            raise ValueError("the time has no UTC offset; set 'timezone' in the config to the database's zone")
        moment = moment.replace(tzinfo=zone)
        first, last = moment.timestamp(), moment.replace(fold=1).timestamp()
    else:
        first = last = moment.timestamp()
    if first > last:
        raise ValueError(f"clocks in {zone} skipped that time; check 'timezone'")
    if first <= 0:
        raise ValueError("the time is before 1970")
    return round(first, 6), round(last, 6)
