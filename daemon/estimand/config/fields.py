"""The value types of the config. Every scalar arrives as text and is converted here."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationInfo,
    WithJsonSchema,
)

from estimand.times import parse_duration

Place = tuple[str | int, ...]
MAX_NAME = 200


class Section(BaseModel):
    """A mapping in the config. It is frozen, refuses unknown keys, and its docstrings describe the keys in editors."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class ConfigError(ValueError):
    """A fault that a section finds in one of its parts; `place` leads from the section to that part's line."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place: Place = place


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < bounds[1]:
        raise ValueError("write [low, high], with low below high")
    return bounds


def _scan_interval(every: float) -> float:
    if not 0.01 <= every <= 31 * 86400:
        raise ValueError("the scan interval must be between 10ms and 31d")
    return every


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("a name cannot hold tabs, line breaks or other control characters")
    return name


def _open_ends(bounds: object) -> object:
    if isinstance(bounds, list) and len(bounds) > 2:
        raise ValueError("write [low, high]; a comma parts the two, so write decimals with a point and 1000 as such")
    if isinstance(bounds, list) and len(bounds) == 2:
        ends = zip(bounds, (-math.inf, math.inf), strict=True)
        return [end if bound in (None, "none") else bound for bound, end in ends]
    return bounds


_DURATION = r"^[0-9]+(\.[0-9]+)? ?([mM]?[sS]|[mM][iI][nN]|[hH]|[dD])$"
_BOUND = {"type": ["number", "string", "null"], "pattern": r"^(none|[-+]?(inf|[0-9_.]+([eE][-+]?[0-9]+)?))$"}

Duration = Annotated[
    float,
    BeforeValidator(lambda text: parse_duration(str(text))),
    WithJsonSchema({"type": "string", "pattern": _DURATION}),
]
ScanInterval = Annotated[Duration, AfterValidator(_scan_interval)]
PositiveDuration = Annotated[
    float,
    BeforeValidator(lambda text: math.inf if text == "never" else parse_duration(str(text))),
    Field(gt=0),
    WithJsonSchema({"type": "string", "pattern": f"{_DURATION}|^never$"}),
]
Bounds = Annotated[
    tuple[float, float],
    BeforeValidator(_open_ends),
    AfterValidator(_ordered),
    WithJsonSchema({"type": "array", "items": _BOUND, "minItems": 2, "maxItems": 2}),
]
Number = FiniteFloat
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME), AfterValidator(_printable)]
File = Annotated[Path, AfterValidator(beside_config)]
