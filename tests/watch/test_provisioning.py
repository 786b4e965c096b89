"""The dashboards, Grafana's provisioning and the compose file agree with each other and with the daemon."""

import re
import subprocess
import sys

import pytest
import yaml

from estimand.config.root import MetricsConfig
from estimand.engine.input_checks import InputHealth
from estimand.service.sensor_metrics import STATUS_CODES
from tests.support.prometheus import CONFIG, DASHBOARDS, SCRAPE, dashboard

SERVICES = yaml.safe_load((CONFIG / "compose.yaml").read_text())["services"]


def provisioned(kind):
    return yaml.safe_load((CONFIG / "grafana" / "provisioning" / kind / "estimand.yaml").read_text())


def test_the_committed_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, "-B", CONFIG / "grafana" / "generate.py", tmp_path], check=True)
    fresh, committed = ({path.name: path.read_text() for path in folder.iterdir()} for folder in (tmp_path, DASHBOARDS))
    assert fresh == committed, "run python config/grafana/generate.py"


@pytest.mark.parametrize("name", ["fleet", "sensor"])
def test_a_dashboard_can_be_provisioned(name):
    page = dashboard(name)
    assert page["uid"] == f"estimand-{name}"
    source, *variables = page["templating"]["list"]
    assert (source["name"], source["type"], source["query"]) == ("datasource", "datasource", "prometheus")
    targets = [target for panel in page["panels"] for target in panel["targets"]]
    assert {part["datasource"]["uid"] for part in variables + page["panels"] + targets} == {"${datasource}"}


def test_the_fleets_link_sets_every_variable_of_the_sensor_dashboard():
    (table,) = (panel for panel in dashboard("fleet")["panels"] if panel["title"].startswith("Sensors"))
    (url,) = re.findall(r"'(/d/[^']+)'", str(table))
    path, query = url.split("?")
    assert path == f"/d/{dashboard('sensor')['uid']}"
    source, *labels = (variable["name"] for variable in dashboard("sensor")["templating"]["list"])
    wanted = {f"${{{source}:queryparam}}", *(f"var-{name}=${{__data.fields.{name}:percentencode}}" for name in labels)}
    assert wanted <= set(query.split("&"))


def test_the_timelines_name_the_daemons_codes():
    def names(title):
        (panel,) = (panel for panel in dashboard("sensor")["panels"] if panel["title"] == title)
        (mapping,) = panel["fieldConfig"]["defaults"]["mappings"]
        return {int(code): shown["text"] for code, shown in mapping["options"].items()}

    assert names("Input health") == {health.value: health.name.lower().replace("_", " ") for health in InputHealth}
    assert names("Status") == {code: status.value for status, code in STATUS_CODES.items()} | {3: "idle"}


def test_the_containers_are_pinned_on_loopback_and_have_no_account():
    for service in SERVICES.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert "--web.listen-address=127.0.0.1:9090" in SERVICES["prometheus"]["command"]
    settings = SERVICES["grafana"]["environment"]
    assert settings["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert settings["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert settings["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_each_part_finds_the_next():
    scrape = yaml.safe_load(SCRAPE.read_text())
    assert scrape["scrape_configs"][0]["static_configs"][0]["targets"] == [MetricsConfig().listen]
    assert {service["network_mode"] for service in SERVICES.values()} == {"host"}
    (source,) = provisioned("datasources")["datasources"]
    assert f"--web.listen-address={source['url'].removeprefix('http://')}" in SERVICES["prometheus"]["command"]
    assert source["jsonData"]["timeInterval"] == scrape["global"]["scrape_interval"]
    volumes = [volume.split(":") for service in SERVICES.values() for volume in service["volumes"]]
    mounts = {inside: CONFIG / outside for outside, inside, *_ in volumes if outside.startswith(".")}
    assert all(folder.is_dir() for folder in mounts.values())
    assert mounts[provisioned("dashboards")["providers"][0]["options"]["path"]] == DASHBOARDS
