"""Sends writes in as few requests as it can, without letting a slow node hold back the others.

A server answers a request only when it has finished with every node in it, and a gateway may retry a dead device for
many seconds. So the nodes share one request only while they are quick. If a request is slow although the server
answers a read, its writes are sent again, spread over several requests, until the slow nodes stand apart. A node
rejoins the shared request after one quick answer.

A write that was sent twice may reach its node late, after a newer one. Then the newer one is repeated.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from asyncua import ua

from estimand.links.opcua.codes import Word
from estimand.links.opcua.node_types import as_node_type, node_types
from estimand.links.opcua.session import TIMEOUT_SECONDS, WRITE_LIMIT, OpcUaSession

SLOW_SECONDS = 1.0
MAX_SEPARATE_REQUESTS = 16  # each may tie up one of the server's threads


@dataclass(slots=True)
class Write:
    """A number or a word on its way to a node."""

    node: str
    value: float | Word
    on_result: "Callable[[Write], None] | None"
    """Called when the server answers, and once before that if the answer is overdue."""
    is_counter: bool = False
    rounds_up: bool = False
    """For an integer node."""
    queued_at: float = 0.0
    is_answered: bool = False
    was_overdue: bool = False
    refusal: str = ""
    """Why the node may not hold the value; empty if it does."""


class WriteQueue:
    """The writes of one session. `on_progress` is called whenever `send` may have something new to do."""

    def __init__(self, session: OpcUaSession, on_progress: Callable[[], None], may_write: Callable[[], bool]) -> None:
        self._may_write = may_write
        self.has_lapsed = False
        """Whether writes were held back for want of the right to write. The queue must then be closed."""
        self._session = session
        self._on_progress = on_progress
        self._waiting: dict[str, Write] = {}
        self._last_sent: dict[str, Write] = {}
        self._in_flight: dict[str, int] = defaultdict(int)
        """For each node, how many unanswered requests name it."""
        self._apart: set[str] = set()
        """The nodes that stay out of the shared request."""
        self._requests: dict[asyncio.Task[None], list[Write]] = {}
        self._shared_request: asyncio.Task[None] | None = None
        self._templates: dict[str, tuple[ua.WriteValue, ua.Variant]] = {}
        """For each node, the operation in which only the value changes."""

    @property
    def is_idle(self) -> bool:
        return not self._waiting and all(write.is_answered for writes in self._requests.values() for write in writes)

    def put(self, write: Write) -> None:
        """It takes the place of one that still waits for the same node."""
        write.queued_at = time.monotonic()
        self._waiting[write.node] = write

    def send(self) -> None:
        ready = [
            write for node, write in self._waiting.items() if not self._in_flight.get(node) or self._may_overtake(node)
        ]
        if self._shared_request is None and (quick := [write for write in ready if write.node not in self._apart]):
            self._shared_request = self._start(quick[: self._session.limits[WRITE_LIMIT]])
        if self._apart:
            self._spread([write for write in ready if write.node in self._apart])

    def report_overdue(self) -> None:
        now = time.monotonic()
        for writes in list(self._waiting.values()), *self._requests.values():
            for write in writes:
                if not (write.is_answered or write.was_overdue) and now - write.queued_at > TIMEOUT_SECONDS:
                    write.was_overdue = True
                    write.refusal = f"{write.node} gives no answer to a write within {TIMEOUT_SECONDS:g} s"
                    if write.on_result:
                        write.on_result(write)

    def close(self) -> None:
        for request in self._requests:
            request.cancel()

    def _may_overtake(self, node: str) -> bool:
        """Whether the node is only caught in a slow request, and has answered another since."""
        return node not in self._apart and self._last_sent[node].is_answered

    @property
    def _free_requests(self) -> int:
        return MAX_SEPARATE_REQUESTS - len(self._requests.keys() - {self._shared_request})

    def _spread(self, writes: list[Write]) -> None:
        """Neighbours stay together, since they are likely to share a device."""
        count = min(self._free_requests, len(writes))
        for number in range(count):
            self._start(writes[number * len(writes) // count : (number + 1) * len(writes) // count])

    def _start(self, writes: list[Write]) -> asyncio.Task[None]:
        for write in writes:
            if self._waiting.get(write.node) is write:
                del self._waiting[write.node]
            self._last_sent[write.node] = write
            self._in_flight[write.node] += 1
        request = asyncio.create_task(self._request(writes))
        self._requests[request] = writes
        return request

    async def _request(self, writes: list[Write]) -> None:
        request = asyncio.current_task()
        answer = asyncio.create_task(self._write(writes))
        try:
            is_quick, _ = await asyncio.wait([answer], timeout=SLOW_SECONDS)
            if not is_quick:
                # Behind a server that takes one request at a time, more requests would only make matters worse.
                await self._session.verify()
                if not answer.done():
                    self._set_apart(writes, request)
            self._take_answer(writes, await answer, bool(is_quick))
        except Exception as error:
            self._session.fail(error)
        finally:
            if not answer.cancel() and not answer.cancelled():
                answer.exception()  # retrieved, or asyncio would log it
            self._requests = {task: others for task, others in self._requests.items() if task is not request}
            if self._shared_request is request:
                self._shared_request = None
            self._on_progress()

    def _set_apart(self, writes: list[Write], request: object) -> None:
        if self._shared_request is request:
            self._shared_request = None
        unanswered = [write for write in writes if not write.is_answered]
        self._apart.update(write.node for write in unanswered)
        if len(unanswered) > 1 and self._free_requests > 1:
            self._spread(unanswered)
        self._on_progress()

    def _take_answer(self, writes: list[Write], refusals: dict[str, str], is_quick: bool) -> None:
        for write in writes:
            node = write.node
            self._in_flight[node] -= 1
            if write.is_answered:
                newest = self._last_sent[node]
                if newest is not write and node not in self._waiting:
                    self.put(Write(node, newest.value, None, newest.is_counter, newest.rounds_up))
                continue
            write.is_answered, write.refusal = True, refusals.get(node, "")
            if write.refusal:
                self._templates.pop(node, None)  # a PLC download may have changed its type
                if len(refusals) == len(writes) > 1:  # one node may have spoilt the whole request
                    self._apart.add(node)
            elif is_quick or refusals:  # in a slow request, those that failed are taken to be the cause
                self._apart.discard(node)
            if write.on_result:
                write.on_result(write)

    async def _write(self, writes: list[Write]) -> dict[str, str]:
        """Returns the refusals."""
        refusals: dict[str, str] = {}
        try:
            templates = await self._templates_for([write.node for write in writes], refusals)
            if not self._may_write():  # we may have been frozen since these were queued
                self.has_lapsed = True
                self._on_progress()
                await asyncio.Future()  # until `close`
            operations = {}
            for write in writes:
                if write.node in templates and not write.is_answered:
                    operation, variant = templates[write.node]
                    try:
                        variant.Value = as_node_type(
                            write.value, variant.VariantType, write.is_counter, write.rounds_up
                        )
                        operations[write.node] = operation
                    except ValueError as error:
                        refusals[write.node] = f"{write.node} {error}"
            results = await self._session.in_chunks(
                WRITE_LIMIT,
                list(operations.values()),
                lambda chunk: self._session.services.write(ua.WriteParameters(chunk)),
            )
        # Whether the session itself is still sound is for the reads to show; inputs must flow on.
        except (ua.uaerrors.UaStatusCodeError, TimeoutError) as error:
            fault = ua.StatusCode("BadTimeout" if isinstance(error, TimeoutError) else error.code)
            return {write.node: self._session.explain(write.node, fault) for write in writes} | refusals
        for node, status in zip(operations, results, strict=True):
            if status.value and (not status.is_good() or status.value == ua.StatusCodes.GoodClamped):
                refusals[node] = self._session.explain(node, status)
        return refusals

    async def _templates_for(
        self, nodes: list[str], refusals: dict[str, str]
    ) -> dict[str, tuple[ua.WriteValue, ua.Variant]]:
        """Adds to `refusals` the nodes that have no type."""
        templates = {node: self._templates[node] for node in nodes if node in self._templates}
        unknown = [node for node in nodes if node not in templates]
        for node, node_type in (await node_types(self._session, unknown)).items():
            if isinstance(node_type, str):
                refusals[node] = node_type
            elif (node_id := self._session.node_id(node)) is not None:
                # Many servers refuse a write that carries a status or a stamp.
                variant = ua.Variant(0, node_type)
                operation = ua.WriteValue(node_id, ua.AttributeIds.Value, None, ua.DataValue(variant, StatusCode=None))
                templates[node] = self._templates[node] = operation, variant
        return templates
