import math

from prometheus_client.parser import text_string_to_metric_families

from estimand.service.metric_family import Family


def scrape(family, values):
    text = family.render([("gain", (tag,), value) for tag, value in values.items()]).decode()
    (parsed,) = text_string_to_metric_families(text)
    return {sample.labels["input"]: sample.value for sample in parsed.samples}


def test_each_scrape_shows_just_the_present_series():
    family = Family("gain", "The gain.", ("input",))
    odd = 'FI "101"\\n\n\r} 7\n# µ'
    for values in (
        {},
        {"a": 1.5, odd: True, "c": math.inf},
        {"a": 1.5, odd: True, "c": math.inf},
        {"a": 2.5, odd: True, "c": 1.5},
        {"c": 1.5, "d": 1.8e9 + 0.25},
        {"a": 1.5},
        {},
    ):
        assert scrape(family, values) == values


def test_a_series_that_is_no_number_disturbs_no_other():
    family = Family("gain", "The gain.", ("input",))
    for value in (1, 2):
        found = scrape(family, {"a": float("nan"), "b": value})
        assert (math.isnan(found["a"]), found["b"]) == (True, value)
