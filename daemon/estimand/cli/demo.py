"""`estimand demo`"""

from pathlib import Path
from typing import Annotated

import typer

from estimand.cli.simulate import PAST_BATCHES, PastBatches, Seed, Speed


def demo(
    hours: Annotated[
        int, typer.Option(min=0, help="Simulated hours to show, 413 for each batch; 0 is endless.")
    ] = 1239,
    speed: Speed = 20.0,
    past_batches: PastBatches = PAST_BATCHES,
    seed: Seed = 0,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="0 takes any free port.  [default: 9477 if it is free]")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Where to make the demo's own folder.  [default: the temporary folder]"),
    ] = None,
) -> None:
    """Fit a sensor to a simulated plant, and watch the daemon run against it."""
    from estimand.demo.campaign import IDLE_HOURS
    from estimand.demo.lifetime import run_until_signal
    from estimand.demo.showing import Demo

    if 0 < hours < IDLE_HOURS:
        raise typer.BadParameter(f"the plant is idle at first; give {IDLE_HOURS} or more", param_hint="--hours")
    running_demo = Demo(past_batches, hours or None, speed, seed, metrics_port, folder)
    signal = run_until_signal(running_demo.run())
    if signal and not running_demo.score.value_count:
        running_demo.say("Stopped before the first estimate.")
        raise typer.Exit(128 + signal)
    running_demo.say(
        "", *running_demo.score.summary(), f"The config, data, model and logs are in {running_demo.folder}"
    )
