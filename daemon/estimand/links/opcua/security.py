"""Who we are to an OPC UA server, and whether the server is the one that the config names."""

import os
import socket
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from estimand.errors import InputError
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.secrets import read_file, secret_path
from estimand.store.files import SHARED, share
from estimand.words import printable

LIFETIME = timedelta(days=3650)
DER = serialization.Encoding.DER
PEM = serialization.Encoding.PEM

# In order of preference. The two older policies rest on SHA-1, and the standard has withdrawn them.
POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)


class ClientIdentity:
    """Our certificate and key. Servers trust this very certificate, so it is made once and never replaced."""

    def __init__(self, spec: OpcUaSpec) -> None:
        connection = spec.connection
        if connection.certificate_file and connection.key_file:
            self.file = connection.certificate_file
            key_file = secret_path(connection.key_file)
        else:
            folder = spec.state / "certificate"
            self.file = folder / "estimand.der"
            key_file = folder / "estimand.key"
            try:
                if not folder.exists():
                    _create(self.file, key_file)
            except OSError as error:
                raise InputError(f"cannot make our certificate in {folder}: {error.strerror}") from None
        certificate = read_file(self.file, "certificate")
        key = read_file(key_file, "private key")
        try:
            load = x509.load_pem_x509_certificate if b"-----BEGIN" in certificate else x509.load_der_x509_certificate
            self.certificate = load(certificate)
            names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            self.uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
        except (ValueError, IndexError, x509.ExtensionNotFound):
            raise InputError(f"{self.file} is not an OPC UA certificate, with an application URI") from None
        try:
            matches = serialization.load_pem_private_key(key, None).public_key() == self.certificate.public_key()
        except (ValueError, TypeError):
            matches = False
        if not matches:
            raise InputError(f"{key_file} is not the key of {self.file}, in PEM form and without a passphrase")
        self.key = key

    def how_to_trust(self) -> str:
        return (
            f"In the server's settings, move 'estimand' from the rejected to the trusted certificates, "
            f"or import {self.file}. Its SHA-1 thumbprint is {self.certificate.fingerprint(hashes.SHA1()).hex()}, "
            f"and it is valid until {self.certificate.not_valid_after_utc:%Y-%m-%d}."
        )


async def secure(client: Client, spec: OpcUaSpec, identity: ClientIdentity) -> x509.Certificate:
    """Set the client to sign and encrypt for the pinned server alone, and return that server's certificate."""
    offered = {
        endpoint.SecurityPolicyUri: endpoint.ServerCertificate
        for endpoint in await client.connect_and_get_server_endpoints()
        if endpoint.SecurityMode == ua.MessageSecurityMode.SignAndEncrypt and endpoint.ServerCertificate
    }
    policy = next((policy for policy in POLICIES if policy.URI in offered), None)
    if policy is None:
        raise InputError(
            f"{spec.connection.url} offers no current encryption. Enable Basic256Sha256 with 'Sign and encrypt' "
            "on the server, or set 'security: none' to do without."
        )
    chain = offered[policy.URI]
    first = chain[: 4 + int.from_bytes(chain[2:4])]  # a DER sequence of this size gives its length in bytes 2 and 3
    certificate = x509.load_der_x509_certificate(first)
    _check_pin(certificate, spec)
    client.application_uri = identity.uri
    await client.set_security(
        policy,
        uacrypto.CertProperties(identity.certificate.public_bytes(DER), "der"),
        uacrypto.CertProperties(identity.key, "pem"),
        server_certificate=uacrypto.CertProperties(first, "der"),
    )
    return certificate


def _check_pin(certificate: x509.Certificate, spec: OpcUaSpec) -> None:
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
    pinned = spec.connection.server_fingerprint
    if fingerprint != pinned:
        cause = "does not match 'server_fingerprint': it was renewed, or another machine answers"
        raise InputError(
            f"the certificate of {spec.connection.url} {cause if pinned else 'is not trusted yet'}.\n"
            f"  Subject:     {printable(certificate.subject.rfc4514_string()[:120])}\n"
            f"  Valid until: {certificate.not_valid_after_utc:%Y-%m-%d}\n"
            f"  SHA-1:       {certificate.fingerprint(hashes.SHA1()).hex()}\n"
            f"If the server's own settings show the same thumbprint, put this under the connection '{spec.name}':\n"
            f"  server_fingerprint: {fingerprint}"
        )


def _create(certificate_file: Path, key_file: Path) -> None:
    folder, host = certificate_file.parent, socket.gethostname()
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"estimand@{host}"[:64])])
    start = datetime.now(UTC) - timedelta(days=1)  # the server's clock may be behind ours
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
    names = [x509.UniformResourceIdentifier(f"urn:{host}:estimand"), x509.DNSName(host)]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, start + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        # Signature, non-repudiation, key and data encipherment, and certificate signing for a self-signed one.
        .add_extension(x509.KeyUsage(True, True, True, True, False, True, False, False, False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    share(folder.parent)
    folder.parent.mkdir(parents=True, exist_ok=True)
    state = folder.parent.stat()
    # The key is for those who may write the state: its owner, and its group if the folder is shared.
    key_mode = 0o640 if state.st_mode & SHARED == SHARED else 0o600
    # The pair appears in one rename, so a crash or a second process cannot leave half of it.
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        draft = Path(temporary, folder.name)
        draft.mkdir()
        for file, content, mode in (
            (certificate_file, certificate.public_bytes(DER), 0o644),
            (key_file, secret, key_mode),
        ):
            with (draft / file.name).open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fchmod(stream.fileno(), mode)
                os.fsync(stream.fileno())
        if os.geteuid() == 0:  # `sudo estimand check` must leave a key that the service can read
            for path in (draft, *draft.iterdir()):
                os.chown(path, state.st_uid, state.st_gid)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
