"""Opens a file by what its first bytes show it to be: text, a workbook, Parquet, gzip or zip."""

import csv
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

from python_calamine import CalamineError

from estimand.errors import InputError
from estimand.history.notes import Origin
from estimand.history.parquet import parquet_sheet, unpacked_parquet_bytes
from estimand.history.sheets import NoTableError, Opener, Sheet, text_sheet, workbook_sheets

GZIP, ZIP, XLS, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
ENCRYPTED = 1  # a bit among a zip member's flags
MAX_ZIP_FILES = 10_000
# A packed file is refused only past both of these. Exports shrink 5 to 50 times.
MAX_UNPACKED_BYTES = 250_000_000
MAX_PACKING_RATIO = 200


@contextmanager
def explaining_faults(name: str) -> Iterator[None]:
    """For the whole reading of a file, since damage shows only when its place is reached."""
    try:
        yield
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError) as error:
        raise InputError(f"{name}: cannot unpack it ({error}); copy or save it again") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror or error}") from None
    except (CalamineError, csv.Error) as error:
        raise InputError(f"{name}: cannot read it ({error}); save it again as CSV or .xlsx") from None


def open_sheets(path: Path, code_page: str | None) -> Iterator[Sheet]:
    """`code_page` is for text that is not Unicode."""
    with path.open("rb") as file:
        if not file.seekable():  # a second reading would go on where this one stopped
            raise InputError(f"{path}: a pipe cannot be read twice; save it as a file, and name that")
        signature = file.read(len(ZIP))
    limit = max(MAX_UNPACKED_BYTES, MAX_PACKING_RATIO * path.stat().st_size)
    if signature == PARQUET:
        _check_size(str(path), unpacked_parquet_bytes(path), limit)
        yield parquet_sheet(path)
    elif signature.startswith(GZIP):
        with gzip.open(path) as packed:
            _check_size(str(path), packed.seek(limit + 1), limit)
        yield from _sheets(str(path), lambda: cast(IO[bytes], gzip.open(path)), code_page, limit)  # noqa: SIM115
    elif signature == ZIP:
        yield from _zip_sheets(path, code_page, limit)
    else:
        yield from _sheets(str(path), lambda: path.open("rb"), code_page, limit)


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name}: unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB and {MAX_PACKING_RATIO} times its own "
            "size; if it is a real export, save it as plain CSV, and name that"
        )


def _zip_sheets(path: Path, code_page: str | None, limit: int) -> Iterator[Sheet]:
    with zipfile.ZipFile(path) as archive:
        if _is_workbook(archive):
            yield from _sheets(str(path), lambda: path.open("rb"), code_page, limit)
            return
        members = [member for member in archive.infolist() if member.file_size and not _is_hidden(member.filename)]
        if not members:
            raise InputError(f"{path}: the archive is empty; export it again")
        if len(members) > MAX_ZIP_FILES:
            raise InputError(f"{path}: holds more than {MAX_ZIP_FILES} files; split it into smaller archives")
        if any(member.flag_bits & ENCRYPTED for member in members):
            raise InputError(f"{path}: needs a password; unpack it, and name its files")
        _check_size(str(path), sum(member.file_size for member in members), limit)
        for member in sorted(members, key=lambda member: _natural_order(member.filename)):
            name = f"{path}, file {member.filename!r}" if len(members) > 1 else str(path)
            try:
                for sheet in _sheets(name, partial(archive.open, member), code_page, limit // len(members)):
                    yield replace(sheet, title=member.filename) if len(members) > 1 else sheet
            except (NoTableError, csv.Error):  # such as a PDF that came with the export
                yield Sheet.empty(Origin(name))


def _natural_order(name: str) -> str:
    """B2 comes before B10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _is_hidden(member: str) -> bool:
    """macOS adds such files to an archive."""
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(member).parts)


def _is_workbook(archive: zipfile.ZipFile) -> bool:
    return not WORKBOOK_PARTS.isdisjoint(name.lower().replace("\\", "/") for name in archive.namelist())


def _sheets(name: str, opener: Opener, code_page: str | None, limit: int) -> Iterator[Sheet]:
    """Of a workbook or a text file."""
    with opener() as file:
        signature = file.read(len(ZIP))
        packed = signature.startswith((GZIP, PARQUET))
        if signature == ZIP:
            with zipfile.ZipFile(file) as archive:
                packed = not _is_workbook(archive)
                _check_size(name, sum(member.file_size for member in archive.infolist()), limit)
    if packed:
        raise InputError(f"{name}: is packed twice; unpack it once, and name what it holds")
    if signature in (ZIP, XLS):
        yield from workbook_sheets(name, opener)
    else:
        yield text_sheet(name, opener, code_page)
