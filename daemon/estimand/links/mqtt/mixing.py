"""Notices that a tag takes the values of several things, because it lacks a `match`.

The sign is a key such as `id` or `DisplayName` that differs from value to value. One change proves nothing, since a
device may be renamed, and an `id` may number the messages. A name that comes back after another does. An input
can spare a sample, so there a value whose name has just changed is not used either.
"""

import re

Names = tuple[tuple[str, str], ...]
"""The keys that name a value, each with its text; the nearest object's come first."""

MAX_REMEMBERED = 16  # the first names that are heard; if names take turns, these come back too
MIN_COUNTER_PERIOD = 200  # messages; a counter of eight bits comes back after 256
MIN_STEADY_MESSAGES = 100  # with one name, after which the topic is taken to be mended
_RANDOM_OR_COUNTED = re.compile(r"[\w-]{20,}|[0-9a-f]", re.IGNORECASE)
_SERIAL = re.compile(r"\d+|[0-9a-f-]{12,}", re.IGNORECASE)


class MixedTagsError(ValueError):
    """A tag's address fits the values of several things."""


def may_be_serial(key: str, text: str) -> bool:
    """Whether it may as well number the message or the record."""
    return key.strip("_").lower() == "id" and bool(_SERIAL.fullmatch(text))


def differing(one: Names, other: Names) -> Names:
    """Those of `one` for which `other` has another text."""
    keys = {key for key, _ in other}
    return tuple(name for name in one if name[0] in keys and name not in other)


def _is_another_thing(one: Names, other: Names) -> bool:
    """An `id` that goes from msg-17 to msg-18 need not be."""
    return any(
        not may_be_serial(key, "0") or _RANDOM_OR_COUNTED.sub("", text) != _RANDOM_OR_COUNTED.sub("", dict(other)[key])
        for key, text in differing(one, other)
    )


def mixed_error(one: Names, other: Names) -> MixedTagsError:
    if not (names := differing(one, other)):
        return MixedTagsError("a message has several values for it; choose one with 'match', or by its position")
    key, text = names[0]
    texts = " and ".join(repr(each[:60]) for each in sorted([text, dict(other)[key]]))
    return MixedTagsError(f"it would mix the values whose {key} is {texts}; choose one with 'match: {{{key}: ...}}'")


class MixingGuard:
    """Follows the names beside one tag's values."""

    def __init__(self, doubts_new_names: bool) -> None:
        self._doubts_new_names = doubts_new_names
        self._current: Names = ()
        self._changes = 0
        self._left_at: dict[Names, int] = {}
        self._mixed_with: Names = ()
        self._steady_messages = 0

    def check(self, names: Names) -> None:
        """Raises MixedTagsError while names take turns."""
        if names and names != self._current:
            last = self._current
            if differing(names, last):
                self._change_to(names)
            self._current = names
            # Names that have changed so often, and never come back, number the messages.
            is_doubted = self._doubts_new_names and self._changes <= MAX_REMEMBERED and not self._mixed_with
            if is_doubted and _is_another_thing(names, last):
                raise mixed_error(names, last)
        if self._mixed_with:
            self._steady_messages += 1
            if self._steady_messages <= MIN_STEADY_MESSAGES:
                raise mixed_error(self._current, self._mixed_with)
            self._mixed_with = ()

    def _change_to(self, names: Names) -> None:
        self._changes += 1
        if len(self._left_at) < MAX_REMEMBERED or self._current in self._left_at:
            self._left_at[self._current] = self._changes
        has_come_back = names in self._left_at
        if has_come_back and all(may_be_serial(*name) for name in differing(names, self._current)):
            has_come_back = self._changes - self._left_at[names] < MIN_COUNTER_PERIOD
        if has_come_back or self._mixed_with:
            self._mixed_with, self._steady_messages = self._current, 0
