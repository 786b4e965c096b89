"""`estimand simulate`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from estimand.words import counted

PAST_BATCHES = 10


def _check_speed(speed: float) -> float:
    if not 0 < speed <= 1000:
        raise typer.BadParameter("give a number above 0, up to 1000")
    return speed


Speed = Annotated[float, typer.Option(callback=_check_speed, help="Simulated hours a second.")]
Seed = Annotated[int, typer.Option(min=0, help="Another seed gives other batches.")]
PastBatches = Annotated[int, typer.Option(min=1, max=1000, help="How many batches the history holds.")]


def simulate(
    write: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", file_okay=False, help="Write past batches and a config here; serve nothing."),
    ] = None,
    past_batches: PastBatches = PAST_BATCHES,
    speed: Speed = 5.0,
    hours: Annotated[int, typer.Option(min=0, help="Simulated hours to serve; 0 is endless.")] = 0,
    seed: Seed = 0,
    opcua_port: Annotated[int, typer.Option(min=1, max=65535, help="Of the OPC UA server.")] = 14840,
    mqtt_port: Annotated[int, typer.Option(min=1, max=65535, help="Of the embedded broker.")] = 11883,
    broker: Annotated[str | None, typer.Option(metavar="mqtt://HOST:PORT", help="Use this broker instead.")] = None,
) -> None:
    """Serve a simulated penicillin plant over OPC UA and MQTT, or write its past batches."""
    from collections.abc import Iterator
    from itertools import islice

    from estimand.config.root import MetricsConfig
    from estimand.demo.addresses import Addresses
    from estimand.demo.campaign import PlantRow, campaign
    from estimand.demo.files import CONFIG, HISTORY, LABS, write_files

    addresses = Addresses(opcua_port, mqtt_port, MetricsConfig().address[1], broker)
    if write:
        write_files(write, addresses, past_batches, seed)
        config, history, labs = (shlex.quote(str(write / name)) for name in (CONFIG, HISTORY, LABS))
        mqtt = f"--broker {shlex.quote(broker)}" if broker else f"--mqtt-port {mqtt_port}"
        print(f"Wrote {counted(past_batches, 'batch')} and a config. Next:")
        print(f"  estimand fit {config} --history {history} --labs {labs}")
        print(f"  estimand simulate --past-batches {past_batches} --seed {seed} --opcua-port {opcua_port} {mqtt}")
        print(f"and, in another terminal:\n  estimand check {config}\n  estimand run {config}")
        return

    from estimand.demo.lifetime import run_until_signal
    from estimand.demo.playing import play

    reached = past_batches

    def rows() -> Iterator[PlantRow]:
        nonlocal reached
        for row in islice(campaign(past_batches + 1, seed), hours or None):
            reached = row.number
            yield row

    run_until_signal(play(addresses, rows(), speed, typer.echo))
    print(f"Stopped. A daemon never scans a time twice, so go on with --past-batches {reached}")
