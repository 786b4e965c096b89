"""estimand fit"""

import hashlib
from pathlib import Path
from typing import Annotated

import typer

from estimand.cli import terminal
from estimand.cli.progress_bar import progress_bar
from estimand.errors import InputError
from estimand.progress import Progress


@terminal.arguments_as_options()
def fit(
    config_file: terminal.ConfigFile,
    history_files: terminal.HistoryFiles = [],  # noqa: B006
    lab_files: terminal.LabFiles = [],  # noqa: B006
    recorded: terminal.Recorded = False,
    sensors: terminal.SensorNames = [],  # noqa: B006
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Use only what was known by this time.")] = None,
    report_file: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE", help="The HTML page to write. [default: in STATE/reports]"),
    ] = None,
    renew: Annotated[
        bool,
        typer.Option("--renew", help="For a timer: refit from the record where due, and prune earlier such models."),
    ] = False,
) -> None:
    """Fit each sensor's model to past data. A first model goes live; a later one waits for 'promote'."""
    if renew:
        if until or report_file:
            raise InputError("--renew fits up to now and names its own reports; leave out --until and --report")
        with progress_bar() as progress:
            _renew(config_file, history_files, lab_files, sensors, progress)
        return
    errors, saved = [], []
    with progress_bar(logged=True) as progress:
        from estimand.api.fitting import FitJob, add_to_report, require_writable
        from estimand.cli import output_files
        from estimand.cli.views.tags import print_notable
        from estimand.store.model_store import ModelStore

        job = FitJob(config_file, history_files, lab_files, recorded=recorded, sensors=sensors, until=until or None)
        require_writable(job.config)
        output_files.check_report_file(report_file, [config_file, *history_files, *lab_files])
        data = job.read(progress)
        print_notable(data.exported_tags)
        for note in job.context.notes:
            print(note)
        report = job.context.new_report()
        # Each fit is saved, drawn and dropped as it comes, so that a large site's need not fit in memory together.
        for name, result in job.run(data, progress):
            if isinstance(result, InputError):
                errors.append(str(result))
            else:
                model_id = result.save()
                live_id = ModelStore(job.config, name).live_id()
                role = "live" if model_id == live_id else f"waiting for 'estimand promote'; {live_id} stays live"
                print(f"{name}: model {model_id}, {role}", *result.verdict, sep="\n  ", flush=True)
                saved.append(f"{name}-{model_id}")
            add_to_report(report, name, result)
    if saved:
        report.sort(job.sensors)
        page = report_file or job.config.state / "reports" / _page_name(saved)
        try:
            output_files.write_report(report, page, asked_for=bool(report_file), what_is_safe="The models are saved.")
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))


def _renew(
    config_file: Path, history_files: list[Path], lab_files: list[Path], sensors: list[str], progress: Progress
) -> None:
    from estimand.api.renewal import renew
    from estimand.cli import output_files

    for renewal in renew(config_file, history_files, lab_files, sensors=sensors, progress=progress):
        name, fitted = renewal.sensor, renewal.fit
        if fitted is None:
            print(f"{name}: not refitted: {renewal.why_not}", flush=True)
            continue
        pruned = [f"Pruned, as never live: {', '.join(renewal.pruned)}"] if renewal.pruned else []
        print(f"{name}: model {fitted.model_id}, to run in shadow", *fitted.verdict, *pruned, sep="\n  ", flush=True)
        page = fitted.config.state / "reports" / f"{name}-renewal.html"  # each replaces the last
        output_files.write_report(fitted.report(), page, asked_for=False, what_is_safe="The model is saved.")


def _page_name(models: list[str]) -> str:
    """After its models, so that a later fit leaves the page of an earlier one."""
    digest = hashlib.sha256(repr(sorted(models)).encode()).hexdigest()[:8]
    return f"{models[0]}.html" if len(models) == 1 else f"{len(models)}-sensors-{digest}.html"
