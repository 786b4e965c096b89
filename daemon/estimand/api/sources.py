"""The `history` and `labs` arguments. They are apart from the other arguments since pandas is slow to load."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from estimand.api.arguments import PathLike
from estimand.errors import ArgumentError
from estimand.history.reading import Source

SourceLike: TypeAlias = "PathLike | pd.DataFrame | pd.Series"
Data: TypeAlias = "SourceLike | Sequence[SourceLike] | None"
"""A file, a DataFrame with the columns of a file, or a list of them."""


def as_sources(argument: str, data: Data) -> list[Source]:
    if data is None:
        return []
    sources: list[Source] = []
    for item in data if isinstance(data, list | tuple) else [data]:
        if isinstance(item, str | os.PathLike):
            sources.append(Path(item).expanduser())
        elif isinstance(item, pd.DataFrame | pd.Series):
            sources.append(pd.DataFrame(item))
        else:
            raise ArgumentError(f"`{argument}` takes a path, a DataFrame or a list of them, not {type(item).__name__}")
    return sources


def source_name(source: Source) -> str:
    return source.name if isinstance(source, Path) else "a DataFrame"
