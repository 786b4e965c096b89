"""estimand lab list, add and withdraw"""

import math
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.terminal import ConfigFile, moment_option
from estimand.errors import InputError, suggestion
from estimand.times import format_time

if TYPE_CHECKING:
    from estimand.config.root import Config

lab = typer.Typer(help="List, add and withdraw lab results, whether or not the daemon runs.", no_args_is_help=True)

LabName = Annotated[str, typer.Argument(metavar="NAME", help="A sensor, or its lab tag.")]
Sampled = Annotated[str, typer.Option(metavar="TIME", help="When the sample was drawn, such as 2025-03-01T14:30Z.")]


@lab.command("list")
def list_results(
    config: ConfigFile,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A sensor or lab tag; by default, all.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many results to show for each sensor.")] = 20,
) -> None:
    """Show the results in the ledger, and what the live model made of each."""
    from estimand.cli.views.table import table
    from estimand.config.loading import load_config
    from estimand.store.database import explained
    from estimand.store.ledger import TimeSource
    from estimand.store.model_store import ModelStore
    from estimand.store.state import FILE, State

    plant = load_config(config)
    tag = _tag(plant, name) if name else None
    sensors = [name] if name in plant.sensors else [n for n, one in plant.sensors.items() if tag in (None, one.lab)]
    if not (plant.state / FILE).exists():
        return print("There are no lab results yet.")
    rows = [("SENSOR", "SAMPLED", "REPORTED", "VALUE", "EXPECTED", "VERDICT", "FROM", "")]
    with closing(State(plant.state)) as state, explained(state.path):
        for sensor in filter(None, sensors):
            entries, model = state.ledger.entries(plant.sensors[sensor].lab, last), ModelStore(plant, sensor).live_id()
            judged = state.ledger.outcomes(sensor, model, entries[0].lab.sampled) if entries and model else []
            outcomes = {outcome.lab.sampled: outcome for outcome in judged}
            low, high = plant.sensors[sensor].limits or (-math.inf, math.inf)
            for result, who, dating in entries:
                outcome = outcomes.get(result.sampled)
                unjudged = (
                    "withdrawn" if result.value is None else "future" if dating is TimeSource.FUTURE else "waiting"
                )
                times = format_time(result.sampled), format_time(round(result.reported))
                value = "-" if result.value is None else f"{result.value:.10g}"
                bounded = [min(max(one, low), high) for one in (outcome and outcome.expected) or ()]
                expected = "{:.4g} ({:.4g} to {:.4g})".format(*bounded) if bounded else ""
                note = "sample time assumed from lab_delay" if dating is TimeSource.ASSUMED else ""
                rows.append((sensor, *times, value, expected, outcome.verdict if outcome else unjudged, who, note))
    if len(rows) == 1:
        return print("There are no lab results yet.")
    return print(*table(rows), sep="\n")


# A value such as -1.5 is not an option.
@lab.command(context_settings={"ignore_unknown_options": True})
def add(
    config: ConfigFile,
    name: LabName,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="The result.")],
    sampled: Sampled,
) -> None:
    """Add a result, or revise the one with the same sample time."""
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"'{value}' is not a number; write it like 12.5, with a point for decimals")
    _enter(config, name, number, sampled)


@lab.command()
def withdraw(config: ConfigFile, name: LabName, sampled: Sampled) -> None:
    """Take a result out of the correction. It stays in the ledger, and `add` brings it back."""
    _enter(config, name, None, sampled)


def _enter(config: Path, name: str, value: float | None, text: str) -> None:
    from estimand.config.loading import load_config
    from estimand.engine.model_runner import is_possible
    from estimand.engine.types import LabResult
    from estimand.store.database import explained
    from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult
    from estimand.store.state import State, operator

    plant, now = load_config(config), time.time()
    tag = _tag(plant, name)
    sampled = moment_option("--sampled", text, plant.zone)
    when = format_time(sampled)
    if value is not None:
        if plant.clock == "wall" and sampled > now + MAX_SKEW_SECONDS:
            raise InputError(f"--sampled: {when} is in the future; check the date and the time zone")
        if not is_possible(value, plant.tag(tag).range, log=False):
            raise InputError(f"{value:g} is outside the range of {tag}; check the value, or the tag's 'range'")
        users = [sensor for sensor in plant.sensors.values() if sensor.lab == tag]
        if not any(is_possible(value, sensor.limits, log=sensor.scale == "log") for sensor in users):
            raise InputError(f"no sensor can use {value:g}; check the value, or the sensor's 'limits' and 'scale'")
    with closing(State(plant.state)) as state, explained(state.path):
        if value is None and not state.ledger.find(tag, sampled):
            raise InputError(f"{tag} has no result sampled at {when}; `estimand lab list` shows the times")
        # The data clock may be years from today, so there the result applies as soon as it can.
        receipt = state.ledger.enter(
            LabResult(tag, sampled, now if plant.clock == "wall" else sampled, value), operator(), now
        )
    if receipt is IngestResult.DUPLICATE:
        print(f"{tag}, sampled {when}: the ledger already says so.")
    else:
        what = tag if value is None else f"{tag} {value:.10g}"
        print(f"{what}, sampled {when}: {receipt}. After the next scan, `estimand lab list` shows its verdict.")


def _tag(plant: "Config", name: str) -> str:
    if name in plant.sensors:
        return plant.sensors[name].lab
    if name in plant.lab_tags:
        return name
    raise InputError(f"no sensor or lab tag '{name}'; {suggestion(name, [*plant.sensors, *plant.lab_tags])}")
