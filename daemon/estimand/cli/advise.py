"""estimand advise"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.errors import InputError, suggestion


def advise(
    config_file: terminal.ConfigFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV of advice to write.")],
    history_files: terminal.HistoryFiles = [],  # noqa: B006
    lab_files: terminal.LabFiles = [],  # noqa: B006
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Use the daemon's own record and lab results, alone or with files.")
    ] = False,
    wanted: Annotated[list[str], typer.Option("--advice", metavar="NAME", help="Only this entry; repeatable.")] = [],  # noqa: B006
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="The HTML page to write. [default: beside --out]")
    ] = None,
) -> None:
    """Say how to run the next batch, in a CSV and a page. Nothing is written to the plant."""
    from estimand.advice import methods, output
    from estimand.advice.batches import Past, past_batches
    from estimand.cli import reporting
    from estimand.cli.advice_data import read_data
    from estimand.config.loading import load_config

    config = load_config(config_file, sensors=False)
    names = _chosen(config_file, wanted, list(config.advice))
    named = [file for entry in config.advice.values() for file in entry.files]
    reporting.refuse_overwrite("--out", out, [config_file, *history_files, *lab_files, *named])
    if report_file:
        reporting.refuse_overwrite("--report", report_file, [out, *named])
    report = reporting.Report("Advice", report_file, config_file, history_files, lab_files, output.advice_page)
    sources = {name: source for name in names if (source := config.advice[name].source)}
    given, faults = {}, []
    with terminal.progress_bar() as progress:
        progress("reading the files", 0.0)
        history, labs, notes = read_data(sources, config, history_files, lab_files, recorded=recorded)
        for note in notes:
            print(note)
        for done, name in enumerate(names):
            progress(f"{name}: working out the advice", done / len(names))
            past = Past()
            try:
                past = past_batches(sources[name], config, history, labs) if name in sources else past
                advice = given[name] = methods.advise(name, config, past)
            except InputError as error:
                faults.append("\n  ".join([f"{name}: {error}", *output.left_out_lines(past)]))
                advice = output.refusal(str(error))
            else:
                past = Past(past.batches, [*past.left_out, *advice.left_out])
                lines = [*advice.lines, *output.left_out_lines(past)]
                terminal.print_verdict(f"{name}: {advice.judgement.words}", lines)
            report.add(name, partial(output.advice_part, name, advice, past))
    if given:
        output.write_advice(out, given)
        print(f"Advice: {out}")
        if report_file or out.is_file():
            try:
                report.write(out.with_name(f"{out.stem}-report.html"), names, notes, f"{out} is written.")
            except InputError as error:
                faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))


def _chosen(config_file: Path, wanted: list[str], known: list[str]) -> list[str]:
    if not known:
        raise InputError(f"{config_file}: add an entry under 'advice'; docs/advice.md has an example")
    for name in wanted:
        if name not in known:
            raise InputError(f"the config has no advice '{name}'; {suggestion(name, known)}")
    return list(dict.fromkeys(wanted)) or known
