"""The column's past as exports, and a config with all that its engineer knows."""

import json
from pathlib import Path

from asyncua import ua

from estimand.demo import addresses as at
from estimand.demo.column.plant import LAB, STEPS_A_DAY, TAGS, Column
from estimand.demo.files import basic_outputs, node, write_plant
from estimand.demo.servers import OUTPUTS as BASIC_OUTPUTS

OUTPUTS = BASIC_OUTPUTS | {
    "UNCORRECTED": ua.Variant(0.0, ua.VariantType.Float),
    "CORRECTION": ua.Variant(0.0, ua.VariantType.Float),
    "REASON": ua.Variant(0, ua.VariantType.Int16),
    "LAB_COUNT": ua.Variant(0, ua.VariantType.Int32),
}


def write_files(folder: Path, addresses: at.Addresses, days: int, seed: int) -> None:
    column = Column(seed)
    rows = (column.step() for _ in range(days * STEPS_A_DAY))
    write_plant(folder, list(TAGS), LAB, ((row.time, row.nodes, row.labs) for row in rows), _config(addresses))


def _config(addresses: at.Addresses) -> str:
    tags = "\n".join(f"  {tag}: {{connection: dcs, node: {node(tag)}}}  # {meaning}" for tag, meaning in TAGS.items())
    fields = "\n".join(
        f"      - {{connection: dcs, node: {node(name)}, field: {name.lower()}}}"
        for name in OUTPUTS
        if name not in BASIC_OUTPUTS
    )
    return f"""\
# A soft sensor for the simulated column of `estimand simulate --plant column`.

# The plant runs faster than real time, so scans follow its stamps. On a real plant, remove this line.
clock: data

metrics: {{listen: "{at.LOOPBACK}:{addresses.metrics_port}"}}

connections:
  # Changes must arrive before the next simulated step does. On a real server, leave encryption on.
  dcs: {{url: "{addresses.opcua_url}", security: none, publish_interval: 10ms}}
  broker: {{url: {json.dumps(addresses.mqtt_url)}}}

tags:
{tags}
  {LAB}: {{connection: broker, topic: {at.LAB_TOPIC}}}  # by the lab, °C
  RATIO: {{formula: "REFLUX / DRAW"}}
  T_PC: {{formula: "`TI-101.PV` - 25 * log(P / 1.5)"}}  # the top temperature as it would be at 1.5 bar

sensors:
  end_point:
    inputs: [FEED, FEED_TEMP, RATIO, T_PC]
    lab: {LAB}
    every: 5min
    running: "FEED > 50"
    grade: CRUDE
    gains: {{RATIO: negative, T_PC: [0.5, 1.3]}}
    analyser: {{tag: GC, delay: 15min}}
    max_step: 0.3
    outputs:
{basic_outputs()}
{fields}
"""
