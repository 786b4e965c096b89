"""promtool's rule tests. Each starts from two healthy daemons with a sensor of the same name, and breaks the first."""

import re
from typing import NamedTuple

import pytest
import yaml

from tests.support.prometheus import CONFIG, RULES, SCRAPE, dashboard, needs_prometheus, promtool, rules

DAY = 86400
NAME = "R 1.titre"
SENSOR, LINK = {"sensor": NAME}, {"connection": "dcs"}
INPUT = SENSOR | {"input": "TI-101.PV"}
CERTIFICATE = LINK | {"certificate": "server"}
SESSION_LOST = LINK | {"kind": "session_lost"}
ONSET = 10  # minutes; every series has one value a minute
HEALTHY = {
    "up": ({}, 1),
    "process_start_time_seconds": ({}, 0),
    "estimand_ticks_total": ({}, lambda minute: 60 * minute),
    "estimand_link_up": (LINK, 1),
    "estimand_link_connects_total": (LINK, 1),
    "estimand_link_warning_info": (SESSION_LOST, "stale"),
    "estimand_certificate_expiry_timestamp_seconds": (CERTIFICATE, 365 * DAY),
    "estimand_config_last_reload_successful": ({}, 1),
    "estimand_record_healthy": ({}, 1),
    "estimand_record_dropped_scans_total": ({}, 0),
    "estimand_labs_waiting": ({}, 0),
    "estimand_status": (SENSOR, 2),
    "estimand_reason_info": (SENSOR | {"reason": "ok"}, 1),
    "estimand_write_refused": (SENSOR, 0),
    "estimand_model_fault": (SENSOR, 0),
    "estimand_lab_overdue": (SENSOR, 0),
    "estimand_analyser_health": (SENSOR, 0),
    "estimand_deviation": (SENSOR, 0.4),
    "estimand_deviating_rank": (INPUT, "stale"),
    "estimand_correction_ratio": (SENSOR, 0.2),
    "estimand_gain": (INPUT, 0.4),
    "estimand_gain_fitted": (INPUT, 0.37),
    "estimand_gain_drift": (INPUT, 0.1),
    "estimand_error_rms": (SENSOR, 1),
    "estimand_hold_error_rms": (SENSOR, 2),
    "estimand_scored_labs": (SENSOR, 30),
}
GONE = dict.fromkeys(HEALTHY, "stale")


class Fault(NamedTuple):
    values: dict
    """What differs while it lasts: a value, or a function of the minute."""
    rank: str = "good"
    alert: str = ""
    labels: dict = {}  # noqa: RUF012
    summary: str = ""
    reasons: tuple = ()
    """These take turns, a minute each."""
    lasts: int = 20
    clears: int = 2


# fmt: off
FAULTS = {
    "a dead daemon": Fault(GONE | {"up": 0}, "daemon down", "Down", {}, "east does not answer.", lasts=90),
    "a hanging loop": Fault(
        {"estimand_ticks_total": 600}, "daemon down", "Stalled", {}, "east answers, but its scan loop has stopped."),
    "a crash loop": Fault(
        {"process_start_time_seconds": lambda minute: minute}, "good", "Restarting", {},
        "east has restarted 6 times in 15 minutes.", lasts=6, clears=17),
    "a lost link": Fault({"estimand_link_up": 0}, "good", "LinkDown", LINK, "east has lost the connection dcs."),
    "a flapping link": Fault(
        {"estimand_link_connects_total": lambda minute: minute - 8}, "good", "LinkFlapping", LINK,
        "east keeps losing the connection dcs.", clears=17),
    "a session that the broker has lost": Fault(
        {"estimand_link_warning_info": 1}, "good", "SessionLost", SESSION_LOST,
        "east may have missed lab results: dcs had lost its session."),
    "a bad sensor whose reason changes": Fault(
        {"estimand_status": 0}, "bad", "SensorBad", SENSOR, f"{NAME} on east gives no estimate: inputs_lost.",
        reasons=("fault", "inputs_lost")),
    "refused writes": Fault(
        {"estimand_write_refused": 1}, "writes refused", "WritesRefused", SENSOR,
        f"The plant refuses the estimates of {NAME} on east."),
    "a stuck analyser beside labs": Fault(
        {"estimand_analyser_health": 2}, "good", "AnalyserFailing", SENSOR,
        f"The analyser of {NAME} on east is stuck or lost."),
    "a deviating batch": Fault(
        {"estimand_deviation": 2.5, "estimand_deviating_rank": 1}, "batch deviating", "BatchDeviating", SENSOR,
        f"The batch of {NAME} on east deviates from the good ones: TI-101.PV.", lasts=1, clears=7),
    "a deviation that hovers about its limit": Fault(
        {"estimand_deviation": lambda minute: 0.9 if minute % 2 else 1.1,
         "estimand_deviating_rank": lambda minute: "stale" if minute % 2 else 1},
        "batch deviating", "BatchDeviating", SENSOR,
        f"The batch of {NAME} on east deviates from the good ones: TI-101.PV.", clears=7),
    "an overdue lab": Fault(
        {"estimand_lab_overdue": 1, "estimand_status": 1}, "lab overdue", "LabOverdue", SENSOR,
        f"{NAME} on east has had no lab result for a long time."),
    **{
        reason: Fault({"estimand_status": 1}, "uncertain", "SensorUncertain", SENSOR,
                      f"{NAME} on east stays uncertain: {reason}.", reasons=(reason,))
        for reason in ("lab_faulty", "labs_blocked", "model_failing", "input_moved", "below_zero",
                       "correction_at_limit", "correction_held")
    },
    "a correction that grows downwards": Fault(
        {"estimand_correction_ratio": -1.5}, "correction growing", "CorrectionGrowing", SENSOR,
        f"The correction of {NAME} on east has grown to 1.5 standard deviations of its training labs.",
        lasts=370, clears=120),
    "a gain that has changed sign": Fault(
        {"estimand_gain": -4.47, "estimand_gain_drift": -9}, "good", "GainStrayed", INPUT,
        f"The gain of TI-101.PV in {NAME} on east is -4.47, against the fit's 0.37.", lasts=70),
    "an error above the last lab's": Fault(
        {"estimand_error_rms": 2.5}, "worse than last lab", "WorseThanLastLab", SENSOR,
        f"{NAME} on east has 1.25 times the error of holding the last lab result.", lasts=70),
    "an unreadable model": Fault(
        {"estimand_model_fault": 1}, "good", "ModelFault", SENSOR,
        f"east cannot run the model that should be live for {NAME}."),
    "a refused config": Fault(
        {"estimand_config_last_reload_successful": 0}, "good", "ReloadFailed", {},
        "east refused its changed config and runs the older one."),
    "a certificate near its end": Fault(
        {"estimand_certificate_expiry_timestamp_seconds": 29 * DAY}, "good", "CertificateExpiring", CERTIFICATE,
        "The server certificate of dcs on east expires in 29 days."),
    "an expired certificate": Fault(
        {"estimand_certificate_expiry_timestamp_seconds": 0}, "good", "CertificateExpiring", CERTIFICATE,
        "The server certificate of dcs on east has expired."),
    **{
        name: Fault(values, "good", "RecordFailing", {}, "east cannot write to its state folder. The disk may be full.",
                    clears=12)
        for name, values in {
            "a full disk": {"estimand_record_healthy": 0},
            "labs that cannot be stored": {"estimand_labs_waiting": 1},
            "dropped scans": {"estimand_record_dropped_scans_total": lambda minute: minute},
        }.items()
    },
    # None of these is worth an alert.
    "an idle batch unit": Fault({"estimand_status": 0}, "idle", reasons=("no_batch",), lasts=90),
    "an uncertain estimate": Fault({"estimand_status": 1}, "uncertain", reasons=("warming_up",)),
    "a batch at its limit": Fault({"estimand_deviation": 1}),
    "one missed scrape": Fault(GONE | {"up": 0}, "daemon down", lasts=1),
    "a short loss of the link": Fault({"estimand_link_up": 0, "estimand_status": 0}, "bad", lasts=2),
    "a large error over few labs": Fault({"estimand_error_rms": 9, "estimand_scored_labs": 19}, lasts=90),
    "a gain that only trades weight": Fault({"estimand_gain": -0.4, "estimand_gain_drift": -0.2}, lasts=90),
    "a correction that swings": Fault({"estimand_correction_ratio": lambda minute: 2 * (-1) ** minute}, lasts=90),
}
# fmt: on


def series(metric, labels):
    return metric + "{" + ", ".join(f'{label}="{value}"' for label, value in labels.items()) + "}"


def daemon(instance):
    return {"job": "estimand", "instance": instance}


def inputs(instance, fault, minutes):
    during = range(ONSET, ONSET + fault.lasts)
    changes = fault.values | ({"estimand_reason_info": "stale"} if fault.reasons else {})
    for metric, (labels, usual) in HEALTHY.items():
        values = [changes.get(metric, usual) if minute in during else usual for minute in minutes]
        values = [value(minute) if callable(value) else value for minute, value in enumerate(values)]
        yield series(metric, daemon(instance) | labels), values
    for turn, reason in enumerate(fault.reasons):
        values = [1 if minute in during and minute % len(fault.reasons) == turn else "stale" for minute in minutes]
        yield series("estimand_reason_info", daemon(instance) | SENSOR | {"reason": reason}), values


def expect(minute, query, samples):
    found = [{"labels": labels, "value": value} for labels, value in samples.items()]
    return {"eval_time": f"{minute}m", "expr": query, "exp_samples": found}


def state(minute, firing, rank):
    """The number of alerts that fire, and both sensors' ranks by the names that the dashboard gives them."""
    (mapping,) = dashboard("sensor")["panels"][0]["fieldConfig"]["defaults"]["mappings"]
    codes = {shown["text"]: int(code) for code, shown in mapping["options"].items()}
    metric = "sensor:estimand_attention:rank"
    ranks = {series(metric, daemon(at) | SENSOR): codes[name] for at, name in (("east", rank), ("west", "good"))}
    count = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    return [expect(minute, count, {"{}": firing}), expect(minute, metric, ranks)]


def firing(minute, name, labels, summary):
    (rule,) = (rule for rule in rules() if rule.get("alert") == name)
    alert = {"exp_labels": labels | rule["labels"], "exp_annotations": rule["annotations"] | {"summary": summary}}
    return {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": [alert]}


def run(folder, given, queries, alerts):
    given = [{"series": name, "values": " ".join(map(str, values))} for name, values in given]
    test = {"interval": "1m", "input_series": given, "promql_expr_test": queries, "alert_rule_test": alerts}
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    promtool("test", "rules", folder / "test.yml")


@needs_prometheus
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_raises_its_own_alert_alone_and_it_clears(tmp_path, fault):
    last = ONSET + fault.lasts - 1
    minutes = range(last + fault.clears + 1)
    given = [*inputs("east", fault, minutes), *inputs("west", Fault({}), minutes)]
    queries = (
        state(ONSET - 1, 0, "good") + state(last, int(bool(fault.alert)), fault.rank) + state(minutes[-1], 0, "good")
    )
    alerts = (
        [firing(last, f"Estimand{fault.alert}", daemon("east") | fault.labels, fault.summary)] if fault.alert else []
    )
    run(tmp_path, given, queries, alerts)


class PairFault(NamedTuple):
    standby: dict
    """What differs on the standby, west, for 40 minutes."""
    alert: str = ""
    labels: dict = daemon("west") | SENSOR
    summary: str = ""


WRITER = {"role": "active", "model": "3-aaaa", "estimate": 10.0, "status": 2, "link_up": 1}
STANDBY = WRITER | {"role": "standby", "model": "2-aaaa", "estimate": 10.05}
NO_STANDBY = "StandbyMissing", daemon("east"), "east writes, and no standby is ready to take over."
STEP = {"alert": "PairEstimatesDiffer", "summary": f"A takeover by west would make a step in {NAME}."}
PAIR_FAULTS = {
    "none": PairFault({}),
    "a dead standby": PairFault(dict.fromkeys(STANDBY), *NO_STANDBY),
    "a standby that is cut off": PairFault({"link_up": 0}, *NO_STANDBY),
    "a second writer": PairFault({"role": "active"}, *NO_STANDBY),
    "a role that never settles": PairFault(
        {"role": "listening"}, "NotWriting", daemon("west"), "west is connected, but neither writes nor stands by."
    ),
    "another model": PairFault(
        {"model": "3-bbbb"}, "PairModelsDiffer", summary=f"The standby west does not run the writer's model of {NAME}."
    ),
    "another estimate": PairFault({"estimate": 9.8}, **STEP),
    "no estimate": PairFault({"estimate": None, "status": 0}, **STEP),
}


def pair_inputs(instance, states):
    """`states` has the daemon's at each minute."""
    by_series = {}
    for minute, now in enumerate(states):
        value = now["estimate"]
        for metric, labels, sample in [
            ("role_info", {"role": now["role"]}, now["role"] and 1),
            ("active", {}, now["role"] and int(now["role"] == "active")),
            ("link_up", LINK, now["link_up"]),
            ("status", SENSOR, now["status"]),
            ("model_info", SENSOR | {"model": now["model"]}, now["model"] and 1),
            ("estimate", SENSOR, value),
            ("estimate_lower", SENSOR, value and value - 0.5),
            ("estimate_upper", SENSOR, value and value + 0.5),
        ]:
            if sample is not None:
                name = series(f"estimand_{metric}", daemon(instance) | labels)
                by_series.setdefault(name, ["stale"] * len(states))[minute] = sample
    return by_series.items()


@needs_prometheus
@pytest.mark.parametrize("fault", PAIR_FAULTS.values(), ids=PAIR_FAULTS)
def test_a_fault_of_a_pair_raises_its_alert_and_it_clears(tmp_path, fault):
    west = [STANDBY] * ONSET + [STANDBY | fault.standby] * 40 + [STANDBY] * 12
    given = [*pair_inputs("east", [WRITER] * len(west)), *pair_inputs("west", west)]
    own = 'ALERTS{alertname=~"Estimand(Pair|Standby|NotWriting).*", alertstate="firing"}'
    queries = [expect(minute, own, {}) for minute in (ONSET - 1, len(west) - 1, *([] if fault.alert else [49]))]
    alerts = [firing(49, f"Estimand{fault.alert}", fault.labels, fault.summary)] if fault.alert else []
    if fault.standby == {"role": "active"}:  # neither has a standby
        other = firing(49, "EstimandStandbyMissing", daemon("west"), fault.summary.replace("east", "west"))
        alerts[0]["exp_alerts"] += other["exp_alerts"]
    run(tmp_path, given, queries, alerts)


@needs_prometheus
def test_two_lone_daemons_with_a_sensor_of_one_name_are_no_pair(tmp_path):
    other = WRITER | {"model": "1-bbbb", "estimate": 20.0}
    given = [*pair_inputs("east", [WRITER] * 30), *pair_inputs("west", [other] * 30)]
    run(tmp_path, given, [expect(29, 'ALERTS{alertname!="EstimandDown"}', {})], [])


@needs_prometheus
def test_a_job_without_targets_raises_an_alert(tmp_path):
    given = [(series("up", daemon("east")), ["_"] * 5 + [1])]
    alert = firing(4, "EstimandDown", {"job": "estimand"}, "The job estimand has no target.")
    run(tmp_path, given, [expect(5, "ALERTS", {})], [alert])


@needs_prometheus
def test_a_batch_alert_names_the_worst_input_first(tmp_path):
    own = daemon("east") | SENSOR
    given = [(series("estimand_deviation", own), [3])]
    given += [(series("estimand_deviating_rank", own | {"input": tag}), [rank]) for tag, rank in (("A", 2), ("B", 1))]
    summary = f"The batch of {NAME} on east deviates from the good ones: B, A."
    run(tmp_path, given, [], [firing(0, "EstimandBatchDeviating", own, summary)])


@needs_prometheus
def test_promtool_passes_the_shipped_files():
    promtool("check", "config", "--lint-fatal", SCRAPE)
    promtool("check", "rules", "--lint-fatal", RULES)


def test_each_alert_is_tested_and_links_to_its_own_section():
    alerts = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules() if "alert" in rule}
    tested = {fault.alert for fault in FAULTS.values()} | {fault.alert for fault in PAIR_FAULTS.values()}
    assert set(alerts) == {f"Estimand{alert}" for alert in tested if alert}
    page = "docs/metrics.md"
    sections = re.findall(r"^### (Estimand\w+)$", (CONFIG.parent / page).read_text(), re.MULTILINE)
    assert alerts == {section: f"{page}#{section.lower()}" for section in sections}
