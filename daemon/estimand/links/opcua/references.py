"""The Browse service: the references of nodes, however the server pages and limits them."""

import math
import time
from collections.abc import Sequence

from asyncua import ua

from estimand.links.opcua.session import BROWSE_LIMIT, OpcUaSession

MAX_REFERENCES_PER_NODE = 20_000
OUT_OF_CONTINUATION_POINTS = {ua.StatusCodes.BadNoContinuationPoints, ua.StatusCodes.BadContinuationPointInvalid}


async def references(
    session: OpcUaSession,
    nodes: Sequence[ua.NodeId],
    reference_type: int,
    direction: ua.BrowseDirection,
    deadline: float = math.inf,
) -> list[ua.BrowseResult]:
    """One result for each node. Unless its status is good, references may be lacking. `deadline` is monotonic."""

    async def browse(chunk: Sequence[ua.NodeId]) -> list[ua.BrowseResult]:
        wanted = [
            ua.BrowseDescription(
                NodeId=node,
                BrowseDirection=direction,
                ReferenceTypeId=ua.NodeId.from_string(f"i={reference_type}"),
                IncludeSubtypes=True,
                ResultMask=ua.BrowseResultMask.All,
            )
            for node in chunk
        ]
        first_pages = await session.services.browse(ua.BrowseParameters(NodesToBrowse=wanted))
        return [await _all_pages(session, page, deadline) for page in first_pages]

    results = await session.in_chunks(BROWSE_LIMIT, nodes, browse)
    # A session has few continuation points. A node that got none is asked for again, alone.
    for position, node in enumerate(nodes):
        if results[position].StatusCode.value in OUT_OF_CONTINUATION_POINTS:
            (results[position],) = await browse([node])
    return results


async def _all_pages(session: OpcUaSession, page: ua.BrowseResult, deadline: float) -> ua.BrowseResult:
    found = list(page.References or ())
    while page.ContinuationPoint:
        give_up = len(found) >= MAX_REFERENCES_PER_NODE or time.monotonic() > deadline
        next_pages = await session.services.browse_next(ua.BrowseNextParameters(give_up, [page.ContinuationPoint]))
        if give_up:  # that request only handed the continuation point back
            return ua.BrowseResult(StatusCode=ua.StatusCode("BadTooManyMatches"), References=found)
        (page,) = next_pages
        found += page.References or ()
    return ua.BrowseResult(StatusCode=page.StatusCode, References=found)
