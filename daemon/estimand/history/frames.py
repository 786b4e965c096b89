"""A DataFrame as a sheet, so that it is read by the same rules as the file that `to_csv` would make of it."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from estimand.history.cells import Cells, ColumnData, as_text, cell_text
from estimand.history.notes import Origin
from estimand.history.sheets import HEAD_ROWS, Sheet, rows_per_chunk


def frame_sheet(frame: pd.DataFrame, name: str) -> Sheet:
    """`name` stands for the frame in messages, which count its rows from 0 as `iloc` does."""
    levels = _index_levels(frame.index)
    columns = [*(level.to_series() for level in levels), *(column for _, column in frame.items())]
    index_names = [_index_name(level) for level in levels]
    header = [
        [*index_names, *map(cell_text, frame.columns.get_level_values(level))] for level in range(frame.columns.nlevels)
    ]

    def rows(first: int, count: int) -> list[ColumnData]:
        return [_column_data(column.iloc[first : first + count]) for column in columns]

    def chunks(_text_columns: Collection[int], _decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        yield [np.array(names, dtype=object) for names in zip(*header, strict=True)]
        step = rows_per_chunk(len(columns))
        for first in range(0, len(frame), step):
            yield rows(first, step)

    head = header + [list(row) for row in zip(*map(as_text, rows(0, HEAD_ROWS)), strict=True)]
    return Sheet(Origin(name, "row", first_line=len(header) + 1), head, None, chunks)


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
