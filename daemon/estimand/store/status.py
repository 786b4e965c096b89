"""What the daemon says about itself. The metrics page shows it, and the record keeps it for `estimand status`."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum

from estimand.config.root import Config

# What the daemon does with a model.
LIVE = "live"
SHADOW = "shadow"
CATCHING_UP = "catching up"


class Role(StrEnum):
    """Whether a daemon writes its outputs."""

    ACTIVE = "active"
    STANDBY = "standby"
    LISTENING = "listening"
    """It has yet to find out whether another daemon does."""
    DRY_RUN = "dry_run"


@dataclass(frozen=True)
class LinkStatus:
    """A link's health at one time. The field names are stored."""

    up: bool
    fault: str
    """Why it is down."""
    connects: int
    samples: int
    rejected: int
    """Messages that could not be read."""
    refusals: int
    """Writes that the server refused."""
    refused: dict[str, str]
    """For each sensor whose last write failed, why."""
    certificates: dict[str, float]
    """When the "client" and the "server" certificate expire."""
    missing: dict[str, str]
    """For each tag that the server does not deliver, why."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What the engineer should know although the link works, by its kind."""
    peers: list[list[str]] = field(default_factory=list)
    """The host and the role of each other daemon that shows itself there with our outputs."""


@dataclass(frozen=True)
class DaemonStatus:
    """The daemon's health at one time. The field names are stored; one that an earlier release lacked has a default."""

    time: float
    """By the machine's clock."""
    running: bool
    """False in the last status of a daemon that stopped in good order."""
    config: str
    """The fingerprint of the config in force."""
    reload_fault: str
    """Why the last reload was refused; empty if it was not."""
    links: dict[str, LinkStatus]
    models: dict[str, dict[str, str]]
    """By sensor and model id: LIVE, SHADOW, CATCHING_UP, or why the model cannot run."""
    model_faults: dict[str, str]
    """For each sensor whose promoted model is not live, why."""
    disk_faults: dict[str, str]
    """For each disk job that failed last time, why."""
    config_loaded_at: float | None = None
    ticks: int = 0
    clock_steps: int = 0
    labs_waiting: int = 0
    lab_messages: dict[str, dict[str, int]] = field(default_factory=dict)
    """Counted by tag, and by what the ledger did with them."""
    record_healthy: bool = True
    record_bytes: int = 0
    oldest_scan: float | None = None
    unwritten_scans: int = 0
    dropped_scans: int = 0
    active: bool = True
    """Whether this daemon is the one that writes the outputs. False while it stands by, or has yet to find out."""
    role: str = Role.ACTIVE

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> "DaemonStatus":
        fields = json.loads(text)
        fields["links"] = {name: LinkStatus(**link) for name, link in fields["links"].items()}
        return cls(**fields)


def fingerprint(config: Config) -> str:
    """Tells one config from another, here and in the audit trail."""
    # A path reads differently from each working directory, so only its name counts.
    text = json.dumps(config.model_dump(), default=lambda value: getattr(value, "name", None) or str(value))
    return hashlib.sha256(text.encode()).hexdigest()[:12]
