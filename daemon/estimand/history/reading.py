"""Read history and lab files."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from estimand.config.connections import Tag
from estimand.config.files import Files
from estimand.config.root import Config
from estimand.errors import InputError, suggestion
from estimand.history.cells import Names
from estimand.history.labs import LabFile, gather_labs
from estimand.history.merging import merge
from estimand.history.series import History
from estimand.history.tables import Job, TagRows, read_tracks

log = logging.getLogger(__name__)
DEFAULTS = Files()


@dataclass(frozen=True)
class HistoryFile:
    history: History
    notes: list[str]
    """What could not be taken as written."""


def read_history(paths: Sequence[Path], config: Config) -> History:
    """The config's process tags. Notes go to the log as warnings; `read_tags` returns them instead."""
    found = read_tags(paths, config.zone, config.files, tags=config.process_tags, text_tags=config.text_tags)
    for note in found.notes:
        log.warning("%s", note)
    return found.history


def read_labs(paths: Sequence[Path], config: Config) -> LabFile:
    """The results for the config's lab tags."""
    job = Job(Names(config.lab_tags), config.files, config.zone, labs=True)
    tracks = [track for path in paths for track in read_tracks(path, job)]
    if paths and not job.open_ended:
        _require(config.lab_tags, paths, job)
    return gather_labs(tracks, job, lambda tag: config.tag(tag).lab_delay)


def read_tags(
    paths: Sequence[Path],
    zone: tzinfo | None,
    settings: Files = DEFAULTS,
    *,
    tags: Sequence[str] | None = None,
    text_tags: Collection[str] = (),
) -> HistoryFile:
    """The given tags, or all that have samples, under their first spelling. `text_tags` are read as batch ids."""
    job = Job(Names(tags), settings, zone, text_tags)
    tracks: dict[str, list[TagRows]] = {}
    for path in paths:
        for track in read_tracks(path, job):
            if len(track.times):
                tracks.setdefault(track.tag, []).append(track)
    _require(tags or (), paths, job)
    for tag in tags or ():
        if tag not in tracks:
            raise InputError(f"{_listed(paths)}: the tag '{tag}' has no samples; export it again")
    history = {tag: merge(tracks.pop(tag), settings.duplicates) for tag in (list(tracks) if tags is None else tags)}
    return HistoryFile(history, job.notes.written())


def read_all_labs(
    paths: Sequence[Path], zone: tzinfo | None, settings: Files = DEFAULTS, tags: Sequence[str] | None = None
) -> LabFile:
    """The results of the given tags, or of every column or tag that has numbers, with the default `lab_delay`."""
    job = Job(Names(tags), settings, zone, labs=True)
    tracks = [track for path in paths for track in read_tracks(path, job)]
    _require(tags if tags and paths else (), paths, job)
    numeric = {track.tag for track in tracks if (track.values == track.values).any()}
    return gather_labs((track for track in tracks if track.tag in numeric), job, lambda _: Tag().lab_delay)


def _require(tags: Sequence[str], paths: Sequence[Path], job: Job) -> None:
    spare = [name for name in job.names.seen if not job.names.wanted(name)] or list(job.names.seen)
    if missing := [f"no tag '{tag}'; {suggestion(tag, spare)}" for tag in tags if tag not in job.declared]:
        more = [f"and {len(missing) - 10} more"] * (len(missing) > 10)
        if len(missing) == len(tags) > 1:
            more.append("check that this is the right file, and that --history and --labs are not swapped")
        if not all(map(str.isascii, spare)):
            more.append("if the file's names look garbled, set 'files.encoding' in the config, such as cp1251")
        raise InputError("\n".join([f"{_listed(paths)}: {fault}" for fault in missing[:10]] + more))


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)
