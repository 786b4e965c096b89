import math

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from estimand.service.metric_text import TextFormat
from estimand.service.metrics import METRICS


def parsed(*parts):
    text_format = TextFormat(METRICS)
    page = text_format.page(map(text_format.lines, parts)).decode()
    return list(text_string_to_metric_families(page))


def samples(*parts):
    return [(one.name, one.labels, one.value) for family in parsed(*parts) for one in family.samples]


def test_a_label_stays_text():
    tag = 'FI "101"\\n\n} 7\n# µ'
    assert samples([("gain", ("s", tag), 0.1)]) == [("estimand_gain", {"sensor": "s", "input": tag}, 0.1)]


def test_any_kind_of_number_reads_back_and_none_is_left_out():
    values = [True, 3, np.float64(1 / 3), 1.8e9 + 0.25, -1e-300, math.inf, None]
    found = samples([("estimate", (f"s{number}",), value) for number, value in enumerate(values)])
    assert [value for _, _, value in found] == values[:-1]


def test_each_metric_stands_once_with_its_kind_and_all_its_series():
    families = parsed(*([("scans_total", (sensor,), 5), ("status", (sensor,), 2)] for sensor in "ab"))
    assert len(families) == sum(map(len, METRICS.values()))
    filled = {family.name: (family.type, len(family.samples)) for family in families if family.samples}
    assert filled == {"estimand_scans": ("counter", 2), "estimand_status": ("gauge", 2)}
