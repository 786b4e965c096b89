"""The files that `fit`, `replay` and `advise` write: never over one of their inputs."""

import sys
from collections.abc import Sequence
from pathlib import Path

from estimand.errors import InputError
from estimand.report.builder import Report
from estimand.report.page import is_page


def refuse_overwrite(option: str, path: Path, others: Sequence[Path]) -> None:
    if path.resolve() in [other.resolve() for other in others]:
        raise InputError(f"{option} {path} is one of this command's other files; name another")


def check_report_file(path: Path | None, others: Sequence[Path]) -> None:
    """Before the work, which may take long."""
    if path:
        refuse_overwrite("--report", path, others)
        if path.exists() and not path.is_file():
            raise InputError(f"--report {path} is not a file; give a name such as report.html")


def report_beside(out: Path) -> Path | None:
    """Nothing belongs beside a device or a pipe."""
    if out.is_file() and not out.absolute().is_relative_to("/dev"):
        return out.with_name(f"{out.stem}-report.html")
    return None


def write_report(report: Report, path: Path, *, asked_for: bool, what_is_safe: str) -> None:
    """A failure fails the command only if --report asked for the page."""
    for error_line in report.drawing_errors:
        print(error_line, file=sys.stderr)
    try:
        if not asked_for and path.exists() and not is_page(path):
            raise FileExistsError("a file that is no report has that name")
        report.save(path)
    except OSError as error:
        why = error.strerror or error
        message = f"{path}: cannot write the report ({why}); name another with --report. {what_is_safe}"
        if asked_for:
            raise InputError(message) from None
        print(message, file=sys.stderr)
    else:
        print(f"Report: {path}")
