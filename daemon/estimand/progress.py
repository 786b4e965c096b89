"""How long work tells of its progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


def silent(doing: str, done: float) -> None:
    """For a caller that shows no progress."""


def prefixed(progress: Progress, prefix: str) -> Progress:
    return lambda doing, done: progress(f"{prefix}: {doing}", done)
