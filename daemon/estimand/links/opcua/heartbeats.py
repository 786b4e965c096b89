"""Reads a link's heartbeat nodes for the arbiter, and times our own beats between the readings."""

import asyncio
import math
import random
from collections.abc import Callable, Collection
from contextlib import suppress

from asyncua import ua

from estimand.links.arbiter import Destination, Sight
from estimand.links.health import LinkHealth
from estimand.links.opcua.heartbeat_trace import BOOLEAN, Finding, HeartbeatTrace
from estimand.links.opcua.node_types import counter_modulus
from estimand.links.opcua.session import OpcUaSession, good_value
from estimand.links.opcua.subscriptions import Changes, Subscriptions
from estimand.links.opcua.write_queue import Write

LISTEN_SECONDS = 2.5  # two beats, and a margin
POLL_SECONDS = (0.05, 0.25)  # at random, so that a reset cannot hide each beat at the same moment
MAX_BEAT_DELAY_SECONDS = 0.2  # at random, or two writers in step might each read only their own count
NOTICE_SECONDS = 0.25
MONITOR_SECONDS = 15.0  # after a node last read 0
MAX_TICK_SECONDS = 1.5
MAX_READ_SECONDS = 1.0  # two of them and a tick must fit in a lease
MAX_SLOW_READS = 3.0
QUICK_READ_CREDIT = 0.25  # against the count of slow ones
FOCUS_SECONDS = 2.0  # for so long after a rival's beat, only its node is read


class HeartbeatWatch:
    """It outlasts the sessions, so that a lone daemon knows its own last beat after a reconnect."""

    def __init__(self, nodes: Collection[str], destination: Destination, health: LinkHealth) -> None:
        self._nodes = sorted(nodes)
        self._destination = destination
        self._health = health
        self._clock = destination.arbiter.clock
        self._traces: dict[str, HeartbeatTrace] = {}
        self._focus: str | None = None
        """The one node that is enough to read while we write, or while a rival does."""
        self._rival_at = -math.inf
        self._subscriptions: Subscriptions | None = None
        self._monitored = ""
        self._zero_at = -math.inf
        self._slow_reads = 0.0
        self._ticks = 0
        self._ticked = asyncio.Event()

    def tick(self, ticks: int) -> None:
        self._ticks = ticks
        self._ticked.set()

    def claim(self, beat: Callable[[int], None]) -> None:
        """Beat at once, as we begin to write."""
        self._ticked.clear()
        beat(self._ticks)

    def may_beat(self, node: str, count: int) -> bool:
        """Call this just before each beat is queued."""
        if trace := self._traces.get(node):
            if self._clock() < trace.paused_until:
                return False
            trace.wrote(count, self._clock())
        return True

    def take_result(self, write: Write) -> None:
        assert isinstance(write.value, int)
        if not write.refusal and (trace := self._traces.get(write.node)):
            trace.confirm(write.value, self._clock())

    async def run(self, session: OpcUaSession, beat: Callable[[int], None]) -> None:
        """A read may hang on a gateway's dead device, so the beats wait only briefly for it."""
        self._subscriptions = None
        look = asyncio.create_task(self._look(session))
        try:
            while True:
                is_quick, _ = await asyncio.wait([look], timeout=0 if self._is_blind else MAX_READ_SECONDS)
                if not (is_quick or self._is_blind):
                    await session.verify()
                    if not look.done():
                        self._work_alone(f"reading {self._focus or self._nodes[0]} takes too long")
                if self._ticked.is_set():
                    self._ticked.clear()
                    beat(self._ticks)
                await self._wait_for_turn()
                if look.done():
                    look.result()
                    look = asyncio.create_task(self._look(session))
        finally:
            if not look.cancel() and not look.cancelled():
                look.exception()  # retrieved, or asyncio would log it

    @property
    def _is_blind(self) -> bool:
        return self._destination.sight is Sight.BLIND

    async def _wait_for_turn(self) -> None:
        trace = self._traces.get(self._focus or "")
        if self._is_blind or (self._destination.may_write() and not (trace and trace.needs_close_watch(self._clock()))):
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_TICK_SECONDS):
                    await self._ticked.wait()
            await asyncio.sleep(random.uniform(0, MAX_BEAT_DELAY_SECONDS))
        else:
            await asyncio.sleep(random.uniform(*POLL_SECONDS))

    async def _look(self, session: OpcUaSession) -> None:
        asked_at = self._clock()
        is_focused = self._destination.may_write() or asked_at - self._rival_at < FOCUS_SECONDS
        nodes = [self._focus] if self._focus and is_focused else self._nodes
        try:
            readings = await session.read(nodes)
        except (ua.uaerrors.UaStatusCodeError, TimeoutError):  # whether the session is sound is for `verify` to show
            readings = [ua.DataValue(StatusCode=ua.StatusCode("BadTimeout"))] * len(nodes)
        is_slow = self._clock() - asked_at > MAX_READ_SECONDS
        self._slow_reads = min(max(self._slow_reads + (1 if is_slow else -QUICK_READ_CREDIT), 0), 2 * MAX_SLOW_READS)
        if self._slow_reads >= MAX_SLOW_READS:  # or a lone daemon would never get its lease
            self._work_alone(f"reading {nodes[0]} takes too long")
            return
        if is_slow:
            return
        findings = {
            node: found for node, data in zip(nodes, readings, strict=True) if (found := self._take(node, data))
        }
        if not findings:
            self._focus = None
            if nodes is self._nodes:
                status = readings[0].StatusCode or ua.StatusCode()
                self._work_alone(
                    f"{nodes[0]} holds no count" if status.is_good() else session.explain(nodes[0], status)
                )
            return
        if nodes is self._nodes:
            self._focus = min(findings, key=lambda node: self._traces[node].modulus == BOOLEAN)
        self._report(findings)
        self._health.warn("works_alone", "")
        self._destination.report_answer(asked_at, untouched=set(findings.values()) == {Finding.OURS})
        if self._focus in nodes:
            await self._monitor_if_reset(session, self._focus, _count(readings[nodes.index(self._focus)]))

    async def _monitor_if_reset(self, session: OpcUaSession, node: str, count: int | None) -> None:
        """A node that reads 0 may be reset faster than we can read it. A subscription can still show its changes."""
        now = self._clock()
        with suppress(ua.uaerrors.UaStatusCodeError, TimeoutError):  # without it, the reads still see most beats
            if count == 0:
                self._zero_at = now
                if not self._subscriptions:
                    self._monitored = node
                    self._subscriptions = Subscriptions(session, NOTICE_SECONDS, self._take_changes)
                    await self._subscriptions.monitor({0: node}, every_write=True)
            elif self._subscriptions and now - self._zero_at > MONITOR_SECONDS:
                subscriptions, self._subscriptions = self._subscriptions, None
                await subscriptions.close()

    async def _take_changes(self, changes: Changes) -> None:
        for change in changes:
            count, trace = _count(change.Value), self._traces.get(self._monitored)
            if trace and count is not None:
                self._report({self._monitored: trace.notice(count, self._clock())})

    def _report(self, findings: dict[str, Finding]) -> None:
        if rivals := [node for node, found in findings.items() if found is Finding.RIVAL]:
            self._focus, self._rival_at = rivals[0], self._clock()
            self._destination.report_rival()
        if Finding.CHANGE in findings.values():
            self._destination.arbiter.doubt()

    def _take(self, node: str, data: ua.DataValue) -> Finding | None:
        count = _count(data)
        modulus = counter_modulus(data.Value.VariantType) if data.Value else None
        if count is None or not modulus:
            return None
        if node not in self._traces or self._traces[node].modulus != modulus:
            self._traces[node] = HeartbeatTrace(modulus)
        return self._traces[node].read(count, self._clock())

    def _work_alone(self, cause: str) -> None:
        self._health.warn("works_alone", f"{cause}, so this daemon cannot see whether another writes its outputs")
        self._destination.report_blind()


def _count(data: ua.DataValue) -> int | None:
    value = good_value(data)
    return int(value) if isinstance(value, (int, float)) and math.isfinite(value) else None
