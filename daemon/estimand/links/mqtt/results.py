"""Reads the messages of one topic into lab results."""

import math
from typing import NamedTuple

from estimand.history.detection_limits import QUALIFIER
from estimand.links.mqtt.context import FoundQuality, FoundStamp, names_among
from estimand.links.mqtt.fields import FieldValue
from estimand.links.mqtt.keys import LAB_NAME_KEYS, KeyKind, is_value_key
from estimand.links.mqtt.mixing import Names, differing, may_be_serial, mixed_error
from estimand.links.mqtt.spec import MqttSource
from estimand.links.mqtt.topics import TagReader, TagValue, TopicReader
from estimand.links.values import as_result
from estimand.notation.stamps import is_stamp, states
from estimand.store.lab_sources import LabMessage


class SentResult(NamedTuple):
    """A lab result, and what its lab says of it."""

    message: LabMessage
    """Its value is NaN if the result is not good and has none."""
    quality: FoundQuality


def _with_sign(found: FieldValue) -> object:
    """A LIMS keeps the < of a result below its limit in a field of its own."""
    content, _, own_key = found.enclosures[0] if found.enclosures else ({}, "", "")
    sign = next((text for key, text in content.items() if text in ("<", ">") and QUALIFIER.fullmatch(key)), None)
    if not sign or not is_value_key(own_key):
        return found.value
    # Written with an exponent, 1.234 cannot be read as 1234.
    text = f"{found.value:.15e}" if type(found.value) is float else str(found.value)
    return text if text.lstrip().startswith(("<", ">")) else f"{sign}{text}"


class LabReader(TopicReader):
    """Reads a topic's lab results. A result's stamp is its report time, unless `reported` gives that."""

    def value(self, tag: TagReader, found: FieldValue) -> TagValue | None:
        if not (value := super().value(tag, found)):
            return None
        try:
            reported, sampled = self._stated(value, KeyKind.REPORTED), self._stated(value, KeyKind.SAMPLED)
        except ValueError as error:
            return value._replace(fault=str(error))
        return value._replace(stamp=reported if reported.key else value.stamp, sampled=sampled.time)

    def results(self, tag: TagReader, found: list[FieldValue]) -> tuple[list[SentResult], list[str]]:
        """Oldest first; and why the others cannot be read."""
        try:
            values = self.values(tag, found)
        except ValueError as error:
            return [], [f"{tag.source.tag}: {error}"]
        results, errors = [], []
        for value in values:
            try:
                results.append(self.result(tag.source, value))
            except ValueError as error:
                errors.append(str(error))
        return results, errors

    def result(self, source: MqttSource, value: TagValue) -> SentResult:
        """Raises ValueError."""
        if value.fault or (value.stamp.doubt and value.stamp.key == "time"):
            raise ValueError(value.fault or value.stamp.doubt)
        number = as_result(_with_sign(value.found), source.below_limit, self._decimal)
        if number is None and not value.quality.cause:
            raise ValueError(f"the result {str(value.found.value)[:40]!r} of {source.tag} is not a number")
        message = LabMessage(source.tag, math.nan if number is None else number, value.sampled, value.stamp.time)
        return SentResult(message, value.quality)

    def _stated(self, value: TagValue, kind: KeyKind) -> FoundStamp:
        stated = [each for each in value.companions if each.role.kind is kind and each.value is not None]
        for role, key, _, time in stated:
            if role.name in ("sampled", "reported"):
                return FoundStamp(self.context.time(key, time), key)
            is_day = isinstance(time, str) and is_stamp(time) and not states(time, "hour")
            if "date" in role.name and (is_day or any("date" not in each.role.name for each in stated)):
                continue  # the time of day stands elsewhere, and is not midnight
            # A key such as `sample_time` may as well hold a duration.
            stamp = self.context.usual_stamp(key, time)
            if stamp.doubt:
                raise ValueError(stamp.doubt)
            if stamp.key:
                return stamp
        return FoundStamp()

    def _names(self, value: TagValue) -> Names:
        return names_among([each for each in value.companions if each.role.name in LAB_NAME_KEYS])

    def _refuse_mixed_twins(self, one: TagValue, other: TagValue, is_series: bool) -> None:
        """With a sample time they are replicates or a revision, which may differ in their numbers and remarks."""
        if one.fault or other.fault:
            return
        if one.sampled is None:
            super()._refuse_mixed_twins(one, other, is_series)
            return
        names, other_names = names_among(one.companions), names_among(other.companions)
        if not all(may_be_serial(*name) for name in differing(names, other_names)):
            raise mixed_error(names, other_names)
