"""Our PUBLISH packets against paho's."""

import random

import pytest
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from estimand.links.mqtt.packets import PING_ANSWER, Message, Packets
from tests.support.links import mutations

SIZES = [0, 1, *range(118, 128), *range(16374, 16384), 2_100_000]  # about where the length takes another byte
TOPIC = "plant/Ö"


def by_paho(modern, message, properties=None):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5 if modern else paho.MQTTv311)
    packets = []
    client._sock, client._packet_queue = object(), lambda _command, packet, *_: packets.append(bytes(packet))
    topic, payload, retain, qos, mid, dup = message
    client._send_publish(mid, topic.encode(), payload, qos, retain, dup, properties=properties)
    client._sock = None
    return packets[0]


@pytest.mark.parametrize("modern", [False, True])
def test_what_we_write_is_what_paho_writes(modern):
    for size in SIZES:
        message = Message(TOPIC, b"x" * size, False, 0, 0, False)
        assert Packets(modern).write(TOPIC, message.payload) == by_paho(modern, message)


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_the_same_packets_however_it_is_cut(modern, seed):
    draw, sent, stream = random.Random(seed), [], b""
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("note", "n" * 200)
    for size in SIZES:
        qos, retain, dup = (draw.randrange(2) for _ in range(3))
        message = Message(TOPIC, draw.randbytes(size), bool(retain), qos, qos * draw.randrange(1, 65536), bool(dup))
        sent += [message, PING_ANSWER]
        stream += by_paho(modern, message, draw.choice([None, properties]) if modern else None) + PING_ANSWER
    packets, read, at = Packets(modern), [], 0
    while at < len(stream):
        read += packets.read(stream[at : (at := at + draw.choice([1, 1, 2, 3, 100, 3000]))])
    assert read == sent


@pytest.mark.parametrize("packet", [b"\x30\xff\xff\xff\xff\x01", b"\x30\x02\0\x09", b"\x30\x03\x00\x01a", b"\x32\x00"])
def test_a_malformed_packet_is_refused(packet):
    with pytest.raises(ValueError, match="malformed"):
        list(Packets(True).read(packet))


def test_damaged_packets_raise_nothing_else():
    seeds = [by_paho(True, Message(TOPIC, b"1.5", False, qos, 7, False)) for qos in (0, 1)]
    refused = 0
    for data in mutations(seeds, 3000, random.Random(0)):
        try:
            list(Packets(True).read(data))
        except ValueError:
            refused += 1
    assert 0 < refused < 3000
