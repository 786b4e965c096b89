import asyncio
import logging
import re
import shutil
import ssl
import stat

import pytest

from estimand.errors import InputError
from estimand.links.opcua.security import ClientIdentity
from estimand.links.secrets import read_password
from tests.support.certificates import Certificate
from tests.support.links import estimate, link_to, running, until
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import KINDS, OpcUaServer, node

PASSWORD = "correct horse"
NODE, TOPIC = {"A": {"node": node("A")}}, {"A": {"topic": "a"}}
NOWHERE = "opc.tcp://127.0.0.1:1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("security")
    (folder / "right.secret").write_text(f"{PASSWORD}\n")
    (folder / "wrong.secret").write_text("wrong horse\n")
    return folder


@pytest.fixture(scope="module", params=KINDS)
def dcs(request, folder):
    """A server that trusts the certificate in `folder`, and the connection to it."""
    certificate = Certificate(folder, request.param)
    nodes = {"A": ("Double", 1), "OUT": ("Double", 0)}
    server = OpcUaServer(folder, nodes, kind=request.param, certificate=certificate, users={"op": PASSWORD})
    connection = {"url": server.url, "username": "op", "password_file": folder / "right.secret"}
    shutil.copy(ClientIdentity(link_to(folder, connection, NODE).spec).file, server.trusted)
    with server:
        yield connection | {"server_fingerprint": certificate.fingerprint}


@pytest.fixture(scope="module")
def ca(folder):
    return Certificate(folder, "ca")


@pytest.fixture(scope="module")
def broker(folder, ca):
    ours = Certificate(folder, "client", signer=ca)
    with Mosquitto(
        folder, users={"op": PASSWORD}, tls=Certificate(folder, "broker", signer=ca), client_ca=ca
    ) as server:
        files = {"ca_file": ca.file, "certificate_file": ours.file, "key_file": ours.key_file}
        yield {"url": server.url, "username": "op", "password_file": folder / "right.secret"} | files


def without(connection, *keys):
    return {key: value for key, value in connection.items() if key not in keys}


async def refusal(folder, connection):
    with pytest.raises(InputError) as caught:
        await link_to(folder, connection, NODE if "opc" in connection["url"] else TOPIC).probe(0)
    assert "horse" not in str(caught.value)
    return str(caught.value)


async def test_opcua_works_encrypted_and_logs_no_secret(dcs, folder, caplog):
    caplog.set_level(logging.DEBUG)
    async with running(
        link := link_to(folder, dcs, NODE, outputs=[{"node": node("OUT"), "status_node": "none"}])
    ) as seen:
        await seen.sees("A", 1)
        link.write(estimate(2.0))
        await link.drain()
    assert (await link.probe(0))[-1].value == 2
    assert set(link.health.certificates) == {"client", "server"}
    assert "connected to" in caplog.text
    assert "horse" not in caplog.text + repr(link.health) + repr(link.spec)


async def test_an_unknown_server_is_refused_with_the_line_that_trusts_it(dcs, folder):
    message = await refusal(folder, without(dcs, "server_fingerprint"))
    assert "is not trusted yet" in message
    assert message.endswith(f"server_fingerprint: {dcs['server_fingerprint']}")


async def test_another_server_certificate_is_refused(dcs, folder, caplog):
    async with running(link := link_to(folder, dcs | {"server_fingerprint": "AB:" * 32}, NODE), up=False) as seen:
        await until(lambda: link.health.fault)
    assert "does not match 'server_fingerprint'" in caplog.text
    assert (seen.values("A"), link.health.connects) == ([None], 0)


async def test_a_server_that_does_not_trust_us_says_which_file_to_import(dcs, tmp_path):
    message = await refusal(tmp_path, dcs)
    assert "does not trust our certificate" in message
    assert str(tmp_path / "state/plant/certificate/estimand.der") in message


async def test_a_wrong_opcua_login_is_named(dcs, folder):
    assert "refused the password of 'op'" in await refusal(folder, dcs | {"password_file": folder / "wrong.secret"})
    assert "a login without 'username'" in await refusal(folder, without(dcs, "username", "password_file"))


async def test_a_server_that_wants_encryption_says_so(dcs, folder):
    assert "requires encryption" in await refusal(folder, {"url": dcs["url"], "security": "none"})


async def test_a_server_without_encryption_is_refused_by_default(folder):
    with OpcUaServer(folder, {}) as server:
        assert "offers no current encryption" in await refusal(folder, {"url": server.url})


@pytest.mark.parametrize(("state_mode", "key_mode"), [(0o755, 0o600), (0o2770, 0o640)])
def test_our_certificate_is_made_once_and_its_key_is_private(tmp_path, state_mode, key_mode, monkeypatch):
    monkeypatch.setattr("os.umask", lambda _: None)  # a shared folder would change it for the tests that follow
    (state := tmp_path / "state/plant").mkdir(parents=True)
    state.chmod(state_mode)
    first, second = (ClientIdentity(link_to(tmp_path, {"url": NOWHERE}, NODE).spec) for _ in range(2))
    assert first.certificate == second.certificate
    assert stat.S_IMODE((state / "certificate/estimand.key").stat().st_mode) == key_mode
    (state / "certificate/estimand.key").write_text("damaged")
    with pytest.raises(InputError, match="is not the key of"):
        link_to(tmp_path, {"url": NOWHERE}, NODE)


def test_a_certificate_from_the_plant_replaces_ours(tmp_path):
    given = Certificate(tmp_path, "given", uri="urn:plant:softsensor")
    link = link_to(tmp_path, {"url": NOWHERE, "certificate_file": given.file, "key_file": given.key_file}, NODE)
    assert (ClientIdentity(link.spec).uri, link.health.certificates) == (
        "urn:plant:softsensor",
        {"client": given.expiry},
    )
    assert not (tmp_path / "state").exists()


async def test_mqtt_works_over_tls_and_logs_no_secret(broker, folder, caplog):
    caplog.set_level(logging.DEBUG)
    link = link_to(folder, broker, TOPIC | {"LAB": {"topic": "lab"}}, outputs=[{"topic": "out"}])
    async with (
        running(link_to(folder, broker | {"client_id": "reader"}, {"A": {"topic": "out"}})) as seen,
        running(link),
    ):
        link.write(estimate(2.0))
        await seen.sees("A", 2)
    assert set(link.health.certificates) == {"client", "server"}
    assert "connected to" in caplog.text
    assert "horse" not in caplog.text + repr(link.health)


async def test_each_mqtt_refusal_names_its_cause(broker, folder):
    other = Certificate(folder, "other-ca")
    causes = {
        f"not signed by the CA in {other.file}": broker | {"ca_file": other.file},
        "not signed by a CA that this machine trusts": without(broker, "ca_file"),
        "certificate is not for 'localhost'": broker | {"url": broker["url"].replace("127.0.0.1", "localhost")},
        "refused the password of 'op'": broker | {"password_file": folder / "wrong.secret"},
        "refused a login without 'username'": without(broker, "username", "password_file"),
        "'certificate_file'": without(broker, "certificate_file", "key_file"),
        "may require mqtts://": {"url": broker["url"].replace("mqtts", "mqtt")},
    }
    for cause, connection in causes.items():
        assert cause in await refusal(folder, connection)


async def test_an_expired_broker_certificate_is_named(folder, ca):
    with Mosquitto(folder, tls=Certificate(folder, "old", signer=ca, days=-1)) as server:
        assert "has expired" in await refusal(folder, {"url": server.url, "ca_file": ca.file})


@pytest.fixture(params=[0, ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN], ids=["3.11", "3.13"])
def any_python(request, monkeypatch):
    """The default flags of each version of Python."""
    create = ssl.create_default_context

    def with_flags(**arguments):
        context = create(**arguments)
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | request.param
        return context

    monkeypatch.setattr(ssl, "create_default_context", with_flags)


@pytest.mark.parametrize("kind", ["bare", "intermediate"])
async def test_a_home_made_or_intermediate_ca_is_trusted(folder, ca, any_python, kind):
    signer = Certificate(folder, kind, **{"bare": True} if kind == "bare" else {"signer": ca, "intermediate": True})
    with Mosquitto(folder, tls=Certificate(folder, "leaf", signer=signer, bare=kind == "bare")) as server:
        async with running(link := link_to(folder, {"url": server.url, "ca_file": signer.file}, TOPIC), up=False):
            await until(lambda: link.health.up or link.health.fault)
            assert link.health.fault == ""
        if kind == "intermediate":
            assert "does not send the intermediate CA" in await refusal(folder, {"url": server.url, "ca_file": ca.file})


async def test_a_signer_that_is_no_ca_is_not_called_a_stranger(folder, ca):
    signer = Certificate(folder, "no-ca", signer=ca, bare=True)
    with Mosquitto(folder, tls=Certificate(folder, "leaf", signer=signer)) as server:
        assert "is unfit (invalid CA" in await refusal(folder, {"url": server.url, "ca_file": signer.file})


async def test_a_wrong_password_is_not_tried_in_quick_succession(broker, folder, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(seconds))
    async with running(link := link_to(folder, broker | {"password_file": folder / "wrong.secret"}, TOPIC), up=False):
        await until(lambda: link.health.fault)
    assert max(pauses) >= 10


@pytest.mark.parametrize("saved", [b"p w", b"p w\n", b"p w\r\n\r\n", b"\xef\xbb\xbfp w\r\n"])
def test_a_password_is_read_as_editors_save_it(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    link = link_to(tmp_path, {"url": "mqtts://127.0.0.1", "username": "op", "password_file": "secret"}, TOPIC)
    assert read_password(link.spec.connection) == "p w"


def test_a_systemd_credential_stands_in_for_the_file(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(folder))
    connection = {"url": "mqtts://127.0.0.1", "username": "op", "password_file": "right.secret"}
    assert read_password(link_to(tmp_path, connection, TOPIC).spec.connection) == PASSWORD
    both = {"c": connection, "d": connection | {"password_file": "other/right.secret"}}
    with pytest.raises(InputError, match="both match the systemd credential"):
        link_to(tmp_path, connection, TOPIC, connections=both)


@pytest.mark.parametrize(
    ("connection", "message"),
    [
        ({"url": "mqtts://op:horse@127.0.0.1"}, "cannot hold a login"),
        ({"url": "mqtts://op:horse/x@127.0.0.1"}, "cannot hold a login"),
        ({"url": "mqtts://127.0.0.1:horse"}, "write opc.tcp://HOST:PORT"),
        ({"password": "horse"}, "did you mean 'password_file'"),
        ({"url": "mqtt://127.0.0.1", "username": "op", "password_file": "two"}, "would send the password in clear"),
        ({"username": "op", "password_file": "absent"}, "cannot read the password_file"),
        ({"username": "op", "password_file": "two"}, "the password alone, on one line"),
        ({"password_file": "two"}, "add 'username'"),
        ({"ca_file": "two"}, "no certificate in PEM form"),
        ({"ca_file": "absent"}, "No such file"),
        ({"certificate_file": "two", "key_file": "two"}, "must be a pair"),
        ({"url": "mqtt://127.0.0.1", "ca_file": "two"}, "applies only to mqtts://"),
        ({"url": NOWHERE, "server_fingerprint": "ab" * 20}, "64 hexadecimal digits"),
        ({"url": NOWHERE, "server_fingerprint": "ab" * 32, "security": "none"}, "no certificate is used or checked"),
    ],
)
def test_an_unsafe_or_broken_connection_is_refused_before_any_traffic(tmp_path, connection, message):
    (tmp_path / "two").write_text("op\nhorse\n")
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        link_to(tmp_path, {"url": "mqtts://127.0.0.1"} | connection, {})
    assert "horse" not in str(caught.value)
