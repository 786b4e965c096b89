"""estimand init"""

import re
import shlex
from datetime import UTC, datetime, tzinfo
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from estimand.cli import terminal
from estimand.cli.progress_bar import progress_bar
from estimand.errors import InputError, suggestion
from estimand.words import counted

if TYPE_CHECKING:
    from estimand.config.root import Config
    from estimand.history.batch_ids import Batches
    from estimand.history.labs import LabFile
    from estimand.history.series import History
    from estimand.history.timeline import Timeline

DEFAULT_ROW_STEP = "1min"
MAX_LISTED = 12
MAX_LABS_PER_SAMPLE = 3  # with more lab results than this for each sample of a tag, the files look swapped


class _Draft(NamedTuple):
    text: str
    hold_out_from: float | None
    """The time from which labs can be held out."""
    first_held_out: str | None
    """The batch that starts then, where times are made up."""


def _option(metavar: str, meaning: str, *name: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*name, metavar=metavar, help=meaning)
    return option


def init(
    config_file: Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config to write.")],
    history_files: terminal.HistoryFiles,
    lab_files: terminal.LabFiles = [],  # noqa: B006
    timezone: Annotated[str | None, _option("ZONE", "Of stamps without an offset, such as Europe/Berlin.")] = None,
    lab_tags: Annotated[list[str], _option("TAG", "Only this column of the labs; repeatable.", "--lab")] = [],  # noqa: B006
    batch: Annotated[str | None, _option("TAG", "The batch id, or 'none'. [default: the evident one]")] = None,
    every: Annotated[str | None, _option("TIME", "The scan interval, and the pace of rows that have no times.")] = None,
    date_order: Annotated[str | None, _option("dmy|mdy|ymd", "For dates such as 01/02/2025.")] = None,
    decimal: Annotated[str | None, _option("point|comma", "For numbers such as 1.234.")] = None,
    repeated_hour: Annotated[str | None, _option("first|second|leave-out", "For when clocks go back.")] = None,
    duplicates: Annotated[str | None, _option("first|last", "For different values at one time.")] = None,
    good_quality: Annotated[list[str], _option("CODE", "A quality code that means good; repeatable.")] = [],  # noqa: B006
    below_limit: Annotated[str, _option("half|limit|leave-out", "For lab results such as <0.1.")] = "half",
    encoding: Annotated[str | None, _option("NAME", "Of text files that are not Unicode. [default: cp1252]")] = None,
    elapsed_unit: Annotated[str | None, _option("ms|s|min|h|d", "Of a batch's elapsed time.")] = None,
    batch_per_file: Annotated[bool, typer.Option("--batch-per-file", help="Each file or sheet is a batch.")] = False,
) -> None:
    """Read historian and lab exports, say what they hold, and write a config that fits them."""
    if config_file.exists() or config_file.is_symlink():
        raise InputError(f"{config_file} exists, and init never overwrites; name another file")
    files: dict[str, object] = {
        "date_order": date_order,
        "decimal": decimal,
        "repeated_hour": repeated_hour,
        "duplicates": duplicates,
        "good_quality": good_quality,
        "below_limit": below_limit,
        "encoding": encoding,
        "elapsed_unit": elapsed_unit,
        "batch_per_file": batch_per_file,
    }
    settings = _settings(timezone, files, every or DEFAULT_ROW_STEP)
    try:
        with progress_bar("reading the files"):
            draft = _draft_config(settings, history_files, lab_files, lab_tags, batch, every)
    except InputError as error:
        raise InputError(_as_options(str(error))) from None
    _write(config_file, draft.text)
    words = [word for path in history_files for word in ("--history", path)]
    words += [word for path in lab_files for word in ("--labs", path)]
    print(f"\nWrote {config_file}.", _next_steps(config_file, words, draft, settings.zone), sep="\n")


def _next_steps(config_file: Path, files: list[str | Path], draft: _Draft, zone: tzinfo | None) -> str:
    def command(name: str, *more: str | Path) -> str:
        return f"  estimand {name} {shlex.join(map(str, [config_file, *files, *more]))}"

    if draft.hold_out_from is None:
        return f"Next, fit on all the labs; there are too few labs or batches to hold any out:\n{command('fit')}"
    outs = (config_file.with_name(f"{config_file.stem}-replay{number or ''}.csv") for number in count())
    earlier = f"the batches before {draft.first_held_out}" if draft.first_held_out else "the earlier labs"
    lines = [
        f"Next, fit on {earlier}, and test on those that the fit has not seen:",
        command("fit", "--until", datetime.fromtimestamp(draft.hold_out_from, zone or UTC).isoformat()),
        command("replay", "--out", next(out for out in outs if not out.exists())),
        "To use all the labs after that, fit without --until, and promote the new model.",
    ]
    return "\n".join(lines)


def _as_options(message: str) -> str:
    """The readers name the config's settings, and there is no config yet."""
    setting = r"'(?:files\.(\w+)|(timezone))(?:: (\w+))?'(?: in the config)?"
    return re.sub(setting, lambda m: f"--{(m[1] or m[2]).replace('_', '-')} {m[3] or ''}".strip(), message)


def _settings(timezone: str | None, files: dict[str, object], every: str) -> "Config":
    """The options, checked as the config's settings that they will be."""
    from pydantic import ValidationError

    from estimand.config.loading import explain
    from estimand.config.root import Config

    any_sensor = {"q": {"inputs": ["A"], "lab": "Q", "every": every}}
    try:
        return Config.model_validate({"timezone": timezone, "files": files, "sensors": any_sensor})
    except ValidationError as error:
        place, message = explain(error.errors()[0])
        raise InputError(f"--{str(place[-1]).replace('_', '-')}: {message}") from None


def _draft_config(
    settings: "Config",
    history_files: list[Path],
    lab_files: list[Path],
    lab_tags: list[str],
    batch: str | None,
    every: str | None,
) -> _Draft:
    from estimand.cli.views import config_draft
    from estimand.cli.views.table import say
    from estimand.cli.views.tags import tag_table
    from estimand.history.batch_ids import HEADING
    from estimand.history.first_batch import with_first_start
    from estimand.history.reading import read_tags
    from estimand.history.summary import summarise
    from estimand.training.suggest_batch import sheets_are_batches
    from estimand.training.suggest_config import suggest_config, usual_step
    from estimand.training.suggest_grade import coded_tags
    from estimand.words import printable

    timeline = None if batch == "none" else _timeline(settings, batch)
    read = read_tags(history_files, settings.zone, settings.files, timeline=timeline)
    if not (history := read.history):
        raise InputError(f"{history_files[0]}: no tag has a sample; export it again")
    chosen = _batch_tag(batch, list(history)) if batch not in (None, "none") else None
    if timeline and timeline.by_id_tag and not chosen:
        chosen = _batch_tag(next(iter(timeline.by_id_tag)), list(history))
    texts, ids = _batch_ids(settings, history_files, history, chosen, timeline)
    evident = [tag for tag in ids if HEADING.search(tag)] or list(ids)
    if batch is None and len(evident) == 1:
        chosen = evident[0]
    if timeline and not ids and not settings.files.batch_per_file and sheets_are_batches(timeline.sheets, history):
        per_file = settings.model_copy(update={"files": settings.files.model_copy(update={"batch_per_file": True})})
        return _draft_config(per_file, history_files, lab_files, lab_tags, batch, every)
    if timeline and chosen:
        timeline.add_dated(with_first_start(texts[chosen], history), history)
    coded = coded_tags({tag: history[tag] for tag in texts}, texts, usual_step(history))
    print(
        *tag_table(summarise(history | {tag: texts[tag] for tag in texts if tag in ids or tag in coded})),
        sep="\n",
        flush=True,
    )

    shares_file = bool({path.resolve() for path in history_files} & {path.resolve() for path in lab_files})
    results = _read_labs(settings, lab_files, lab_tags, history if shares_file else {}, timeline)
    notes = (timeline.note() if timeline else []) + read.notes + results.notes
    rows_have_no_times = bool(timeline and timeline.row_step)
    if rows_have_no_times and not every:
        every = DEFAULT_ROW_STEP
        notes.insert(1, f"Nothing tells the time between rows. If it is not {every}, give it with --every.")
    terminal.print_notes([_as_options(note) for note in notes])
    if not results.labs:
        raise InputError("No config is written without lab results; name a file that has some with --labs")
    suggested = suggest_config(history, results.labs, ids, chosen, texts, continuous=batch == "none", every=every)
    if suggested.left_out:
        print("\nLeft out:", *config_draft.left_out_lines(suggested, "  ", MAX_LISTED), sep="\n")
    if not suggested.sensors and timeline and len(timeline.made_up) == 1:
        raise InputError(
            "No config is written: the history has no dates and no batch ids, so it counts as one batch. "
            "Add a column of times, or name the column of batch ids with --batch"
        )
    if not suggested.sensors:
        raise InputError(
            "No config is written: every lab is left out, for the reasons above. "
            "If the lab file holds process tags too, name the lab's columns with --lab"
        )
    fewest, most = min(one.results for one in suggested.sensors), max(map(len, history.values()))
    if not lab_tags and fewest > MAX_LABS_PER_SAMPLE * most:
        raise InputError(
            f"No config is written: every lab has {fewest} results or more, and no tag over {most} samples. "
            "Are --history and --labs swapped? If not, name the lab's columns with --lab"
        )
    print(f"\nSensors, {config_draft.unit_words(suggested.batch)}:")
    named = list(zip(config_draft.sensor_names(suggested.sensors), suggested.sensors, strict=True))
    for name, one in named[: config_draft.MAX_NAMED]:
        print(f"  {name}: {counted(len(one.inputs), 'input')}, about {one.results} lab results, every {one.every}")
        for finding in config_draft.findings(one, suggested.shutdowns.get(one.lab, [])):
            say(finding, "    ")
    if len(suggested.sensors) > config_draft.MAX_NAMED:
        print(f"  and {len(suggested.sensors) - config_draft.MAX_NAMED} more")
    text = config_draft.draft(
        suggested, settings.timezone, settings.files, results.assumed_delay, rows_have_no_times=rows_have_no_times
    )
    cut = suggested.hold_out_from
    later = (
        (printable(one.id) for one in timeline.made_up.values() if one.start > cut) if timeline and cut else iter(())
    )
    return _Draft(text, cut, next(later, None))


def _timeline(settings: "Config", id_tag: str | None) -> "Timeline":
    from estimand.history.timeline import DEFAULT_ID_TAG, Timeline

    id_tag = id_tag or (DEFAULT_ID_TAG if settings.files.batch_per_file else None)
    return Timeline([id_tag] if id_tag else [], [sensor.every for sensor in settings.sensors.values()])


def _read_labs(
    settings: "Config", paths: list[Path], tags: list[str], same_file: "History", timeline: "Timeline | None"
) -> "LabFile":
    """`same_file` is the history, if it holds the labs too. In a table of batches, the sparse columns are labs."""
    from dataclasses import replace

    import numpy as np

    from estimand.history.reading import read_all_labs
    from estimand.training.suggest_config import SPARSE

    if tags or not same_file or not (timeline and timeline.made_up):
        return read_all_labs(paths, settings.zone, settings.files, tags or None, timeline)
    counts = {tag: np.isfinite(one.values).sum() for tag, one in same_file.items() if one.values.dtype != object}
    sparse = [tag for tag, count in counts.items() if 0 < count <= SPARSE * max(counts.values())]
    found = read_all_labs(paths, settings.zone, settings.files, sparse or None, timeline)
    if not (labs := [lab for lab in found.labs if sparse or lab.tag not in counts]):
        raise InputError("No config is written: the labs are in the history's file, so name their columns with --lab")
    return replace(found, labs=labs)


def _batch_tag(name: str, known: list[str]) -> str:
    for tag in sorted(known, key=lambda tag: tag != name):
        if tag.casefold() == name.strip().casefold():
            return tag
    raise InputError(f"--batch: the history has no tag '{name}'; {suggestion(name, known)}")


def _batch_ids(
    settings: "Config", paths: list[Path], history: "History", chosen: str | None, timeline: "Timeline | None"
) -> tuple["History", dict[str, "Batches"]]:
    """The tags that may hold ids or grades, read again as text; and those of them that look like batch ids."""
    from estimand.history.batch_ids import Batches, is_id, may_be_id
    from estimand.history.first_batch import with_first_start
    from estimand.history.reading import read_tags
    from estimand.training.suggest_config import usual_step
    from estimand.training.suggest_grade import may_hide_text

    step = usual_step(history)
    tags = [tag for tag, series in history.items() if tag == chosen or may_be_id(series, step) or may_hide_text(series)]
    if not tags:
        return {}, {}
    # Two spellings of a status at one time are no fault in a tag that turns out to be no id.
    files = settings.files.model_copy(update={"duplicates": settings.files.duplicates or "last"})
    texts = {tag: history[tag] for tag in tags if history[tag].values.dtype == object}
    if tags := [tag for tag in tags if tag not in texts]:
        again = timeline if timeline and timeline.made_up else None
        texts = read_tags(paths, settings.zone, files, tags=tags, text_tags=tags, timeline=again).history | texts
    ids = {tag: Batches.of(series) for tag, series in texts.items() if tag == chosen or may_be_id(history[tag], step)}
    ids = {tag: batches for tag, batches in ids.items() if tag == chosen or is_id(tag, batches, step)}
    if chosen and not len(ids[chosen].ids):
        raise InputError(f"--batch: '{chosen}' never names a batch; it is always empty, 0 or bad")
    for tag in ids:
        ids[tag] = Batches.of(with_first_start(texts[tag], history))
    return texts, ids


def _write(path: Path, text: str) -> None:
    from estimand.cli.views.config_draft import SCHEMA_FILE
    from estimand.config.schema import schema_text

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    if not (schema := path.with_name(SCHEMA_FILE)).exists():
        schema.write_text(schema_text(), "utf-8")
