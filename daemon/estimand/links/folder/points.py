"""Notices that a folder's files give one tag the results of several sample points, though each file has only one."""

from collections.abc import Iterable

from estimand.links.readings import SamplePoint
from estimand.words import printable

MAX_LISTED_POINTS = 8
ADVICE = "the files have it for several sample points; in the config, name it one of"


def mixed_tags(points: Iterable[SamplePoint]) -> dict[str, str]:
    """By tag, what to mend."""
    by_column: dict[tuple[str, str], dict[str, str]] = {}
    for tag, column, name in sorted(set(points)):
        by_column.setdefault((tag, column), {}).setdefault(name.casefold(), printable(f"'{name}/{tag}'"))
    return {
        tag: f"{ADVICE} {', '.join([*names.values()][:MAX_LISTED_POINTS])}"
        for (tag, _), names in by_column.items()
        if len(names) > 1
    }
