"""A lab result beyond a limit, such as <0.1. The links read these too, so this module needs no pandas."""

import re

_SIGN = re.compile(r"\s*(?:[<>＜＞]=?|[≤≥])(?=\s*\S)")
_BELOW = ("<", "＜", "≤")

QUALIFIER = re.compile(
    r"(?:(?:result|lab|value)[\W_]*)?(?:qualifiers?|qual|flags?|sign|prefix|modifier|censor(?:ing)?|vorzeichen)"
    r"(?:\.\d+)?",
    re.IGNORECASE,
)
"""The heading, or a message's key, under which a result's sign stands by itself."""


def split_sign(text: str) -> tuple[str, str]:
    """The sign of the limit, if there is one, and the number's text."""
    return (found[0].strip(), text[found.end() :]) if (found := _SIGN.match(text)) else ("", text)


def counted_as(sign: str, number: float, below_limit: str) -> float | None:
    """The value that stands for the result; None leaves it out. `below_limit` is the config's setting."""
    if not sign.startswith(_BELOW) or below_limit == "limit":
        return number
    # Half of a negative limit would lie above it.
    return min(number / 2, number) if below_limit == "half" else None
