"""What becomes of a gap that waits, or is being filled, when something else happens."""

import time
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from estimand.links.history import NoHistoryError
from estimand.service import gap_filler
from estimand.service.clock import Clock


def runtime():
    return Mock(sensor=SimpleNamespace(name="s", settings=SimpleNamespace(tags=["A"])), started_at=time.monotonic())


@pytest.fixture
def sensors():
    return SimpleNamespace(runtimes={"s": runtime()})


@pytest.fixture
def filler(sensors, monkeypatch):
    """With a gap of a minute that is due."""
    monkeypatch.setattr(gap_filler, "SETTLE_SECONDS", 0.0)
    filler = gap_filler.GapFiller(sensors, None, None, None, Clock())
    link = Mock(tags_with_history=frozenset("A"), down_since=time.monotonic() - 60)
    filler._history_links, filler._fill = lambda: [link], AsyncMock()
    filler._note_gaps()
    return filler


async def test_a_reloaded_sensor_inherits_the_gap(filler, sensors):
    ((old, pending),) = filler._pending.items()
    sensors.runtimes["s"] = runtime()
    with pytest.raises(NoHistoryError, match="reloaded"):
        filler._ensure_current(old, pending)
    filler._note_gaps()
    await filler._fill_due(None)
    filled, pending, *_ = filler._fill.call_args.args
    assert filled is sensors.runtimes["s"]
    assert pending.gap.ends_at - pending.gap.lost_at >= 60


async def test_a_step_of_the_clock_ends_the_gap(filler, monkeypatch):
    ((waiting, pending),) = filler._pending.items()
    monkeypatch.setattr(time, "time", lambda real=time.time: real() - 30)
    with pytest.raises(NoHistoryError, match="clock"):
        filler._ensure_current(waiting, pending)
    await filler._fill_due(None)
    assert (filler._fill.called, filler._pending) == (False, {})


async def test_no_error_in_a_fill_ends_the_daemon(filler, caplog):
    filler._fill.side_effect = KeyError("A")
    await filler._fill_due(None)
    assert [pending.tries for pending in filler._pending.values()] == [1]
    assert "cannot fill a gap: KeyError('A')" in caplog.text
