"""estimand lab list, add and withdraw"""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile, arguments_as_options, print_notes
from estimand.times import format_time

if TYPE_CHECKING:
    from estimand.api.labs import LabChange, LabImport

lab = typer.Typer(help="List, add and withdraw lab results, whether or not the daemon runs.", no_args_is_help=True)

SAMPLED_HELP = "When the sample was drawn, such as 2025-03-01T14:30Z."
OUTCOMES = {
    "added": "added",
    "revised": "revised",
    "withdrawn": "withdrawn",
    "duplicate": "already there",
    "superseded": "older than what is there",
    "future": "dated in the future and not used",
}

LabName = Annotated[str, typer.Argument(metavar="NAME", help="A sensor, or its lab tag.")]
Sampled = Annotated[str, typer.Option(metavar="TIME", help=SAMPLED_HELP)]


@lab.command("list")
def list_results(
    config_file: ConfigFile,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A sensor or lab tag; by default, all.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many results to show for each sensor.")] = 20,
) -> None:
    """Show the results in the ledger, and what the live model made of each."""
    with progress_bar():
        from estimand.api.labs import lab_tag
        from estimand.cli.views.labs import HEADINGS, analyser_rows, lab_rows
        from estimand.cli.views.table import table
        from estimand.config.loading import load_config
        from estimand.store.database import explained
        from estimand.store.state import State, has_ledger

        config = load_config(config_file)
        sensors = list(config.sensors)
        if name in sensors:
            sensors = [name]
        elif name:
            tag = lab_tag(config, name)
            sensors = [sensor for sensor in sensors if config.sensors[sensor].lab == tag]
        rows: list[tuple[str, ...]] = []
        if has_ledger(config.state):
            with closing(State(config.state)) as state, explained(state.path):
                for sensor in sensors:
                    if name in (None, sensor):
                        rows += analyser_rows(config, state.analyser_results, sensor, last)
                    rows += lab_rows(config, state, sensor, last)
    if rows:
        print(*table([HEADINGS, *rows]), sep="\n")
    else:
        print("There are no lab results yet.")


# A value such as -1.5 is not an option.
@lab.command(context_settings={"ignore_unknown_options": True})
@arguments_as_options()
def add(
    config_file: ConfigFile,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A sensor, or its lab tag.")] = None,
    value: Annotated[str | None, typer.Argument(metavar="VALUE", help="The result.")] = None,
    sampled: Annotated[str | None, typer.Option(metavar="TIME", help=SAMPLED_HELP)] = None,
    file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Take all results from this lab export instead.")
    ] = None,
) -> None:
    """Add a result, or revise the one with the same sample time. With --file, add an export's; none counts twice."""
    with progress_bar():
        from estimand.api.labs import add_lab, add_labs

        if file and (name, value, sampled) == (None, None, None):
            _print_import(add_labs(config_file, file))
        elif not file and name is not None and value is not None and sampled is not None:
            _print_change(add_lab(config_file, name, value, sampled))
        else:
            raise typer.BadParameter("give either NAME VALUE --sampled TIME, or --file FILE")


@lab.command()
@arguments_as_options()
def withdraw(config_file: ConfigFile, name: LabName, sampled: Sampled) -> None:
    """Take a result out of the correction. It stays in the ledger, and `add` brings it back."""
    with progress_bar():
        from estimand.api.labs import withdraw_lab

        _print_change(withdraw_lab(config_file, name, sampled))


def _print_change(change: "LabChange") -> None:
    from estimand.store.ledger import IngestResult

    when = format_time(change.sampled.timestamp())
    if change.outcome is IngestResult.DUPLICATE:
        print(f"{change.tag}, sampled {when}: the ledger already says so.")
        return
    what = change.tag if change.value is None else f"{change.tag} {change.value:.10g}"
    print(f"{what}, sampled {when}: {change.outcome}. After the next scan, `estimand lab list` shows its verdict.")


def _print_import(found: "LabImport") -> None:
    print_notes(found.notes)
    for tag, counts in found.counts.items():
        parts = [f"{counts[outcome]} {words}" for outcome, words in OUTCOMES.items() if counts[outcome]]
        print(f"{tag}: {', '.join(parts) or 'no results'}.")
    if any(counts["added"] or counts["revised"] for counts in found.counts.values()):
        print("After the next scan, `estimand lab list` shows the verdicts.")
