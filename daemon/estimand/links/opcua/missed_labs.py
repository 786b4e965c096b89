"""A node holds one lab result, so those that were overwritten during an outage are taken from its history."""

import asyncio
import time
from collections.abc import Mapping

from estimand.errors import InputError
from estimand.links.history import LIVE_PAGE_SIZE, HistoryLink, NoHistoryError
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time


async def recover_missed_labs(link: HistoryLink, since: float | None, last: Mapping[str, LabMessage | None]) -> None:
    """One of a session's jobs, so it never returns. `last` has each lab's last result from before the outage."""
    tags = sorted(link.tags_with_history & last.keys())
    if tags and since is not None and not link.spec.data_clock:
        try:
            await _recover(link, since, {tag: last[tag] for tag in tags})
        except (InputError, NoHistoryError) as error:
            cause = f"cannot read the history of the labs since {format_time(round(since))}: {error}"
            link.health.log("labs", f"{cause}; add any that are missing with `estimand lab add`")
    await asyncio.Future()


async def _recover(link: HistoryLink, since: float, last: Mapping[str, LabMessage | None]) -> None:
    connected_at = time.time()
    async with link.read_history(LIVE_PAGE_SIZE) as reader:
        lead = reader.clock.lead
        for tag, known in last.items():
            results = await reader.lab_results(tag, since + lead, connected_at + lead)
            # `since` is stored a few seconds late, so the first may have been heard after all.
            if results and known and (results[0].value, results[0].sampled) == (known.value, known.sampled):
                del results[0]
            # The last one still stands in the node, and the subscription brings it.
            for result in results[:-1]:
                link.lab_inbox.put(f"{tag} history", result._replace(reported=(result.reported or 0) - lead))
