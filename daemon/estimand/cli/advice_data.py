"""What `advise` learns from: exports, the daemon's record, or both."""

import math
from collections.abc import Mapping
from pathlib import Path

from estimand.config.advice_entry import AdviceSource
from estimand.config.root import Config
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.reading import read_all_labs, read_tags
from estimand.history.series import History
from estimand.offline.from_record import with_record
from estimand.training import fit_all


def read_data(
    sources: Mapping[str, AdviceSource],
    config: Config,
    history_files: list[Path],
    lab_files: list[Path],
    *,
    recorded: bool,
) -> tuple[History, list[LabResult], list[str]]:
    """The history, the labs, and notes on what could not be taken as written."""
    for name, source in sources.items():
        for option, files, needed, known in (
            ("--history", history_files, source.process_tags, config.process_tags),
            ("--labs", lab_files, source.labs, config.lab_tags),
        ):
            if needed and not files and not recorded:
                raise InputError(f"{name} learns from past batches; give {option} FILE, or --recorded")
            if not files and (unknown := ", ".join(tag for tag in needed if tag not in known)):
                raise InputError(f"{name}: no sensor reads {unknown}, so it is not recorded; give {option} FILE")
    tags = list({tag: None for source in sources.values() for tag in source.process_tags})
    lab_tags = list({tag: None for source in sources.values() for tag in source.labs})
    ids = {source.batch.id for source in sources.values() if source.batch.id}
    exported = tags if history_files else []
    found = read_tags(history_files if tags else (), config.zone, config.files, tags=exported, text_tags=ids)
    read = read_all_labs(lab_files if lab_tags else (), config.zone, config.files, lab_tags)
    history, labs, notes, wanted = found.history, read.labs, [*found.notes, *read.notes], {*tags, *lab_tags}
    readers = [name for name, sensor in config.sensors.items() if wanted & {*sensor.tags, sensor.lab}]
    if recorded and readers:
        sensors = [one for name in readers for one in (name, *fit_all.sources(config, name))]
        history, labs, remarks = with_record(config.only(sensors), history, labs, math.inf)
        notes += remarks
    return history, labs, notes
