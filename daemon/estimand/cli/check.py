"""estimand check"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import RENEW_WITHIN, ConfigFile
from estimand.errors import InputError, suggestion
from estimand.words import counted, printable

if TYPE_CHECKING:
    from estimand.config.root import Config
    from estimand.links.types import Listing, Probe

MAX_LISTED = 200


def check(
    config_file: ConfigFile,
    browse: Annotated[bool, typer.Option("--browse", help="List the servers' nodes and topics instead.")] = False,
    match: Annotated[str, typer.Option(metavar="TEXT", help="Browse for names that contain this.")] = "",
    under: Annotated[str | None, typer.Option(metavar="PLACE", help="Browse below this node id or topic.")] = None,
    connection: Annotated[str | None, typer.Option(metavar="NAME", help="Only this connection.")] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to listen to a broker.")] = 10,
) -> None:
    """Validate the config, and look at every tag and output. Writes nothing to the plant."""
    with progress_bar() as progress:
        import asyncio

        from estimand.config.connections import PollingConnection
        from estimand.config.loading import load_config
        from estimand.config.wiring import arbitration_note

        browse = browse or bool(match or under)
        config = load_config(config_file, live=not browse, draft=browse)
        if not config.connections:
            raise InputError(
                f"{config_file} has no 'connections'; add one, such as dcs: {{url: 'opc.tcp://HOST:4840'}}"
            )
        if connection is not None and connection not in config.connections:
            raise InputError(
                f"the config has no connection '{connection}'; {suggestion(connection, config.connections)}"
            )
        names = [connection] if connection else list(config.connections)

        async def inspect_all() -> list["Inspection"]:
            return await asyncio.gather(*(_inspect(config, name, wait, browse, under) for name in names))

        progress("listening" if browse else "looking at the tags", 0.0)
        inspections = asyncio.run(inspect_all())

    problems = 0
    tag_names = set(config.sensors)
    for name, (found, certificates, warnings) in zip(names, inspections, strict=True):
        print(f"{name}: {config.connections[name].location}")
        if isinstance(found, InputError):
            print(*(f"  {line}" for line in f"Problem: {found}".splitlines()), sep="\n")
            problems += 1
        elif browse and isinstance(config.connections[name], PollingConnection):
            print("  It has lab results only, and cannot be browsed; `check` without --browse reads them.")
        elif browse:
            _print_listing(found, match, config.clock, name, tag_names)
        else:
            problems += _print_probes([_within_range(row, config) for row in found.rows], config.clock)
        if not browse and (note := arbitration_note(config, name)):
            print(f"  Note: {note}")
        for warning in warnings:
            print(f"  Warning: {warning}")
        for whose, expiry in certificates.items():
            if expiry < time.time() + RENEW_WITHIN:
                print(f"  Renew the {whose} certificate: it is valid until {time.strftime('%F', time.gmtime(expiry))}.")
        print()
    if not browse:
        print(f"{counted(problems, 'problem')}." if problems else "No problems.")
    raise typer.Exit(1 if problems else 0)


Inspection = tuple["Listing | InputError", dict[str, float], list[str]]
"""What a connection showed, when its certificates expire, and its warnings."""


async def _inspect(config: "Config", name: str, wait: float, browse: bool, under: str | None) -> Inspection:
    from estimand.links.link import BrowsingLink
    from estimand.links.registry import make_link
    from estimand.links.types import Listing

    try:
        link = make_link(config, name, dry_run=True)
        if browse:
            found = await link.browse(wait, under) if isinstance(link, BrowsingLink) else Listing([], complete=True)
        else:
            found = Listing(await link.probe(wait), complete=True)
    except InputError as error:
        return error, {}, []
    return found, link.health.certificates, list(link.health.warnings.values())


def _within_range(row: "Probe", config: "Config") -> "Probe":
    bounds = config.tag(row.name).range
    if bounds and not row.problem and isinstance(row.value, (int, float)) and not bounds[0] <= row.value <= bounds[1]:
        return replace(row, problem=f"{row.value:g} is outside its range [{bounds[0]:g}, {bounds[1]:g}]")
    return row


def _print_probes(rows: Sequence["Probe"], clock: str) -> int:
    """Returns the number of problems."""
    from estimand.cli.views.probes import note_lines, probe_table

    _print_indented(probe_table(rows, clock) if rows else ["Connected; no sensor uses it."])
    _print_indented(note_lines(rows))
    faulty = [row for row in rows if row.problem]
    _print_indented(printable(f"Problem with {row.name}: {row.problem}") for row in faulty)
    return len(faulty)


def _print_listing(listing: "Listing", match: str, clock: str, connection: str, tag_names: set[str]) -> None:
    from estimand.cli.views.probes import note_lines, probe_table, tag_lines

    def text(row: "Probe") -> str:
        return " ".join([row.name, row.address, *map(str, row.keys.values())]).casefold()

    rows = [row for row in listing.rows if match.casefold() in text(row)]
    _print_indented(probe_table(rows[:MAX_LISTED], clock) if rows else ["Nothing found."])
    _print_indented(note_lines(rows[:MAX_LISTED]))
    if len(rows) > MAX_LISTED:
        print(f"  And {len(rows) - MAX_LISTED} more; narrow the list with --match TEXT.")
    if not listing.complete:
        print("  The search stopped at its limit; start lower down with --connection NAME --under PLACE.")
    if lines := list(tag_lines(rows[:MAX_LISTED], connection, tag_names)):
        print("\n  # To read one, copy its line under 'tags', and name it as your history does.")
        _print_indented(lines)


def _print_indented(lines: Iterable[str]) -> None:
    for line in lines:
        print(f"  {line}")
