"""Fetch the past from the plant's servers, into files that `fit` takes."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from estimand.api.arguments import ConfigLike, Names, PathLike, TimeLike, as_config, as_time, chosen_names
from estimand.config.root import Config
from estimand.errors import ArgumentError, InputError
from estimand.history.series import Series
from estimand.links.history import HistoryLink, HistoryReader, NoHistoryError, in_windows
from estimand.links.link import Link
from estimand.links.polling import PollingLink
from estimand.links.registry import make_link
from estimand.offline.fetched_files import HistoryWriter, write_labs
from estimand.progress import Progress, silent
from estimand.store.lab_sources import LabMessage
from estimand.times import format_duration, format_time
from estimand.words import counted, listed

HISTORY_FILE, LABS_FILE = "history.csv", "labs.csv"
PAGE_SIZE = 10_000  # values
MAX_CLOCK_LEAD_SECONDS = 60.0
MAX_LISTED_TAGS = 10


@dataclass(repr=False)
class Fetched:
    """The files that were written, and what they hold."""

    history: Path | None = None
    labs: Path | None = None
    samples: dict[str, int] = field(default_factory=dict)
    """How many each process tag has."""
    results: dict[str, int] = field(default_factory=dict)
    """How many each lab has."""
    missing: dict[str, str] = field(default_factory=dict)
    """For each tag that the files lack, why."""
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = []
        for file, counts, unit in (self.history, self.samples, "sample"), (self.labs, self.results, "result"):
            if file:
                lines.append(f"{file}: {counted(sum(counts.values()), unit)} of {counted(len(counts), 'tag')}")
        tags_by_cause: dict[str, list[str]] = {}
        for tag, why in self.missing.items():
            tags_by_cause.setdefault(why, []).append(tag)
        for why, tags in tags_by_cause.items():
            lines.append(f"Not fetched: {listed(tags, MAX_LISTED_TAGS)}: {why}")
        return "\n".join(lines + self.notes)


def fetch(
    config: ConfigLike,
    out: PathLike,
    *,
    start: TimeLike,
    until: TimeLike | None = None,
    sensors: Names = None,
    progress: Progress = silent,
) -> Fetched:
    """Write history.csv and labs.csv into the folder `out`, for the time from `start` to `until` or now.

    Tags whose source keeps no past are left out, and listed in `missing`. Raises InputError if a server fails, if there
    is nothing to fetch, or if the files exist already.
    """
    whole_config = as_config(config)
    site = whole_config.with_upstream(chosen_names(sensors, whole_config.sensors))
    first = as_time("start", start, site.zone)
    last = time.time() if until is None else min(as_time("until", until, site.zone), time.time())
    if not 0 < first < last:
        raise ArgumentError(f"`start` must lie between 1970 and {format_time(round(last))}")
    folder = Path(out).expanduser()
    for name in HISTORY_FILE, LABS_FILE:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already; name another folder, or remove the file")
    job = _FetchJob(site, folder, first, last, progress)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(job.run())
    with ThreadPoolExecutor(1) as thread:  # a notebook has a loop of its own
        return thread.submit(asyncio.run, job.run()).result()


class _FetchJob:
    def __init__(self, config: Config, folder: Path, start: float, end: float, progress: Progress) -> None:
        self._config = config
        self._folder = folder
        self._start = start
        self._end = end
        self._progress = progress
        self._fetched = Fetched()

    async def run(self) -> Fetched:
        config, fetched = self._config, self._fetched
        tags = [*config.process_tags, *config.lab_tags]
        names = dict.fromkeys(name for tag in tags if (name := config.tag(tag).connection))
        links = [make_link(config, name, dry_run=True) for name in names]
        fetched.missing = {tag: self._why_not_offered(tag) for tag in tags}
        async with AsyncExitStack() as sessions:
            self._progress("connecting", 0.0)
            readers: dict[Link, HistoryReader] = {}
            for link in links:
                if isinstance(link, HistoryLink):
                    readers[link] = await sessions.enter_async_context(link.read_history(PAGE_SIZE))
                    self._note_clock(link, readers[link])
            # The labs are quick, so a fault in them shows before the long part.
            labs = [lab for link in links for lab in await self._read_labs(link, readers.get(link))]
            await self._fetch_history(readers)
        if labs:
            fetched.labs = self._folder / LABS_FILE
            write_labs(fetched.labs, labs)
        if not fetched.history and not fetched.labs:
            raise InputError(f"There is nothing to fetch.\n{fetched}")
        return fetched

    def _why_not_offered(self, tag: str) -> str:
        name = self._config.tag(tag).connection
        if name is None:
            return "no connection is given under 'tags'"
        return f"'{name}' is {self._config.connections[name].location}, which keeps no past; use an export"

    def _note_clock(self, link: Link, reader: HistoryReader) -> None:
        lead = reader.clock.lead
        if abs(lead) > MAX_CLOCK_LEAD_SECONDS:
            self._fetched.notes.append(
                f"The clock of '{link.name}' is {format_duration(round(abs(lead)))} "
                f"{'ahead of' if lead > 0 else 'behind'} this machine's. Its stamps are written as they are, so check "
                "them against the labs' times."
            )

    async def _read_labs(self, link: Link, reader: HistoryReader | None) -> list[LabMessage]:
        if not link.spec.labs or not (reader or isinstance(link, PollingLink)):
            return []
        self._progress(f"reading the labs from {link.name}", 0.0)
        missing, tags = self._fetched.missing, sorted(source.tag for source in link.spec.labs)
        missing |= dict.fromkeys(tags, "the source has no result in this period")
        labs = await link.read_labs() if isinstance(link, PollingLink) else []
        for tag in tags if reader else ():
            assert reader
            try:
                # A result that was sampled in the period may have been written long after it.
                labs += await reader.lab_results(tag, self._start, time.time())
            except NoHistoryError as error:
                missing[tag] = str(error)
        kept = []
        for lab in labs:
            if lab.sampled is None and lab.reported is not None:
                lab = lab._replace(sampled=lab.reported - self._config.tag(lab.tag).lab_delay)
            if lab.sampled is not None and self._start <= lab.sampled <= self._end:
                kept.append(lab)
                missing.pop(lab.tag, None)
                self._fetched.results[lab.tag] = self._fetched.results.get(lab.tag, 0) + 1
        return kept

    async def _fetch_history(self, readers: Mapping[Link, HistoryReader]) -> None:
        reader_of = {source.tag: reader for link, reader in readers.items() for source in link.spec.inputs}
        streams = {tag: self._samples(reader_of[tag], tag) for tag in self._config.process_tags if tag in reader_of}
        with HistoryWriter(self._folder / HISTORY_FILE) as writer:
            if streams:
                self._progress("reading the history", 0.0)
            async for until, window in in_windows(streams):
                writer.add({tag: series for tag, series in window.items() if tag in self._fetched.samples})
                self._progress("reading the history", min((until - self._start) / (self._end - self._start), 1.0))
        if self._fetched.samples:
            self._fetched.history = writer.path

    async def _samples(self, reader: HistoryReader, tag: str) -> AsyncIterator[Series]:
        """A tag without a past is left out, but one that fails half-way must not pass for complete."""
        samples, missing = self._fetched.samples, self._fetched.missing
        missing[tag] = "the server has no value in this period"
        try:
            async for series in reader.samples(tag, self._start, self._end):
                samples[tag] = samples.get(tag, 0) + len(series)
                missing.pop(tag, None)
                yield series
        except NoHistoryError as error:
            if tag in samples:
                raise InputError(f"{tag}: {error}; no file is written") from None
            missing[tag] = str(error)
