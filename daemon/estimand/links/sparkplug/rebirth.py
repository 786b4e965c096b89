"""Asks edge nodes for their births, and ever more seldom while that does not help.

Every host gets the births that we ask for, and a large node takes a while over them. A birth alone does not show that
the trouble is over, since the birth may be what we cannot read, and nor does a new connection. So the back-off belongs
to the link, and ends only once a node has long needed no birth.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from estimand.links.health import LinkHealth
from estimand.links.sparkplug.edge import EdgeNode
from estimand.links.sparkplug.payload import rebirth_request
from estimand.times import format_duration

# Between the requests to one node.
MIN_REBIRTH_SECONDS = 5.0
MAX_REBIRTH_SECONDS = 900.0
MIN_HEALTHY_SECONDS = 600.0  # without the need of a birth, after which the back-off starts anew
REMINDER_SECONDS = 3600.0  # between log lines, where we may not ask


@dataclass
class _RebirthBackOff:
    interval: float = 0.0
    """The pause after the last request; 0 before the first."""
    next_request_at: float = -math.inf
    last_needed_at: float = -math.inf


class RebirthRequester:
    """Decides when to ask which node. If it is not `allowed` to, it logs that a birth is awaited."""

    def __init__(self, health: LinkHealth, *, allowed: bool) -> None:
        self._health = health
        self._allowed = allowed
        self._back_offs: defaultdict[str, _RebirthBackOff] = defaultdict(_RebirthBackOff)

    def due(self, nodes: Iterable[EdgeNode], now: float) -> Iterator[tuple[str, bytes]]:
        """The requests to publish now, each as a topic and a payload. `now` is by the monotonic clock."""
        for node in nodes:
            if not node.needs_birth:
                continue
            if now - self._back_offs[node.name].last_needed_at > MIN_HEALTHY_SECONDS:
                del self._back_offs[node.name]
            back_off = self._back_offs[node.name]
            back_off.last_needed_at = now
            if now < back_off.next_request_at:
                continue
            if self._allowed:
                level = logging.WARNING if back_off.interval else logging.INFO
                back_off.interval = min(2 * back_off.interval or MIN_REBIRTH_SECONDS, MAX_REBIRTH_SECONDS)
                back_off.next_request_at = now + back_off.interval
                pause = f"it will not be asked again for {format_duration(back_off.interval)}"
                self._health.log("births", f"asking the edge node {node.name} for a birth; {pause}", level)
                yield node.command_topic, rebirth_request()
            else:
                back_off.next_request_at = now + REMINDER_SECONDS
                why = "only 'rebirth: true' lets us ask for one, and never in a dry run"
                self._health.log("births", f"waiting for a birth of the edge node {node.name}; {why}")
