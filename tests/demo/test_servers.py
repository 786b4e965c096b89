import json
from itertools import islice

import aiomqtt
import pytest
from asyncua import Client, ua

from estimand.demo import addresses as at
from estimand.demo import servers
from estimand.demo.campaign import campaign
from estimand.errors import InputError
from estimand.times import parse_time
from tests.support.processes import free_port


@pytest.fixture(scope="module")
def rows():
    return list(islice(campaign(), 40))


@pytest.fixture
def addresses():
    return at.Addresses(free_port(), free_port(), 0)


async def test_clients_read_the_plant_and_write_the_outputs_alone(rows, addresses):
    row = next(row for row in rows if row.labs)
    async with (
        servers.serve(addresses, "Fermenter", rows[0]) as plant,
        Client(addresses.opcua_url, timeout=30, watchdog_intervall=30) as opcua,
        aiomqtt.Client(at.LOOPBACK, addresses.mqtt_port) as mqtt,
    ):
        index = await opcua.get_namespace_index(at.NAMESPACE)
        air, batch, estimate = (opcua.get_node(ua.NodeId(name, index)) for name in ("AIR", "BATCH", "ESTIMATE"))
        assert (await air.read_data_value()).SourceTimestamp.timestamp() == rows[0].time
        await mqtt.subscribe("estimand-demo/#")
        await plant.publish(row)

        lab, readings = [json.loads((await anext(mqtt.messages)).payload) for _ in range(2)]
        assert (parse_time(lab["sampled"], None), lab["value"]) == (row.labs[0].sampled, row.labs[0].value)
        assert (parse_time(readings["time"], None), readings["CO2"]) == (row.time, row.values["CO2"])
        sample = await air.read_data_value()
        assert (sample.SourceTimestamp.timestamp(), sample.Value.Value) == (row.time, row.values["AIR"])
        assert await batch.read_value() == "B001"

        await estimate.write_value(1.25, ua.VariantType.Float)
        assert (await plant.written())["ESTIMATE"] == 1.25
        with pytest.raises(ua.UaStatusCodeError):
            await air.write_value(1.0)


async def fail_to_serve(addresses, rows, message):
    with pytest.raises(InputError, match=message):
        async with servers.serve(addresses, "Fermenter", rows[0]):
            pass


async def test_a_taken_port_names_its_option(rows, addresses):
    with at.reserve(addresses.mqtt_port):
        await fail_to_serve(addresses, rows, "--mqtt-port")


async def test_an_absent_broker_is_named(rows, addresses):
    absent = at.Addresses(addresses.opcua_port, 0, 0, addresses.mqtt_url)
    await fail_to_serve(absent, rows, f"no connection to the broker at {addresses.mqtt_url}")
