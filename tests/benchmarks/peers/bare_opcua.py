"""The daemon's OPC UA traffic and nothing else: it hears every input, and writes values and statuses in batches."""

import asyncio
import sys
import time

from asyncua import Client, ua

BATCH = 1000
INPUTS = 10


class Handler:
    def __init__(self):
        self.values = {}

    def datachange_notification(self, node, value, data):
        self.values[node.nodeid.Identifier] = value


def write(node, value, kind):
    return ua.WriteValue(node, ua.AttributeIds.Value, None, ua.DataValue(ua.Variant(value, kind), StatusCode=None))


def without_stamps(services):
    """asyncua always asks for both stamps. The daemon asks for none, so they would flatter it."""
    create = services.create_monitored_items

    def bare(request):
        request.TimestampsToReturn = ua.TimestampsToReturn.Neither
        return create(request)

    services.create_monitored_items = bare


async def serve(url, count):
    sensors, handler = [f"s{number}" for number in range(count)], Handler()
    inputs = [[f"{sensor}_x{column}" for column in range(INPUTS)] for sensor in sensors]
    outputs, statuses = ([ua.NodeId(f"p{number}_{end}", 2) for number in range(count)] for end in ("value", "status"))
    async with Client(url, timeout=30, watchdog_intervall=30) as client:
        tags = [tag for own in inputs for tag in own] + [f"{sensor}_lab" for sensor in sensors]
        subscription = await client.create_subscription(1000, handler)
        without_stamps(subscription.server)
        for start in range(0, len(tags), BATCH):
            nodes = [client.get_node(ua.NodeId(tag, 2)) for tag in tags[start : start + BATCH]]
            await subscription.subscribe_data_change(nodes, queuesize=10, sampling_interval=1000)
        while len(handler.values) < len(tags):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        while True:
            await asyncio.sleep(-time.time() % 1)
            values = [handler.values[own[0]] for own in inputs]
            for writes in (
                [write(node, value, ua.VariantType.Double) for node, value in zip(outputs, values, strict=True)],
                [write(node, 192, ua.VariantType.Int32) for node in statuses],
            ):
                for status in await client.uaclient.write(ua.WriteParameters(writes)):
                    status.check()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
