"""The checks of sensors that share a `pool`."""

from collections.abc import Mapping

from estimand.config.fields import ConfigError
from estimand.config.sensors import SensorConfig


def check_pools(sensors: Mapping[str, SensorConfig]) -> None:
    firsts: dict[str, str] = {}
    for name, sensor in sensors.items():
        if not sensor.pool:
            continue
        for key in ("analyser", "best_inputs"):
            if getattr(sensor, key):
                raise ConfigError(f"a sensor in a pool cannot have '{key}'; remove one of them", "sensors", name, key)
        for tag in set(sensor.tags).intersection(sensors):
            message = f"a sensor in a pool cannot read another sensor, and this one reads '{tag}'"
            raise ConfigError(message, "sensors", name, "pool")
        first = firsts.setdefault(sensor.pool, name)
        own, theirs = _shape(sensor), _shape(sensors[first])
        for what in (what for what in own if own[what] != theirs[what]):
            message = f"'{name}' and '{first}' share one model, but differ in {what}; make them agree"
            raise ConfigError(message, "sensors", name, "pool")


def _shape(sensor: SensorConfig) -> dict[str, object]:
    """All that shapes its model, with the inputs by position."""
    shape: dict[str, object] = {"the number of their inputs": len(sensor.inputs)}
    for key in ("every", "model", "modes", "correction", "quality", "scale"):
        shape[f"'{key}'"] = getattr(sensor, key)
    for key in ("batch", "phase", "grade", "base"):
        shape[f"whether they have '{key}'"] = bool(getattr(sensor, key))
    for key in ("gains", "dynamics"):
        shape[f"the '{key}' of inputs at the same place"] = [getattr(sensor, key).get(tag) for tag in sensor.inputs]
    return shape
