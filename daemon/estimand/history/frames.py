"""A DataFrame as a sheet, so that it is read by the same rules as the file that `to_csv` would make of it."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd

from estimand.history.cells import Cells, ColumnData, as_text, cell_text
from estimand.history.notes import Origin
from estimand.history.sheets import HEAD_ROWS, Sheet, rows_per_chunk


def frame_sheet(frame: pd.DataFrame, name: str) -> Sheet:
    """`name` stands for the frame in messages, which count its rows from 0 as `iloc` does."""
    step = rows_per_chunk(frame.shape[1] + 1)
    return sheet_of_frames(
        lambda: (frame.iloc[first : first + step] for first in range(0, len(frame) or 1, step)), name
    )


def sheet_of_frames(frames: Callable[[], Iterator[pd.DataFrame]], name: str) -> Sheet:
    """`frames` gives the rows of one table in pieces, of which there is at least one."""
    first = next(frames())
    index_names = [_index_name(level) for level in _index_levels(first.index)]
    header = [
        [*index_names, *map(cell_text, first.columns.get_level_values(level))] for level in range(first.columns.nlevels)
    ]

    def chunks(_text_columns: Collection[int], _decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        yield [np.array(names, dtype=object) for names in zip(*header, strict=True)]
        yield from (_columns(frame) for frame in frames() if len(frame))

    def rows() -> Iterator[list[str]]:
        yield from header
        for frame in frames():
            yield from _text_rows(frame)

    head = header + _text_rows(first.iloc[:HEAD_ROWS])
    return Sheet(Origin(name, "row", first_line=len(header) + 1), head, None, chunks, rows)


def _columns(frame: pd.DataFrame) -> list[ColumnData]:
    levels = [level.to_series() for level in _index_levels(frame.index)]
    return [_column_data(column) for column in (*levels, *(column for _, column in frame.items()))]


def _text_rows(frame: pd.DataFrame) -> list[list[str]]:
    return [list(row) for row in zip(*map(as_text, _columns(frame)), strict=True)]


def _index_levels(index: pd.Index) -> list[pd.Index]:
    """Those that are data. Integers without a name only number the rows."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return [level for level in levels if level.name is not None or level.dtype.kind not in "iu"]


def _index_name(level: pd.Index) -> str:
    if level.name is None and isinstance(level, pd.DatetimeIndex):
        return "time"
    return cell_text(level.name)


def _column_data(column: pd.Series) -> ColumnData:
    if column.dtype.kind == "M":
        return _iso_times(pd.DatetimeIndex(column))
    if column.dtype.kind == "f":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "iu" and not column.hasnans:
        return column.to_numpy()
    return np.array([cell_text(cell) for cell in column.tolist()], dtype=object)


def _iso_times(times: pd.DatetimeIndex) -> Cells:
    """Times go as text, so that the rules for zones and repeated hours stand in one place."""
    if times.tz is None:
        text = np.datetime_as_string(times.to_numpy(), "us")
    else:
        text = np.datetime_as_string(times.tz_convert(None).to_numpy(), "us", timezone="UTC")
    cells = text.astype(object)
    cells[times.isna()] = ""
    return cells
