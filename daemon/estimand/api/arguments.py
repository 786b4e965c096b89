"""The config, times and names that the API's functions take."""

import os
from collections.abc import Iterable, Mapping
from datetime import date, tzinfo
from pathlib import Path
from typing import Any

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.errors import ArgumentError, InputError, suggestion
from estimand.times import parse_time

PathLike = str | os.PathLike[str]
ConfigLike = PathLike | Mapping[str, Any] | Config
TimeLike = str | date
"""ISO 8601 text, a datetime or a pandas Timestamp. Without an offset, the config's `timezone` applies."""
Names = str | Iterable[str] | None


def as_config(config: ConfigLike, *, sensors: bool = True) -> Config:
    """Without `sensors`, a config of advice alone will do."""
    if isinstance(config, Config):
        return config
    if isinstance(config, str | os.PathLike):
        return load_config(Path(config).expanduser(), sensors=sensors)
    if isinstance(config, Mapping):
        return load_config(config, sensors=sensors)
    raise ArgumentError(f"`config` takes a path or a dict, not {type(config).__name__}")


def as_time(argument: str, time: TimeLike, zone: tzinfo | None) -> float:
    try:
        return parse_time(_time_text(time), zone)
    except ValueError as error:
        raise ArgumentError(f"`{argument}`: {error}") from None


def as_event_time(argument: str, time: TimeLike, zone: tzinfo | None) -> float:
    """For the time of an event, where a date alone would pass for midnight."""
    text = _time_text(time)
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        return as_time(argument, text, zone)
    raise ArgumentError(f"`{argument}`: '{text}' has no time of day; write it like {day}T14:30")


def chosen_names(wanted: Names, known: Iterable[str], kind: str = "sensor") -> list[str]:
    """The wanted names, each once; all that the config has if none is given."""
    known = list(known)
    if wanted is None:
        return known
    names = [wanted] if isinstance(wanted, str) else [str(name) for name in wanted]
    for name in names:
        if name not in known:
            raise InputError(f"the config has no {kind} '{name}'; {suggestion(name, known)}")
    return list(dict.fromkeys(names)) or known


def _time_text(time: TimeLike) -> str:
    return time.isoformat() if isinstance(time, date) else str(time)
