"""When each sensor scans.

The driver, which is the daemon, hands samples to `take`, runs the scans that are due with `advance`, and calls
`tick` about once a second, so that a lost input shows before the next scan. Sensors scan upstream first, and each
estimate becomes a sample for the sensors that read it.

There is a scheduler for each setting of `clock`: `wall_clock.py` and `data_clock.py`. Whatever differs between the two
is a method here, so a driver never asks which one it has. A replay needs no scheduler: `offline/from_history.py`
makes the same scans from a whole history at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, Self

from estimand.config.root import Config
from estimand.engine.clock_skew import ClockSkew
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, LabResult, Sample, Status


class Scheduler(ABC):
    """All the sensors of a config. `now` is always the time by the machine's clock."""

    waits_for_labs: ClassVar[bool]
    """Whether the driver must hand in a lab result before it runs the scans of samples that arrived after it."""

    def __init__(self, config: Config, sensors: Mapping[str, Sensor]) -> None:
        self.sensors = {name: sensors[name] for name in config.scan_order() if name in sensors}
        self._sensors_by_lab: dict[str | None, list[Sensor]] = {}
        for sensor in self.sensors.values():
            self._sensors_by_lab.setdefault(sensor.settings.lab, []).append(sensor)
        self.missed = dict.fromkeys(self.sensors, 0)
        """Scans that were not run because the driver came too late."""

    @abstractmethod
    def take(self, samples: Iterable[Sample], now: float) -> bool:
        """Says whether the samples may have made a scan due."""

    @abstractmethod
    def advance(self, now: float) -> Iterator[Scan]:
        """Run the scans that are due."""

    def tick(self, now: float) -> list[Estimate]:
        """The estimates whose status has changed since their scan, as inputs were lost or came back."""
        changed = []
        for sensor in self.sensors.values():
            if estimate := self._recheck(sensor, now):
                self._feed_downstream(estimate)
                changed.append(estimate)
        return changed

    @abstractmethod
    def next_wakeup(self) -> float:
        """When a scan falls due if no sample comes, by the machine's clock; infinity for never."""

    @abstractmethod
    def time(self, now: float) -> float:
        """The time by this scheduler's clock; 0 while it is unknown."""

    @abstractmethod
    def time_of(self, sensor: Sensor, now: float) -> float:
        """How far that sensor has got, by this scheduler's clock."""

    @abstractmethod
    def latest_time(self, now: float) -> float:
        """The latest time at which something can have happened; a later stamp is wrong."""

    @abstractmethod
    def latency(self, scan: Scan, now: float) -> float | None:
        """How long after its time a scan is done; None where scans keep no timetable."""

    @abstractmethod
    def on_clock_step(self, step: float, now: float) -> bool:
        """The machine's clock has been set on by `step`, to `now`. Says whether that has changed the sensors."""

    def skews(self) -> dict[str, ClockSkew]:
        """What is known of the sources' clocks, by `Config.source_of`."""
        return {}

    def restore_skews(self, skews: Mapping[str, ClockSkew]) -> None:  # noqa: B027  # only the wall clock has any
        """Go on from the `skews` of an earlier run."""

    def warnings(self) -> list[str]:
        """What has gone wrong with the samples' stamps since the last call, for the log."""
        return []

    @abstractmethod
    def take_over_from(self, old: Self) -> None:
        """Take over from the scheduler of an earlier config. A sensor in both goes on as if nothing had happened.

        A new sensor gets each tag's last sample, since a tag that does not change may never be sent again.
        """

    def runners_for(self, lab_tag: str) -> list[ModelRunner]:
        """Every model, live or shadow, that learns from this lab tag."""
        return [runner for sensor in self._sensors_by_lab.get(lab_tag, ()) for runner in sensor.runners.values()]

    def report(self, lab: LabResult) -> None:
        """Hand in a result before its sample time; it applies before the first scan at or after its report time."""
        for runner in self.runners_for(lab.tag):
            runner.labs.add(lab, None)

    @abstractmethod
    def _recheck(self, sensor: Sensor, now: float) -> Estimate | None:
        """The sensor's estimate, if its status has changed between scans."""

    @abstractmethod
    def _route(self, tag: str, value: float | None, time: float, report_by_exception: bool, uncertain: bool) -> None:
        """Give a sample to each sensor that reads the tag."""

    def _feed_downstream(self, estimate: Estimate) -> None:
        """An estimate stands until the next one, so it never goes stale."""
        uncertain = estimate.status is Status.UNCERTAIN
        self._route(estimate.sensor, estimate.value, estimate.time, report_by_exception=True, uncertain=uncertain)
