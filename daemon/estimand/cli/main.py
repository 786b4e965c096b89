"""The `estimand` command. Each command imports its libraries when it runs, so that --help is quick."""

import gc
import io
import sys
from typing import Annotated

import typer

from estimand.cli.advise import advise
from estimand.cli.audit import audit
from estimand.cli.backup import backup
from estimand.cli.batch import batch
from estimand.cli.check import check
from estimand.cli.demo import demo
from estimand.cli.examples import examples
from estimand.cli.explain import explain
from estimand.cli.fetch import fetch
from estimand.cli.fit import fit
from estimand.cli.furnace import furnace
from estimand.cli.init import init
from estimand.cli.lab import lab
from estimand.cli.models import models
from estimand.cli.promote import promote
from estimand.cli.repair import repair
from estimand.cli.replay import replay
from estimand.cli.restore import restore
from estimand.cli.run import run
from estimand.cli.schema import schema
from estimand.cli.simulate import simulate
from estimand.cli.status import status
from estimand.errors import InputError

# Libraries, a large config, samples and scans are many objects with few cycles. To look for cycles as often as Python
# does would take a third of the time.
GC_THRESHOLD = 100_000

app = typer.Typer(
    help="Continuous estimates of lab qualities from process tags.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    init,
    fetch,
    fit,
    replay,
    advise,
    check,
    run,
    status,
    explain,
    models,
    promote,
    audit,
    batch,
    backup,
    restore,
    repair,
    demo,
    simulate,
    furnace,
    schema,
    examples,
):
    app.command(short_help=str(command.__doc__).partition("\n")[0])(command)  # or the list would cut it short
app.add_typer(lab, name="lab", short_help=lab.info.help)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("estimand", version("estimand"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a tag's name may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename or 'estimand'}: {error.strerror or error}")
    finally:
        gc.freeze()  # or the exit would search every library's objects for cycles
