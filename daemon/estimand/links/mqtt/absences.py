"""Finds the tag that a quality speaks of when its message leaves out the value, and with it the value's key.

Telegraf sends {"fields": {"Quality": "Bad"}, "tags": {"id": "ns=2;s=Flow"}} for a node that it cannot read. Only the
id tells that this is about `fields.flow`: either the tag's `match` has it, or it came with the tag's last value.
"""

from estimand.links.mqtt.context import ContextReader, as_label, as_name, names_among
from estimand.links.mqtt.fields import FieldValue, prefixes
from estimand.links.mqtt.keys import SOURCE_NAME_KEYS, is_value_key, plain_name, role_of
from estimand.links.mqtt.mixing import Names, differing
from estimand.links.mqtt.spec import MqttSource

Identity = tuple[str, str, str | None]
"""The prefix of the value's object, the plain name of a key that names its source, and that key's text."""


class Absences:
    """Remembers which source each tag of a topic has, if its value stands under a name of its own."""

    def __init__(self, context: ContextReader, sources: list[MqttSource]) -> None:
        self._context = context
        self._sources: dict[Identity, dict[str, MqttSource]] = {}
        self.learning: dict[str, tuple[Identity | None, Names]] = {}
        """By tag, for those whose `match` does not name the source: what came with the last value."""
        for source in sources:
            prefix = prefixes(source.address.field)[-2]
            if is_value_key(source.address.field.removeprefix(prefix)):
                continue
            match = {plain_name(key.rpartition(".")[2]): text for key, text in (source.address.match or {}).items()}
            for name in match.keys() & SOURCE_NAME_KEYS:
                self._sources.setdefault((prefix, name, as_label(match[name])), {})[source.tag] = source
            if not match.keys() & SOURCE_NAME_KEYS:
                self.learning[source.tag] = None, ()

    def note(self, source: MqttSource, found: FieldValue) -> None:
        """For a value of a tag in `learning`."""
        identities, names = self._names(found)
        last, _ = self.learning[source.tag]
        if not identities:
            return
        if last and last != identities[0]:
            del self._sources[last][source.tag]
            if not self._sources[last]:
                del self._sources[last]
        self.learning[source.tag] = identities[0], names
        self._sources.setdefault(identities[0], {})[source.tag] = source

    def sources(self, found: FieldValue) -> list[MqttSource]:
        """Those that an object without their value is about. If it has another reading, it is about that."""
        content = found.enclosures[0].content
        if not self._sources or not all(isinstance(value, str) or role_of(key) for key, value in content.items()):
            return []
        identities, names = self._names(found)
        by_tag = {tag: source for each in identities for tag, source in self._sources.get(each, {}).items()}
        return [source for source in by_tag.values() if self._fits(source, found, names)]

    def _fits(self, source: MqttSource, found: FieldValue, names: Names) -> bool:
        """Two servers may have the same node id, so all other names must agree too."""
        _, last_names = self.learning.get(source.tag, (None, ()))
        match = (source.address.match or {}).items()
        return not differing(names, last_names) and all(as_label(found.nearest(k)) == as_label(v) for k, v in match)

    def _names(self, found: FieldValue) -> tuple[list[Identity], Names]:
        companions = self._context.companions(found, lambda _: False)
        identities: list[Identity] = [
            (found.enclosures[0].prefix, role.name, text)
            for role, _, _, value in companions
            if role.name in SOURCE_NAME_KEYS and (text := as_name(role, value))
        ]
        return identities, names_among(companions)
