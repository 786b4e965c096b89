"""What a connection, a tag and an output have in every protocol. `config/protocols` has the rest."""

from pathlib import Path
from typing import ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import SerializeAsAny, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from estimand.config.fields import Bounds, ConfigError, Duration, File, Name, PositiveDuration, Section
from estimand.config.formula import FormulaText

MIN_POLL_SECONDS = 0.1


class Connection(Section):
    """An entry under `connections`."""

    label: ClassVar[str]
    """What messages call this kind of connection, such as mqtt://."""
    example: ClassVar[str]
    """How to write one, such as mqtt://HOST; empty if it has no URL."""

    @classmethod
    def accepts(cls, entry: dict[str, object]) -> bool:
        """Whether this entry of the config is a connection of this kind."""
        raise NotImplementedError

    @property
    def location(self) -> str:
        """Where it leads, for messages. It holds no secret."""
        raise NotImplementedError

    @property
    def secret_files(self) -> list[Path]:
        return []

    @property
    def status_addresses(self) -> dict[str, str]:
        """Where the link writes its own status, by the key that says so."""
        return {}


class LoginConnection(Connection):
    """A connection with a URL, and perhaps a login."""

    url: str
    """opc.tcp://HOST:PORT, mqtts://HOST, mqtt://HOST, or a database such as postgresql://HOST/DATABASE."""
    security: Literal["encrypted", "none"] = "encrypted"
    """'none' allows OPC UA without encryption, and a password in clear."""
    username: Name | None = None
    """The account to log in with."""
    password_file: File | None = None
    """The file that holds the password; a systemd credential of the same name goes first."""

    @property
    def location(self) -> str:
        return self.url

    @property
    def secret_files(self) -> list[Path]:
        return [self.password_file] if self.password_file else []

    @model_validator(mode="after")
    def _password_has_username(self) -> Self:
        if self.password_file and not self.username:
            raise ConfigError("add 'username'", "password_file")
        return self


class ServerConnection(LoginConnection):
    """A connection to a host and port. Its `label` is the start of its URL."""

    default_port: ClassVar[int]

    @classmethod
    def accepts(cls, entry: dict[str, object]) -> bool:
        try:
            parts = urlsplit(str(entry.get("url")))
            return f"{parts.scheme}://" == cls.label and bool(parts.hostname) and parts.port != 0 and not parts.query
        except ValueError:
            return False

    @property
    def host(self) -> str:
        return str(urlsplit(self.url).hostname)

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or self.default_port


class CertificateConnection(ServerConnection):
    """A connection on which we can show a certificate of our own."""

    certificate_file: File | None = None
    """Our own certificate. For OPC UA the default is one made in the state folder."""
    key_file: File | None = None
    """The private key of `certificate_file`; a systemd credential of the same name goes first."""

    @property
    def secret_files(self) -> list[Path]:
        return super().secret_files + ([self.key_file] if self.key_file else [])

    @model_validator(mode="after")
    def _certificate_has_key(self) -> Self:
        if self.certificate_file and not self.key_file:
            raise ConfigError("add 'key_file'", "certificate_file")
        if self.key_file and not self.certificate_file:
            raise ConfigError("add 'certificate_file'", "key_file")
        return self


class PollingConnection(Connection):
    """A source of lab results that must be asked for them."""

    poll: Duration = 60.0
    """How often a database or a folder is read."""

    @field_validator("poll")
    @classmethod
    def _not_too_often(cls, poll: float) -> float:
        if poll < MIN_POLL_SECONDS:
            raise ValueError("write 100ms or more; 1min suits most labs")
        return poll


class TagAddress(Section):
    """The keys of a tag that say where its connection finds it."""

    @property
    def addresses(self) -> list[str]:
        """All that is read, and so must never be written."""
        return []

    @property
    def unfit_for_labs(self) -> str:
        """Why lab results cannot come this way, with the fix; empty if they can."""
        return ""


class LabAddress(TagAddress):
    """An address that gives lab results, and no samples."""


class Tag(Section):
    """An entry under `tags`."""

    connection: Name | None = None
    """The name of the connection that has this tag."""
    address: SerializeAsAny[TagAddress] | None = None
    """In the file, its keys stand among the tag's own."""
    formula: FormulaText | None = None
    """Calculates the tag from others, such as REFLUX / DRAW."""
    range: Bounds | None = None
    """[low, high]; a value outside is a bad sample."""
    stale_after: PositiveDuration | None = None
    """How long a sample holds; by default, learnt from the history."""
    frozen_after: PositiveDuration | None = None
    """How long the value may stay exactly the same; by default, learnt from the history."""
    max_clock_lag: Duration | None = None
    """How far the source's clock may be behind; by default, the least lag that its stamps have shown."""
    lab_delay: Duration = 4 * 3600.0
    """The time from sampling to report, for a lab result that gives only one of them."""

    @model_validator(mode="after")
    def _calculated_or_measured(self) -> Self:
        if self.formula and self.connection:
            raise ConfigError("a tag has either a formula or a connection; remove one", "formula")
        for key in ("stale_after", "frozen_after", "max_clock_lag") if self.formula else ():
            if getattr(self, key) is not None:
                raise ConfigError("give this to the tags that the formula reads", key)
        return self

    @model_serializer(mode="wrap")
    def _with_keys_as_in_the_file(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        keys: dict[str, object] = serialize(self)
        address = keys.pop("address", None)
        return keys | address if isinstance(address, dict) else keys


class Output(Section):
    """An entry under a sensor's `outputs`."""

    connection: Name
    """The name of the connection to write to."""

    @property
    def addresses(self) -> list[str]:
        """What this output alone may write."""
        return []

    @property
    def heartbeat_addresses(self) -> list[str]:
        """What other outputs may write too."""
        return []
