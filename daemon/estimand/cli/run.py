"""estimand run"""

import signal
import sys
from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile


def run(
    config: ConfigFile,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate, but write nothing to the plant or to the state.")
    ] = False,
) -> None:
    """Run the sensors against the plant until SIGTERM or Ctrl-C. SIGHUP reloads the config."""
    # Until the loop takes the signals over, a reload waits and a stop is no failure.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, lambda *_: sys.exit(0))
    from estimand.service.main import serve

    serve(config, dry_run=dry_run)
