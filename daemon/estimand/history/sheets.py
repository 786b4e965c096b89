"""A text file or a workbook as sheets of cells."""

import codecs
import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from estimand.errors import InputError
from estimand.history.cells import ColumnData, cell_text
from estimand.history.headings import TIME
from estimand.history.notes import Origin
from estimand.notation.stamps import is_stamp

HEAD_ROWS = 300
HEAD_BYTES = 1 << 20
CHUNK_CELLS = 1 << 16
MIN_CHUNK_ROWS = 2000
MAX_COLUMNS = 16_384
SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since a comma may be a decimal mark
WESTERN = "cp1252"
UNICODE = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32")
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Sheet:
    """A grid of cells: a text file, a worksheet or a DataFrame."""

    origin: Origin
    head: list[list[str]]
    """The first rows, each as long as it was written."""
    separator: str | None
    chunks: Callable[[Collection[int], str | None], Iterator[list[ColumnData]]]
    """All rows, some at a time, as columns. It is given the columns to keep as text, and a decimal mark by which a text
    file may parse the others; without a mark, all of the file stays text."""
    assumed_western: bool = False


class _WithoutNuls(io.TextIOWrapper):
    """Fixed-width exports pad their cells with NULs."""

    def read(self, size: int | None = -1, /) -> str:
        return super().read(size).replace("\0", " ")


def rows_per_chunk(width: int) -> int:
    return max(CHUNK_CELLS // width, MIN_CHUNK_ROWS)


def open_sheets(path: Path, code_page: str | None) -> Iterator[Sheet]:
    """`code_page` is for text that is not Unicode."""
    try:
        with path.open("rb") as file:
            if not file.seekable():  # a second reading would go on where this one stopped
                raise InputError(f"{path}: a pipe cannot be read twice; save it as a file, and name that")
            start = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)
            start += file.read(start.startswith(codecs.BOM_UTF16_LE))  # the second byte of that line end
        if start.startswith(WORKBOOK_SIGNATURES):
            yield from _workbook(path)
        else:
            yield _text(path, start, code_page)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}") from None
    except (CalamineError, csv.Error) as error:
        raise InputError(f"{path}: cannot read it ({error}); save it again as CSV or .xlsx") from None


def _text(path: Path, start: bytes, code_page: str | None) -> Sheet:
    if not start.strip():
        raise InputError(f"{path}: the file is empty; export it again")
    # An export has too few letters for the library's ranking, and valid UTF-8 is hardly ever anything else.
    possible = charset_normalizer.from_bytes(start, threshold=1, cp_isolation=[*UNICODE, code_page or WESTERN])
    encoding = min((one.encoding for one in possible), key=lambda name: name != "utf_8", default=code_page or WESTERN)
    if code_page and start.isascii() and encoding == "utf_8":  # the first other letter may come later
        encoding = code_page
    text = start.decode(encoding, "replace").removeprefix("\ufeff").replace("\0", " ")
    lines = list(islice(io.StringIO(text, newline=None), HEAD_ROWS))
    heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _separators(lines)}
    separator = max(heads, key=lambda mark: sum(map(_has_time, heads[mark])))
    width = max(map(len, heads[separator]), default=0) + 1  # one spare column shows a row that is too long
    if width > MAX_COLUMNS + 1:
        raise InputError(f"{path}: more than {MAX_COLUMNS} columns; export fewer tags a file")

    def chunks(text_columns: Collection[int], decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        names = [str(index) for index in range(width)]
        parsed = {name for index, name in enumerate(names) if decimal_mark and index not in text_columns}
        try:
            with (
                _WithoutNuls(path.open("rb"), encoding, "replace") as file,
                pd.read_csv(
                    file,
                    sep=separator,
                    names=names,
                    dtype={name: object for name in names if name not in parsed},
                    decimal=decimal_mark or ".",
                    na_values={name: [""] for name in parsed},
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    low_memory=False,
                    chunksize=rows_per_chunk(width),
                ) as reader,
            ):
                for chunk in reader:
                    yield [_parsed(cells) if name in parsed else cells.to_numpy() for name, cells in chunk.items()]
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{path}: {cause}; look there for a stray quote or separator") from None

    return Sheet(Origin(str(path)), heads[separator], separator, chunks, encoding == WESTERN and not code_page)


def _parsed(column: pd.Series) -> ColumnData:
    """pandas gives numbers where every cell of the chunk is one, or is empty."""
    if column.dtype.kind in "iuf":
        return column.to_numpy()
    return column.astype("str").to_numpy(object, na_value="")


def _separators(lines: list[str]) -> str:
    return "".join(mark for mark in SEPARATORS if any(mark in line for line in lines)) or ","


def _has_time(row: list[str]) -> bool:
    cells = row[:50] + row[-50:]
    return len(row) > 1 and any(is_stamp(cell) or TIME.fullmatch(cell.strip()) for cell in cells)


def _workbook(path: Path) -> Iterator[Sheet]:
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        if not book.sheet_names:
            raise InputError(f"{path}: the workbook has no sheets")
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            yield _worksheet(Origin(f"{path}, sheet '{name}'" if len(book.sheet_names) > 1 else str(path)), rows)


def _worksheet(origin: Origin, rows: Sequence[Sequence[object]]) -> Sheet:
    def chunks(_text_columns: Collection[int], _decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        step = rows_per_chunk(len(rows[0]))
        for first in range(0, len(rows), step):
            columns = zip(*rows[first : first + step], strict=True)
            yield [np.array([cell_text(cell) for cell in column], dtype=object) for column in columns]

    return Sheet(origin, [[cell_text(cell) for cell in row] for row in rows[:HEAD_ROWS]], None, chunks)
