"""`estimand simulate`"""

import math
import shlex
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.errors import InputError
from estimand.words import counted

if TYPE_CHECKING:
    from estimand.demo.addresses import Addresses

PAST_BATCHES = 10
STOPPED = "Stopped. A daemon never scans a time twice, so go on with"


class Plant(StrEnum):
    """The plants that `simulate` has."""

    FERMENTER = "fermenter"
    COLUMN = "column"


def _check_speed(speed: float) -> float:
    if not 0 < speed <= 1000:
        raise typer.BadParameter("give a number above 0, up to 1000")
    return speed


Speed = Annotated[float, typer.Option(callback=_check_speed, help="Simulated hours a second.")]
Seed = Annotated[int, typer.Option(min=0, help="Another seed gives other upsets.")]
PastBatches = Annotated[int, typer.Option(min=1, max=1000, help="How many batches the history holds.")]


def simulate(
    plant: Annotated[Plant, typer.Option(help="A batch fermenter, or a continuous column.")] = Plant.FERMENTER,
    write: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Write the plant's past and a config here; serve nothing."
        ),
    ] = None,
    past_batches: PastBatches = PAST_BATCHES,
    past_days: Annotated[int, typer.Option(min=1, max=1000, help="How many days the column's history holds.")] = 20,
    control: Annotated[
        bool, typer.Option("--control", help="The column's PI controller acts on the daemon's estimate.")
    ] = False,
    speed: Speed = 5.0,
    hours: Annotated[int, typer.Option(min=0, help="Simulated hours to serve; 0 is endless.")] = 0,
    seed: Seed = 0,
    opcua_port: Annotated[int, typer.Option(min=1, max=65535, help="Of the OPC UA server.")] = 14840,
    mqtt_port: Annotated[int, typer.Option(min=1, max=65535, help="Of the embedded broker.")] = 11883,
    broker: Annotated[str | None, typer.Option(metavar="mqtt://HOST:PORT", help="Use this broker instead.")] = None,
) -> None:
    """Serve a simulated plant over OPC UA and MQTT, or write its past."""
    with progress_bar():
        from estimand.config.root import MetricsConfig
        from estimand.demo import files
        from estimand.demo.addresses import Addresses
        from estimand.demo.column import files as column_files

    is_column = plant is Plant.COLUMN
    if control and not is_column:
        raise InputError("--control: only the column has a controller; add --plant column")
    addresses = Addresses(opcua_port, mqtt_port, MetricsConfig().address[1], broker)
    if not write and is_column:
        _serve_column(addresses, past_days, seed, hours, speed, control)
    elif not write:
        _serve_fermenter(addresses, past_batches, seed, hours, speed)
    else:
        with progress_bar("simulating the past"):
            if is_column:
                column_files.write_files(write, addresses, past_days, seed)
                wrote, past = counted(past_days, "day"), f"--plant column --past-days {past_days}"
            else:
                files.write_files(write, addresses, past_batches, seed)
                wrote, past = counted(past_batches, "batch"), f"--past-batches {past_batches}"
        config, history, labs = (shlex.quote(str(write / name)) for name in (files.CONFIG, files.HISTORY, files.LABS))
        mqtt = f"--broker {shlex.quote(broker)}" if broker else f"--mqtt-port {mqtt_port}"
        print(f"Wrote {wrote} and a config. Next:")
        print(f"  estimand fit {config} --history {history} --labs {labs}")
        print(f"  estimand simulate {past} --seed {seed} --opcua-port {opcua_port} {mqtt}")
        print(f"and, in another terminal:\n  estimand check {config}\n  estimand run {config}")


def _serve_fermenter(addresses: "Addresses", past_batches: int, seed: int, hours: int, speed: float) -> None:
    from estimand.demo.campaign import PlantRow, campaign
    from estimand.demo.lifetime import run_until_signal
    from estimand.demo.playing import play

    reached = past_batches

    def rows() -> Iterator[PlantRow]:
        nonlocal reached
        for row in islice(campaign(past_batches + 1, seed), hours or None):
            reached = row.number
            yield row

    run_until_signal(play(addresses, rows(), speed, typer.echo))
    print(f"{STOPPED} --past-batches {reached}")


def _serve_column(addresses: "Addresses", past_days: int, seed: int, hours: int, speed: float, control: bool) -> None:
    from estimand.demo.column.plant import STEPS_A_DAY
    from estimand.demo.column.playing import ColumnRun
    from estimand.demo.lifetime import run_until_signal

    run = ColumnRun(past_days, seed, control=control, say=typer.echo)
    run_until_signal(run.play(addresses, hours, speed))
    print(*run.summary(), f"{STOPPED} --past-days {math.ceil(run.column.steps / STEPS_A_DAY)}", sep="\n")
