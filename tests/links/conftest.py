import pytest

LONG_SECONDS = 20
# After each of these, a link gives up or takes another course. A test of that sets the limit itself.
SHORT_LIMITS = (
    "mqtt.client.KEEPALIVE_SECONDS",
    "mqtt.client.TIMEOUT_SECONDS",
    "mqtt.outputs.STALLED_SECONDS",
    "opcua.takeover.MAX_READ_SECONDS",
    "opcua.write_queue.SLOW_SECONDS",
)


@pytest.fixture(autouse=True)
def long_limits():
    """A busy machine must not pass for a slow server. `long_limits.undo()` brings back the real limits."""
    with pytest.MonkeyPatch.context() as patch:
        for limit in SHORT_LIMITS:
            patch.setattr(f"estimand.links.{limit}", LONG_SECONDS)
        yield patch
