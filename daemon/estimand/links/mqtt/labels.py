"""Which keys tell apart the things that share a field, judged from a few seconds of messages.

`check` uses this to find a tag that needs a `match`, and `check --browse` to write one. Unlike the daemon, which goes
by a key's name alone, it also heeds any other text whose values go with different readings.
"""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

from estimand.links.mqtt.context import as_name, labelled_keys
from estimand.links.mqtt.fields import FieldValue
from estimand.links.mqtt.keys import KeyKind, role_of
from estimand.links.mqtt.mixing import may_be_serial
from estimand.links.values import MAX_TEXT_LENGTH, as_number
from estimand.notation.stamps import is_stamp

MAX_KEYS = 32  # of one object, that are looked at
MAX_LABELS = 20_000  # of one key
MIN_SERIAL_RUN = 5  # ids such as m1, m2, ..., each in a message of its own


def labels_of(found: FieldValue) -> dict[str, str]:
    """The names and other text around a value, as `match` would see them."""
    labels: dict[str, str] = {}
    for content, _, own_key in found.enclosures:
        for name, key, value in islice(labelled_keys(content), MAX_KEYS):
            role = role_of(name)
            if role and role.kind is KeyKind.NAME:
                label = as_name(role, value)
            else:
                label = value if not role and isinstance(value, str) and _is_label(value[:MAX_TEXT_LENGTH]) else None
            if label is not None and key != own_key and len(label) <= MAX_TEXT_LENGTH:
                labels.setdefault(key, label)
    return labels


@lru_cache(1024)
def _is_label(text: str) -> bool:
    return as_number(text) is None and not is_stamp(text)


def name_rank(key: str) -> float:
    """Lower for a more usual name of a tag, and infinite for a key that is no name."""
    role = role_of(key.rpartition(".")[2])
    return role.rank if role and role.kind is KeyKind.NAME else math.inf


@dataclass
class _Heard:
    """When one label was heard, by the number of the message, and with which values."""

    first: int
    last: int
    low: float = math.inf
    high: float = -math.inf


class LabelSurvey:
    """The labels that have stood beside the values of one field."""

    def __init__(self) -> None:
        self._heard: dict[str, dict[str, _Heard]] = {}
        self._in_lists: set[str] = set()
        """The keys that have had several labels in one message."""
        self._at_once: set[str] = set()
        """Those that have had them with one stamp too."""
        self._previous: dict[str, tuple[int, float | None, str]] = {}

    def add(self, labels: dict[str, str], message: int, value: object, time: float | None) -> None:
        number = as_number(value)
        for key, label in labels.items():
            if key not in self._heard and len(self._heard) >= 2 * MAX_KEYS:
                continue
            last_message, last_time, last_label = self._previous.get(key, (-1, None, label))
            if last_message == message and last_label != label:
                self._in_lists.add(key)
                if last_time == time:
                    self._at_once.add(key)
            self._previous[key] = message, time, label
            by_label = self._heard.setdefault(key, {})
            if label in by_label or len(by_label) < MAX_LABELS:
                heard = by_label.setdefault(label, _Heard(message, message))
                heard.last = message
                if number is not None:
                    heard.low, heard.high = min(heard.low, number), max(heard.high, number)

    def labels(self, key: str) -> list[str]:
        return list(self._heard[key])

    def recurs(self, key: str) -> bool:
        """Whether a label of this key has come twice, or two have come at once."""
        return key in self._at_once or any(heard.last > heard.first for heard in self._heard[key].values())

    def names(self) -> list[str]:
        """The keys that name the value and do not just number its message, the best first."""
        names = [key for key in self._heard if name_rank(key) < math.inf and not self._is_serial(key)]
        return sorted(names, key=name_rank)

    def separating_keys(self) -> list[str]:
        """The keys by which the values belong to different things, the best first."""
        others = [key for key in self._heard if name_rank(key) == math.inf and self._sets_values_apart(key)]
        return [key for key in self.names() if len(self._heard[key]) > 1] + others

    def _is_serial(self, key: str) -> bool:
        by_label = self._heard[key]
        if not may_be_serial(key, "0") or self.recurs(key):
            return False
        if all(may_be_serial(key, label) for label in by_label):
            # One message alone does not tell, and a list more often holds several tags than numbered records.
            return key not in self._in_lists or len({heard.first for heard in by_label.values()}) > 1
        stems = {re.sub(r"\d+", "", label) for label in by_label}
        return key not in self._in_lists and len(stems) == 1 and len(by_label) >= MIN_SERIAL_RUN

    def _sets_values_apart(self, key: str) -> bool:
        """A mode or an alarm may change too, but seldom to and fro, with the readings far apart each time."""
        if key in self._at_once:
            return True
        recurring = [heard for heard in self._heard[key].values() if heard.last > heard.first and heard.low < math.inf]
        return any(
            max(one.first, other.first) < min(one.last, other.last)
            and other.low - one.high > (one.high - one.low) + (other.high - other.low)
            for one, other in pairwise(sorted(recurring, key=lambda heard: heard.low))
        )
