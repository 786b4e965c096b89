"""Raw values by the HistoryRead service (Part 11).

Servers page in different ways. Most give a continuation point with each page. Some give one only beyond a page size of
their own, and otherwise just stop at the number of values asked for. So a node is read in stretches of time. Within a
stretch we follow the continuation points; one that ends on a full page, or that we cut short, is taken up again from
its last stamp. No continuation point is held between stretches, since a session may have only a few.
"""

import math
import time
from collections.abc import AsyncIterator, Collection, Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np
from asyncua import ua

from estimand.history.series import Series
from estimand.links.history import NoHistoryError, ServerClock
from estimand.links.opcua.lab_history import Write, dated_results, undated_results
from estimand.links.opcua.labs import sample_time
from estimand.links.opcua.session import UNKNOWN_NODE, OpcUaSession, good_value, unix_time
from estimand.links.opcua.spec import OpcUaSource, OpcUaSpec
from estimand.links.opcua.structures import Structures
from estimand.links.opcua.values import load_structures, select, tag_value
from estimand.links.values import as_result
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time, to_datetime

TIMEOUT_SECONDS = 120.0  # a historian may have to open an old archive
FIRST_STRETCH_SECONDS = 3600.0
MAX_PAGES_WITHOUT_PROGRESS = 1000
MAX_LOOKBACK_SECONDS = 400 * 86400.0  # for the value in force at some time
MIN_CLOCK_LEAD_SECONDS = 0.5  # less is within the error of measuring it
CURRENT_TIME = f"i={ua.ObjectIds.Server_ServerStatus_CurrentTime}"
START_TIME = f"i={ua.ObjectIds.Server_ServerStatus_StartTime}"
NO_BOUND = {ua.StatusCodes.BadBoundNotFound, ua.StatusCodes.BadBoundNotSupported}


class Stored(NamedTuple):
    """One value from a node's history."""

    time: float
    data: ua.DataValue


async def tags_with_history(session: OpcUaSession, sources: Iterable[OpcUaSource]) -> frozenset[str]:
    """Those whose nodes all have the HistoryRead bit in their access level."""
    sources = list(sources)
    nodes = sorted({node for source in sources for node in source.address.addresses})
    levels = map(good_value, await session.read(nodes, ua.AttributeIds.AccessLevel))
    bit = ua.AccessLevel.HistoryRead.mask
    offered = {node for node, level in zip(nodes, levels, strict=True) if isinstance(level, int) and level & bit}
    return frozenset(source.tag for source in sources if offered.issuperset(source.address.addresses))


async def open_reader(session: OpcUaSession, spec: OpcUaSpec, page_size: int) -> "OpcUaHistory":
    asked_at = time.time()
    answers = map(good_value, await session.read([CURRENT_TIME, START_TIME]))
    now, started = (unix_time(answer) if isinstance(answer, datetime) else None for answer in answers)
    # The server read its clock at some moment between the question and the answer.
    lead = 0.0 if now is None else now - min(max(now, asked_at), time.time())
    clock = ServerClock(lead if abs(lead) >= MIN_CLOCK_LEAD_SECONDS else 0.0, started or math.inf)
    structures = await load_structures(session, spec.inputs | spec.labs)
    return OpcUaHistory(session, spec, structures, clock, page_size)


class OpcUaHistory:
    """The `HistoryReader` of one session."""

    def __init__(
        self, session: OpcUaSession, spec: OpcUaSpec, structures: Structures, clock: ServerClock, page_size: int
    ) -> None:
        self.clock = clock
        self._session = session
        self._spec = spec
        self._structures = structures
        self._page_size = page_size
        self._inputs = {source.tag: source for source in spec.inputs}
        self._labs = {source.tag: source for source in spec.labs}

    async def samples(self, tag: str, start: float, end: float) -> AsyncIterator[Series]:
        source = self._inputs[tag]
        async for stretch in self._stretches(source.address.node, start, end):
            try:
                values = [tag_value(data, source, self._structures) for _, data in stretch]
            except ValueError as error:
                raise NoHistoryError(f"{source.address.node}: {error}") from None
            times = np.array([stored.time for stored in stretch]).clip(min=start)
            yield Series(times, np.array(values, dtype=object if source.is_text else float))

    async def lab_results(self, tag: str, start: float, end: float) -> list[LabMessage]:
        source = self._labs[tag]
        writes: list[list[Write]] = []
        for part in source.address.parts:
            is_time = bool(writes)
            writes.append([])
            # A write to any other part of an array or structure moves its stamp, so only a change dates a result.
            age_is_unknown = len(source.address.parts) == 1 and not part.is_whole
            async for stretch in self._stretches(part.node, start, end):
                for stamp, data in stretch:
                    try:
                        value = select(self._structures.decode(good_value(data)), part)
                        if is_time:
                            number = sample_time(value, self._spec, source.files.date_order)
                        else:
                            number = as_result(value, source.below_limit, source.files.decimal)
                    except ValueError as error:
                        raise NoHistoryError(f"{part.node} at {format_time(stamp)}: {error}") from None
                    if number is not None:
                        writes[-1].append(Write(start if age_is_unknown else stamp, number))
                    age_is_unknown &= good_value(data) is None
        results = dated_results(tag, *writes) if len(writes) > 1 else undated_results(tag, *writes)
        return [result for result in results if result.reported and result.reported > start]

    async def last_stored(self, tag: str, time: float) -> float:
        last = await self._last_before(self._inputs[tag].address.node, time)
        return last[0].time if last else -math.inf

    async def newest_stamp(self, tags: Collection[str]) -> float:
        present = await self._session.read([self._inputs[tag].address.node for tag in tags])
        return max((stored.time for stored in _stamped(present)), default=-math.inf)

    async def _stretches(self, node: str, start: float, end: float) -> AsyncIterator[list[Stored]]:
        """The last value up to `start`, and all after it up to `end`, at strictly rising times."""
        reached, length, is_first = start, FIRST_STRETCH_SECONDS, True
        while reached < end:
            until = min(reached + length, end)
            # A server leaves out a value at the very end of the time asked for.
            stored, is_whole = await self._read(node, reached, until + 0.001, with_bounds=is_first)
            by_time = {one.time: one for one in stored}  # of two at one time, the later is a correction
            in_order = [by_time[stamp] for stamp in sorted(by_time)]
            stretch = [one for one in in_order if reached < one.time <= until]
            in_force = []
            if is_first:
                in_force = [one for one in in_order if one.time <= start][-1:] or await self._last_before(node, start)
            if is_whole or in_order[-1].time > until:
                reached, length = until, length * 2 if 2 * len(stored) < self._page_size else length
            elif stretch:
                reached, length = stretch[-1].time, 0.9 * (stretch[-1].time - reached)
            else:
                raise NoHistoryError(f"{node} has too many values with the stamp {format_time(reached)}")
            is_first = False
            if in_force or stretch:
                yield in_force + stretch

    async def _read(self, node: str, start: float, end: float, *, with_bounds: bool) -> tuple[list[Stored], bool]:
        """About a page of values from `start` on, and whether they are all up to `end`."""
        details = _details(start, end, self._page_size, with_bounds)
        stored: list[Stored] = []
        point, empty_pages = None, 0
        while True:
            page, point = await self._request(node, details, point)
            stored += _stamped(page)
            if not point:
                return stored, len(page) < self._page_size or not stored
            # A server that is still searching may send empty pages.
            empty_pages = 0 if stored else empty_pages + 1
            if len(stored) >= self._page_size or empty_pages > MAX_PAGES_WITHOUT_PROGRESS:
                await self._request(node, details, point, release=True)
                if not stored:
                    raise NoHistoryError(f"{node} gives page after page without a value")
                return stored, False

    async def _last_before(self, node: str, time: float) -> list[Stored]:
        """One value or none. With the end before the start, a server reads backwards."""
        details = _details(time, max(time - MAX_LOOKBACK_SECONDS, 1.0), 1, with_bounds=False)
        try:
            page, point = await self._request(node, details, None)
        except NoHistoryError:  # not every server can
            return []
        if point:
            await self._request(node, details, point, release=True)
        return [stored for stored in _stamped(page) if stored.time <= time][:1]

    async def _request(
        self, node: str, details: ua.ReadRawModifiedDetails, point: bytes | None, *, release: bool = False
    ) -> tuple[list[ua.DataValue], bytes | None]:
        node_id = self._session.node_id(node)
        if node_id is None:
            raise NoHistoryError(self._session.explain(node, UNKNOWN_NODE))
        wanted = ua.HistoryReadValueId(NodeId=node_id, ContinuationPoint=point)
        request = ua.HistoryReadParameters(details, ua.TimestampsToReturn.Source, release, [wanted])
        try:
            (result,) = await self._session.services.history_read(request)
        except ua.uaerrors.BadServiceUnsupported:
            raise NoHistoryError("the server has no HistoryRead service") from None
        if release or result.StatusCode.value == ua.StatusCodes.BadNoData:
            return [], None
        if result.StatusCode.is_bad():
            raise NoHistoryError(self._session.explain(node, result.StatusCode))
        return getattr(result.HistoryData, "DataValues", None) or [], result.ContinuationPoint


def _details(start: float, end: float, count: int, with_bounds: bool) -> ua.ReadRawModifiedDetails:
    return ua.ReadRawModifiedDetails(False, to_datetime(start), to_datetime(end), count, with_bounds)


def _stamped(values: Iterable[ua.DataValue]) -> list[Stored]:
    """Less those without a time, and the placeholders for a bounding value that the server lacks."""
    stored = []
    for data in values:
        stamp = unix_time(data.SourceTimestamp) or unix_time(data.ServerTimestamp)
        if stamp and (data.StatusCode is None or data.StatusCode.value not in NO_BOUND):
            stored.append(Stored(stamp, data))
    return stored
