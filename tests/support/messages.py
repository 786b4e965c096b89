"""Reads the messages of one topic without a broker."""

import json
from pathlib import Path

from estimand.config.files import Files
from estimand.config.protocols.mqtt import MqttAddress, MqttConnection
from estimand.links.mqtt.messages import read_content
from estimand.links.mqtt.results import LabReader
from estimand.links.mqtt.samples import SampleReader
from estimand.links.mqtt.tag_survey import TagSurvey
from estimand.links.spec import LinkSpec, TagSource

NOON = 1_700_000_000


def payload(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


class Topic:
    """Tags named LAB... are labs, BATCH is a batch id, and the rest are inputs."""

    def __init__(self, tags, zone=None, data_clock=False, **files):
        self._sources = [
            TagSource(tag, MqttAddress(**{"topic": "t"} | address), tag == "BATCH") for tag, address in tags.items()
        ]
        labs = [source for source in self._sources if source.tag.startswith("LAB")]
        inputs = [source for source in self._sources if source not in labs]
        connection = MqttConnection(url="mqtt://localhost")
        self.spec = LinkSpec(
            "c", connection, frozenset(inputs), frozenset(labs), {}, Path(), zone, data_clock, Files(**files)
        )
        self.refusals = []
        if inputs:
            self._samples = SampleReader(
                self.spec, inputs, self._sources, lambda _, why: self.refusals.append(str(why))
            )
        if labs:
            self._labs = LabReader(self.spec, labs, self._sources)

    def samples(self, *messages):
        return [sample for each in messages for sample in self._samples.read(read_content(payload(each)), False)]

    def values(self, *messages):
        return [sample.value for sample in self.samples(*messages)]

    def results(self, message):
        results = []
        for tag, found in self._labs.find(read_content(payload(message))):
            own, refusals = self._labs.results(tag, found)
            results += own
            self.refusals += refusals
        return results

    def check(self, *messages):
        survey = TagSurvey(self.spec, self._sources)
        for message in messages:
            survey.read(payload(message), retained=False)
        return survey.rows()
