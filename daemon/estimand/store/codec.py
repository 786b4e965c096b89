"""Trees of dataclasses and arrays as JSON and raw numbers, never a pickle.

`stored_names.py` says what each type and field is called on disk, and the type hints say how to read it back.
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

from estimand.store.migrations import FORMAT, migrate
from estimand.store.stored_names import STORED_TYPES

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
        stored = STORED_TYPES[type(part).__name__]
        fields = {name: _encode(getattr(part, attribute), numbers) for name, attribute in stored.fields.items()}
        return {"type": stored.name} | fields
    if isinstance(part, dict):
        return {key: _encode(item, numbers) for key, item in part.items()}
    return [_encode(item, numbers) for item in part] if isinstance(part, tuple | list) else part


def decode(kind: type[T], data: Any, numbers: bytes, version: int = FORMAT) -> T:
    """Raises ValueError, TypeError or LookupError where the data are not of that kind."""
    if version > FORMAT:
        raise ValueError("a newer estimand wrote it")
    return cast(T, _Decoder(numbers, version).decode(kind, data))


def pack(value: object) -> bytes:
    """`encode` in one piece, which says what format it has."""
    data, numbers = encode(value)
    text = json.dumps({"format": FORMAT, "content": data}, separators=(",", ":")).encode()
    return b"".join((LENGTH.pack(len(text)), text, numbers))


def unpack(kind: type[T], packed: bytes) -> T:
    """Raises like `decode`."""
    if len(packed) < LENGTH.size:
        raise ValueError("it is cut short")
    end = LENGTH.size + LENGTH.unpack_from(packed)[0]
    data = json.loads(packed[LENGTH.size : end])
    if "format" not in data:  # format 1 did not say
        data = {"format": 1, "content": data}
    return decode(kind, data["content"], packed[end:], data["format"])


class _Decoder:
    def __init__(self, numbers: bytes, version: int) -> None:
        self._numbers = numbers
        self._version = version

    def decode(self, hint: Any, part: Any) -> Any:
        origin, inner = get_origin(hint), get_args(hint)
        if origin in (Union, types.UnionType):
            return None if part is None else self.decode(_alternative(inner, part), part)
        if origin is np.ndarray:
            return part if isinstance(part, np.ndarray) else self._array(part)
        if origin is dict:
            return {key: self.decode(inner[1], item) for key, item in part.items()}
        if origin in (tuple, list):
            each = inner[:1] * len(part) if origin is list or inner[-1] is ... else inner
            return origin(self.decode(one, item) for one, item in zip(each, part, strict=True))
        if origin is Literal or hint is Any:
            return part
        if hint in (float, int, bool, str) or issubclass(hint, Enum):
            return hint(part)
        stored, hints = STORED_TYPES[hint.__name__], _field_hints(hint)
        part = migrate(stored.name, part, self._version, self._array)
        return hint(**{field: self.decode(hints[field], part[name]) for name, field in stored.fields.items()})

    def _array(self, place: Any) -> np.ndarray:
        flat = np.frombuffer(self._numbers, KINDS[place["array"]], math.prod(place["shape"]), place["at"])
        return flat.reshape(place["shape"]).copy()


def _alternative(hints: tuple[Any, ...], part: Any) -> Any:
    """Of a union's types, the one that `part` names; or else the first."""
    if isinstance(part, dict):
        for hint in hints:
            stored = STORED_TYPES.get(hint.__name__)
            if stored and stored.name == part.get("type"):
                return hint
    return hints[0]


@cache
def _field_hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
