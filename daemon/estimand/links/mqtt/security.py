"""TLS for MQTT. The broker's certificate and name are always verified."""

import ssl

from cryptography import x509

from estimand.config.protocols.mqtt import MqttConnection, MqttTlsConnection
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.secrets import read_file, secret_path

EXPIRED, WRONG_NAME = (9, 10), (62, 64)  # OpenSSL's verification codes


def tls_context(connection: MqttConnection, health: LinkHealth) -> ssl.SSLContext | None:
    if not isinstance(connection, MqttTlsConnection):
        return None
    try:
        context = ssl.create_default_context(cafile=connection.ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"cannot read the ca_file {connection.ca_file}: {cause}") from None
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
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in EXPIRED:
            return "the broker's certificate has expired or is not valid yet; renew it, or set this machine's clock"
        if error.verify_code in WRONG_NAME:
            return f"the broker's certificate is not for '{connection.host}'; use the name that it bears"
        ca_file = connection.ca_file if isinstance(connection, MqttTlsConnection) else None
        signer = f"the CA in {ca_file}" if ca_file else "a CA that this machine trusts"
        return f"the broker's certificate is not signed by {signer} ({error.verify_message}); check 'ca_file'"
    return f"TLS failed ({error.reason}); check that this port speaks TLS, and 'certificate_file' if it needs one"
