"""What a sensor's scan holds: the tags that it reads, and the formulas that it calculates from them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from graphlib import TopologicalSorter

from estimand.config.formula import Formula, parse_formula

# The columns of a sensor's own formulas. No tag has such a name.
BASE, RUNNING, CORRECT_WHEN = "(base)", "(running)", "(correct_when)"


@dataclass(frozen=True, eq=False)
class Signals:
    """The columns of a `Reading`: first the measured ones, then the calculated ones."""

    measured: tuple[str, ...]
    """Tags from the plant, and other sensors."""
    formulas: dict[str, Formula]
    """By column, each after those that it reads."""
    texts: tuple[str, ...]
    """The measured tags that hold text. Their columns hold only their health."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return (*self.measured, *self.formulas)

    def behind(self, *columns: str) -> list[str]:
        """These columns and all that they are calculated from, in the order of `columns`."""
        found = set(columns)
        for name in reversed(self.formulas):
            if name in found:
                found.update(self.formulas[name].names)
        return [name for name in self.columns if name in found]

    def formulas_behind(self, *columns: str) -> dict[str, str]:
        """The text of each formula that these columns need, by its column."""
        return {name: self.formulas[name].text for name in self.behind(*columns) if name in self.formulas}


@lru_cache(8192)
def signals_for(wanted: tuple[str, ...], formulas: tuple[tuple[str, str], ...], texts: frozenset[str]) -> Signals:
    """`formulas` has the name and text of each calculated tag that may be needed, and they have no cycle."""
    texts_by_name = dict(formulas)
    needed, parsed = dict.fromkeys(wanted), {}
    unread = list(wanted)
    while unread:
        name = unread.pop(0)
        if name in texts_by_name:
            parsed[name] = parse_formula(texts_by_name[name])
            unread += [operand for operand in parsed[name].names if operand not in needed]
            needed |= dict.fromkeys(parsed[name].names)
    order = TopologicalSorter({name: formula.names for name, formula in parsed.items()}).static_order()
    measured = tuple(name for name in needed if name not in parsed)
    in_order = {name: parsed[name] for name in order if name in parsed}
    return Signals(measured, in_order, tuple(name for name in measured if name in texts))
