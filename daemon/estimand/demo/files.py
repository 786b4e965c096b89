"""Past batches as a historian and a lab would export them, and a config that matches the servers."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from estimand.demo import addresses as at
from estimand.demo.campaign import AGE, ANALYSERS, BATCH, CYCLE_HOURS, DCS, INPUTS, LAB, PlantRow, campaign
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.times import format_time

CONFIG, HISTORY, LABS = "plant.yaml", "history.csv", "labs.csv"


def write_files(folder: Path, addresses: at.Addresses, batches: int, seed: int) -> None:
    write_batches(folder, addresses, campaign(1, seed), batches)


def write_batches(folder: Path, addresses: at.Addresses, rows: Iterator[PlantRow], batches: int) -> None:
    """Takes so many batches from `rows`, and leaves the rest."""
    past = ((row.time, {BATCH: row.batch, **row.values}, row.labs) for row in islice(rows, batches * CYCLE_HOURS))
    write_plant(folder, [BATCH, *INPUTS, AGE], LAB, past, _config(addresses))


def write_plant(
    folder: Path,
    tags: list[str],
    lab_tag: str,
    past: Iterable[tuple[float, Mapping[str, object], list[LabResult]]],
    config: str,
) -> None:
    """`past` has each time, with the tags' values and the results that were reported then."""
    if taken := [name for name in (CONFIG, HISTORY, LABS) if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; name another folder, or move them away")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / HISTORY).open("x", newline="") as history_file, (folder / LABS).open("x", newline="") as lab_file:
        history, labs = csv.writer(history_file, lineterminator="\n"), csv.writer(lab_file, lineterminator="\n")
        history.writerow(["time", *tags])
        labs.writerow(["sampled", "reported", lab_tag])
        for time, values, results in past:
            history.writerow([format_time(time), *(values[tag] for tag in tags)])
            labs.writerows([format_time(lab.sampled), format_time(lab.reported), lab.value] for lab in results)
    with (folder / CONFIG).open("x", encoding="utf-8") as file:
        file.write(config)


def node(name: str) -> str:
    """As a config has it."""
    return f'"nsu={at.NAMESPACE};s={name}"'


def _config(addresses: at.Addresses) -> str:
    dcs = {tag: one.meaning for tag, one in DCS.items()} | {BATCH: "0 between batches", AGE: "batch age, h"}
    tags = [f"  {tag}: {{connection: dcs, node: {node(tag)}}}  # {meaning}" for tag, meaning in dcs.items()]
    tags += [
        f"  {tag}: {{connection: broker, topic: {at.ANALYSER_TOPIC}, field: {tag}}}  # {one.meaning}"
        for tag, one in ANALYSERS.items()
    ]
    tag_lines = "\n".join(tags)
    return f"""\
# A soft sensor for the simulated penicillin fermenter of `estimand simulate` and `estimand demo`.

# The plant runs faster than real time, so scans follow its stamps. On a real plant, remove this line.
clock: data

metrics: {{listen: "{at.LOOPBACK}:{addresses.metrics_port}"}}  # /metrics, /healthy, /ready

connections:
  # Changes must arrive before the next simulated hour does. On a real server, leave encryption on.
  dcs: {{url: "{addresses.opcua_url}", security: none, publish_interval: 20ms}}
  broker: {{url: {json.dumps(addresses.mqtt_url)}}}

tags:
{tag_lines}
  {LAB}: {{connection: broker, topic: {at.LAB_TOPIC}}}  # penicillin by the lab, g/L

sensors:
  {at.SENSOR}:
    inputs: [{", ".join(INPUTS)}]
    lab: {LAB}
    every: 1h
    # With the plant's own batch clock, the daemon can join a batch whose start it did not see.
    batch: {{id: {BATCH}, age: {AGE}, age_unit: 1h}}
    limits: [0, none]  # a concentration is never negative
    outputs:
{basic_outputs()}
"""


def basic_outputs() -> str:
    """The entries under `outputs` that every simulated plant takes."""
    return f"""\
      - {{connection: broker, topic: {at.ESTIMATE_TOPIC}}}
      - connection: dcs
        node: {node(at.ESTIMATE_NODE)}
        status_node: {node(at.STATUS_NODE)}  # 192 good, 64 uncertain, 0 bad
        heartbeat_node: {node(at.HEARTBEAT_NODE)}"""
