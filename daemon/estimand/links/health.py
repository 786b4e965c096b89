"""Keeps a link's Health, and its log, which stays short whatever the plant sends."""

import logging
import time

from estimand.links.types import LinkHealth

PERIOD = 60.0
MAX_LINES = 10  # of each kind, in a period
MAX_LINE = 600

log = logging.getLogger("estimand.links")


def printable(text: str) -> str:
    """Text from the network must not forge a line of the log or steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Tally:
    def __init__(self, name: str) -> None:
        self.name = name
        self.health = LinkHealth()
        self._said: dict[str, set[str]] = {}
        self._since = time.monotonic()

    def say(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        """Each kind has its own allowance, so that a flood of one hides no other."""
        if (now := time.monotonic()) - self._since > PERIOD:
            self._said, self._since = {}, now
        said = self._said.setdefault(kind, set())
        if len(said) < MAX_LINES and text not in said:
            said.add(text)
            last = f" (no more on {kind} for up to a minute)" if len(said) == MAX_LINES else ""
            log.log(level, "%s: %s%s", self.name, printable(text[:MAX_LINE]), last)

    def reject(self, address: str, why: str, kind: str = "messages") -> None:
        self.health.rejected += 1
        self.say(kind, f"{address}: {why}")

    def miss(self, tag: str, why: str) -> None:
        if self.health.missing.get(tag) != why:
            self.health.missing[tag] = why
            self.say("tags", f"{tag}: {why}")

    def wrote(self, sensor: str, refusal: str) -> None:
        """Note the outcome of a write; `refusal` is empty for a success."""
        if refusal:
            self.health.refusals += 1
            if self.health.refused.get(sensor) != refusal:
                self.health.refused[sensor] = refusal
                self.say("writes", f"cannot write {sensor}: {refusal}")
        elif self.health.refused.pop(sensor, None):
            self.say("writes", f"{sensor} is written again", logging.INFO)
