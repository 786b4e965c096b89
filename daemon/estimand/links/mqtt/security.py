"""TLS for MQTT. The broker's certificate and name are always verified."""

import ssl

from cryptography import x509

from estimand.config.protocols.mqtt import MqttConnection, MqttTlsConnection
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.secrets import read_file, secret_path

# Python's defaults differ by version. Any certificate in `ca_file` is a trust anchor, an intermediate CA too.
# VERIFY_X509_STRICT is off: it refuses CAs without a key usage, such as those made as in mosquitto-tls(7).
VERIFY_FLAGS = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN

# OpenSSL's verification codes.
EXPIRED = (9, 10)
WRONG_NAME = 62
WRONG_ADDRESS = 64
UNTRUSTED = (7, 18, 19)  # another key's signature; self-signed; signed by an unknown root
ISSUER_NOT_FOUND = (2, 20, 21)


def tls_context(connection: MqttConnection, health: LinkHealth) -> ssl.SSLContext | None:
    if not isinstance(connection, MqttTlsConnection):
        return None
    try:
        context = ssl.create_default_context(cafile=connection.ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"cannot read the ca_file {connection.ca_file}: {cause}") from None
    context.verify_flags = VERIFY_FLAGS
    if connection.certificate_file and connection.key_file:
        file = connection.certificate_file
        key_file = secret_path(connection.key_file)
        read_file(key_file, "key_file")
        try:
            certificate = x509.load_pem_x509_certificate(read_file(file, "certificate_file"))
            context.load_cert_chain(file, key_file, password="")  # or OpenSSL would ask at the terminal
        except (ValueError, ssl.SSLError):
            raise InputError(f"{file} and {key_file} must be a pair, in PEM form and without a passphrase") from None
        health.certificates["client"] = certificate.not_valid_after_utc.timestamp()
    return context


def explain_tls(error: ssl.SSLError, connection: MqttConnection) -> str:
    if not isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS failed ({error.reason}); check that this port speaks TLS, and 'certificate_file' if it needs one"
    code, cause = error.verify_code, error.verify_message
    if code in EXPIRED:
        return (
            "the broker's certificate, or that of its CA, has expired or is not valid yet; "
            "renew it, or set this machine's clock"
        )
    if code in (WRONG_NAME, WRONG_ADDRESS):
        rule = " (an IP address counts only as a subjectAltName)" if code == WRONG_ADDRESS else ""
        return f"the broker's certificate is not for '{connection.host}'{rule}; use the name that it bears"
    if code in UNTRUSTED + ISSUER_NOT_FOUND:
        ca_file = connection.ca_file if isinstance(connection, MqttTlsConnection) else None
        signer = f"the CA in {ca_file}" if ca_file else "a CA that this machine trusts"
        chain = ", or the broker does not send the intermediate CA between them" if code in ISSUER_NOT_FOUND else ""
        return f"the broker's certificate is not signed by {signer}{chain} ({cause}); check 'ca_file'"
    return f"the broker's certificate, or that of its CA, is unfit ({cause}); have it issued anew"
