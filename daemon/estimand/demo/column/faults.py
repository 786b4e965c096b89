"""What goes wrong while the column is served. The history has none of it."""

from estimand.demo.column.plant import STEPS_AN_HOUR, ColumnRow

PERIOD_HOURS = 96  # after which the same faults come again
TYPO = (20, 24)
STUCK_ANALYSER = (38, 46)
LOST_INPUT = (66, 69)
"""Each from one hour to another, counted from the start of the serving."""
TYPO_SIZE = 10.0  # °C: a wrong digit, which is still a possible result


class Faults:
    """Spoils the rows in their order."""

    def __init__(self) -> None:
        self.present = ""
        """What is wrong with the last row."""
        self._steps = 0
        self._stuck_at: float | str | None = None

    def spoil(self, row: ColumnRow) -> ColumnRow:
        hour = self._steps / STEPS_AN_HOUR % PERIOD_HOURS
        self._steps += 1
        self.present = ""
        if STUCK_ANALYSER[0] <= hour < STUCK_ANALYSER[1]:
            self.present = "the analyser is stuck"
            return row._replace(nodes=row.nodes | {"GC": self._stuck_at})
        self._stuck_at = row.nodes["GC"]
        if LOST_INPUT[0] <= hour < LOST_INPUT[1]:
            self.present = "the top temperature is lost"
            return row._replace(nodes=row.nodes | {"TI-101.PV": None})
        typed = [lab for lab in row.labs if TYPO[0] <= hour - (lab.reported - lab.sampled) / 3600 < TYPO[1]]
        if typed:
            self.present = "a lab result has a typo"
            return row._replace(labs=[lab._replace(value=(lab.value or 0) + TYPO_SIZE) for lab in typed])
        return row
