"""The backup file: a zip archive of the state folder, which starts with a manifest and ends with a checksum.

The checksum is the archive's comment: the SHA-256, in hex, of every byte before it. It shows damage, and not who wrote
the file, so a reader also checks each name and size.
"""

import hashlib
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, FiniteFloat, ValidationError

from estimand.errors import InputError
from estimand.progress import Progress
from estimand.store.migrations import FORMAT
from estimand.store.model_store import ID
from estimand.words import printable

MANIFEST = "estimand-backup.json"
FOLDERS = ("certificate", "client-ids", "links", "namespaces", "reports")
"""Those beside `models` whose plain files a backup holds."""
MAX_FILES = 500_000
MAX_FILE_BYTES = 256 * 10**6  # for each but state.db
MAX_DATABASE_BYTES = 20 * 10**9
MAX_TOTAL_BYTES = 200 * 10**9
CHECKSUM_BYTES = 64
BLOCK_BYTES = 2**20
FIRST_NAME_AT = 30  # in any zip archive

_PART = r"[^./\x00-\x1f][^/\x00-\x1f]{0,254}"  # no dot first, which rules out `..` and drafts
_MODEL_FILE = rf"models/{_PART}/(?=[^/]{{,20}}/){ID.pattern}/(?!\.\.?$)[^/\x00-\x1f]{{1,255}}"
MEMBER = re.compile(rf"state\.db|{_MODEL_FILE}|(?:{'|'.join(FOLDERS)})/{_PART}")


class LiveModel(BaseModel):
    """What a sensor's file `live` says."""

    id: str
    promoted_at: FiniteFloat | None
    """None for a first model, which went live by itself."""


class Manifest(BaseModel):
    """What a backup is of. The field names are stored."""

    format: int = FORMAT
    time: FiniteFloat
    host: str
    state: str
    """The folder's full path."""
    servers: list[str]
    sensors: dict[str, dict[str, str]]
    """For each sensor, its tags and their addresses on a server."""
    lab_tags: dict[str, str]
    """By sensor."""
    live: dict[str, LiveModel] = {}


class _Format(BaseModel):
    format: int


class RefusedBackupError(InputError):
    """A file that cannot be restored."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path}: {why}. Nothing was changed.")


def damaged(path: Path, cause: object) -> RefusedBackupError:
    return RefusedBackupError(path, f"this backup is damaged ({printable(str(cause)[:200])}); use another copy")


def starts_as_backup(file: BinaryIO) -> bool:
    """True of a damaged or truncated one too."""
    start = file.read(FIRST_NAME_AT + len(MANIFEST))
    return start.startswith(b"PK") and start[FIRST_NAME_AT:] == MANIFEST.encode()


def exceeded_limit(sizes: Mapping[str, int]) -> str | None:
    """`sizes` are those of the files, by their names in the backup."""
    if len(sizes) > MAX_FILES:
        return f"a backup holds at most {MAX_FILES:,} files"
    if sum(sizes.values()) > MAX_TOTAL_BYTES:
        return f"a backup holds at most {MAX_TOTAL_BYTES // 10**9} GB"
    for name, size in sizes.items():
        limit = MAX_DATABASE_BYTES if name == "state.db" else MAX_FILE_BYTES
        if size > limit:
            return f"{printable(name)} is larger than the {limit // 10**6:,} MB that a backup allows"
    return None


@contextmanager
def new_backup(path: Path, manifest: Manifest) -> Iterator[zipfile.ZipFile]:
    """Makes a file that only its owner can read. It is whole, and on disk, once the block has ended."""
    with open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.comment = bytes(CHECKSUM_BYTES)
            archive.writestr(zipfile.ZipInfo(MANIFEST), manifest.model_dump_json(), zipfile.ZIP_DEFLATED)
            yield archive
        file.write(_checksum(file))
        file.flush()
        os.fsync(file.fileno())


class BackupFile:
    """A backup whose checksum, format, names and sizes have been checked."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        members = archive.infolist()
        self.sizes = {member.filename: member.file_size for member in members}
        """By name, without the manifest."""
        if limit := exceeded_limit(self.sizes):
            raise RefusedBackupError(path, limit)
        self.manifest = self._read_manifest()
        if len(self.sizes) < len(members):
            raise damaged(path, "a name occurs twice")
        del self.sizes[MANIFEST]
        for member in members:
            self._check(member)

    def read(self, name: str) -> bytes:
        with self._reading(), self._archive.open(name) as member:
            return member.read(self.sizes[name])  # with a size, so that no more than was declared is unpacked

    def extract(self, name: str, to: Path) -> None:
        with self._reading(), self._archive.open(name) as member, to.open("xb") as file:
            shutil.copyfileobj(member, file, BLOCK_BYTES)

    def names_in(self, folder: str) -> list[str]:
        return [name for name in self.sizes if name.startswith(f"{folder}/")]

    def _read_manifest(self) -> Manifest:
        text = self.read(MANIFEST) if MANIFEST in self.sizes else b""
        try:
            if _Format.model_validate_json(text).format > FORMAT:
                raise RefusedBackupError(self.path, "a newer estimand wrote this backup; upgrade")
            return Manifest.model_validate_json(text)
        except ValidationError:
            raise damaged(self.path, "its manifest cannot be read") from None

    def _check(self, member: zipfile.ZipInfo) -> None:
        name = printable(member.filename[:200])
        if member.filename != MANIFEST and not MEMBER.fullmatch(member.filename):
            raise RefusedBackupError(self.path, f"it holds '{name}', which has no place in a state folder")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
            raise RefusedBackupError(self.path, f"'{name}' in it is a link or a device, which no backup holds")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise damaged(self.path, error) from None


@contextmanager
def open_backup(path: Path, progress: Progress) -> Iterator[BackupFile]:
    if not path.is_file():
        raise RefusedBackupError(path, "this is not a file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        if not starts_as_backup(file):
            raise RefusedBackupError(path, "this is not a file that `estimand backup` wrote")
        if os.fstat(file.fileno()).st_size > MAX_TOTAL_BYTES:
            raise RefusedBackupError(path, f"a backup holds at most {MAX_TOTAL_BYTES // 10**9} GB")
        progress("checking the backup", 0.0)
        if _checksum(file) != file.read():
            raise damaged(path, "it is cut short, or its checksum does not match")
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise damaged(path, error) from None
        with archive:
            # The other methods unpack without a bound on their memory.
            if any(one.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for one in archive.infolist()):
                raise damaged(path, "it has been packed again")
            yield BackupFile(path, archive)


def _checksum(file: BinaryIO) -> bytes:
    """Leaves the file at the place where the checksum stands."""
    left = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES
    file.seek(0)
    digest = hashlib.sha256()
    while left > 0 and (block := file.read(min(left, BLOCK_BYTES))):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest().encode()
