"""Columns of time stamps, whose order of day and month the whole sheet decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, Floats, Integers, Mask, by_shape
from estimand.history.notes import Notes, Origin, quoted
from estimand.notation.printed_stamps import respelled
from estimand.notation.stamps import EPOCH, ORDERS, StampFields, day_number, stamp_form, states
from estimand.times import MICROSECONDS

DAY = 86_400 * MICROSECONDS


@dataclass(frozen=True)
class Stamps:
    """A column's time stamps, before the sheet's order of day and month is known."""

    dates: Integers
    """Places in a Calendar; -1 where the cell is no stamp."""
    micros: Integers
    """Since midnight, less the offset."""
    local: Mask
    """True where there is no offset."""

    def __getitem__(self, rows: Mask | Integers) -> "Stamps":
        return Stamps(self.dates[rows], self.micros[rows], self.local[rows])

    def rough_times(self) -> Floats:
        """Good for the steps between the stamps of one day."""
        return self.dates * (DAY / MICROSECONDS) + self.micros / MICROSECONDS


@dataclass(frozen=True)
class _Date:
    days: dict[str, int]
    """Days since the epoch, under each order that makes it a date."""
    mark: str
    """What parts its fields, if its form leaves their order open."""
    line: int
    text: str


class Calendar:
    """Gathers a sheet's dates, since the order of day and month may show only in its last row."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._places: dict[tuple[str, str, int], int] = {}
        self._dates: list[_Date] = []

    def read(self, cells: Cells, lines: Integers) -> Stamps:
        codes, texts = pd.factorize(cells)
        first = np.empty(len(texts), dtype=lines.dtype)
        first[codes[::-1]] = lines[::-1]
        stamps = Stamps(np.full(len(texts), -1, np.int32), np.zeros(len(texts), np.int64), np.ones(len(texts), bool))
        for shape, rows, alike in _by_usual_shape(texts):
            if not (form := stamp_form(shape)):
                continue
            order, fields = form[0], StampFields(form[1], alike.tolist())
            stamps.micros[rows], valid = fields.micros(order)
            stamps.local[rows] = not states(shape, "zone")
            mark = fields.text("mark")
            orders = order or fields.possible_orders()
            keys, examples, which = np.unique(fields.date(order), return_index=True, return_inverse=True)
            found = zip(keys.tolist(), first[rows[examples]].tolist(), alike[examples], strict=True)
            places = np.array([self._place(orders, mark, *example) for example in found])
            stamps.dates[rows] = np.where(valid, places[which], -1)
        return stamps[codes]

    def _place(self, orders: str, mark: str, key: int, line: int, text: str) -> int:
        if (orders, mark, key) not in self._places:
            days = {order: day for order in orders.split() if (day := day_number(order, key)) is not None}
            self._places[orders, mark, key] = len(self._dates) if days else -1
            if days:
                self._dates.append(_Date(days if mark else dict.fromkeys(ORDERS, days[orders]), mark, line, text))
        return self._places[orders, mark, key]

    def midnights(self, setting: str | None, notes: Notes) -> Integers:
        """The start of each date in microseconds, under the one order that fits them all."""
        order = self._order(setting)
        if setting and order != setting and any(entry.mark for entry in self._dates):
            notes.add(self._origin, f"its dates fit {order}, not 'files.date_order: {setting}', and are read so")
        self._refuse_half_converted()
        return np.array([entry.days[order] * DAY for entry in self._dates], dtype=np.int64)

    def _order(self, setting: str | None) -> str:
        dates = sorted((entry for entry in self._dates if entry.mark), key=lambda entry: entry.line)
        orders, deciding_date = list(ORDERS), ""
        for entry in dates:
            if not (left := [order for order in orders if order in entry.days]):
                raise self._error(
                    entry, f"has day and month in another order than {deciding_date}; write all dates one way"
                )
            if left != orders:
                orders, deciding_date = left, f"{quoted(entry.text)} in {self._origin.line(entry.line)}"
        if setting in orders or not dates:
            return setting or orders[0]
        span = {order: np.ptp([entry.days[order] for entry in dates]) for order in orders}
        if span.get("ymd", 0) > min(span.values()):
            orders.remove("ymd")  # days that are mistaken for years spread a file over decades
        if "dmy" in orders and "mdy" in orders and all(entry.mark == "." for entry in dates):
            orders.remove("mdy")  # no country writes the month first with dots
        for entry in dates:
            if len({entry.days[order] for order in orders}) > 1:
                readings = (f"{np.datetime64(entry.days[order], 'D')} ({order})" for order in orders)
                fix = f"set 'files.date_order' in the config to {' or '.join(orders)}"
                raise self._error(entry, f"could be {' or '.join(readings)}, and no date in the file tells; {fix}")
        return orders[0]

    def _refuse_half_converted(self) -> None:
        # A spreadsheet in another locale swaps day and month where it can, and leaves the other dates as text.
        text = [entry for entry in self._dates if entry.mark]
        others = [entry for entry in self._dates if not entry.mark]
        swappable = all(date.fromordinal(EPOCH.toordinal() + entry.days["ymd"]).day <= 12 for entry in others)
        if text and others and swappable and not any({"dmy", "mdy"} <= entry.days.keys() for entry in text):
            cause = f"is written unlike {quoted(others[0].text)}, whose day and month a spreadsheet may have swapped"
            raise self._error(text[0], f"{cause}; check them, and write all dates one way")

    def _error(self, entry: _Date, message: str) -> InputError:
        return InputError(f"{self._origin.at(entry.line)}: {quoted(entry.text)} {message}")


def _by_usual_shape(texts: Cells) -> Iterator[tuple[str, Integers, Cells]]:
    for shape, rows, alike in by_shape(texts):
        if stamp_form(shape):
            yield shape, rows, alike
        else:
            for usual, own, cells in by_shape(np.array([respelled(text) for text in alike], dtype=object)):
                yield usual, rows[own], cells
