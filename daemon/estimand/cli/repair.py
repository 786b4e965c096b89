"""estimand repair"""

from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile


def repair(
    config_file: ConfigFile,
    new_ledger: Annotated[
        bool, typer.Option("--new-ledger", help="If state.db is lost or damaged, begin afresh without its lab results.")
    ] = False,
) -> None:
    """Check the state folder's databases, and keep what is readable of a damaged record."""
    with progress_bar() as progress:
        from estimand.config.loading import load_config
        from estimand.store.lock import sole_daemon
        from estimand.store.repair import repair_record, repair_state

        config = load_config(config_file)
        with sole_daemon(config.state):
            progress("checking the record", 0.0)
            print(repair_record(config.state, config.record))
            progress("checking the lab results", 0.0)
            print(repair_state(config.state, new_ledger=new_ledger))
