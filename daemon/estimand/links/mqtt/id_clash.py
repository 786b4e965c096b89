"""Finds out whether another daemon holds our client id, before we throw it out of the broker by using that id."""

import asyncio
from contextlib import suppress

from pydantic import ValidationError

from estimand.errors import InputError
from estimand.links.mqtt.beats import MAX_BEAT_BYTES, Beat, short_hash
from estimand.links.mqtt.client import Message, MqttClient
from estimand.links.mqtt.connector import Connector
from estimand.words import printable

LISTEN_SECONDS = 1.25  # a beat, and a margin


async def require_free_id(connector: Connector, topic: str, client_id: str, temporary_id: str) -> None:
    """Raises InputError if a beat on `topic` shows the id in use. A broker that refuses the look shows nothing."""
    holders: list[str] = []

    def on_message(_client: MqttClient, message: Message) -> None:
        if not message.retain and len(message.payload) <= MAX_BEAT_BYTES:
            with suppress(ValidationError):
                beat = Beat.model_validate_json(message.payload)
                if beat.client == short_hash(client_id) and beat.state != "stopped":
                    holders.append(printable(beat.host))

    with suppress(OSError, InputError):
        async with connector.connect(on_message, temporary_id) as client:
            await client.subscribe([topic], 0)
            await asyncio.sleep(LISTEN_SECONDS)
            await client.disconnect()
    if holders:
        raise InputError(
            f"the daemon on {holders[0]} has the client id {client_id}, so this one stays away from the broker; "
            "give each its own 'client_id'"
        )
