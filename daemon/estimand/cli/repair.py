"""estimand repair"""

from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile


def repair(
    config_file: ConfigFile,
    new_ledger: Annotated[
        bool, typer.Option("--new-ledger", help="If state.db is lost or damaged, begin afresh without its lab results.")
    ] = False,
) -> None:
    """Check the state folder's databases, and keep what is readable of a damaged record."""
    from estimand.config.loading import load_config
    from estimand.store.lock import sole_daemon
    from estimand.store.repair import repair_record, repair_state

    config = load_config(config_file)
    with sole_daemon(config.state):
        print(repair_record(config.state, config.record))
        print(repair_state(config.state, new_ledger=new_ledger))
