"""A temporary file, in which the rows of a dense history wait until their tag is merged and thinned."""

import io
import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any, TypeVar

from estimand.errors import InputError
from estimand.history.labels import LabelCodes

MAX_MEMORY_BYTES = 16 << 20  # so much stays in memory, and a small history needs no disk

T = TypeVar("T")
Held = Callable[[], T]
"""Gives a value back, from memory or from a spool."""


def in_memory(value: T) -> Held[T]:
    return lambda: value


class Spool:
    """Takes values out of memory until it is closed.

    Its file has no name, so it is gone however the program ends, and nobody else can write to it.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._bytes_put = 0
        # The reading goes on adding to these, so they stay in memory and the file refers to them.
        self._label_codes: dict[int, LabelCodes] = {}

    def put(self, value: T) -> Held[T]:
        data = io.BytesIO()
        _Pickler(data, self._label_codes).dump(value)
        self._bytes_put += data.tell()
        if self._bytes_put <= MAX_MEMORY_BYTES:
            return in_memory(value)
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            start, rest = self._file.seek(0, io.SEEK_END), data.getbuffer()
            while rest:  # a disk that is nearly full takes only a part
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise InputError(
                f"cannot write a temporary file ({error.strerror}); a history this dense needs about 50 bytes a sample "
                "there, so set the environment variable TMPDIR to a folder with room"
            ) from None
        return partial(self._get, start, data.tell())

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _get(self, start: int, size: int) -> Any:
        assert self._file
        self._file.seek(start)
        return _Unpickler(io.BytesIO(self._file.read(size)), self._label_codes).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], label_codes: dict[int, LabelCodes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._label_codes = label_codes

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, LabelCodes):
            return None
        self._label_codes[id(value)] = value
        return id(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], label_codes: dict[int, LabelCodes]) -> None:
        super().__init__(file)
        self._label_codes = label_codes

    def persistent_load(self, key: int) -> LabelCodes:
        return self._label_codes[key]
