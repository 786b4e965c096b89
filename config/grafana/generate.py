"""Writes the dashboards' JSON: python config/grafana/generate.py [FOLDER]"""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import GraphThresholdsStyleMode
from panels import board, chart, choice, count, figure, fixed, limit, listing, named, style, timeline

FLEET, SENSOR = "estimand-fleet", "estimand-sensor"
RANK, STATE = "sensor:estimand_attention:rank", "sensor:estimand_state:code"  # from config/prometheus/
RANKS = {
    9: ("daemon down", "red"),
    8: ("bad", "red"),
    7: ("writes refused", "red"),
    6: ("batch deviating", "red"),
    5: ("worse than last lab", "orange"),
    4: ("correction growing", "orange"),
    3: ("lab overdue", "orange"),
    2: ("uncertain", "yellow"),
    1: ("good", "green"),
    0: ("idle", "gray"),
}
STATES = {0: ("bad", "red"), 1: ("uncertain", "yellow"), 2: ("good", "green"), 3: ("idle", "gray")}
ROLES = {0: ("listening", "yellow"), 1: ("standby", "blue"), 2: ("active", "green"), 3: ("dry_run", "gray")}
WRITES = {0: ("no", "blue"), 1: ("yes", "green")}
HEALTH = {
    0: ("ok", "green"),
    1: ("upstream uncertain", "yellow"),
    2: ("spike", "yellow"),
    3: ("bad", "red"),
    4: ("stale", "orange"),
    5: ("out of range", "purple"),
    6: ("frozen", "blue"),
}
MODES = {mode: (f"mode {mode}", ("blue", "purple", "light-blue", "light-purple")[mode % 4]) for mode in range(1, 21)}
DEVIATING = {1: ("worst", "red")} | dict.fromkeys(range(2, 6), (" ", "orange"))
COLOURED = {"type": "color-text"}


def worst(extreme: str, series: str) -> str:
    """A short fault still shows when one point stands for many scrapes."""
    return f"{extreme}_over_time({series}[$__interval]) or {series}"


def fleet() -> dashboard.Dashboard:
    these = 'instance=~"$instance"'
    rank, state = f"{RANK}{{{these}}}", f"{STATE}{{{these}}}"
    up, links = f'up{{job="estimand", {these}}}', f"estimand_link_up{{{these}}}"

    def each(metric: str, labels: str = "instance, sensor") -> str:
        return f"max by ({labels}) ({metric}{{{these}}})"

    def role(name: str, code: int) -> str:
        return f'{code} * group by (instance) (estimand_role_info{{{these}, role="{name}"}})'

    def warn_from(value: float) -> list[model.DynamicConfigValue]:
        colours = limit(value, "orange").build()
        return style(decimals=2, thresholds=colours, color={"mode": "thresholds"}, custom_cellOptions=COLOURED)

    row = "&".join(f"var-{label}=${{__data.fields.{label}:percentencode}}" for label in ("instance", "sensor"))
    link = {"title": "Open the sensor", "url": f"/d/{SENSOR}?{row}&${{datasource:queryparam}}&${{__url_time_range}}"}
    ranking = (
        listing(
            "Sensors by need of attention",
            "The worst first. Error ratio: the running error over that of holding the last lab; below 1 is better. "
            "Correction: in standard deviations of the training labs. Coverage: labs inside the 90% interval. "
            "Deviation: of the running batch from the good ones; above 1 is an alarm.",
            ["sensor", "instance", "reason"],
            {
                "attention": each(RANK),
                "writes": f"{each(RANK)} * 0 + on (instance) group_left () {each('estimand_active', 'instance')}",
                "estimate": each("estimand_estimate"),
                "deviation": each("estimand_deviation"),
                "error ratio": f"{each('estimand_error_rms')} / {each('estimand_hold_error_rms')}",
                "correction": f"abs({each('estimand_correction_ratio')})",
                "coverage": each("estimand_coverage_ratio"),
                "labs scored": each("estimand_scored_labs"),
                "inputs lost": f"sum by (instance, sensor) (estimand_input_health{{{these}}} >= bool 3)",
                "_reason": each("estimand_reason_info", "instance, sensor, reason"),
            },
            height=14,
        )
        .sort_by([common.TableSortByFieldState().display_name(by).desc(True) for by in ("attention", "error ratio")])
        .override_by_name("sensor", style(links=[link]))
        .override_by_name("attention", style(mappings=named(RANKS), custom_cellOptions=COLOURED, custom_width=170))
        .override_by_name("writes", style(mappings=named(WRITES), custom_cellOptions=COLOURED, custom_width=80))
        .override_by_name("deviation", warn_from(1))
        .override_by_name("error ratio", warn_from(1))
        .override_by_name("correction", warn_from(1))
        .override_by_name("coverage", style(unit="percentunit", decimals=0))
    )
    alert_labels = ["alertname", "alertstate", "severity", "instance", "sensor", "connection"]
    alerts = f'group by ({", ".join(alert_labels)}) (ALERTS{{alertname=~"Estimand.+", {these}}})'
    daemons = choice("instance", "Daemon", 'up{job="estimand"}').multi(True).include_all(True).all_value(".*")
    page = board(FLEET, "estimand fleet", "24h").with_variable(
        daemons.current(model.VariableOption(selected=True, text="All", value="$__all"))
    )
    for panel in (
        count("Daemons down", "Daemons that Prometheus cannot reach.", f"{up} == 0", "red"),
        count("Links down", "Connections that are not up and subscribed.", f"{links} == 0", "red"),
        count("Bad", "Sensors with no estimate, on a dead daemon too. Idle units are left out.", f"{rank} >= 8", "red"),
        count("Uncertain", "Sensors whose estimate is in doubt.", f"{state} == 1 and {rank} < 8", "yellow"),
        count("Good", "Sensors whose estimate is good.", f"{state} == 2 and {rank} < 8", "green"),
        count("Idle", "Sensors on a unit between batches.", f"{state} == 3 and {rank} < 8", "text"),
        ranking,
        listing("Alerts", "docs/metrics.md says what to do for each.", alert_labels, {"_": alerts}, height=6),
        timeline(
            "Status", "The worst in each step.", {"{{sensor}} ({{instance}})": worst("min", state)}, STATES, 14
        ).per_page(30),
        timeline(
            "Daemons and links",
            "A link has no row while its daemon is down.",
            {"{{instance}}": worst("min", up), "{{instance}}: {{connection}}": worst("min", links)},
            {0: ("down", "red"), 1: ("up", "green")},
            height=8,
        ).per_page(15),
        timeline(
            "Roles",
            "Of a pair, one daemon writes and the other stands by. A daemon that listens has yet to find out which.",
            {"{{instance}}": " or ".join(role(name, code) for code, (name, _) in ROLES.items())},
            ROLES,
            height=6,
        ).per_page(15),
    ):
        page.with_panel(panel)
    return page


def sensor() -> dashboard.Dashboard:
    # Both variables take one value and are matched with =, so a dot in a name is only a dot.
    this = '{instance="$instance", sensor="$sensor"}'

    def its(metric: str) -> str:
        return f"estimand_{metric}{this}"

    def by_input(metric: str) -> str:
        return f"max by (input) ({its(metric)})"

    def per_lab(metric: str) -> str:
        """One point for each new or revised result. Looking back an hour keeps a restart from repeating it."""
        parts = its("lab_timestamp_seconds"), its("lab_value")
        same = " and ".join(f"{part} == last_over_time({part}[1h] offset $__interval)" for part in parts)
        return f"{its(metric)} unless ({same})"

    def dots(colour: str, size: int) -> list[model.DynamicConfigValue]:
        return style(color=fixed(colour), custom_drawStyle="points", custom_showPoints="always", custom_pointSize=size)

    edge = style(color=fixed("blue"), custom_lineWidth=0)
    estimate = (
        chart(
            "Estimate and labs",
            "The band is the 90% interval. A lab result is drawn when it arrived, so compare it with the smaller dot: "
            "what the sensor expected for the time of its sample.",
            {
                "Estimate": its("estimate"),
                "Upper": its("estimate_upper"),
                "Lower": its("estimate_lower"),
                "Uncorrected": its("estimate_uncorrected"),
                "Lab, on arrival": per_lab("lab_value"),
                "Expected for that sample": per_lab("lab_expected"),
            },
            width=24,
            height=11,
        )
        .override_by_name("Estimate", style(color=fixed("blue"), custom_lineWidth=2))
        .override_by_name("Upper", edge + style(custom_fillBelowTo="Lower", custom_fillOpacity=20))
        .override_by_name("Lower", edge)
        .override_by_name("Uncorrected", style(color=fixed("gray"), custom_lineStyle={"fill": "dash", "dash": [6, 6]}))
        .override_by_name("Lab, on arrival", dots("orange", 9))
        .override_by_name("Expected for that sample", dots("light-blue", 5))
    )
    correction = chart(
        "Correction",
        "What the labs since the fit add to the model. One that keeps growing calls for a refit.",
        {"In the lab's units": its("correction"), "In standard deviations (right)": its("correction_ratio")},
    )
    errors = chart(
        "Running error against holding the last lab",
        "The root mean square over up to 30 results, each scored before it was used. The estimate's should be lower.",
        {"Estimate": its("error_rms"), "Hold the last lab": its("hold_error_rms")},
    )
    deviation = (
        chart(
            "Deviation of the batch",
            "How far the inputs are from those of the past good batches at this point. Above 1 is an alarm.",
            {"Deviation": worst("max", its("deviation"))},
            width=24,
            height=6,
        )
        .min(0)
        .axis_soft_max(1.5)
        .thresholds(limit(1, "red", "transparent"))
        .thresholds_style(common.GraphThresholdsStyleConfig().mode(GraphThresholdsStyleMode.DASHED))
    )
    drift = chart(
        "Drift of the gains",
        "How far the labs have moved each input's gain. Beyond 1 either way, it has changed sign or strayed far.",
        {"{{input}}": its("gain_drift")},
    )
    gains = listing(
        "Gains",
        "In the steady state, in lab units for each unit of the input: as the labs have left them, and as fitted.",
        ["input"],
        {"live": by_input("gain"), "fitted": by_input("gain_fitted"), "drift": by_input("gain_drift")},
        height=7,
    )
    shadow_estimates = chart(
        "Shadow models",
        "Their estimates go nowhere. A shadow is a newer model, or the one that was live before.",
        {"Live": its("estimate"), "{{model}}": its("shadow_estimate")},
    )
    shadow_errors = (
        chart(
            "Error of each shadow over the live model's",
            "On up to 30 results that neither was fitted on; below 1 is better. So few can mislead: "
            "`estimand models` gives the verdict.",
            {"{{model}}": f"{its('shadow_error_rms')} / {its('shadow_live_error_rms')}"},
        )
        .min(0)
        .axis_soft_max(1.5)
        .thresholds(limit(1, "gray", "transparent"))
        .thresholds_style(common.GraphThresholdsStyleConfig().mode(GraphThresholdsStyleMode.DASHED))
    )
    back = dashboard.DashboardLink("Fleet").type(model.DashboardLinkType.LINK).icon("dashboard").keep_time(True)
    back.placement(None)  # the default hides it in a menu
    page = (
        board(SENSOR, "estimand sensor", "24h")
        .with_variable(choice("instance", "Daemon", RANK))
        .with_variable(choice("sensor", "Sensor", f'{RANK}{{instance="$instance"}}'))
        .link(back.url(f"/d/{FLEET}?${{datasource:queryparam}}"))
    )
    lab_age = f"{its('scan_timestamp_seconds')} - {its('lab_timestamp_seconds')}"
    for panel in (
        figure("Attention", "Its rank in the fleet.", RANK + this).mappings(named(RANKS)),
        figure("Reason", "docs/estimates.md explains each.", its("reason_info"), label="reason"),
        figure("Estimate", "There is none while the status is bad.", its("estimate")),
        figure("Age of the last lab", "From its sample to the last scan.", lab_age).unit("s"),
        figure("Coverage", "Scored labs inside the 90% interval.", its("coverage_ratio")).unit("percentunit"),
        figure("Model", "The live model.", its("model_info"), label="model"),
        estimate,
        timeline("Status", "The worst in each step.", {"Status": worst("min", STATE + this)}, STATES, 3),
        timeline("Mode", "Empty while there is no estimate.", {"Mode": its("mode")}, MODES, 3),
        timeline(
            "Phase",
            "For a sensor with batch.phase.",
            {"{{phase}}": worst("max", its("phase_info"))},
            {1: (" ", "purple")},
            height=5,
        ),
        deviation,
        timeline(
            "Deviating inputs",
            "The inputs behind an alarm. Empty while the batch is like the good ones.",
            {"{{input}}": worst("min", its("deviating_rank"))},
            DEVIATING,
            height=4,
        ),
        timeline(
            "Reason for the status",
            "Each reason that was given within a step.",
            {"{{reason}}": worst("max", its("reason_info"))},
            {1: (" ", "blue")},
            height=5,
        ),
        correction.axis_centered_zero(True).override_by_name(
            "In standard deviations (right)", style(custom_axisPlacement="right")
        ),
        errors.min(0)
        .override_by_name("Estimate", style(color=fixed("blue")))
        .override_by_name("Hold the last lab", style(color=fixed("orange"))),
        drift.axis_centered_zero(True).axis_soft_min(-1).axis_soft_max(1),
        gains.span(12),
        shadow_estimates.override_by_name("Live", style(color=fixed("blue"), custom_lineWidth=2)),
        shadow_errors,
        timeline(
            "Input health",
            "An input that is bad, stale, out of range or frozen is lost.",
            {"{{input}}": worst("max", its("input_health"))},
            HEALTH,
            height=10,
        ).per_page(20),
    ):
        page.with_panel(panel)
    return page


def main(folder: Path) -> None:
    for name, builder in ("fleet", fleet()), ("sensor", sensor()):
        page = builder.build()
        for number, panel in enumerate(page.panels, start=1):
            panel.id_val = number
        text = JSONEncoder(sort_keys=True, indent=2).encode(page)
        (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards")
