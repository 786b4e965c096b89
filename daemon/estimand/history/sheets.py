"""A text file or a workbook as sheets of cells."""

import codecs
import csv
import io
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import charset_normalizer
import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook

from estimand.errors import InputError
from estimand.history.cells import ColumnData, cell_text
from estimand.history.headings import TIME
from estimand.history.notes import Origin
from estimand.notation.stamps import is_numeric_instant, is_stamp

HEAD_ROWS = 300
HEAD_BYTES = 1 << 20
CHUNK_CELLS = 1 << 16
MIN_CHUNK_ROWS = 2000
MAX_COLUMNS = 16_384
SEPARATORS = "\t;|,"  # a tie goes to the earlier one, since a comma may be a decimal mark
WESTERN = "cp1252"
UNICODE = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32")

Opener = Callable[[], IO[bytes]]


class NoTableError(InputError):
    """A sheet without a table, which is no fault if another sheet of its workbook or archive has one."""


class RaggedRowsError(InputError):
    """A row has more cells than its table, as it may where another table begins."""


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
    rows: Callable[[], Iterator[list[str]]]
    """All rows as text, one by one, which is slower."""
    assumed_western: bool = False
    lines_above: int = 0
    """Where the sheet is one of several tables in a file."""
    title: str = ""
    """Its name in a workbook or an archive that has several."""

    @classmethod
    def empty(cls, origin: Origin) -> "Sheet":
        return sheet_of_rows(origin, [])


class _WithoutNuls(io.TextIOWrapper):
    """Fixed-width exports pad their cells with NULs."""

    def read(self, size: int | None = -1, /) -> str:
        return super().read(size).replace("\0", " ")


def rows_per_chunk(width: int) -> int:
    return max(CHUNK_CELLS // width, MIN_CHUNK_ROWS)


def text_sheet(name: str, opener: Opener, code_page: str | None) -> Sheet:
    """`code_page` is for text that is not Unicode."""
    with opener() as file:
        start = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)
        start += file.read(start.startswith(codecs.BOM_UTF16_LE))  # the second byte of that line end
    if not start.strip():
        raise NoTableError(f"{name}: the file is empty; export it again")
    # An export has too few letters for the library's ranking, and valid UTF-8 is hardly ever anything else.
    possible = charset_normalizer.from_bytes(start, threshold=1, cp_isolation=[*UNICODE, code_page or WESTERN])
    encoding = min((one.encoding for one in possible), key=lambda name: name != "utf_8", default=code_page or WESTERN)
    if code_page and start.isascii() and encoding == "utf_8":  # the first other letter may come later
        encoding = code_page
    text = start.decode(encoding, "replace").removeprefix("\ufeff").replace("\0", " ")
    lines = list(islice(io.StringIO(text, newline=None), HEAD_ROWS))
    heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _separators(lines)}
    separator = max(heads, key=lambda mark: (sum(map(_has_time, heads[mark])), _rows_cut(heads[mark])))
    width = max(map(len, heads[separator]), default=0) + 1  # one spare column shows a row that is too long
    if width > MAX_COLUMNS + 1:
        raise InputError(f"{name}: more than {MAX_COLUMNS} columns; export fewer tags a file")

    def chunks(text_columns: Collection[int], decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        names = [str(index) for index in range(width)]
        parsed = {name for index, name in enumerate(names) if decimal_mark and index not in text_columns}
        try:
            with (
                _WithoutNuls(opener(), encoding, "replace") as file,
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
            raise RaggedRowsError(f"{name}: {cause}; look there for a stray quote or separator") from None

    def rows() -> Iterator[list[str]]:
        with io.TextIOWrapper(opener(), encoding, "replace") as file:
            clean = (line.removeprefix("\ufeff").replace("\0", " ") for line in file)
            yield from csv.reader(clean, delimiter=separator, skipinitialspace=True)

    return Sheet(Origin(name), heads[separator], separator, chunks, rows, encoding == WESTERN and not code_page)


def _parsed(column: pd.Series) -> ColumnData:
    """pandas gives numbers where every cell of the chunk is one, or is empty."""
    if column.dtype.kind in "iuf":
        return column.to_numpy()
    return column.astype("str").to_numpy(object, na_value="")


def _separators(lines: list[str]) -> str:
    return "".join(mark for mark in SEPARATORS if any(mark in line for line in lines)) or ","


def _rows_cut(rows: list[list[str]]) -> int:
    return sum(len(row) > 1 for row in rows)


def _has_time(row: list[str]) -> bool:
    cells = row[:50] + row[-50:]
    return len(row) > 1 and any(
        is_stamp(cell) or is_numeric_instant(cell) or TIME.fullmatch(cell.strip()) for cell in cells
    )


def workbook_sheets(name: str, opener: Opener) -> Iterator[Sheet]:
    with opener() as file, CalamineWorkbook.from_filelike(file) as book:
        if not book.sheet_names:
            raise InputError(f"{name}: the workbook has no sheets")
        for title in book.sheet_names:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            if len(book.sheet_names) > 1:
                yield replace(sheet_of_rows(Origin(f"{name}, sheet '{title}'"), rows), title=title)
            else:
                yield sheet_of_rows(Origin(name), rows)


def sheet_of_rows(origin: Origin, rows: Sequence[Sequence[object]]) -> Sheet:
    width = max(map(len, rows), default=1)

    def chunks(_text_columns: Collection[int], _decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        step = rows_per_chunk(width)
        for first in range(0, len(rows), step):
            columns = zip(*([*row, *[""] * (width - len(row))] for row in rows[first : first + step]), strict=True)
            yield [np.array([cell_text(cell) for cell in column], dtype=object) for column in columns]

    def as_texts() -> Iterator[list[str]]:
        return ([cell_text(cell) for cell in row] for row in rows)

    return Sheet(origin, list(islice(as_texts(), HEAD_ROWS)), None, chunks, as_texts)
