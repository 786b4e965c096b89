"""A report: one page, with a part for each sensor or entry of advice."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from estimand.report.page import render, write_page
from estimand.report.sensors import Part, failed_part
from estimand.report.sources import CheckedSources


class Report:
    """An HTML page that needs no other file. A notebook shows it, and `save` writes it."""

    def __init__(
        self,
        title: str,
        sources: CheckedSources,
        notes: Sequence[str],
        *,
        kind: str = "sensor",
        plural: str = "sensors",
    ) -> None:
        """`sources` names what was read, by its role; `notes` are about that."""
        self.title = title
        self.parts: dict[str, Part] = {}
        self.drawing_errors: list[str] = []
        self._context = {"title": title, "sources": sources, "notes": notes, "kind": kind, "plural": plural}

    def add(self, name: str, draw: Callable[[], Part]) -> None:
        """A fault in a figure is shown in its place, and does not stop the work that the report describes."""
        try:
            with threadpool_limits(1):  # on matrices this small, more BLAS threads only wait for each other
                self.parts[name] = draw()
        except Exception as error:
            self.drawing_errors.append(f"{name}: cannot draw its part of the report: {error!r}")
            self.parts[name] = failed_part(name, "This part could not be drawn", repr(error))

    def sort(self, names: Sequence[str]) -> None:
        self.parts = {name: self.parts[name] for name in names}

    def html(self) -> str:
        return self._render(in_frame=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_page(Path(path).expanduser(), self.html())

    def __repr__(self) -> str:
        return f"<{self.title}: {', '.join(self.parts)}>"

    def _repr_html_(self) -> str:
        return str(render("notebook.html", title=self.title, page=self._render(in_frame=True)))

    def _render(self, *, in_frame: bool) -> str:
        return str(render("parts.html", parts=list(self.parts.values()), in_frame=in_frame, **self._context))
