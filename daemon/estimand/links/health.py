"""The state of a link, as the metrics, `estimand status` and the log show it."""

import logging
from dataclasses import dataclass, field

from estimand.logs import RateLimitedLog


@dataclass
class LinkHealth:
    """A link's counters and faults. The methods record a fault and log it."""

    name: str
    """The connection's name in the config."""
    up: bool = False
    """Connected and subscribed."""
    fault: str = ""
    """Why it is down, in words for the engineer."""
    connects: int = 0
    samples: int = 0
    rejected: int = 0
    """Messages that could not be read."""
    refused: dict[str, str] = field(default_factory=dict)
    """For each sensor whose last write failed, why."""
    refusals: int = 0
    certificates: dict[str, float] = field(default_factory=dict)
    """When the "client" and the "server" certificate expire."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each tag that the server does not deliver, why."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What the engineer should know although the link works, by its kind, which is a label in the metrics."""
    peers: list[list[str]] = field(default_factory=list)
    """The host and the role of each other daemon that shows itself here with our outputs."""

    def __post_init__(self) -> None:
        self._log = RateLimitedLog(self.name)

    def log(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        self._log.log(kind, text, level)

    def reject(self, address: str, why: str, kind: str = "messages") -> None:
        """Count a message that could not be used."""
        self.rejected += 1
        self.log(kind, f"{address}: {why}")

    def mark_missing(self, tag: str, why: str) -> None:
        if self.missing.get(tag) != why:
            self.missing[tag] = why
            self.log("tags", f"{tag}: {why}")

    def warn(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        """An empty text ends the warning of this kind."""
        if not text:
            self.warnings.pop(kind, None)
        elif self.warnings.get(kind) != text:
            self.warnings[kind] = text
            self.log("warnings", text, level)

    def record_write(self, sensor: str, refusal: str) -> None:
        """`refusal` is empty for a write that succeeded."""
        if refusal:
            self.refusals += 1
            if self.refused.get(sensor) != refusal:
                self.refused[sensor] = refusal
                self.log("writes", f"cannot write {sensor}: {refusal}")
        elif self.refused.pop(sensor, None):
            self.log("writes", f"{sensor} is written again", logging.INFO)
