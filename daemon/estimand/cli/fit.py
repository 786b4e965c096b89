"""estimand fit"""

import hashlib
import math
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.errors import InputError
from estimand.store.files import nearest_existing


def fit(
    config_file: terminal.ConfigFile,
    history_files: terminal.HistoryFiles = [],  # noqa: B006
    lab_files: terminal.LabFiles = [],  # noqa: B006
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Use the daemon's own record and lab results, alone or with files.")
    ] = False,
    sensors: terminal.SensorNames = [],  # noqa: B006
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Use only what was known by this time.")] = None,
    report_file: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE", help="The HTML page to write. [default: in STATE/reports]"),
    ] = None,
) -> None:
    """Fit each sensor's model to past data. A first model goes live; a later one waits for 'promote'."""
    if not recorded and not (history_files and lab_files):
        raise InputError("give --history FILE and --labs FILE, or --recorded for the daemon's own record")
    from estimand.cli import reporting
    from estimand.cli.views.tags import print_notable
    from estimand.history.reading import read_history, read_labs
    from estimand.history.summary import summarise
    from estimand.offline.from_record import with_record
    from estimand.report import summary
    from estimand.report.sensors import failed_part, fit_part
    from estimand.store.model_store import ModelStore
    from estimand.store.state import note_change
    from estimand.training import fit_all

    config, names = reporting.load_sensors(config_file, sensors)
    _require_writable(config.state / "models")
    end = terminal.time_option("--until", until, config.zone) if until else None
    report = reporting.Report("Fit report", report_file, config_file, history_files, lab_files)
    faults, fitted = [], []
    with terminal.progress_bar() as progress:
        progress("reading the files", 0.0)
        history, read = read_history(history_files, config) if history_files else {}, read_labs(lab_files, config)
        history, labs = (history, read.labs) if end is None else fit_all.until(history, read.labs, end)
        print_notable(summarise(history))
        notes = read.notes
        if recorded:
            progress("reading the record", 0.0)
            history, labs, remarks = with_record(config, history, labs, math.inf if end is None else end)
            notes = notes + remarks
        for note in notes:
            print(note)
        known = {name: ModelStore(config, name).ids() for name in names}
        for name, result in fit_all.fit_all(config, names, history, labs, progress):
            if isinstance(result, InputError):
                faults.append(str(result))
                report.add(name, partial(failed_part, name, "Not fitted", str(result)))
                continue
            result = fit_all.save_fit(config, name, result)
            model = result.model
            lines = summary.of_fit(result) + reporting.delay_lines(config, read, model.lab)
            live = ModelStore(config, name).live_id()
            standing = "live" if live == model.id else f"waiting for 'estimand promote'; {live} stays live"
            terminal.print_verdict(f"{name}: model {model.id}, {standing}", lines)
            if model.id not in known[name]:
                sources = [*(path.name for path in history_files + lab_files), *["the record"] * recorded]
                note_change(config.state, "model_fitted", name, f"{model.id}, from {', '.join(sources)}")
            report.add(name, partial(fit_part, name, result, lines))
            fitted.append(f"{name}-{model.id}")
    if fitted:
        try:
            report.write(config.state / "reports" / _page_name(fitted), names, notes, "The models are saved.")
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))


def _require_writable(folder: Path) -> None:
    """Before the fit, which may take long."""
    nearest = nearest_existing(folder)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"{nearest}: cannot save models there ({error.strerror}); check this user's access, or the config's 'state'"
        ) from None


def _page_name(models: list[str]) -> str:
    """After its models, so that a later fit leaves the page of an earlier one."""
    digest = hashlib.sha256(repr(sorted(models)).encode()).hexdigest()[:8]
    return f"{models[0]}.html" if len(models) == 1 else f"{len(models)}-sensors-{digest}.html"
