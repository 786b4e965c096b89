"""Warns where a broker has lost lab results or may lose some, and of what else it cannot do for us.

None of this makes an estimate wrong, so no sensor's status changes. A result that stays away shows as `lab_overdue`.
"""

import logging
import math
import time
from collections.abc import Collection
from functools import partial

from estimand.links.health import LinkHealth
from estimand.links.mqtt.limits import SESSION_EXPIRY_SECONDS, BrokerLimits
from estimand.times import format_duration, format_time

SESSION_LOST_WARNING_SECONDS = 86400.0
MAX_NAMED_TOPICS = 3


class BrokerWarnings:
    """Keeps a link's `warnings` up to date, through its reconnects."""

    def __init__(self, health: LinkHealth, log_level: int = logging.WARNING) -> None:
        self._health = health
        self._warn = partial(health.warn, level=log_level)
        self._had_session = False
        self._lost_at = -math.inf
        self._first_gap_start = ""

    def check_session(self, is_present: bool, heard_until: float | None) -> None:
        """On connecting the labs' session. `heard_until` is None if no earlier run has listened for results."""
        if not is_present and (self._had_session or heard_until is not None):
            if "session_lost" not in self._health.warnings:
                self._first_gap_start = "" if heard_until is None else f" after {format_time(round(heard_until))} and"
            self._lost_at = time.monotonic()
            self._warn(
                "session_lost",
                f"the broker no longer had our session, so lab results published{self._first_gap_start} before "
                f"{format_time(math.ceil(time.time()))} may be missing; compare 'estimand lab list' with the lab's "
                "records, and check that the broker keeps sessions through a restart",
            )
        self._had_session = True

    def expire(self, now: float) -> None:
        """`now` is by the monotonic clock."""
        if now - self._lost_at > SESSION_LOST_WARNING_SECONDS:
            self._warn("session_lost", "")

    def check_session_expiry(self, limits: BrokerLimits) -> None:
        text = ""
        if limits.session_expiry == 0:
            text = "the broker keeps no session, so lab results published while we are away are lost"
        elif limits.session_expiry and limits.session_expiry < SESSION_EXPIRY_SECONDS:
            text = (
                f"the broker keeps lab results for only {format_duration(limits.session_expiry)} while we are away; "
                "raise its limit on the session expiry if an outage may last longer"
            )
        self._warn("short_session", text)

    def check_lab_qos(self, topics_at_qos_0: Collection[str]) -> None:
        named = ", ".join(sorted(topics_at_qos_0)[:MAX_NAMED_TOPICS])
        more = " and others" if len(topics_at_qos_0) > MAX_NAMED_TOPICS else ""
        text = (
            f"the broker grants only QoS 0 for {named}{more}, so lab results published while we are away are lost; "
            "allow QoS 1 at the broker"
        )
        self._warn("labs_at_qos_0", text if topics_at_qos_0 else "")

    def check_retain(self, limits: BrokerLimits, status_topic: str | None) -> None:
        text = f"the broker retains no messages, so only clients that are subscribed at the time see {status_topic}"
        self._warn("no_retain", text if status_topic and not limits.retains else "")
