"""The folder link. A poll lists the folder, and reads the files that have changed.

One child process lists, and stays. Another reads, and ends with the poll, since the reader of lab files is large.
"""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from estimand.config.protocols.folder import FolderConnection
from estimand.errors import InputError
from estimand.links.child_process import ChildProcess
from estimand.links.folder.listing import FileVersion
from estimand.links.polling import PollingLink, gather, newest_result
from estimand.links.readings import Contents, Part, UnfinishedLine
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


class FolderLink(PollingLink):
    """Reads every file as `estimand fit` reads a lab file, and never changes or removes one."""

    spec: LinkSpec[FolderConnection]
    retraction_seconds = STILL_SECONDS

    def __init__(self, spec: LinkSpec[FolderConnection], dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        self._tags = sorted(source.tag for source in spec.labs)
        self._files: dict[str, _File] = {}
        """By name."""

    async def probe(self, listen_seconds: float) -> list[Probe]:
        async with self._connect_once():
            contents, faults = await self._read_folder()
        labs = across_files(lab for each in contents.values() for lab in each.labs)
        newest_files = {lab.tag: Path(lab.file).name for lab in sorted(labs, key=lambda lab: lab.sampled)}
        rows = [newest_result(tag, newest_files.get(tag, ""), labs) for tag in self._tags]
        if contents:
            note = "no file has a result for it; a heading or a test's name must be the tag's name"
            rows = [replace(row, note=note) if row.value is None else row for row in rows]
        for name, each in contents.items():
            rows += [Probe(name, name, "file", note=line) for line in each.remarks.rejected]
        return rows + [Probe(name, name, "file", problem=fault) for name, fault in faults.items()]

    async def _read_all(self) -> list[PolledLab]:
        contents, faults = await self._read_folder()
        if faults:
            raise InputError("\n".join(list(faults.values())[:MAX_NAMED_FILES]))
        return across_files(lab for each in contents.values() for lab in each.labs)

    async def _read_folder(self) -> tuple[dict[str, Contents], dict[str, str]]:
        """By file: what it holds, or why it cannot be read."""
        contents, faults = {}, {}
        async with _reader() as reader:
            for name, version in (await self._list()).items():
                file = _File(version, time.monotonic() - (time.time() - version.written))
                try:
                    contents[name] = await gather(self._read(reader, name, file, None))
                except InputError as error:
                    faults[name] = str(error)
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
        # The newest first: it stands where files disagree, and an old value then never reaches the ledger.
        due = [name for name, file in self._files.items() if file.due <= now]
        if due:
            async with _reader() as reader:
                for name in sorted(due, key=lambda name: (versions[name].written, name), reverse=True):
                    await self._take_file(reader, name, receiver)
        faulty = sorted(name for name, file in self._files.items() if file.fault)
        names = ", ".join(faulty[:MAX_NAMED_FILES])
        self.health.warn(
            "unreadable_files", f"{counted(len(faulty), 'file')} cannot be read: {names}" if faulty else ""
        )

    async def _take_file(self, reader: "_Reader", name: str, receiver: Receiver) -> None:
        file = self._files[name]
        file.due = math.inf
        try:
            await self._take(name, self._read(reader, name, file, receiver.state_file), receiver)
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
