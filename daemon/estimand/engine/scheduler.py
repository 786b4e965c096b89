"""All sensors of a config, and what the two clocks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from estimand.config.root import Config
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, LabResult, Sample


class Scheduler(ABC):
    """`now` is always the driver's wall time; the data clock makes no use of it."""

    def __init__(self, config: Config, sensors: Mapping[str, Sensor]) -> None:
        self.sensors = {name: sensors[name] for name in config.scan_order() if name in sensors}
        self.missed = dict.fromkeys(self.sensors, 0)
        """Scans that were not run because the driver came too late."""

    @abstractmethod
    def take(self, samples: Iterable[Sample], now: float) -> None: ...

    @abstractmethod
    def advance(self, now: float) -> Iterator[Scan]:
        """Run the scans that are due."""

    @abstractmethod
    def tick(self, now: float) -> list[Estimate]:
        """The estimates whose status has worsened since their scan."""

    @abstractmethod
    def time(self, now: float) -> float:
        """The time by this plant's clock."""

    @abstractmethod
    def take_over_from(self, old: Self) -> None:
        """Take over from the plant of an earlier config. A sensor in both goes on as if nothing had happened.

        A new sensor gets each tag's last sample, since a tag that does not change may never be sent again.
        """

    def runners_for(self, lab_tag: str) -> list[ModelRunner]:
        return [run for one in self.sensors.values() if one.settings.lab == lab_tag for run in one.runners.values()]

    def report(self, lab: LabResult) -> None:
        """Hand in a result before its sample time; it applies before the first scan at or after its report time."""
        for run in self.runners_for(lab.tag):
            run.labs.add(lab, None)
