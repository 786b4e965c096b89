"""The quick way to read the usual message: objects without lists, good qualities, and tags with no `match`.

A source sends the same keys again and again, so what they mean is worked out once for each layout. Anything else is
left to `topics.py`, which would give the same samples at several times the cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from sys import intern

from estimand.engine.types import Sample
from estimand.links.mqtt.context import UA_TYPE_KEYS, Companion, ContextReader, companions_by_owner
from estimand.links.mqtt.fields import FieldFinder
from estimand.links.mqtt.keys import ERRORS_KEY, LABEL_OBJECTS, KeyKind, as_owner, is_value_key
from estimand.links.mqtt.quality import SourceQuality
from estimand.links.mqtt.spec import MqttSource
from estimand.links.values import Converter, converter

MAX_SPARE_LAYOUTS = 8  # remembered for a topic, beyond one for each object that its fields pass through
_NO_OBJECTION = (SourceQuality.GOOD, None, SourceQuality.UNKNOWN)


@dataclass(slots=True)
class _Layout:
    """What the keys of one object are to the tags."""

    tags: list[tuple[str, str, Converter]]
    """Each with its key."""
    inner: list[tuple[str, str]]
    """The keys that lead further in, each with its prefix."""
    stamps: list[str]
    qualities: list[Companion]
    names: list[str]
    last_names: list[object]


class PlainReader:
    """Reads one topic's inputs, or declines."""

    def __init__(
        self,
        sources: list[MqttSource],
        finder: FieldFinder,
        context: ContextReader,
        is_read_as_tag: Callable[[str], bool],
        decimal: str | None,
    ) -> None:
        self._finder = finder
        self._context = context
        self._is_read_as_tag = is_read_as_tag
        self._decimal = decimal
        self._sources: dict[str, list[MqttSource]] = {}
        for source in sources:
            self._sources.setdefault(f"{source.address.field}.", []).append(source)
        self._layouts: dict[tuple[str, ...], _Layout | None] = {}
        """By an object's prefix and keys."""
        self._max_layouts = len(finder.next_keys) + MAX_SPARE_LAYOUTS

    def read(self, content: object, retained: bool, prefix: str = "", time: float | None = None) -> list[Sample] | None:
        """`time` is that of the objects around this one."""
        if type(content) is not dict:
            return None
        signature = (prefix, *content)
        try:
            layout = self._layouts[signature]
        except KeyError:
            if len(self._layouts) >= self._max_layouts:
                self._layouts.clear()
            layout = self._layouts[signature] = self._layout(content, prefix)
        if layout is None:
            return None
        if layout.names and (names := [content[key] for key in layout.names]) != layout.last_names:
            layout.last_names = names
            return None  # the tags may be mixed
        for role, key, path, _ in layout.qualities:
            if self._context.qualities.read(path, role.name, content[key]) not in _NO_OBJECTION:
                return None
        for key in layout.stamps:
            own_time, is_stamp, doubt = self._context.usual_stamp(key, content[key])
            if doubt:
                return None
            if is_stamp:
                time = own_time
                break
        samples = [Sample(tag, convert(content[key]), time, False, retained) for tag, key, convert in layout.tags]
        for key, inner_prefix in layout.inner:
            if content.get(ERRORS_KEY) or (more := self.read(content[key], retained, inner_prefix, time)) is None:
                return None
            samples += more
        return samples

    def _layout(self, content: dict[str, object], prefix: str) -> _Layout | None:
        # Interned, the keys of a thousand like topics are the same few objects, which stay in the processor's cache.
        onward = {intern(key): longer for key, longer in self._finder.next_keys[prefix].items() if key in content}
        by_owner = companions_by_owner(content, prefix)
        dotted = [longer for key, longer in onward.items() if "." in key]
        has_two_ways = any(one != other and one.startswith(other) for one in dotted for other in onward.values())
        if has_two_ways or by_owner.keys() & map(as_owner, onward) or content.keys() & {*LABEL_OBJECTS, *UA_TYPE_KEYS}:
            return None
        missing = self._finder.next_keys[prefix].keys() - onward if "error" in content else ()
        if missing and (not onward or any(map(is_value_key, missing))):
            return None  # the error may stand in place of a value
        companions = [each for each in by_owner.get(None, ()) if not self._is_read_as_tag(each.path)]
        return _Layout(
            tags=[
                (each.tag, key, converter(each.is_text, self._decimal))
                for key, path in onward.items()
                for each in self._sources.get(path, ())
            ],
            inner=[(key, longer) for key, longer in onward.items() if longer in self._finder.next_keys],
            stamps=[each.key for each in companions if each.role.kind is KeyKind.STAMP],
            qualities=[each for each in companions if each.role.kind is KeyKind.QUALITY],
            names=[each.key for each in companions if each.role.kind is KeyKind.NAME],
            last_names=[],
        )
