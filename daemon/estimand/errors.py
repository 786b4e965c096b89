"""The errors that users see."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Something that the user can mend. The message says where and how; it is shown without a traceback."""


class ArgumentError(InputError):
    """Its message names arguments of the Python API in backticks. A command shows its options in their place."""


class TooLittleDataError(InputError):
    """A fit lacks results, batches or scans, which more time will bring."""


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likeliest name, or the choices."""
    known = {name.casefold(): name for name in names}
    if close := difflib.get_close_matches(wrong.casefold(), known, n=1):
        return f"did you mean '{known[close[0]]}'?"
    if not known:
        return "there are none to choose from"
    choices = list(known.values())
    return f"choose from {', '.join(choices[:16])}{', ...' if len(choices) > 16 else ''}"
