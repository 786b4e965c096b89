"""Trees of dataclasses and arrays as JSON and raw numbers, never a pickle.

The type hints are the format: to rename, add or remove a stored field is to make a new format version.
"""

import dataclasses
import json
import math
import struct
import types
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

T = TypeVar("T")
LENGTH = struct.Struct("<I")
KINDS = {"f": "<f8", "i": "<i8", "b": "|b1"}


def encode(value: object) -> tuple[Any, bytes]:
    """Strict JSON data, and the arrays that it points into."""
    numbers = bytearray()
    return _encode(value, numbers), bytes(numbers)


def _encode(part: Any, numbers: bytearray) -> Any:
    if isinstance(part, np.generic):
        part = part.item()
    if isinstance(part, float):
        return part if math.isfinite(part) else str(part)
    if isinstance(part, np.ndarray):
        at = len(numbers)
        numbers.extend(part.astype(KINDS[part.dtype.kind], copy=False).tobytes())
        return {"array": part.dtype.kind, "shape": part.shape, "at": at}
    if dataclasses.is_dataclass(part) or hasattr(part, "_fields"):
        kind: type = type(part)
        return {"type": kind.__name__} | {name: _encode(getattr(part, name), numbers) for name in _fields(kind)}
    if isinstance(part, dict):
        return {key: _encode(item, numbers) for key, item in part.items()}
    return [_encode(item, numbers) for item in part] if isinstance(part, tuple | list) else part


def decode(kind: type[T], data: Any, numbers: bytes) -> T:
    """Raises ValueError, TypeError or LookupError where the data are not of that kind."""
    return cast(T, _decode(kind, data, numbers))


def _decode(hint: Any, part: Any, numbers: bytes) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        named = [one for one in inner if isinstance(part, dict) and part.get("type") == one.__name__]
        return None if part is None else _decode((named or inner)[0], part, numbers)
    if origin is np.ndarray:
        flat = np.frombuffer(numbers, KINDS[part["array"]], math.prod(part["shape"]), part["at"])
        return flat.reshape(part["shape"]).copy()
    if origin is dict:
        return {key: _decode(inner[1], item, numbers) for key, item in part.items()}
    if origin in (tuple, list):
        hints = inner[:1] * len(part) if origin is list or inner[-1] is ... else inner
        return origin(_decode(one, item, numbers) for one, item in zip(hints, part, strict=True))
    if origin is Literal:
        return part
    if hint in (float, int, bool, str) or issubclass(hint, Enum):
        return hint(part)
    return hint(**{name: _decode(one, part[name], numbers) for name, one in _fields(hint).items()})


def pack(value: object) -> bytes:
    numbers = bytearray()
    text = json.dumps(_encode(value, numbers), separators=(",", ":")).encode()
    return b"".join((LENGTH.pack(len(text)), text, numbers))


def unpack(kind: type[T], packed: bytes) -> T:
    end = LENGTH.size + LENGTH.unpack_from(packed)[0]
    return decode(kind, json.loads(packed[LENGTH.size : end]), packed[end:])


@cache
def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
