"""Puts an edge node's messages back in the order in which it sent them.

A node numbers its messages from its birth on, modulo 256. They travel on several topics, and a broker need keep the
order only within each. So a message that is out of turn is held until those before it have come. If they have not
after the reorder timeout, they are lost, and what is held is passed on behind a gap.
"""

import time
from typing import NamedTuple

SEQ_MODULUS = 256
MAX_REORDERED_MESSAGES = 127  # beyond half the cycle, an early message cannot be told from a late one


class NodeMessage(NamedTuple):
    """A message of an edge node or of one of its devices, with its metrics still encoded."""

    type: str
    device: str
    """Empty for the node's own."""
    seq: int | None
    sent: int
    """In milliseconds by the node's clock; 0 if it does not say."""
    data: bytes | bytearray


class _Held(NamedTuple):
    message: NodeMessage
    deadline: float
    arrival_number: int


class ReorderBuffer:
    """Its methods return the messages whose turn has come, with None in the place of each gap."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._next_seq: int | None = None
        self._held: dict[int, _Held] = {}
        """By sequence number, in the order of arrival."""
        self._arrivals = 0
        self._unnumbered = 0
        """Messages without a readable number since the last that had one. Each may have used one up."""
        self._last_sent = 0
        self._birth_sent = 0
        self._birth_deadline = 0.0
        self._awaits_birth = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._held)

    def await_birth(self) -> None:
        """After the node's death, whatever comes has overtaken the next birth."""
        self._next_seq = None
        self._awaits_birth = True

    def add(self, message: NodeMessage) -> list[NodeMessage | None]:
        self._arrivals += 1
        if message.type == "NBIRTH":
            return self._start_at(message)
        released = self._give_up() if self._held and self._must_give_up_for(message) else []
        if message.seq is None:
            self._unnumbered += 1
            return [*released, message]
        if self._is_in_turn(message.seq, message.type):
            return released + self._release_from(message)
        now = time.monotonic()
        is_superseded = 0 < message.sent < self._birth_sent and now < self._birth_deadline
        if not is_superseded:
            self._held[message.seq] = _Held(message, now + self._timeout, self._arrivals)
        return released

    def expire(self, now: float) -> list[NodeMessage | None]:
        """Stop waiting, if the reorder timeout has passed by this time of the monotonic clock."""
        return self._give_up() if self._held and now >= self._oldest().deadline else []

    def _oldest(self) -> _Held:
        return next(iter(self._held.values()))

    def _must_give_up_for(self, message: NodeMessage) -> bool:
        if message.seq is None or message.seq in self._held:
            return True
        return self._arrivals - self._oldest().arrival_number > MAX_REORDERED_MESSAGES

    def _is_in_turn(self, seq: int, message_type: str) -> bool:
        if self._next_seq is None:  # we join in mid-stream, unless a device's birth has overtaken the node's
            return not (self._awaits_birth or self._held or message_type == "DBIRTH")
        return (seq - self._next_seq) % SEQ_MODULUS <= self._unnumbered

    def _start_at(self, birth: NodeMessage) -> list[NodeMessage | None]:
        # What was sent before the birth has numbers of the old sequence, and values that the birth supersedes.
        self._held = {seq: held for seq, held in self._held.items() if held.message.sent >= birth.sent > 0}
        self._birth_sent = birth.sent
        self._birth_deadline = time.monotonic() + self._timeout
        self._awaits_birth = False
        if birth.seq is None:
            self._next_seq = None
            self._held = {}
            return [birth]
        return self._release_from(birth)

    def _release_from(self, message: NodeMessage) -> list[NodeMessage | None]:
        """This message, and the held ones that follow it without a gap."""
        released: list[NodeMessage | None] = []
        self._unnumbered = 0
        while True:
            assert message.seq is not None
            released.append(message)
            self._last_sent = message.sent
            self._next_seq = (message.seq + 1) % SEQ_MODULUS
            if self._next_seq not in self._held:
                return released
            message = self._held.pop(self._next_seq).message

    def _give_up(self) -> list[NodeMessage | None]:
        has_gap = self._next_seq is not None
        start = min(self._held) if self._next_seq is None else self._next_seq
        in_order = sorted(((seq - start) % SEQ_MODULUS, held.message) for seq, held in self._held.items())
        self._held = {}
        self._next_seq = None
        self._awaits_birth = False
        released: list[NodeMessage | None] = [None] if has_gap else []
        for ahead, message in in_order:
            if ahead > MAX_REORDERED_MESSAGES and message.sent <= self._last_sent:
                continue  # it came too late, or twice, and newer values have been passed on
            if self._next_seq not in (None, message.seq):
                released.append(None)
            released += self._release_from(message)
        return released
