"""Read history and lab results, from files and DataFrames."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from estimand.config.connections import Tag
from estimand.config.files import Files
from estimand.config.root import Config
from estimand.errors import InputError, suggestion
from estimand.history.batch_dating import short_names
from estimand.history.batch_ids import with_blanks_as_idle
from estimand.history.cells import TagNames
from estimand.history.containers import explaining_faults, open_sheets
from estimand.history.first_batch import with_first_start
from estimand.history.frames import frame_sheet
from estimand.history.labs import LabFile, gather_labs
from estimand.history.merging import merge
from estimand.history.notes import Origin
from estimand.history.read_context import ReadContext
from estimand.history.series import History, Series
from estimand.history.series_names import choices, name_series
from estimand.history.sheet_reading import read_sheets
from estimand.history.sheet_spans import SheetSpans
from estimand.history.sheets import Sheet
from estimand.history.spool import Spool
from estimand.history.summary import SummarisedSeries, summary_of
from estimand.history.tag_rows import TagRows
from estimand.history.thinning import scan_intervals, thinned
from estimand.history.timeline import Timeline, id_series

log = logging.getLogger(__name__)
DEFAULTS = Files()
MAX_LISTED_TAGS = 10
MAX_LISTED_SOURCES = 3
BATCH_NAME = "estimand.batch"  # among the `attrs` of a frame that is one batch

Source = Path | pd.DataFrame


@dataclass(frozen=True)
class HistoryFile:
    """What the history's sources hold."""

    history: History
    notes: list[str]
    """What could not be taken as written."""


def batch_timeline(config: Config) -> Timeline | None:
    """An empty one for the config's batch units; None if it has none."""
    sensors = [sensor for sensor in config.sensors.values() if sensor.batch]
    id_tags = {sensor.batch.id: None for sensor in sensors if sensor.batch and sensor.batch.id}
    return Timeline(list(id_tags), [sensor.every for sensor in sensors]) if sensors else None


def read_history(
    sources: Sequence[Source],
    config: Config,
    optional: Collection[str] = (),
    until: float = math.inf,
    timeline: Timeline | None = None,
) -> History:
    """What the config's sensors can see of its process tags up to a time. Notes go to the log as warnings.

    It fills in the `timeline`, by which `read_labs` dates the results that name only their batch.
    """
    found = read_history_file(sources, config, optional, until, timeline)
    for note in found.notes:
        log.warning("%s", note)
    return found.history


def read_history_file(
    sources: Sequence[Source], config: Config, optional: Collection[str], until: float, timeline: Timeline | None
) -> HistoryFile:
    """As `read_history`, but it gives the notes."""
    intervals = scan_intervals(config)
    context = ReadContext(TagNames(config.process_tags), config.files, config.zone, config.text_tags)
    context.every = max((settings.every for settings in config.sensors.values()), default=0.0)
    context.timeline = timeline or batch_timeline(config)

    def needed(tag: str, series: Series) -> Series:
        return thinned(series[: int(series.times.searchsorted(until, "right"))], intervals.get(tag, ()))

    with closing(Spool()) as context.spool:
        history = _read_history(sources, context, config.process_tags, optional, needed)
    return HistoryFile(history, context.notes.written())


def read_labs(sources: Sequence[Source], config: Config, timeline: Timeline | None = None) -> LabFile:
    """The results for the config's lab tags."""
    context = ReadContext(TagNames(config.lab_tags), config.files, config.zone, labs=True, timeline=timeline)
    series = _read(sources if config.lab_tags else [], context)
    if sources and not context.saw_empty_long_table:
        _require(config.lab_tags, sources, context)
    return gather_labs(chain(*series.values()), context, lambda tag: config.tag(tag).lab_delay)


def read_tags(
    sources: Sequence[Source],
    zone: tzinfo | None,
    settings: Files = DEFAULTS,
    *,
    tags: Sequence[str] | None = None,
    text_tags: Collection[str] = (),
    optional: Collection[str] = (),
    timeline: Timeline | None = None,
) -> HistoryFile:
    """The given tags, or all that have samples, under their first spelling. `text_tags` are read as batch ids."""
    context = ReadContext(TagNames(tags), settings, zone, text_tags, timeline=timeline)
    return HistoryFile(
        _read_history(sources, context, tags, optional, lambda _, series: series), context.notes.written()
    )


def read_all_labs(
    sources: Sequence[Source],
    zone: tzinfo | None,
    settings: Files = DEFAULTS,
    tags: Sequence[str] | None = None,
    timeline: Timeline | None = None,
) -> LabFile:
    """The results of the given tags, or of every column or tag that has numbers, with the default `lab_delay`."""
    context = ReadContext(TagNames(tags), settings, zone, labs=True, timeline=timeline)
    parts = list(chain(*_read(sources, context).values()))
    if tags and sources:
        _require(tags, sources, context)
    numeric = {part.tag for part in parts if not np.isnan(part.values).all()}
    return gather_labs((part for part in parts if part.tag in numeric), context, lambda _: Tag().lab_delay)


def read_lab_rows(
    source: Source,
    zone: tzinfo | None,
    settings: Files,
    tags: Sequence[str],
    unread_rows: Collection[tuple[Origin, int]] = (),
) -> tuple[LabFile, list[TagRows]]:
    """Every report of those of the tags that it has, with no `lab_delay`, and all the rows behind them."""
    context = ReadContext(TagNames(tags), settings, zone, labs=True, unread_rows=unread_rows)
    parts = list(chain(*_read([source], context).values()))
    return gather_labs(parts, context, lambda _: 0.0, keep_repeats=True), parts


def _read_history(
    sources: Sequence[Source],
    context: ReadContext,
    tags: Sequence[str] | None,
    optional: Collection[str],
    needed: Callable[[str, Series], Series],
) -> History:
    """One tag at a time is merged, and cut down to what is `needed` of it."""
    history: History = {}
    times = np.empty(0)
    spans = SheetSpans()
    for tag, parts in _series(sources, context):
        if parts:
            if context.settings.batch_per_file or (tags is None and len(context.sheet_names) > 1):
                spans.add(parts)
            made_up = bool(context.timeline and context.timeline.made_up)
            series = needed(tag, merge(parts, context.settings.duplicates, made_up=made_up))
            # The tags of a wide table have the same times, and one array for all of them halves the memory.
            if not np.array_equal(series.times, times):
                times = series.times
            history[tag] = replace(series, times=times)
    if context.timeline:
        _mark_batches(history, context.timeline, spans, context)
    required = [tag for tag in tags or () if tag in history or tag not in optional]
    _require(required, sources, context)
    for tag in required:
        if tag not in history:
            raise InputError(f"{_listed(sources, context)}: the tag '{tag}' has no samples; export it again")
    return history


def _mark_batches(history: History, timeline: Timeline, spans: SheetSpans, context: ReadContext) -> None:
    """Shows in each id tag the starts and ends that the files imply, and tells the timeline of the dated batches."""
    timeline.sheets = spans.batches(context.sheet_names, strict=context.settings.batch_per_file)
    if timeline.sheets and context.settings.batch_per_file:
        for tag in set(timeline.id_tags).difference(history):
            timeline.by_id_tag.setdefault(tag, {}).update({batch.id: batch for batch in timeline.sheets})
    for tag in dict.fromkeys([*timeline.id_tags, *timeline.by_id_tag]):
        ids = history.get(tag)
        if tag in timeline.by_id_tag:
            made = id_series(timeline.by_id_tag[tag].values(), history)
            ids = _joined(made, ids) if ids and ids.values.dtype == object else made
            context.declared.add(tag)
            context.names.seen[tag] = None
        if ids and ids.values.dtype == object:
            marked = with_first_start(with_blanks_as_idle(ids, history), history)
            as_exported = ids[ids.values != ""] if tag in timeline.by_id_tag else ids
            history[tag] = SummarisedSeries(marked.times, marked.values, summary_of(as_exported))
            timeline.add_dated(marked, history)


def _joined(first: Series, second: Series) -> Series:
    times, rows = np.unique(np.append(first.times, second.times), return_index=True)
    return Series(times, np.append(first.values, second.values)[rows])


def _read(sources: Sequence[Source], context: ReadContext) -> dict[str, list[TagRows]]:
    return dict(_series(sources, context))


def _series(sources: Sequence[Source], context: ReadContext) -> Iterator[tuple[str, list[TagRows]]]:
    for name, parts in name_series(_rows(sources, context), context):
        context.declared.add(name)
        yield name, parts


def _rows(sources: Sequence[Source], context: ReadContext) -> Iterator[TagRows]:
    for source, name, batch in zip(sources, _names(sources, context), _batch_names(sources), strict=True):
        with explaining_faults(name):
            yield from read_sheets(partial(_sheets, source, name, context), batch, context)


def _sheets(source: Source, name: str, context: ReadContext) -> Iterable[Sheet]:
    return open_sheets(source, context.settings.encoding) if isinstance(source, Path) else [frame_sheet(source, name)]


def _batch_names(sources: Sequence[Source]) -> list[str]:
    """For sources that are one batch each. A frame without a name goes by its place, from 1."""
    files = iter(short_names([source.absolute().as_posix() for source in sources if isinstance(source, Path)]))
    return [
        next(files) if isinstance(source, Path) else str(source.attrs.get(BATCH_NAME, place))
        for place, source in enumerate(sources, 1)
    ]


def _names(sources: Sequence[Source], context: ReadContext) -> list[str]:
    """For messages. A frame goes by the argument that it was passed as."""
    argument = "labs" if context.labs else "history"
    names = []
    for place, source in enumerate(sources):
        if isinstance(source, Path):
            names.append(str(source))
        else:
            names.append(argument if len(sources) == 1 else f"{argument}[{place}]")
    return names


def _require(tags: Sequence[str], sources: Sequence[Source], context: ReadContext) -> None:
    missing = [tag for tag in tags if tag not in context.declared]
    if not missing:
        return
    names = context.names
    spare = [name for name in names.seen if not names.wanted(name)] or list(names.seen)
    lines = [f"{_listed(sources, context)}: {_no_tag(tag, spare)}" for tag in missing[:MAX_LISTED_TAGS]]
    if len(missing) > MAX_LISTED_TAGS:
        lines.append(f"and {len(missing) - MAX_LISTED_TAGS} more")
    from_files = all(isinstance(source, Path) for source in sources)
    if len(missing) == len(tags) > 1:
        if from_files:
            lines.append("check that this is the right file, and that --history and --labs are not swapped")
        else:
            lines.append("check that this is the right frame, and that history and labs are not swapped")
    if context.timeline and len(context.sheet_names) > 1 and set(missing).intersection(context.timeline.id_tags):
        lines.append("if each file or sheet is one batch, set 'files.batch_per_file: true' in the config")
    if from_files and not all(map(str.isascii, spare)):
        lines.append("if the file's names look garbled, set 'files.encoding' in the config, such as cp1251")
    raise InputError("\n".join(lines))


def _no_tag(tag: str, spare: list[str]) -> str:
    name = tag.casefold()
    fuller = [one for one in spare if one.casefold().endswith(f"/{name}") or one.casefold().startswith(f"{name}.")]
    return choices(tag, fuller) if len(fuller) > 1 else f"no tag '{tag}'; {suggestion(tag, spare)}"


def _listed(sources: Sequence[Source], context: ReadContext) -> str:
    names = _names(sources, context)
    if len(names) > MAX_LISTED_SOURCES:
        names = [*names[:MAX_LISTED_SOURCES], "..."]
    return ", ".join(names)
