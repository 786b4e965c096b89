from pathlib import Path

import pytest

from estimand.config.loading import load_config
from estimand.errors import InputError

FLEET = """\
for_each:
  r: [R1, R2, R3]
tags:
  <r>_FEED: {range: [0, 1], stale_after: 1h}
sensors:
  titre_<r>:
    inputs: [<r>_FEED, AIR]
    lab: <r>_TITRE
    every: 1min
    dynamics: {<r>_FEED: {dead_time: 5min}}
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def loaded(text):
        Path("r.yaml").write_text(text)
        return load_config(Path("r.yaml"))

    return loaded


def test_the_copies_equal_a_config_written_out(loaded):
    tag, sensor = FLEET.splitlines(keepends=True)[3], FLEET.partition("sensors:\n")[2]
    tags, sensors = ("".join(part.replace("<r>", r) for r in ("R1", "R2", "R3")) for part in (tag, sensor))
    short, long = loaded(FLEET), loaded(f"tags:\n{tags}sensors:\n{sensors}")
    assert (short.tags, short.sensors) == (long.tags, long.sensors)


def test_the_example_is_wired_and_has_its_overrides():
    config = load_config(Path(__file__).parents[2] / "config" / "reactors.yaml", live=True)
    assert list(config.sensors) == [f"titre_{n:02}" for n in range(1, 11)]
    assert (config.sensors["titre_03"].inputs, config.sensors["titre_03"].lab) == (
        ("R03_FEED", "AIR_TEMP"),
        "R03_TITRE",
    )
    assert [config.tags[tag].range for tag in ("R06_FEED", "R07_FEED")] == [(0, 0.2), (0, 0.3)]
    assert config.tags["R07_FEED"].address.node == "nsu=urn:plant;s=R07.FIC1.PV"


def test_an_override_may_stand_before_its_pattern(loaded):
    config = loaded(FLEET.replace("sensors:\n", "sensors:\n  titre_R2: {every: 5min}\n"))
    assert {name: one.every for name, one in config.sensors.items()} == {
        "titre_R1": 60,
        "titre_R2": 300,
        "titre_R3": 60,
    }


def test_two_placeholders_give_every_pair(loaded):
    config = loaded("for_each: {r: [1, 2], q: [a, b]}\nsensors:\n  <q><r>: {inputs: [F<r>], lab: L<q><r>, every: 1s}\n")
    assert [(one.inputs[0], one.lab) for one in config.sensors.values()] == [
        ("F1", "La1"),
        ("F2", "La2"),
        ("F1", "Lb1"),
        ("F2", "Lb2"),
    ]


def test_without_for_each_brackets_are_text(loaded):
    assert loaded("sensors:\n  q: {inputs: [<a>], lab: Q, every: 1s}\n").sensors["q"].inputs == ("<a>",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLEET.replace("1min", "1m"), "r.yaml:9: sensors.titre_R1.every: '1m' is not a duration"),
        (FLEET + "  titre_R2:\n    every: 1m\n", "r.yaml:12: sensors.titre_R2.every: '1m' is not a duration"),
        (FLEET + "  titre_R2: {inputs: [AIR]}\n", "r.yaml:10: sensors.titre_R2.dynamics: 'R2_FEED' is not an input"),
        (FLEET.replace("lab: <r>", "lab: <R>"), "r.yaml:8: sensors.titre_<r>.lab: 'for_each' has no 'R'; did you"),
        (FLEET.replace("titre_<r>", "titre"), "r.yaml:7: sensors.titre.inputs: put <r> in the name 'titre' too"),
        (FLEET.replace("R3", "R1"), "r.yaml:4: tags.<r>_FEED: 'R1_FEED' is already made from"),
        (FLEET.replace("[R1, R2, R3]", "R1"), "r.yaml:2: for_each.r: expected a list here"),
        (FLEET.replace("  r:", "  <r>:"), "r.yaml:2: for_each.<r>: write a word"),
        (
            FLEET.replace("sensors:", "  r2_feed: {range: [0, 2]}\nsensors:"),
            "r.yaml:5: tags.r2_feed: the sensors spell",
        ),
        (FLEET.replace("sensors:", "  R4_FEED: {range: [0, 2]}\nsensors:"), "r.yaml:5: tags.R4_FEED: nothing uses"),
    ],
)
def test_a_fault_is_told_once_with_the_line_that_has_it(loaded, text, message):
    with pytest.raises(InputError) as raised:
        loaded(text)
    assert str(raised.value).startswith(message)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("entry", ["<a><b><c>: {}", "<a><b>: {field: " + "x" * 200 + "}"], ids=["entries", "size"])
def test_too_many_copies_are_refused(loaded, entry):
    values = list(range(300))
    with pytest.raises(InputError, match=r"r\.yaml:3: .* would make over 100,000 entries or 16 MB"):
        loaded(f"for_each: {{a: {values}, b: {values}, c: {values}}}\ntags:\n  {entry}\n")
