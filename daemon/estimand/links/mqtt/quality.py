"""Whether what stands under a key such as `q` or `status` makes a value good or bad.

Words mean what they do in files. Numbers follow the standard that the key's name suggests. Such a key may also hold
something else, as `status: Running` or the flow `q: 12.5` do. So, as with a column of a file, a code that is neither
known to be good nor to be bad counts as bad only once its key has shown a good one, or if the config names the key.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from estimand.links.mqtt.keys import DA_KEYS, FLAG_KEYS, KeyKind, plain_name, role_of
from estimand.links.values import MAX_TEXT_LENGTH, as_number
from estimand.notation.numbers import TRUTHS
from estimand.notation.quality import ANSWERS, is_bad, is_fault, is_good, is_rejected, quality_code

DA_NOT_GOOD = frozenset([*range(36), *range(64, 96)])  # the low byte; the high one is the vendor's
SPARKPLUG_STALE = 500
SIEMENS_GOOD = (2, 3)  # `qc` holds the two highest bits of a quality byte
UA_SEVERITY = 0xC000_0000
_HEX_CODE = re.compile(r"(?:^|\()0x([0-9a-f]{1,8})\)?$")  # as in Telegraf's "OK (0x0)"
_FAULT_FLAG = re.compile(r"err|fault|fail|bad|invalid|questionable|stale")
_STATE = re.compile(r"run(?:ning)?|online|on|off|active|connected|auto|manual|idle|stopped|ready|standby|open|closed")


class SourceQuality(Enum):
    """What a source says of a value."""

    GOOD = auto()
    BAD = auto()
    WITHDRAWN = auto()
    """Rejected or cancelled: it is bad, and so is a lab result that was taken before."""
    UNKNOWN = auto()


class QualityReader:
    """Reads the qualities on one topic, and remembers what each key has shown itself to be."""

    def __init__(self, also_good: Iterable[str], for_labs: bool = False) -> None:
        self._for_labs = for_labs
        self._also_good = set(map(quality_code, also_good))
        self._good_numbers = {number for code in self._also_good if (number := as_number(code)) is not None}
        self._qualities: set[str] = set()
        self._measurements: set[str] = set()
        self._zero_is_bad: set[str] = set()

    def read(self, path: str, name: str, value: object, is_named: bool = False) -> SourceQuality | None:
        """None if it is no quality. `name` is the key's plain name, and `is_named` says that the config chose it."""
        quality = self._meaning(path, name, value, is_named)
        if quality is SourceQuality.GOOD:
            self._qualities.add(path)
        elif quality is SourceQuality.UNKNOWN:
            return SourceQuality.BAD if is_named or path in self._qualities else quality
        return quality

    def _meaning(self, path: str, name: str, value: object, is_named: bool) -> SourceQuality | None:
        if name in FLAG_KEYS and isinstance(value, bool):
            return SourceQuality.WITHDRAWN if value and is_rejected(name) else _good_if(value == FLAG_KEYS[name])
        if name in FLAG_KEYS and not is_named:
            return None
        if isinstance(value, dict):
            return self._of_object(path, name, value, is_named)
        if isinstance(value, str):
            code, value = _parse(value[:MAX_TEXT_LENGTH])
            if isinstance(value, str):
                return self._of_word(code, name, is_named)
            if code.endswith(")") or (code.startswith("0x") and len(code) > 6):
                name = "statuscode"
        if isinstance(value, bool):
            if name == "qc" and not is_named:  # in a lab, it marks a control sample
                return None
            return _good_if(value != bool(_FAULT_FLAG.search(name)))
        if isinstance(value, float) and not value.is_integer():
            if path not in self._qualities:
                self._measurements.add(path)
            return SourceQuality.UNKNOWN if is_named else None
        if not isinstance(value, (int, float)):
            return None
        if is_named:
            return self._of_named_number(path, name, int(value))
        return None if path in self._measurements else _of_number(name, int(value))

    def _of_word(self, code: str, name: str, is_named: bool) -> SourceQuality | None:
        if code in self._also_good:
            return SourceQuality.GOOD
        if code in ("yes", "no") and (is_named or name in ANSWERS):
            return _good_if((code == "yes") != bool(_FAULT_FLAG.search(name)))
        if self._for_labs and is_letter(code) and "status" in name:
            return self._of_lims_letter(code)
        quality = _of_word(code)
        is_state = quality is SourceQuality.UNKNOWN and name == "status" and not is_named and _STATE.fullmatch(code)
        return None if is_state or not code else quality

    def _of_lims_letter(self, code: str) -> SourceQuality:
        """X is cancelled in LabWare, SampleManager and HL7. R is most often rejected, but may be released."""
        if code == "x":
            return SourceQuality.WITHDRAWN
        return SourceQuality.BAD if code == "r" or any(map(is_letter, self._also_good)) else SourceQuality.UNKNOWN

    def _of_object(self, path: str, name: str, value: dict[str, object], is_named: bool) -> SourceQuality | None:
        """Such as OPC UA's {"Code": 2147483648, "Symbol": "Bad"}, which is empty when it is good."""
        parts = {plain_name(key): part for key, part in value.items()}
        if not is_named and _is_tag(value):
            return None
        for key in ("symbol", "name", "code", "value"):
            if parts.get(key) is not None:
                is_status_code = key == "code" and name == "status"
                return self._meaning(path, "statuscode" if is_status_code else name, parts[key], is_named)
        return None

    def _of_named_number(self, path: str, name: str, code: int) -> SourceQuality | None:
        if code in self._good_numbers:
            return SourceQuality.GOOD
        if name in (*DA_KEYS, "qc", "statuscode"):
            return _of_number(name, code)
        if _FAULT_FLAG.search(name):
            return _good_if(code == 0)
        if is_good(str(code)):
            self._zero_is_bad.add(path)
            return SourceQuality.GOOD
        if "status" in name or "code" in name:  # zero is good, as in OPC UA, unless another number is
            return _good_if(code == 0 and path not in self._zero_is_bad and not self._good_numbers)
        return _good_if(code == 1)


def is_letter(code: object) -> bool:
    return isinstance(code, str) and len(letter := code.strip()) == 1 and letter.isalpha()


def _is_tag(content: dict[str, object]) -> bool:
    """A value with a stamp of its own is a tag called `Status` or `Q`, unless it spells a quality."""
    value = content.get("value", content.get("Value"))
    if value is None or (isinstance(value, str) and value.lower().startswith(("bad", "uncertain"))):
        return False
    return any(role.kind is KeyKind.STAMP for key in content if (role := role_of(key)))


def _good_if(is_true: bool) -> SourceQuality:
    return SourceQuality.GOOD if is_true else SourceQuality.BAD


@lru_cache(1024)
def _parse(text: str) -> tuple[str, object]:
    """The code, and the Boolean or number that it spells, or else the code again."""
    code = quality_code(text)
    if code in TRUTHS:
        return code, bool(TRUTHS[code])
    if found := _HEX_CODE.search(code):
        return code, int(found[1], 16)
    return code, float(code) if re.fullmatch(r"-?\d+(?:\.\d+)?", code, re.ASCII) else code


@lru_cache(1024)
def _of_word(code: str) -> SourceQuality:
    if is_good(code):
        return SourceQuality.GOOD
    if is_rejected(code.partition(" ")[0]):  # also "Rejected by QA"
        return SourceQuality.WITHDRAWN
    return SourceQuality.BAD if is_bad(code) or is_fault(code) else SourceQuality.UNKNOWN


@lru_cache(1024)
def _of_number(name: str, code: int) -> SourceQuality | None:
    if name == "statuscode":
        return _good_if(not code & UA_SEVERITY)
    if name == "status":  # any device's own number, but for one that only OPC UA would send
        return SourceQuality.BAD if _is_ua_fault(code) else None
    if name in ANSWERS:
        good, bad = ANSWERS[name]
        return _good_if(str(code) in good) if str(code) in good + bad else SourceQuality.UNKNOWN
    if name == "qc" and code in SIEMENS_GOOD:
        return SourceQuality.GOOD
    if not 0 <= code <= 0xFFFF:  # OPC UA and Ignition have the severity in the highest two bits of 32
        return SourceQuality.BAD if code & UA_SEVERITY else SourceQuality.UNKNOWN
    if is_good(str(code & 0xFF)):
        return SourceQuality.GOOD
    return SourceQuality.BAD if code & 0xFF in DA_NOT_GOOD or code == SPARKPLUG_STALE else SourceQuality.UNKNOWN


def _is_ua_fault(code: int) -> bool:
    """Bad or uncertain, with a sub-code, and information bits only as a DataValue has them (OPC UA Part 4)."""
    severity, sub_code, information = (code >> 30) & 3, (code >> 16) & 0x3FFF, code & 0x3FFF
    return severity in (1, 2) and sub_code < 0x200 and (information == 0 or information >> 10 == 1)
