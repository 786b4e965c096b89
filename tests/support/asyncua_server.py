"""The program behind OpcUaServer(kind="asyncua"). Like many real servers, it refuses a write with a stamp."""

import asyncio
import json
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from asyncua import Server, ua
from asyncua.common.structures104 import load_data_type_definitions, new_struct, new_struct_field
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.hazmat.primitives.serialization import Encoding

SETTINGS = json.loads(Path("settings.json").read_text())
LIMITS = (11705, 11707, 11714)
STRUCTURES = {}


class Users:
    def get_user(self, _server, username=None, password=None, certificate=None):
        users = SETTINGS["users"]
        return User(UserRole.User) if not users or (username in users and users[username] == password) else None


async def check_client(certificate, _description):
    if certificate.public_bytes(Encoding.DER) not in trusted():
        raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)


def trusted():
    return [path.read_bytes() for path in Path("trusted").iterdir()]


def element(kind):
    return kind.rstrip("[]?")


def converted(kind, value):
    kind = element(kind)
    if isinstance(value, list):
        return [converted(kind, each) for each in value]
    if isinstance(value, dict):
        structure = getattr(ua, kind)()
        for name, inner in value.items():
            setattr(structure, name, converted(STRUCTURES[kind].members[name], inner))
        return structure
    convert = {"DateTime": lambda seconds: datetime.fromtimestamp(seconds, UTC), "Double": float, "Float": float}
    return (convert | {"LocalizedText": ua.LocalizedText}).get(kind, lambda same: same)(value)


def variant(kind, value):
    built_in = "ExtensionObject" if element(kind) in STRUCTURES else element(kind)
    return ua.Variant(converted(kind, value), ua.VariantType[built_in])


def data_type(kind):
    kind = element(kind)
    return STRUCTURES[kind].node.nodeid if kind in STRUCTURES else ua.NodeId(getattr(ua.ObjectIds, kind))


class Plant:
    def __init__(self, server):
        self.server, self.nodes, self.kinds, self.written = server, {}, {}, []
        self.users, self.times, self.resets = {}, [], set()
        self._write = server.iserver.attribute_service.write
        server.iserver.attribute_service.write = self._on_write

    async def _on_write(self, request, user):
        if user.role == UserRole.Admin:
            return await self._write(request, user)
        writes = request.NodesToWrite
        if any(write.Value.SourceTimestamp or write.Value.ServerTimestamp for write in writes):
            return [ua.StatusCode("BadWriteNotSupported")] * len(writes)
        results = await self._write(request, user)
        accepted = (write for write, result in zip(writes, results, strict=True) if result.is_good())
        self.written += [[write.NodeId.Identifier, write.Value.Value.Value] for write in accepted]
        self.users[id(user)] = user  # kept, so that no later session's has the same id
        self.times += [[time.monotonic(), id(user)]] * (len(self.written) - len(self.times))
        for name in self.resets & {write.NodeId.Identifier for write in writes}:
            await self.set(name, 0, None, "Good")
        return results

    async def add(self, name, kind, value, namespace=SETTINGS["namespace"]):
        index = await self.server.get_namespace_index(namespace)
        node = await self.server.nodes.objects.add_variable(
            ua.NodeId(name, index), ua.QualifiedName(name, index), variant(kind, value), datatype=data_type(kind)
        )
        await node.set_writable()
        self.nodes[name], self.kinds[name] = node, kind

    async def define(self, kind, members, layout):
        fields = [
            new_struct_field(name, data_type(member), array="[]" in member, optional=member.endswith("?"))
            for name, member in members.items()
        ]
        if kind in STRUCTURES:  # as after a PLC download, its ids stay
            node = STRUCTURES[kind].node
            await node.write_data_type_definition(replace(await node.read_data_type_definition(), Fields=fields))
        else:
            index = await self.server.get_namespace_index(SETTINGS["namespace"])
            node, _ = await new_struct(self.server, index, kind, fields, is_union=layout == "Union")
        STRUCTURES[kind] = SimpleNamespace(node=node, members=members)
        await load_data_type_definitions(self.server, overwrite_existing=True)

    async def set(self, name, value, stamp, status):
        moment = datetime.now(UTC) if stamp is None else datetime.fromtimestamp(stamp, UTC)
        data = ua.DataValue(variant(self.kinds[name], value), ua.StatusCode(status), SourceTimestamp=moment)
        await self.server.write_attribute_value(self.nodes[name].nodeid, data)

    async def keep_history(self, name, page):
        """`page` values go in one answer."""
        node, storage = self.nodes[name], self.server.iserver.history_manager.storage
        storage.max_history_data_response_size = page
        await node.set_attr_bit(ua.AttributeIds.AccessLevel, ua.AccessLevel.HistoryRead)
        await storage.new_historized_node(node.nodeid, None)

    async def store(self, name, samples):
        for stamp, value, status in samples:
            moment = datetime.fromtimestamp(stamp, UTC)
            data = ua.DataValue(variant(self.kinds[name], value), ua.StatusCode(status), SourceTimestamp=moment)
            await self.server.iserver.history_manager.storage.save_node_value(self.nodes[name].nodeid, data)

    async def get(self, name):
        return await self.nodes[name].read_value()

    async def remove(self, name):
        await self.server.delete_nodes([self.nodes.pop(name)])

    async def protect(self, name, read_only):
        await self.nodes[name].set_writable(not read_only)

    async def reset_each_write(self, name):
        self.resets.add(name)

    async def writes(self):
        return self.written

    async def timed_writes(self, since):
        return [when + what for when, what in zip(self.times, self.written, strict=True) if when[0] > since]


async def main():
    server = Server(user_manager=Users())
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{SETTINGS['port']}")
    server.allow_remote_admin(False)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    if SETTINGS["certificate"]:
        await server.set_application_uri("urn:test")
        await server.load_certificate(SETTINGS["certificate"][0])
        await server.load_private_key(SETTINGS["certificate"][1], format="pem")
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        server.set_certificate_validator(check_client)
    if SETTINGS["limit"]:
        for number in LIMITS:
            await server.get_node(number).write_value(ua.Variant(SETTINGS["limit"], ua.VariantType.UInt32))
    plant = Plant(server)
    for namespace in SETTINGS["namespaces"]:
        await server.register_namespace(namespace)
        for name, (kind, value) in SETTINGS["nodes"].items():
            await plant.add(name, *((kind, value) if namespace == SETTINGS["namespace"] else ("Double", -1)), namespace)
    async with server:
        while line := await asyncio.to_thread(sys.stdin.readline):
            verb, *arguments = json.loads(line)
            print(json.dumps(await getattr(plant, verb)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
