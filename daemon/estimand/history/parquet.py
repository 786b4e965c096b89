"""A Parquet file as a sheet.

DuckDB reads it, and is loaded only then. pyarrow would do too, but once it is installed pandas loads it in every
program, and keeps all text in it.
"""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from estimand.errors import InputError
from estimand.history.frames import sheet_of_frames
from estimand.history.sheets import Sheet, rows_per_chunk

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BYTES_PER_VALUE = 8
ROWS_PER_VECTOR = 2048  # DuckDB hands over rows in such vectors
PANDAS_INDEX = "__index_level_0__"


@contextmanager
def _query(sql: str, path: Path) -> Iterator["DuckDBPyConnection"]:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
            yield connection.execute(sql, [glob.escape(str(path.absolute()))])
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: cannot read it as Parquet ({cause}); copy or save it again") from None


def unpacked_parquet_bytes(path: Path) -> int:
    """From the file's own account of its columns. Equal values take next to no room there, so they are counted."""
    size = f"greatest(total_uncompressed_size, num_values * {BYTES_PER_VALUE})"
    with _query(f"SELECT coalesce(sum({size}), 0) FROM parquet_metadata(?)", path) as result:
        return int(result.fetchall()[0][0])


def parquet_sheet(path: Path) -> Sheet:
    def frames() -> Iterator[pd.DataFrame]:
        with _query("FROM read_parquet(?, hive_partitioning = false)", path) as result:
            frame = result.fetch_df_chunk()
            yield _with_index(frame)
            vectors = max(rows_per_chunk(frame.shape[1]) // ROWS_PER_VECTOR, 1)
            while len(frame := result.fetch_df_chunk(vectors)):
                yield _with_index(frame)

    return sheet_of_frames(frames, str(path))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas saves an index that has no name as a column."""
    return frame.set_index(PANDAS_INDEX).rename_axis(None) if PANDAS_INDEX in frame else frame
