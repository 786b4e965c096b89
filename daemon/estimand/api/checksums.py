"""The SHA-256 of what a job reads. docs/report.md defines each kind."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from estimand.api.arguments import ConfigLike
from estimand.api.sources import source_name
from estimand.config.document import DictDocument
from estimand.engine.types import LabResult
from estimand.history.reading import Source
from estimand.history.series import History
from estimand.report.sources import CheckedSource, CheckedSources


def checked_sources(config: ConfigLike, history: Sequence[Source], labs: Sequence[Source]) -> CheckedSources:
    return {"Config": [_of_config(config)], "History": [*map(_of_table, history)], "Labs": [*map(_of_table, labs)]}


def of_merged_record(history: History, labs: Sequence[LabResult]) -> CheckedSource:
    """The record's files change with every scan, so it is of the samples and results that were taken from them."""
    digest = hashlib.sha256(repr([tuple(lab) for lab in labs]).encode())
    for tag, series in sorted(history.items()):
        digest.update(repr((tag, len(series))).encode())
        digest.update(series.times.tobytes())
        is_text = series.values.dtype == object
        digest.update(json.dumps(series.values.tolist()).encode() if is_text else series.values.tobytes())
    return CheckedSource("the samples and results taken, merged with any files", digest.hexdigest())


def _of_config(config: ConfigLike) -> CheckedSource:
    if isinstance(config, str | os.PathLike):
        return _of_file(Path(config).expanduser())
    text = json.dumps(DictDocument(config).content, sort_keys=True) if isinstance(config, Mapping) else repr(config)
    return CheckedSource("a dict", hashlib.sha256(text.encode()).hexdigest())


def _of_table(source: Source) -> CheckedSource:
    if isinstance(source, Path):
        return _of_file(source)
    headings = json.dumps([str(heading) for heading in source.columns]).encode()
    rows = pd.util.hash_pandas_object(source, categorize=False).to_numpy().tobytes()
    return CheckedSource(source_name(source), hashlib.sha256(headings + rows).hexdigest())


def _of_file(path: Path) -> CheckedSource:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return CheckedSource(path.name, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError:
        pass  # its reader says what is wrong
    return CheckedSource(path.name, "")
