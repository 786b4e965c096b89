"""estimand replay"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.errors import InputError
from estimand.times import format_time, scan_after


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
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="The HTML page to write. [default: beside --out]")
    ] = None,
) -> None:
    """Run the sensors over past data, exactly as the daemon would have, and score them."""
    if (history_files or lab_files) if recorded else not history_files:
        raise InputError("give either --history FILE, with any --labs FILE, or --recorded for the daemon's own record")
    from estimand.cli import reporting
    from estimand.history.reading import read_history, read_labs
    from estimand.offline.estimates_file import write_estimates
    from estimand.offline.replay import ReplaySpec, replay_history, replay_record
    from estimand.report import summary
    from estimand.report.sensors import replay_part
    from estimand.store.model_store import ModelStore
    from estimand.training import fit_all

    config, names = reporting.load_sensors(config_file, sensors)
    reporting.refuse_overwrite("--out", out, [config_file, *history_files, *lab_files, *filter(None, [report_file])])
    report = reporting.Report("Replay report", report_file, config_file, history_files, lab_files)
    if model and len(names) > 1:
        raise InputError("a model belongs to one sensor; add --sensor NAME")
    first = terminal.time_option("--from", start, config.zone) if start else None
    specs = {}
    for name, settings in config.sensors.items():
        store = ModelStore(config, name)
        chosen = store.load(store.resolve(model)) if model and name in names else fit_all.newest_model(config, name)
        begin = scan_after(chosen.trained_until, settings.every) if first is None else first
        specs[name] = ReplaySpec(chosen, fit_all.baselines_of(config, name, chosen), begin)
    with terminal.progress_bar() as progress:
        progress("reading the files", 0.0)
        read = read_labs(lab_files, config)
        if recorded:
            traces = replay_record(config, {name: specs[name] for name in names}, progress)
        else:
            traces = replay_history(config, specs, read_history(history_files, config), read.labs, progress)
        if not any(len(traces[name].estimates) for name in names):
            when = format_time(min(specs[name].start for name in names))
            raise InputError(
                f"no scan falls after {when}; give later history or an earlier --from, or fit with --until"
            )
        write_estimates(out, {name: traces[name].estimates for name in names})
    for note in read.notes:
        print(note)
    # Nothing belongs beside a device or a pipe.
    paged = report_file or (out.is_file() and not out.absolute().is_relative_to("/dev"))
    for name in names:
        lines = summary.of_replay(traces[name]) + reporting.delay_lines(config, read, config.sensors[name].lab)
        terminal.print_verdict(f"{name}: model {traces[name].model.id}", lines)
        if paged:
            report.add(name, partial(replay_part, name, traces[name], lines))
    print(f"Estimates: {out}")
    if paged:
        report.write(out.with_name(f"{out.stem}-report.html"), names, read.notes, "The estimates are written.")
