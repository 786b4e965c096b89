"""The folder link. A poll lists the folder, and reads the files that have changed.

One child process lists, and stays. Another reads, and ends with the poll, since the reader of lab files is large.

A file that names a sample point is taken only once the points of all the others are known, so it may be read twice.
"""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from estimand.config.protocols.folder import FolderConnection
from estimand.errors import InputError
from estimand.links.child_process import ChildProcess
from estimand.links.folder.listing import FileVersion
from estimand.links.folder.points import mixed_tags
from estimand.links.polling import PollingLink, gather, newest_result
from estimand.links.readings import Contents, Part, Remarks, SamplePoint, SamplePoints, UnfinishedLine
from estimand.links.spec import LinkSpec
from estimand.links.types import Probe, Receiver
from estimand.store.polled_labs import PolledLab, across_files
from estimand.words import counted

LIST = "estimand.links.folder.listing:list_exports"
READ = "estimand.offline.lab_exports:read_export"
MAX_LISTING_SECONDS = 30.0
MAX_READING_SECONDS = 120.0
STILL_SECONDS = 60.0  # a file that has not changed for so long is complete
MIN_REREAD_SECONDS, MAX_REREAD_SECONDS = 10.0, 900.0  # after a file could not be read
MAX_NAMED_FILES = 3


@dataclass
class _File:
    """What is known of one version of a file. Its times are by the monotonic clock, since a share has its own."""

    version: FileVersion
    seen_at: float
    due: float = 0.0
    """When to read it, or read it again."""
    fault: str = ""
    points: frozenset[SamplePoint] = frozenset()


class FolderLink(PollingLink):
    """Reads every file as `estimand fit` reads a lab file, and never changes or removes one."""

    spec: LinkSpec[FolderConnection]
    retraction_seconds = STILL_SECONDS

    def __init__(self, spec: LinkSpec[FolderConnection], dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        self._tags = sorted(source.tag for source in spec.labs)
        self._files: dict[str, _File] = {}
        """By name."""
        self._taken_points: set[SamplePoint] = set()
        """They outlast their files, since each export may replace the last."""
        self._mixed: dict[str, str] = {}
        """The tags whose results are not taken, with the cause."""

    async def probe(self, listen_seconds: float) -> list[Probe]:
        async with self._connect_once():
            contents, faults = await self._read_folder()
        labs = across_files(lab for each in contents.values() for lab in each.labs)
        newest_files = {lab.tag: Path(lab.file).name for lab in sorted(labs, key=lambda lab: lab.sampled)}
        rows = [newest_result(tag, newest_files.get(tag, ""), labs) for tag in self._tags]
        if contents:
            note = "no file has a result for it; a heading or a test's name must be the tag's name"
            rows = [replace(row, note=note) if row.value is None else row for row in rows]
        rows = [Probe(row.name, "", problem=self._mixed[row.name]) if row.name in self._mixed else row for row in rows]
        for name, each in contents.items():
            rows += [Probe(name, name, "file", note=line) for line in each.remarks.rejected]
        return rows + [Probe(name, name, "file", problem=fault) for name, fault in faults.items()]

    async def _read_all(self) -> list[PolledLab]:
        contents, faults = await self._read_folder()
        faults |= {tag: f"{tag}: {why}" for tag, why in self._mixed.items()}
        if faults:
            raise InputError("\n".join(list(faults.values())[:MAX_NAMED_FILES]))
        return across_files(lab for each in contents.values() for lab in each.labs)

    async def _read_folder(self) -> tuple[dict[str, Contents], dict[str, str]]:
        """By file: what it holds, or why it cannot be read."""
        contents, faults = {}, {}
        points: set[SamplePoint] = set()
        async with _reader() as reader:
            for name, version in (await self._list()).items():
                file = _File(version, time.monotonic() - (time.time() - version.written))
                try:
                    contents[name] = await gather(self._read(reader, name, file, None))
                except InputError as error:
                    faults[name] = str(error)
                points |= file.points
        self._mixed = mixed_tags(points)
        return contents, faults

    async def _poll(self, receiver: Receiver) -> None:
        versions = await self._list()
        self._on_reached()
        now, known = time.monotonic(), self._files
        self._files = {
            name: known[name] if name in known and known[name].version == version else _File(version, now)
            for name, version in versions.items()
        }
        for name in known.keys() - versions.keys():
            self._retractions.pop(name, None)
        if due := self._due(now):
            async with _reader() as reader:
                for name in due:
                    await self._take_file(reader, name, receiver, may_wait=len(due) > 1)
                self._judge_points()
                for name in self._due(now):
                    await self._take_file(reader, name, receiver, may_wait=False)
        self._judge_points()
        faulty = sorted(name for name, file in self._files.items() if file.fault)
        names = ", ".join(faulty[:MAX_NAMED_FILES])
        self.health.warn(
            "unreadable_files", f"{counted(len(faulty), 'file')} cannot be read: {names}" if faulty else ""
        )

    def _due(self, now: float) -> list[str]:
        """The newest first: it stands where files disagree, and an old value then never reaches the ledger."""
        due = [name for name, file in self._files.items() if file.due <= now]
        return sorted(due, key=lambda name: (self._files[name].version.written, name), reverse=True)

    def _judge_points(self) -> None:
        mixed = mixed_tags(chain(self._taken_points, *(file.points for file in self._files.values())))
        if mended := self._mixed.keys() - mixed.keys():
            for file in self._files.values():
                file.due = 0.0
            for tag in mended:
                del self.health.missing[tag]
        for tag, why in mixed.items():
            self.health.mark_missing(tag, why)
        self._mixed = mixed

    async def _of_one_point(self, reading: AsyncIterator[Part], file: _File, may_wait: bool) -> AsyncIterator[Part]:
        """Without the tags that are mixed. A file that `may_wait` for the others' points only stays due."""
        async for part in reading:
            if file.points and may_wait:
                file.due = 0.0
                continue
            if any(point.tag not in self._mixed for point in file.points - self._taken_points):
                self._judge_points()
                self._taken_points.update(point for point in file.points if point.tag not in self._mixed)
            if isinstance(part, Remarks) or not any(lab.tag in self._mixed for lab in chain(*part)):
                yield part

    async def _take_file(self, reader: "_Reader", name: str, receiver: Receiver, *, may_wait: bool) -> None:
        file = self._files[name]
        file.due = math.inf
        try:
            retractions = self._retractions.get(name)
            reading = self._read(reader, name, file, receiver.state_file)
            await self._take(name, self._of_one_point(reading, file, may_wait), receiver)
            if retractions and file.points and may_wait:  # they go on waiting
                self._retractions[name] = retractions
        except InputError as error:
            if str(error) != file.fault:
                self.health.rejected += 1
                self.health.log("files", str(error))
            file.fault = str(error)
            # It may be locked, or its share may be back soon. The wait doubles, for a file that will never be read.
            now = time.monotonic()
            file.due = now + min(max(now - file.seen_at, MIN_REREAD_SECONDS), MAX_REREAD_SECONDS)
        except OSError:
            file.due = 0.0
            raise
        else:
            file.fault = ""
            if name in self._retractions:
                file.due = min(file.due, time.monotonic() + self.retraction_seconds)

    async def _list(self) -> dict[str, FileVersion]:
        listings = self._child.run(LIST, self.spec.connection.folder, seconds=MAX_LISTING_SECONDS)
        return {name: version async for listing in listings for name, version in listing.items()}

    async def _read(self, reader: "_Reader", name: str, file: _File, state_file: Path | None) -> AsyncIterator[Part]:
        spec, path = self.spec, self.spec.connection.folder / name
        is_still = time.monotonic() >= file.seen_at + STILL_SECONDS
        arguments = path, file.version, is_still, reader.scratch, self._tags, spec.zone, spec.files, state_file
        try:
            async for part in reader.child.run(READ, *arguments, seconds=MAX_READING_SECONDS):
                if isinstance(part, UnfinishedLine):
                    file.due = file.seen_at + STILL_SECONDS
                elif isinstance(part, SamplePoints):
                    file.points = part
                else:
                    yield part
        except (TimeoutError, ChildProcessError) as error:
            await self._list()  # if this fails too, the file is not to blame
            raise InputError(f"{path}: {str(error) or 'it takes too long to read; split it'}") from None


class _Reader(NamedTuple):
    child: ChildProcess
    scratch: Path
    """A folder for copies of files."""


@asynccontextmanager
async def _reader() -> AsyncIterator[_Reader]:
    child = ChildProcess()
    with TemporaryDirectory(prefix="estimand-exports-", ignore_cleanup_errors=True) as scratch:
        try:
            yield _Reader(child, Path(scratch))
        finally:
            await child.close()
