"""One metric's part of the page. prometheus-client takes 10 µs a series, so it writes only those that have changed."""

from collections.abc import Iterable
from io import BytesIO

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

Point = tuple[str, tuple[str, ...], float | None]
"""A metric, the values of its labels, and its value; None leaves the series out."""


class Family(Collector):
    """A metric whose name ends in _total is a counter, and any other a gauge."""

    def __init__(self, name: str, description: str, label_names: tuple[str, ...]) -> None:
        self._name = f"estimand_{name}"
        self._description = description
        self._label_names = label_names
        self._new_points: list[Point] = []
        self._points: list[Point] = []
        self._lines: dict[Point, bytes] = {}
        self._heading = self._text = generate_latest(self)

    def render(self, points: list[Point]) -> bytes:
        if points != self._points:
            self._new_points = [point for point in points if point not in self._lines]
            new_lines = BytesIO(generate_latest(self).removeprefix(self._heading))  # its lines end only at \n
            self._lines.update(zip(self._new_points, new_lines, strict=True))
            self._points, self._lines = points, {point: self._lines[point] for point in points}
            self._text = b"".join([self._heading, *self._lines.values()])
        return self._text

    def collect(self) -> Iterable[Metric]:
        kind = CounterMetricFamily if self._name.endswith("_total") else GaugeMetricFamily
        family = kind(self._name, self._description, labels=self._label_names)
        for _, labels, value in self._new_points:
            assert value is not None
            family.add_metric(labels, value)
        return [family]
