"""Trees of dataclasses and arrays as JSON and raw numbers, never a pickle.

`stored_names.py` says what each type and field is called on disk, and the type hints say how to read it back.
"""

import dataclasses
import json
import math
import struct
import types
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from estimand.store.migrations import FORMAT, migrate
from estimand.store.stored_names import STORED_TYPES, StoredType

T = TypeVar("T")
LENGTH = struct.Struct("<I")
KINDS = {"f": "<f8", "i": "<i8", "b": "|b1"}
MIN_TRIANGLE_ROWS = 32  # a symmetric matrix from this size on is stored as its lower triangle


class _Source(NamedTuple):
    """What is needed to read the data, besides them."""

    numbers: bytes | memoryview
    version: int

    def array(self, place: Any) -> np.ndarray:
        kind, shape = KINDS[place["array"]], place["shape"]
        if not place.get("symmetric"):
            return np.frombuffer(self.numbers, kind, math.prod(shape), place["at"]).reshape(shape).copy()
        triangle = np.frombuffer(self.numbers, kind, math.comb(shape[0] + 1, 2), place["at"])
        matrix, lower = np.empty(shape, kind), np.tri(shape[0], dtype=bool)
        matrix[lower] = matrix.T[lower] = triangle
        return matrix


Writer = Callable[[Any, bytearray], Any]
Reader = Callable[[Any, _Source], Any]


def encode(value: object) -> tuple[Any, bytes]:
    """Strict JSON data, and the arrays that it points into."""
    numbers = bytearray()
    return _encode(value, numbers), bytes(numbers)


def _encode(part: Any, numbers: bytearray) -> Any:
    kind: type = type(part)
    return _writer(kind)(part, numbers)


@cache
def _writer(kind: Any) -> Writer:
    if issubclass(kind, np.generic):
        return lambda part, numbers: _encode(part.item(), numbers)
    if issubclass(kind, float):
        return lambda part, _: part if math.isfinite(part) else str(part)
    if issubclass(kind, np.ndarray):
        return _write_array
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return partial(_write_object, STORED_TYPES[kind.__name__])
    if issubclass(kind, dict):
        return lambda part, numbers: {key: _encode(item, numbers) for key, item in part.items()}
    if issubclass(kind, tuple | list):
        return lambda part, numbers: [_encode(item, numbers) for item in part]
    return lambda part, _: part


def _write_array(array: np.ndarray, numbers: bytearray) -> dict[str, Any]:
    place = {"array": array.dtype.kind, "shape": array.shape, "at": len(numbers)}
    # Covariances are most of a correction, which is saved after every lab.
    if array.ndim == 2 and len(array) >= MIN_TRIANGLE_ROWS and np.array_equal(array, array.T):
        place["symmetric"], array = True, array[np.tri(len(array), dtype=bool)]
    numbers.extend(array.astype(KINDS[array.dtype.kind], copy=False).ravel().data)
    return place


def _write_object(stored: StoredType, part: object, numbers: bytearray) -> dict[str, Any]:
    fields = {name: _encode(getattr(part, attribute), numbers) for name, attribute in stored.fields.items()}
    return {"type": stored.name} | fields


def decode(kind: type[T], data: Any, numbers: bytes | memoryview, version: int = FORMAT) -> T:
    """Raises ValueError, TypeError or LookupError where the data are not of that kind."""
    if version > FORMAT:
        raise ValueError("a newer estimand wrote it")
    return cast(T, _reader(kind)(data, _Source(numbers, version)))


def pack(value: object) -> bytes:
    """`encode` in one piece, which says what format it has."""
    numbers = bytearray()
    text = json.dumps({"format": FORMAT, "content": _encode(value, numbers)}, separators=(",", ":")).encode()
    return b"".join((LENGTH.pack(len(text)), text, numbers))


def unpack(kind: type[T], packed: bytes) -> T:
    """Raises like `decode`."""
    if len(packed) < LENGTH.size:
        raise ValueError("it is cut short")
    end = LENGTH.size + LENGTH.unpack_from(packed)[0]
    data = json.loads(packed[LENGTH.size : end])
    if "format" not in data:  # format 1 did not say
        data = {"format": 1, "content": data}
    return decode(kind, data["content"], memoryview(packed)[end:], data["format"])


def _reader(hint: Any) -> Reader:
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return _union_reader(inner)
    if origin is np.ndarray:
        return lambda part, source: part if isinstance(part, np.ndarray) else source.array(part)
    if origin is dict:
        read_value = _reader(inner[1])
        return lambda part, source: {key: read_value(item, source) for key, item in part.items()}
    if origin is list or (origin is tuple and inner[-1] is ...):
        read_item = _reader(inner[0])
        return lambda part, source: origin([read_item(item, source) for item in part])
    if origin is tuple:
        readers = [*map(_reader, inner)]
        return lambda part, source: tuple([read(item, source) for read, item in zip(readers, part, strict=True)])
    if origin is Literal or hint is Any:
        return lambda part, _: part
    if hint in (float, int, bool, str) or issubclass(hint, Enum):
        return lambda part, _: hint(part)
    return partial(_read_object, hint)


def _union_reader(hints: tuple[Any, ...]) -> Reader:
    """It reads the type that the data name, or else the first."""
    first = _reader(hints[0])
    by_name = {stored.name: _reader(hint) for hint in hints if (stored := STORED_TYPES.get(hint.__name__))}

    def read(part: Any, source: _Source) -> Any:
        if part is None:
            return None
        return (by_name.get(part.get("type", ""), first) if by_name and isinstance(part, dict) else first)(part, source)

    return read


def _read_object(kind: type, part: Any, source: _Source) -> Any:
    if source.version < FORMAT:
        part = migrate(STORED_TYPES[kind.__name__].name, part, source.version, source.array)
    return kind(**{field: read(part[name], source) for name, field, read in _field_readers(kind)})


@cache
def _field_readers(kind: type) -> list[tuple[str, str, Reader]]:
    """Each with its stored name and its name in the code. To work through the hints takes far longer than to read."""
    hints = get_type_hints(kind)
    return [(name, field, _reader(hints[field])) for name, field in STORED_TYPES[kind.__name__].fields.items()]
