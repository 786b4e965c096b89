"""estimand replay"""

from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.cli.progress_bar import progress_bar


@terminal.arguments_as_options(start="--from", sensors="--sensor NAME")
def replay(
    config_file: terminal.ConfigFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    history_files: terminal.HistoryFiles = [],  # noqa: B006
    lab_files: terminal.LabFiles = [],  # noqa: B006
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Use the daemon's own record and lab results in place of files.")
    ] = False,
    sensors: terminal.SensorNames = [],  # noqa: B006
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="[default: the end of training]")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="A model's id or number. [default: the newest]")
    ] = None,
    report_file: terminal.ReportBesideOut = None,
) -> None:
    """Run the sensors over past data, exactly as the daemon would have, and score them."""
    with progress_bar(logged=True) as progress:
        from estimand.api.replaying import Replay
        from estimand.cli import output_files

        inputs = [config_file, *history_files, *lab_files]
        output_files.refuse_overwrite("--out", out, [*inputs, report_file] if report_file else inputs)
        output_files.check_report_file(report_file, inputs)
        replayed = Replay(
            config_file,
            history_files,
            lab_files,
            recorded=recorded,
            sensors=sensors,
            start=start or None,
            model=model or None,
            progress=progress,
        )
        replayed.to_csv(out)
    print(replayed)
    print(f"Estimates: {out}", flush=True)
    if page := report_file or output_files.report_beside(out):
        with progress_bar("drawing the report"):
            report = replayed.report()
        output_files.write_report(report, page, asked_for=bool(report_file), what_is_safe="The estimates are written.")
