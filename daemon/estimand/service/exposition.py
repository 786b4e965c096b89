"""Prometheus's text format. prometheus_client takes several times as long over a large site's series."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

Point = tuple[str, str, float | None]
"""A metric, its labels as text, and its value; None leaves the series out."""


@lru_cache(100_000)
def label(name: str, value: str) -> str:
    return f'{name}="{value.translate(ESCAPES)}"'


def exposition(points: Iterable[Point], meanings: Mapping[str, str]) -> bytes:
    families = {
        name: [f"# HELP estimand_{name} {text}\n# TYPE estimand_{name} {kind}\n"]
        for name, text in meanings.items()
        for kind in ["counter" if name.endswith("_total") else "gauge"]
    }
    for name, labels, value in points:
        if value is not None:
            series = f"{name}{{{labels}}}" if labels else name
            families[name].append(f"estimand_{series} {float(value)}\n")
    return "".join(map("".join, families.values())).encode()
