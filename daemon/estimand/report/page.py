"""From a template to a file."""

import math
import os
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from estimand.times import format_duration, format_time
from estimand.words import counted

SIGNATURE = b'<meta name="generator" content="estimand'
NOTHING = "–"


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, but a large number in full."""
    if not math.isfinite(value):
        return NOTHING
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:#.{digits}g}".rstrip(".")


def percent(share: float, decimals: int = 0) -> str:
    """Neither a little nor nearly all is rounded to none or all."""
    if not math.isfinite(share):
        return NOTHING
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step:
        return f"<{step:.{decimals}%}"
    return f">{1 - step:.{decimals}%}" if 1 - step < share < 1 else f"{share:.{decimals}%}"


_TEMPLATES = Environment(
    loader=PackageLoader("estimand.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"number": number, "percent": percent, "time": format_time, "duration": format_duration}
_TEMPLATES.globals |= {"version": version("estimand"), "counted": counted}


def render(template: str, **context: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(context))


def write_page(path: Path, html: str) -> None:
    """Written aside and renamed, so that a full disk leaves an earlier page whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".report.{os.getpid()}")
    try:
        draft.write_text(html, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_page(path: Path) -> bool:
    """Whether estimand wrote this file."""
    with path.open("rb") as file:
        return SIGNATURE in file.read(500)
