"""A wrong certificate, CA or password is refused, the log names the cause, and mending it needs no restart."""

import ssl

import pytest

from tests.support.certificates import Certificate
from tests.support.daemon import STEADY
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import KINDS, OpcUaServer, node
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults

RIGHT, WRONG = "correct horse", "wrong horse"


@pytest.fixture
def login(site):
    for name, password in ("right", RIGHT), ("wrong", WRONG):
        (site.file.parent / f"{name}.secret").write_text(password)
    return {"username": "op", "password_file": "right.secret"}


def refuses_then_connects(site, sound, faults):
    """Each fault is a connection of its own, to the same server."""
    for name, (change, _) in faults.items():
        site.config["connections"][name] = sound | change
        place = {"node": node("A")} if sound["url"].startswith("opc") else {"topic": "in"}
        site.config["tags"][name] = {"connection": name} | place
    site.config["sensors"]["s"]["inputs"] = [*STEADY, *faults]
    site.start(page="/healthy")
    for name, (_, cause) in faults.items():
        wait_until(lambda: any(f"{name}: " in line and cause in line for line in site.lines))  # noqa: B023
        assert site.metric("link_connects_total", connection=name) == 0
    assert site.get("/ready")[0] == 503
    assert "horse" not in site.log + site.get("/metrics")[1] + str(wait_until(site.status))
    site.config["connections"] |= dict.fromkeys(faults, sound)
    assert site.reload()
    wait_until(lambda: site.get("/ready")[0] == 200)
    assert site.metric("certificate_expiry_timestamp_seconds", connection=name, certificate="server")


def test_mqtt(site, login, tmp_path):
    ca, other = Certificate(tmp_path, "ca"), Certificate(tmp_path, "other")
    with Mosquitto(tmp_path, users={"op": RIGHT}, tls=Certificate(tmp_path, "broker", signer=ca)) as server:
        faults = {
            "authority": ({"ca_file": str(other.file)}, f"not signed by the CA in {other.file}"),
            "name": ({"url": server.url.replace("127.0.0.1", "localhost")}, "certificate is not for 'localhost'"),
            "password": ({"password_file": "wrong.secret"}, "refused the password of 'op'"),
        }
        refuses_then_connects(site, login | {"url": server.url, "ca_file": str(ca.file)}, faults)


@pytest.mark.parametrize("kind", KINDS)
def test_opcua(site, login, tmp_path, kind):
    own, other = Certificate(tmp_path, "server"), Certificate(tmp_path, "other")
    ours = Certificate(tmp_path, "client", uri="urn:test:estimand")
    server = OpcUaServer(tmp_path, {"A": ("Double", 5)}, kind=kind, certificate=own, users={"op": RIGHT})
    (server.trusted / "estimand.der").write_bytes(ssl.PEM_cert_to_DER_cert(ours.file.read_text()))
    with server:
        identity = {"certificate_file": str(ours.file), "key_file": str(ours.key_file)}
        faults = {
            "certificate": ({"server_fingerprint": other.fingerprint}, "does not match 'server_fingerprint'"),
            "password": ({"password_file": "wrong.secret"}, "refused the password of 'op'"),
        }
        sound = login | identity | {"url": server.url, "server_fingerprint": own.fingerprint}
        refuses_then_connects(site, sound, faults)
