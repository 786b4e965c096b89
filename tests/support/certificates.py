"""Throwaway certificates."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM


class Certificate:
    """Writes NAME.pem and NAME.key. Without a `signer` it signs itself, and can sign others.

    An `intermediate` has a signer and can sign others too. One that is `bare` lacks the key usage and key identifiers,
    as do those that `openssl req -x509` makes.
    """

    def __init__(
        self, folder, name, *, signer=None, address="127.0.0.1", uri="urn:test", days=30, intermediate=False, bare=False
    ):
        self.key = rsa.generate_private_key(65537, 2048)
        self.subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        issuer, now = signer or self, datetime.now(UTC)
        span = now - timedelta(days=60), now + timedelta(days=days)
        names = [x509.IPAddress(ipaddress.ip_address(address)), x509.UniformResourceIdentifier(uri)]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        is_ca = intermediate or not signer
        builder = (
            x509.CertificateBuilder(
                issuer.subject, self.subject, self.key.public_key(), x509.random_serial_number(), *span
            )
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        if not bare:
            builder = (
                builder.add_extension(
                    x509.KeyUsage(True, True, True, True, False, is_ca, False, False, False), critical=True
                )
                .add_extension(x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()), critical=False)
                .add_extension(
                    x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()), critical=False
                )
            )
        certificate = builder.sign(issuer.key, hashes.SHA256())
        self.file, self.key_file = folder / f"{name}.pem", folder / f"{name}.key"
        self.file.write_bytes(certificate.public_bytes(PEM))
        self.key_file.write_bytes(
            self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        self.fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
        self.expiry = certificate.not_valid_after_utc.timestamp()
