"""A real Prometheus scrapes the real demo, and is asked what Grafana would ask it."""

import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from string import Template

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import free_port, wait_until
from tests.support.prometheus import Prometheus, dashboard, needs_prometheus, promtool, rules

# The one demo stands for four daemons. Two share a sensor's name, and a pattern made of that name would match a third.
SENSORS = {"demo": "penicillin", "east": "R 1.titre", "west": "R 1.titre", "north": "R 1-titre"}
SCORED = "count(estimand_scored_labs >= 3 and estimand_status == 2 and sensor:estimand_attention:rank == 1) == 4"


@contextmanager
def demo(folder, port):
    options = ["--hours", "0", "--past-batches", "6", "--speed", "10", "--metrics-port", str(port), "--folder", folder]
    with subprocess.Popen([sys.executable, "-m", "estimand", "demo", *options], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def scraped(folder):
    """Yields Prometheus, a page of metrics, and a span that ends while the sensor is good and has scored labs."""
    port, start = free_port(), int(time.time())
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        ports = dict.fromkeys(SENSORS, port) | {"dead": dead.getsockname()[1]}
        targets = [{"targets": [f"127.0.0.1:{at}"], "labels": {"instance": name}} for name, at in ports.items()]
        renaming = [
            {"source_labels": ["instance", "sensor"], "regex": f"{at};.+", "target_label": "sensor", "replacement": to}
            for at, to in SENSORS.items()
        ]
        with Prometheus(folder, targets, renaming) as prometheus:
            with demo(folder, port) as process:

                def scored():
                    assert process.poll() is None
                    time.sleep(0.5)
                    # Far enough back that no scrape is still on its way.
                    return prometheus.query(SCORED, time=(end := int(time.time()) - 3)) and end

                end = wait_until(scored, 600)
                with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as reply:
                    page = reply.read().decode()
            yield prometheus, page, {"start": start, "end": end}


def answers(prometheus, name, span, **variables):
    """Each query of a dashboard with its result."""
    for panel in dashboard(name)["panels"]:
        for target in panel["targets"]:
            query = Template(target["expr"]).substitute(variables, __interval="1s")
            when = {"time": span["end"]} if target.get("instant") else span | {"step": 1}
            yield panel["title"], target, prometheus.query(query, **when)


def choices(prometheus, name, span, **variables):
    found = {}
    for variable in dashboard(name)["templating"]["list"]:
        if variable["type"] == "query":
            query = Template(variable["query"]).substitute(variables)
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
            found[variable["name"]] = set(prometheus.ask(f"label/{label}/values", **span, **{"match[]": series}))
    return found


def check_fleet(prometheus, span):
    assert choices(prometheus, "fleet", span) == {"instance": {*SENSORS, "dead"}}
    figures = {}
    for title, target, result in answers(prometheus, "fleet", span, instance=".*"):
        assert result, target["expr"]
        figures[title] = result[0].get("value", [None, None])[1]
        if title == "Sensors by need of attention":
            rows = sorted((row["metric"]["instance"], row["metric"]["sensor"]) for row in result)
            assert rows == sorted(SENSORS.items()), target["expr"]
    assert [figures[title] for title in ("Daemons down", "Links down", "Bad", "Good")] == ["1", "0", "0", "4"]


def check_sensor(prometheus, span, instance, sensor):
    assert choices(prometheus, "sensor", span, instance=instance) == {"instance": set(SENSORS), "sensor": {sensor}}
    for _, target, result in answers(prometheus, "sensor", span, instance=instance, sensor=sensor):
        if target.get("format") == "table":
            names = [row["metric"]["input"] for row in result]
            assert len(set(names)) == len(names) > 1, target["expr"]
            continue
        if target["legendFormat"] == "{{phase}}" or "deviating_rank" in target["expr"]:
            assert not result, "the demo has no phase tag, and its first batch is healthy"
            continue
        if "estimand_shadow_" in target["expr"]:
            assert not result, "the demo has one model"
            continue
        owners = {(row["metric"]["instance"], row["metric"]["sensor"]) for row in result}
        assert owners == {(instance, sensor)}, target["expr"]
        names = [re.sub(r"{{(\w+)}}", r"{\1}", target["legendFormat"]).format(**row["metric"]) for row in result]
        assert len(set(names)) == len(names), f"a line is drawn twice: {target['expr']}"
        if target["legendFormat"] == "Lab, on arrival":
            (sampled,) = prometheus.query(f'estimand_lab_timestamp_seconds{{instance="{instance}"}}', **span, step=1)
            arrivals = {stamp: at for at, stamp in reversed(sampled["values"])}
            assert [at for at, _ in result[0]["values"]] == sorted(arrivals.values()), "one dot for each result"


def check_names(page):
    """A metric with nothing to say in the demo, such as a certificate's expiry, is still declared on the page."""
    exposed = {
        family.name + ("_total" if family.type == "counter" else "") for family in text_string_to_metric_families(page)
    }
    named = set(
        re.findall(r"\b(?:sensor:)?(?:estimand|process)_[\w:]+", str([rules(), *map(dashboard, ("fleet", "sensor"))]))
    )
    assert "estimand_certificate_expiry_timestamp_seconds" in named
    exposed.add("estimand_analyser_health")  # the demo's plants have no analyser
    assert named - exposed == {rule["record"] for rule in rules() if "record" in rule}


@needs_prometheus
def test_every_query_returns_data_from_the_demo(tmp_path):
    """It is one test, so that the demo runs once however the tests are shared out."""
    with scraped(tmp_path) as (prometheus, page, span):
        promtool("check", "metrics", text=page)
        check_names(page)
        check_fleet(prometheus, span)
        for instance, sensor in SENSORS.items():
            check_sensor(prometheus, span, instance, sensor)
        loaded = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
        assert [rule["health"] for rule in loaded] == ["ok"] * len(rules())
        # A scrape may meet a lab result on its way to the disk, which makes an alert pending for that moment.
        alerts = prometheus.query("ALERTS and ALERTS offset 2s and ALERTS offset 4s", time=span["end"])
        assert [(row["metric"]["alertname"], row["metric"]["instance"]) for row in alerts] == [("EstimandDown", "dead")]
