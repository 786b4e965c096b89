"""Advice for the next batch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from estimand.advice import methods, output
from estimand.advice.batches import Past, past_batches
from estimand.advice.contract import Advice
from estimand.api.arguments import ConfigLike, Names, as_config, chosen_names
from estimand.api.checksums import checked_sources
from estimand.api.sources import Data, as_sources
from estimand.config.advice_entry import AdviceSource
from estimand.config.root import Config
from estimand.engine.types import LabResult
from estimand.errors import ArgumentError, InputError
from estimand.history.reading import Source, read_all_labs, read_tags
from estimand.history.series import History
from estimand.history.timeline import Timeline
from estimand.offline.from_record import with_record
from estimand.progress import Progress, silent
from estimand.report.builder import Report
from estimand.report.sources import CheckedSources


@dataclass(repr=False, eq=False)
class AdviceSet(Mapping[str, Advice]):
    """The advice of each entry under `advice` in the config, by its name."""

    notes: list[str]
    """What could not be taken as written in the data."""
    _sources: CheckedSources
    errors: dict[str, str] = field(default_factory=dict)
    """For each entry that gave no advice, why."""
    _entries: dict[str, Advice] = field(default_factory=dict)
    """Those that failed too, for the report."""

    def __getitem__(self, name: str) -> Advice:
        if name in self.errors:
            raise KeyError(self.errors[name])
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._entries if name not in self.errors)

    def __len__(self) -> int:
        return len(self._entries) - len(self.errors)

    def __repr__(self) -> str:
        """The verdicts, as `estimand advise` prints them."""
        return "\n".join(output.verdict_text(name, advice) for name, advice in self.items())

    def frame(self) -> pd.DataFrame:
        """The rows and columns of advice.csv."""
        return pd.DataFrame(output.advice_rows(self), columns=output.advice_columns(self))

    def report(self) -> Report:
        report = Report("Advice", self._sources, self.notes, kind="entry", plural="entries")
        for name, advice in self._entries.items():
            report.add(name, partial(output.advice_part, name, advice))
        return report

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


class AdviceError(InputError):
    """One or more entries gave no advice. `advice` holds that of the others."""

    def __init__(self, advice: AdviceSet) -> None:
        super().__init__(advice)
        self.advice = advice

    def __str__(self) -> str:
        return "\n".join(self.advice.errors.values())


def advise(
    config: ConfigLike,
    history: Data = None,
    labs: Data = None,
    *,
    recorded: bool = False,
    entries: Names = None,
    progress: Progress = silent,
) -> AdviceSet:
    """Work out how to run the next batch. Nothing is written.

    `recorded` adds the daemon's own record and lab results. `entries` names those wanted; by default, all.
    """
    history_sources, lab_sources = as_sources("history", history), as_sources("labs", labs)
    sources_read = checked_sources(config, history_sources, lab_sources)
    config_name = "config" if isinstance(config, Mapping | Config) else config
    config = as_config(config, sensors=False)
    if not config.advice:
        raise InputError(f"{config_name}: add an entry under 'advice'; docs/advice.md has an example")
    names = chosen_names(entries, config.advice, "advice")
    needs = {name: source for name in names if (source := config.advice[name].source)}
    _require_data(needs, config, history_sources, lab_sources, recorded)

    progress("reading the files", 0.0)
    samples, results, notes = _read(needs, config, history_sources, lab_sources, recorded)
    advice_set = AdviceSet(notes, sources_read)
    for done, name in enumerate(names):
        progress(f"{name}: working out the advice", done / len(names))
        past = Past()
        try:
            if name in needs:
                past = past_batches(needs[name], config, samples, results)
            advice = methods.advise(name, config, past)
        except InputError as error:
            advice_set.errors[name] = "\n  ".join([f"{name}: {error}", *output.left_out_lines(past.left_out)])
            advice = output.refusal(str(error))
        advice_set._entries[name] = replace(advice, left_out=[*past.left_out, *advice.left_out])
    if advice_set.errors:
        raise AdviceError(advice_set)
    return advice_set


def _require_data(
    needs: Mapping[str, AdviceSource], config: Config, history: list[Source], labs: list[Source], recorded: bool
) -> None:
    for name, source in needs.items():
        for argument, given, needed, in_record in (
            ("history", history, source.process_tags, config.process_tags),
            ("labs", labs, source.labs, config.lab_tags),
        ):
            if given or not needed:
                continue
            if not recorded:
                raise ArgumentError(f"{name} learns from past batches; give `{argument}`, or `recorded`")
            if unknown := ", ".join(tag for tag in needed if tag not in in_record):
                raise ArgumentError(f"{name}: no sensor reads {unknown}, so it is not recorded; give `{argument}`")


def _read(
    needs: Mapping[str, AdviceSource], config: Config, history: list[Source], labs: list[Source], recorded: bool
) -> tuple[History, list[LabResult], list[str]]:
    """The samples, the lab results, and notes on what could not be taken as written."""
    tags = list({tag: None for source in needs.values() for tag in source.process_tags})
    lab_tags = list({tag: None for source in needs.values() for tag in source.labs})
    text_tags = {tag for source in needs.values() for tag in (source.batch.id, source.batch.phase) if tag}
    id_tags = list({source.batch.id: None for source in needs.values() if source.batch.id})
    timeline = Timeline(id_tags, [source.every for source in needs.values()])
    history_read = read_tags(
        history if tags else [],
        config.zone,
        config.files,
        tags=tags if history else [],
        text_tags=text_tags,
        timeline=timeline,
    )
    labs_read = read_all_labs(labs if lab_tags else [], config.zone, config.files, lab_tags, timeline)
    samples, results = history_read.history, labs_read.labs
    notes = [*timeline.note(), *history_read.notes, *labs_read.notes]

    # The record is kept by sensor, so it is read through those that have these tags.
    sensors = [name for name, sensor in config.sensors.items() if {*tags, *lab_tags} & {*sensor.tags, sensor.lab}]
    if recorded and sensors:
        samples, results, record_notes = with_record(config.with_upstream(sensors), samples, results, math.inf)
        notes += record_notes
    return samples, results, notes
