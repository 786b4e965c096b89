"""One metric's part of the page.

prometheus-client takes 10 µs to write a series, nearly all of it for the name and the labels. Those never change, so it
writes them once, and after that only the value.
"""

from collections.abc import Iterable
from io import BytesIO

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

Labels = tuple[str, ...]
Point = tuple[str, Labels, float | None]
"""A metric, the values of its labels, and its value; None leaves the series out."""


class Family(Collector):
    """A metric whose name ends in _total is a counter, and any other a gauge."""

    def __init__(self, name: str, description: str, label_names: Labels) -> None:
        self._name = f"estimand_{name}"
        self._description = description
        self._label_names = label_names
        self._lines: list[bytes] = []
        self._points: list[Point] = []
        """These two have an entry for each series of the last page."""
        self._new_labels: list[Labels] = []
        self._heading = self._text = generate_latest(self)

    def render(self, points: list[Point]) -> bytes:
        if points == self._points:
            return self._text
        labels = [point[1] for point in points]
        if labels != [point[1] for point in self._points]:
            self._rearrange(labels)
        for at, (point, old) in enumerate(zip(points, self._points, strict=True)):
            if point != old:
                series = self._lines[at].rpartition(b" ")[0]
                value = floatToGoString(point[2])  # type: ignore[no-untyped-call]
                self._lines[at] = b"%b %b\n" % (series, value.encode())
        self._points, self._text = points, b"".join([self._heading, *self._lines])
        return self._text

    def _rearrange(self, labels: list[Labels]) -> None:
        """Series have come or gone. A new one starts at zero."""
        known = {point[1]: (point, line) for point, line in zip(self._points, self._lines, strict=True)}
        self._new_labels = [own for own in labels if own not in known]
        new_lines = BytesIO(generate_latest(self).removeprefix(self._heading))  # its lines end only at \n
        for own, line in zip(self._new_labels, new_lines, strict=True):
            known[own] = (self._name, own, 0.0), line
        self._points, self._lines = [known[own][0] for own in labels], [known[own][1] for own in labels]

    def collect(self) -> Iterable[Metric]:
        kind = CounterMetricFamily if self._name.endswith("_total") else GaugeMetricFamily
        family = kind(self._name, self._description, labels=self._label_names)
        for labels in self._new_labels:
            family.add_metric(labels, 0.0)
        return [family]
