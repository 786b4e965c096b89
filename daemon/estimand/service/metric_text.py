"""Prometheus's text format. prometheus-client takes 10 µs a series, and 1,000 sensors have 65,000."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

PREFIX = "estimand_"
ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

Point = tuple[str, tuple[str, ...], float | None]
"""A metric, the values of its labels, and its value; None leaves the series out."""
Lines = list[tuple[str, str]]
"""Some series, each with its metric and its line."""


class TextFormat:
    """Writes the series of these metrics. One whose name ends in _total is a counter, and any other a gauge."""

    def __init__(self, help_texts: Mapping[tuple[str, ...], Mapping[str, str]]) -> None:
        """`help_texts` has each metric's, grouped by the names of its labels."""
        self._label_names = {name: names for names, group in help_texts.items() for name in group}
        self._headings = {name: _heading(name, text) for group in help_texts.values() for name, text in group.items()}

    def lines(self, points: Iterable[Point]) -> Lines:
        return [
            (name, f"{PREFIX}{name}{_label_text(self._label_names[name], labels)} {float(value)!r}\n")
            for name, labels, value in points
            if value is not None
        ]

    def page(self, parts: Iterable[Lines]) -> bytes:
        """The format demands that all series of a metric stand together."""
        by_metric = {name: [heading] for name, heading in self._headings.items()}
        for lines in parts:
            for name, line in lines:
                by_metric[name].append(line)
        return "".join(map("".join, by_metric.values())).encode()


def _heading(name: str, help_text: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {PREFIX}{name} {help_text}\n# TYPE {PREFIX}{name} {kind}\n"


@lru_cache(1 << 14)
def _label_text(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    pairs = [f'{name}="{value.translate(ESCAPES)}"' for name, value in sorted(zip(names, values, strict=True))]
    return f"{{{','.join(pairs)}}}" if pairs else ""
