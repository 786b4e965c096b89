"""What `estimand check` sees of Sparkplug metrics. It asks for no birth, so it seldom has one."""

import math

from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.mqtt.spec import MqttSpec
from estimand.links.sparkplug.edge import UNKNOWN_SIGN, EdgeNodes
from estimand.links.types import Probe


class MetricSurvey:
    """Keeps the last report of each of the config's metrics."""

    def __init__(self, spec: MqttSpec) -> None:
        self._edge_nodes = EdgeNodes(spec.inputs, LinkHealth(spec.name), spec.connection.reorder_timeout)
        self._daemon_asks_for_births = spec.connection.rebirth
        self._reports: dict[str, Sample] = {}
        self.filters = self._edge_nodes.filters

    def read(self, topic: str, data: bytes | bytearray) -> list[str]:
        """Returns the tags that the message reports."""
        return self._keep_reports(self._edge_nodes.read(topic, data))

    def rows(self) -> dict[str, Probe]:
        """By tag, for those of which anything is known. The addresses are left empty."""
        self._keep_reports(self._edge_nodes.expire(math.inf))
        rows = {}
        for source in self._edge_nodes.sources:
            report, why_bad = self._reports.get(source.tag), self._edge_nodes.why_bad(source)
            if report is None:
                if why_bad:
                    rows[source.tag] = Probe(source.tag, "", access="nothing heard", problem=why_bad)
            elif why_bad == UNKNOWN_SIGN:
                problem = "" if self._daemon_asks_for_births else why_bad
                rows[source.tag] = Probe(source.tag, "", "integer", None, report.stamp, "read", problem)
            elif report.value is None:
                problem = why_bad or "it holds no usable value"
                rows[source.tag] = Probe(source.tag, "", "", None, report.stamp, "read", problem)
            else:
                kind = "text" if isinstance(report.value, str) else "number"
                rows[source.tag] = Probe(source.tag, "", kind, report.value, report.stamp, "read", why_bad)
        return rows

    def _keep_reports(self, samples: list[Sample]) -> list[str]:
        """The other samples only make a tag bad, as each birth of its node does until that of its device."""
        reports = {sample.tag: sample for sample in samples if sample.report_by_exception}
        self._reports |= reports
        return list(reports)
