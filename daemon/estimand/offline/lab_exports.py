"""Reads one lab export, for the folder link's child process and for `estimand lab add --file`."""

import codecs
import math
import os
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path

from estimand.config.files import Files
from estimand.errors import InputError
from estimand.history.containers import GZIP, PARQUET, XLS, ZIP
from estimand.history.labels import Role
from estimand.history.labs import LabFile
from estimand.history.notes import Origin, RowError
from estimand.history.reading import Source, read_lab_rows
from estimand.history.sheets import NoTableError
from estimand.history.tag_rows import TagRows, label_texts
from estimand.links.folder.listing import FileVersion
from estimand.links.readings import Contents, Part, Remarks, SamplePoint, SamplePoints, UnfinishedLine, parts
from estimand.store.polled_labs import PolledLab, standing

MAX_FILE_BYTES = 200 * 10**6
MAX_UNREAD_ROWS = 20  # of a file in a folder; each costs another reading
BINARY_SIGNATURES = (GZIP, ZIP, XLS, PARQUET)  # these cannot be read in part


def export_contents(
    source: Source, file: str, written: float, tags: Sequence[str], zone: tzinfo | None, settings: Files
) -> Contents:
    """The standing results of those of the tags that it has."""
    found, tag_rows = read_lab_rows(source, zone, settings, tags)
    return Contents(_standing_labs(found, tag_rows, file, written), Remarks([], found.notes))


def _standing_labs(found: LabFile, tag_rows: list[TagRows], file: str, written: float) -> list[PolledLab]:
    stated_reports, rows = set(), []
    for part in tag_rows:
        reports = [math.nan] * len(part.times) if part.reported is None else part.reported.tolist()
        for sampled, reported, unusable in zip(part.times.tolist(), reports, part.unusable.tolist(), strict=True):
            stated_reports.add((part.tag, sampled, reported))
            if unusable:  # marked as cancelled, or no number
                rows.append(
                    PolledLab(part.tag, sampled, None if math.isnan(reported) else reported, None, file, written)
                )
    for lab in found.labs:
        is_stated = (lab.tag, lab.sampled, lab.reported) in stated_reports
        rows.append(PolledLab(lab.tag, lab.sampled, lab.reported if is_stated else None, lab.value, file, written))
    return standing(rows)


def read_export(
    path: Path,
    version: FileVersion,
    is_still: bool,
    scratch: Path,
    tags: Sequence[str],
    zone: tzinfo | None,
    settings: Files,
    state_file: Path | None,
) -> Iterator[Part | UnfinishedLine | SamplePoints]:
    """The folder link's job. It reads a copy, since the reader makes several passes and the writer may go on."""
    copy = scratch / path.name
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
            status = os.fstat(file.fileno())
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path}: it is larger than {MAX_FILE_BYTES // 10**6} MB; split it")
        whole = data if is_still and FileVersion.of(status) == version else _whole_lines(data)
        copy.write_bytes(whole)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if len(whole) < len(data):
        yield UnfinishedLine()
    if not whole.strip():
        return

    def named(message: object) -> str:
        return str(message).replace(str(copy), str(path))

    try:
        found, tag_rows, faults = _read_sound_rows(copy, tags, zone, settings)
    except NoTableError as error:  # most likely no export at all
        yield Remarks([named(error)], [])
        return
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{path}: cannot read it ({error})"
        raise InputError(named(cause)) from None
    finally:
        copy.unlink()
    yield _sample_points(tag_rows)
    yield Remarks([f"{named(fault)}; the other rows are taken" for fault in faults], list(map(named, found.notes)))
    labs = _standing_labs(found, tag_rows, str(path), status.st_mtime)
    for tag in tags:
        yield from parts(tag, str(path), [lab for lab in labs if lab.tag == tag], state_file)


def _read_sound_rows(
    path: Path, tags: Sequence[str], zone: tzinfo | None, settings: Files
) -> tuple[LabFile, list[TagRows], list[RowError]]:
    """Nobody is there to mend a row, and the results after it must not wait. Also gives each such row's fault."""
    faults: dict[tuple[Origin, int], RowError] = {}
    while True:
        try:
            found, tag_rows = read_lab_rows(path, zone, settings, tags, faults.keys())
        except InputError as error:
            fault = error if isinstance(error, RowError) else error.__cause__
            if not isinstance(fault, RowError) or fault.row in faults or len(faults) >= MAX_UNREAD_ROWS:
                raise
            faults[fault.row] = fault
        else:
            if faults and not found.labs:
                raise next(iter(faults.values()))
            return found, tag_rows, list(faults.values())


def _sample_points(tag_rows: list[TagRows]) -> SamplePoints:
    places: dict[tuple[str, str], set[str]] = {}
    for part in tag_rows:
        for key in (column.label.key for column, _ in part.labels if column.label.role is Role.PLACE):
            places.setdefault((part.tag, key), set()).update(label_texts([part], key) - {""})
    # Several in one file have been refused, unless they only number the rows.
    return SamplePoints(SamplePoint(*place, *names) for place, names in places.items() if len(names) == 1)


def _whole_lines(data: bytes) -> bytes:
    if data.startswith(BINARY_SIGNATURES):
        return data
    marks = ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
    encoding = next((encoding for mark, encoding in marks if data.startswith(mark)), "ascii")
    line_ends = [end for letter in "\n\r" if (end := letter.encode(encoding)) in data]
    return data[: max((data.rindex(end) + len(end) for end in line_ends), default=0)]
