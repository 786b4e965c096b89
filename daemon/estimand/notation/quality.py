"""What is written about a value: a quality code beside it, or status text in its place."""

import re

# 192 to 219 are the good codes of OPC DA. A bare 0 is bad there and good in OPC UA, so it is neither here.
_GOOD = re.compile(
    r"good.*|gut|ok|valid|normal|approved|authori[sz]ed|released|final|completed?|19[2-9]|2[01]\d|0xc0"
    r"|validated|verified|accepted|revised|corrected|amended"
)
_BAD = re.compile(
    r"(?:bad|uncertain)(?:[\W_]?[a-z][a-z\W_]*)?|#[a-z/0]+[!?]|#n/[av]|#+|\[-\d+\].*|\?+|\*+|-+|nan|null|n/a|-?inf"
    r"|invalid|error|questionable|rejected|cancell?ed|(?:calc |comm )?fail(?:ed|ure)?|i/o timeout|shutdown|intf shut"
    r"|no (?:data|sample|result)|scan off|pt created|configure|not connect(?:ed)?|out of serv(?:ice)?"
    r"|(?:over|under) range"
)
_PENDING = r"pending|prelim|provisional|in.?progress|(?:un|not.?(?:yet.)?)(?:approved|authori|released)|awaiting"
_FAULT = re.compile(
    r"(?<![a-z])(?<!no[ _-])(?:bad|uncertain|err|invalid|stale|timed?.?out|off.?line|disconnect|nok\b"
    r"|not.?(?:conn|ok|valid)|unavailable|unknown|disabled|maint(?!ain)|calibrati|simulat|substitut|suspect"
    rf"|lost|last.?(?:known|usable)|broken|break|{_PENDING})"
    r"|(?<!de)(?<!no)(?<!no[ _-])(?:fault|fail|error)"
)
# Headings that ask a question, and the answers that mean good.
_YES, _NO = ("1", "true", "yes"), ("0", "false", "no")
ANSWERS: dict[str, tuple[tuple[str, ...], ...]] = {
    "validity": (_YES, _NO),
    "valid": (_YES, _NO),
    "isvalid": (_YES, _NO),
    "isbad": (_NO, _YES),
    "isgood": (_YES, _NO),
    "questionable": (_NO, _YES),
}


def quality_code(cell: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", cell.strip().lower())


def is_good(cell: str) -> bool:
    return bool(_GOOD.fullmatch(quality_code(cell)))


def is_bad(cell: str) -> bool:
    return bool(_BAD.fullmatch(quality_code(cell)))


def is_verdict(cell: str) -> bool:
    return is_bad(cell) or is_good(cell)


def is_rejected(cell: str) -> bool:
    """Whether the lab has disowned a result. One that failed its specification is still a true result."""
    words = (
        r"reject(?:ed)?|cancell?ed|void(?:ed)?|invalid(?:ated)?|withdrawn|deleted|discarded|retracted"
        r"|storniert|verworfen|abgelehnt|ungültig|annulée?|rejetée?|(?:anulad|rechazad|cancelad)[oa]|отмен[её]н[ао]?|作废"
    )
    return bool(re.fullmatch(words, quality_code(cell)))


def is_pending(cell: str) -> bool:
    """Whether the lab has yet to release a result."""
    return bool(re.match(_PENDING, quality_code(cell)))


def is_fault(code: str) -> bool:
    """Whether a quality speaks of trouble in words of its own. In place of a value, they could be a phase's name."""
    return bool(_FAULT.search(code))
