"""Counts in sentences."""


def counted(count: int, noun: str) -> str:
    """1 scan, 2 scans, 2 batches."""
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"
