"""`fit --renew` and `promote --if-better`: in the real daemon, and then on copies of the state that it left."""

import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from estimand.api.promotion import promote, promote_if_better
from estimand.api.renewal import renew
from estimand.cli.main import app
from estimand.config.loading import load_config
from estimand.errors import InputError
from estimand.models.domain import Code
from estimand.models.grades import GradeEffects
from estimand.offline.shadow_checks import lost_knowledge
from estimand.store.lock import sole_daemon
from estimand.store.model_audit import ModelAudit, prune
from estimand.store.model_store import ModelStore
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from tests.benchmarks import renewal
from tests.benchmarks.renewal import ALONE, HOUR, MONTH, RENEWED, START, Events, NewSite
from tests.support.daemon import PATIENT, Plant, shared_folder
from tests.support.mosquitto import Mosquitto

REPACKED = Events(new_packing=0)


@pytest.fixture(scope="session")
def won(tmp_path_factory):
    """The folder of a stopped daemon, whose second model has won on some 45 labs. One serves all of xdist's workers."""
    with shared_folder(tmp_path_factory, "won") as folder:
        if not (folder / "done").exists():
            with Mosquitto(folder) as broker, Plant(broker.port) as peer:
                site, plant = NewSite(folder / "site", broker.url), renewal.simulate(2, REPACKED, 0)
                renewal.set_up(site, plant, "pls", "365d")
                try:
                    site.start(program=PATIENT)
                    renewal.play(site, peer, plant, range(MONTH))
                    renewal.run(site, "fit", ..., "--renew", "--sensor", RENEWED)
                    renewal.wait_for_shadow(site)
                    renewal.play(site, peer, plant, range(MONTH, MONTH * 3 // 2))
                finally:
                    site.stop()
            (folder / "done").touch()
    return folder / "site"


class Copy:
    def __init__(self, folder):
        self.file, self.state = folder / "plant.yaml", folder / "state" / "plant"
        self.store = ModelStore(load_config(self.file), RENEWED)
        self.first, self.second = self.store.ids()

    def configure(self, **settings):
        config = yaml.safe_load(self.file.read_text())
        config["sensors"][RENEWED] |= settings
        for tag in settings.get("inputs", []):
            config["tags"].setdefault(tag, {"connection": "broker", "topic": "in", "field": tag})
        self.file.write_text(yaml.safe_dump(config))

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.state / "state.db")) as db, db:
            return db.execute(statement, values).fetchall()

    def rescore(self, assignments, condition="true"):
        self.sql(f"UPDATE verdicts SET {assignments} WHERE model = ? AND {condition}", self.second)

    def make_it_lose(self):
        self.rescore("expected = value + 9")

    def keep_labs(self, count):
        self.sql("DELETE FROM verdicts WHERE sampled >= ?", START + (MONTH + count * renewal.LAB_EVERY) * HOUR)

    def variant(self, **changes):
        """A hand-made model in the place of the second, with its results."""
        made = self.store.save(replace(self.store.read(self.second), **changes)).id
        self.sql("UPDATE verdicts SET model = ? WHERE model = ?", made, self.second)
        self.store.remove(self.second)
        return made

    @contextmanager
    def running(self, *, active=True):
        """To a command, the daemon seems to run."""
        with sole_daemon(self.state):
            with closing(RecordWriter(self.state)) as record:
                roles = {RENEWED: {self.first: "live"}}
                record.save_status(
                    replace(record.status(), time=time.time(), running=True, active=active, models=roles)
                )
            yield

    def renew(self, **more):
        with self.running(**more):
            (result,) = renew(self.file, sensors=RENEWED)
        return result

    def refusal(self):
        before, decision = self.store.live_id(), promote_if_better(self.file, RENEWED)
        assert (decision.promotion, self.store.live_id()) == (None, before)
        return " ".join(decision.reasons)

    def command(self, name, *words):
        done = CliRunner().invoke(app, [name, str(self.file), *words], catch_exceptions=False)
        return " ".join(done.stdout.split())


@pytest.fixture
def copy(won, tmp_path, monkeypatch):
    monkeypatch.setattr("estimand.training.fit_all.MAX_JOBS", 1)
    return Copy(shutil.copytree(won, tmp_path / "site"))


def test_after_a_change_the_renewed_sensor_beats_the_one_left_alone(copy, broker, plant):
    """The short version of tests/benchmarks/renewal.py."""
    site, truth = NewSite(copy.file.parent, broker.url), renewal.simulate(2, REPACKED, 0)
    site.config = yaml.safe_load(copy.file.read_text()) | {key: site.config[key] for key in ("connections", "metrics")}
    hours = range(MONTH * 3 // 2, 2 * MONTH)
    try:
        site.start(program=PATIENT)
        renewal.wait_for_shadow(site)
        assert "The daemon runs it now" in copy.command("promote", "--if-better")
        renewal.play(site, plant, truth, hours)
        month = renewal.summarise(site, plant, truth, hours)
        assert renewal.error_ratio(site, truth, copy.second, copy.first, hours) < 0.8
    finally:
        site.kill()
    assert month.errors[RENEWED] < 0.8 * month.errors[ALONE]
    assert month.good > 0.9
    assert (copy.state / "reports" / f"{RENEWED}-renewal.html").exists()
    assert "Traceback" not in site.log


def test_a_winner_is_promoted_once_and_never_again_after_a_rollback(copy):
    assert "To switch" in copy.command("models", RENEWED)
    said = copy.command("promote", "--if-better")
    assert f"{RENEWED}: promoted model {copy.second}" in said
    assert f"{ALONE}: no change. There is no newer model." in said
    assert "it won in shadow" in copy.command("audit")
    assert "no newer model" in copy.refusal()
    promote(copy.file, RENEWED, 1)
    assert "passed over by a rollback" in copy.refusal()
    assert copy.renew().pruned == []


def test_a_rollback_also_rules_out_the_models_in_between(copy):
    copy.store.save(replace(copy.store.read(copy.second), lab_overdue=1e9))
    for number in 3, 1:
        promote(copy.file, RENEWED, number)
    assert f"{copy.second} was passed over" in copy.refusal()


@pytest.mark.parametrize(
    ("assignments", "condition", "reason"),
    [
        ("expected = value + 9", "true", "is worse"),
        ("lower = expected - 0.01, upper = expected + 0.01", "true", "interval held only"),
        ("lower = expected - 9, upper = expected + 9", "true", "its interval is ±9"),
        ("expected = NULL", f"sampled > {START + (MONTH + 280) * HOUR}", "no estimate for 9 of the last 20"),
        ("expected = NULL", f"sampled > {START + (MONTH + 100) * HOUR}", "too few labs"),
    ],
    ids=["worse", "narrow", "wide", "absent", "few"],
)
def test_a_shadow_with_poor_results_is_left(copy, assignments, condition, reason):
    copy.rescore(assignments, condition)
    assert reason in copy.refusal()


def test_a_certain_but_slight_gain_is_not_worth_a_switch(copy):
    of_live = f"SELECT expected FROM verdicts AS live WHERE live.sampled = verdicts.sampled AND model = '{copy.first}'"
    copy.rescore(f"expected = value + 0.98 * (({of_live}) - value)")
    assert "not at least 5% lower" in copy.refusal()


@pytest.mark.parametrize("gains", [{"TEMP": "negative"}, {"FEED": [0.5, 2]}], ids=["sign", "range"])
def test_a_winner_must_keep_todays_gains(copy, gains):
    copy.configure(gains=gains)
    assert f"its gain in {next(iter(gains))} is" in copy.refusal()
    assert "To switch" not in copy.command("models", RENEWED)
    copy.configure(gains={"TEMP": "positive", "REFLUX": "negative", "FEED": [0.01, 2]})
    assert promote_if_better(copy.file, RENEWED).promotion.model == copy.second


def test_a_winner_that_would_mostly_be_uncertain_is_left(copy):
    copy.variant(lab_overdue=3 * HOUR)
    assert "its status would have been good" in copy.refusal()


def test_the_labs_of_one_batch_make_no_winner(copy):
    copy.variant(longest_batch=300 * HOUR)
    assert "too few batches" in copy.refusal()
    assert "still on trial" in copy.renew().why_not


def test_a_short_record_that_has_lost_a_range_stops_a_renewal_but_not_an_engineers_fit(copy):
    domain = copy.store.read(copy.first).domain
    wide = replace(copy.store.read(copy.first), domain=replace(domain, std=domain.std * [5, 1, 1, 1]))
    draft = copy.store.save(wide).id
    (copy.store.folder / draft).rename(copy.store.folder / (oldest := f"0-{draft.partition('-')[2]}"))
    copy.sql("UPDATE verdicts SET model = ? WHERE model = ?", oldest, copy.first)
    copy.store.remove(copy.first)
    copy.store.set_live(oldest)
    assert "the record is short, and its training lacks most of the range of FEED" in copy.refusal()
    by_hand = copy.variant(lab_overdue=1e9)
    assert "lacks most of the range of FEED" in copy.command("models", RENEWED)
    assert promote_if_better(copy.file, RENEWED).promotion.model == by_hand


def test_lost_grades_and_codes_are_named(copy):
    model = copy.store.read(copy.second)

    def knowing(grades, codes):
        effects = GradeEffects("G", grades, (9,) * len(grades), *[np.zeros(0)] * 5)
        domain = replace(model.domain, codes=(Code(0, np.array(codes), 0.1),))
        return replace(model, domain=domain, ensemble=replace(model.ensemble, grades=effects))

    short, long = knowing(("A",), [1.0, 2.0]), knowing(("A", "B"), [1.0, 2.0, 3.0])
    assert lost_knowledge(short, long) == "its training lacks the grade B, FEED = 3"
    assert lost_knowledge(long, short) == ""


def test_a_standby_and_a_stopped_daemon_refit_nothing_and_a_standby_promotes_nothing(copy):
    with copy.running(active=False):
        assert "stands by" in copy.refusal()
    copy.make_it_lose()
    assert "stands by" in copy.renew(active=False).why_not
    assert "not refitted: the daemon is not running" in copy.command("fit", "--renew")
    assert copy.store.ids() == [copy.first, copy.second]


def test_a_refit_displaces_neither_a_winner_nor_a_shadow_on_trial(copy):
    assert "waits for `estimand promote`" in copy.renew().why_not
    copy.keep_labs(20)
    assert "is still on trial, after 19 results" in copy.renew().why_not
    promote(copy.file, RENEWED)
    assert "has had 19 results since its fit" in copy.renew().why_not


def test_a_shadow_that_never_scores_does_not_block_the_refits(copy):
    copy.rescore("expected = NULL")
    assert copy.renew().pruned == [copy.second]


def test_only_unused_renewals_are_pruned_and_their_rows_with_them(copy):
    copy.make_it_lose()
    by_hand = copy.store.save(replace(copy.store.read(copy.second), lab_overdue=1e9)).id
    result = copy.renew()
    assert (result.pruned, copy.store.ids()) == ([copy.second], [copy.first, by_hand, result.fit.model_id])
    assert copy.store.live_id() == copy.first
    for table in "verdicts", "judgements", "corrections":
        assert copy.sql(f"SELECT DISTINCT model FROM {table}") == [(copy.first,)]
    assert f"model_pruned {RENEWED}: {copy.second}" in copy.command("audit")


def test_nothing_is_pruned_without_the_audit_trail(copy):
    copy.sql("DELETE FROM audit")
    with closing(State(copy.state)) as state:
        assert prune(state, copy.store, keep="") == []


def test_a_model_is_known_under_another_number(copy):
    for number in 2, 1:
        promote(copy.file, RENEWED, number)
    (copy.store.folder / copy.second).rename(copy.store.folder / f"7{copy.second}")
    with closing(State(copy.state)) as state:
        assert ModelAudit(state, copy.store).untried() == []
        assert prune(state, copy.store, keep="") == []


def test_a_restore_carries_a_rollback_to_the_standby(copy, won, tmp_path):
    standby = Copy(shutil.copytree(won, tmp_path / "standby"))
    for number in 2, 1:
        promote(copy.file, RENEWED, number)
    copy.command("backup", str(tmp_path / "writer.backup"))
    standby.command("restore", str(tmp_path / "writer.backup"))
    assert "passed over by a rollback" in standby.refusal()


@pytest.mark.parametrize("lack", ["tag", "labs", "model"])
def test_too_little_record_is_no_failure(copy, lack):
    copy.make_it_lose()
    if lack == "tag":
        copy.configure(inputs=[*renewal.INPUTS, "NEW"])
    elif lack == "labs":
        with closing(sqlite3.connect(copy.state / "record.db")) as db, db:
            db.execute("DELETE FROM chunks WHERE first > ?", (START + 100 * HOUR,))
            db.execute("DELETE FROM recent")
        copy.sql("UPDATE labs SET value = NULL WHERE sampled BETWEEN ? AND ?", START + 40 * HOUR, START + 700 * HOUR)
    else:
        (copy.store.folder / "live").unlink()
    with copy.running():
        said = copy.command("fit", "--renew", "--sensor", RENEWED)
    assert {"tag": "the record has no NEW", "labs": "a fit needs at least", "model": "no model yet"}[lack] in said
    assert copy.store.ids() == [copy.first, copy.second]


def test_a_missing_export_is_a_failure(copy):
    copy.make_it_lose()
    with copy.running(), pytest.raises((InputError, OSError), match=r"gone\.csv"):
        copy.command("fit", "--renew", "--history", "gone.csv")


def test_one_sensors_damage_does_not_hold_up_the_others(copy):
    shutil.rmtree(copy.state / "models" / ALONE / copy.first)
    with pytest.raises(InputError, match="cannot read this model"):
        copy.command("promote", "--if-better")
    assert copy.store.live_id() == copy.second


@pytest.mark.parametrize(
    "words", ["promote", f"promote {RENEWED} 2 --if-better", "fit --renew --until 2020-01-09", "fit --renew --report x"]
)
def test_options_that_do_not_go_together(copy, words):
    with pytest.raises(InputError, match=r"leave out|name the SENSOR"):
        copy.command(*words.split())
