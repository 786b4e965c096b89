"""estimand advise"""

from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.cli.progress_bar import progress_bar
from estimand.errors import InputError


@terminal.arguments_as_options()
def advise(
    config_file: terminal.ConfigFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV of advice to write.")],
    history_files: terminal.HistoryFiles = [],  # noqa: B006
    lab_files: terminal.LabFiles = [],  # noqa: B006
    recorded: terminal.Recorded = False,
    entries: Annotated[list[str], typer.Option("--advice", metavar="NAME", help="Only this entry; repeatable.")] = [],  # noqa: B006
    report_file: terminal.ReportBesideOut = None,
) -> None:
    """Say how to run the next batch, in a CSV and a page. Nothing is written to the plant."""
    with progress_bar(logged=True) as progress:
        from estimand.advice.output import write_advice
        from estimand.api import advising
        from estimand.cli import output_files
        from estimand.config.loading import load_config

        inputs = [config_file, *history_files, *lab_files]
        inputs += [file for entry in load_config(config_file, sensors=False).advice.values() for file in entry.files]
        output_files.refuse_overwrite("--out", out, inputs)
        output_files.check_report_file(report_file, [out, *inputs])
        try:
            advice = advising.advise(
                config_file, history_files, lab_files, recorded=recorded, entries=entries, progress=progress
            )
        except advising.AdviceError as error:
            advice = error.advice
    for note in advice.notes:
        print(note)
    errors = list(advice.errors.values())
    if advice:
        print(advice, flush=True)
        write_advice(out, advice)
        print(f"Advice: {out}")
        if page := report_file or output_files.report_beside(out):
            with progress_bar("drawing the report"):
                report = advice.report()
            try:
                safe = f"{out} is written."
                output_files.write_report(report, page, asked_for=bool(report_file), what_is_safe=safe)
            except InputError as error:
                errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
