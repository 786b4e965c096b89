"""A formula is arithmetic and nothing else, and a mistake in one says where it is."""

import pytest
import yaml

from estimand.config.formula import MAX_DEPTH, MAX_LENGTH, parse_formula
from estimand.config.loading import load_config
from estimand.errors import InputError


def load(tmp_path, tags=None, live=False, **settings):
    sensor = {"inputs": ["A", "R"], "lab": "Q", "every": "1min"} | settings
    tags = {name: tag if isinstance(tag, dict) else {"formula": tag} for name, tag in (tags or {}).items()}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"tags": tags, "sensors": {"q": sensor}}, sort_keys=False))
    return load_config(tmp_path / "p.yaml", live=live)


@pytest.mark.parametrize(
    ("text", "column", "says"),
    [
        ("A ^ 2", 3, r"write \*\*"),
        ("A = 2", 3, "write =="),
        ("TI-101.PV - 3", 4, "backticks"),
        ("A.real", 1, "backticks"),
        ("A + (B * 2", 5, "brackets"),
        ("A +", 4, "missing"),
        ("A B", 3, "missing"),
        ("  0,5 * A", 3, "decimals with a point"),
        ("log(A, 10)", 1, "takes one value"),
        ("max(A)", 1, "two values"),
        ("ln(A)", 1, "write log"),
        ("2(A)", 1, r"write \*"),
        ("Δp * µ # note", 8, "no meaning"),
        ("`A + 1", 1, "close the name"),
        ('__import__("os")', 1, "no function"),
        ("A if B else C", 3, "missing"),
        ("lambda: 1", 7, "no meaning"),
        ("A[0]", 2, "no meaning"),
        ("A // B", 1, "no operation"),
        ("A << B", 1, "no operation"),
        ("max(*A, B)", 5, "missing"),
        ("abs(A)(B)", 1, "missing"),
        ("0x10 + 1j", 1, "backticks"),
        ('A"x"', 2, "missing"),
    ],
)
def test_a_mistake_is_placed(tmp_path, text, column, says):
    with pytest.raises(InputError, match=rf"p\.yaml:3: tags\.R\.formula: column {column} of the formula: .*{says}"):
        load(tmp_path, {"R": text})


@pytest.mark.parametrize(
    "text",
    ["A" + " + A" * MAX_LENGTH, "-" * 1900 + "A", "(" * 900 + "A" + ")" * 900, "A" + "**A" * 600, "not " * 400 + "A"],
)
def test_a_formula_past_a_limit_is_refused(text):
    with pytest.raises(ValueError, match="a formula has at most"):
        parse_formula(text)


def test_a_sum_of_many_terms_is_within_the_limits():
    assert len(parse_formula(" + ".join(f"0.5 * T{k}" for k in range(MAX_DEPTH - 1))).names) == MAX_DEPTH - 1


def test_names_keep_their_spelling():
    assert parse_formula("µ + `TI-1 a.PV` * in + LOG(Ωmega) AND None").names == [
        "µ",
        "TI-1 a.PV",
        "in",
        "Ωmega",
        "None",
    ]


def test_a_sensor_reads_the_tags_behind_its_formulas(tmp_path):
    tags = {"R": "S / D", "S": "B + 1", "UNUSED": "Z"}
    config = load(tmp_path, tags, running='MODE == "run" and F > 2', grade="CRUDE", base="R * E")
    assert set(config.process_tags) == {"A", "B", "D", "E", "F", "MODE", "CRUDE"}
    assert config.text_tags == {"MODE", "CRUDE"}


def test_the_inputs_default_to_those_of_the_base():
    sensor = {"base": '2 * T + P * (CRUDE == "a")', "model": "none", "lab": "Q", "every": "1min"}
    assert load_config({"sensors": {"q": sensor}}).sensors["q"].inputs == ("T", "P")


@pytest.mark.parametrize(
    ("tags", "settings", "says"),
    [
        ({"R": "S + 1", "S": "R * 2"}, {}, "calculated from itself"),
        ({"R": "q + 1"}, {}, "feed each other in a cycle"),
        ({"R": "Q + 1"}, {}, "this sensor's lab"),
        ({"Q": "A + 1"}, {}, "cannot be calculated"),
        ({"R": "TI-101 * 2", "TI-101": {"range": [0, 1]}}, {}, "write `TI-101`"),
        ({"R": "G + 1"}, {"grade": "G"}, "'G' holds text"),
        ({"R": '"B" * 2'}, {}, "text can only be compared"),
        ({"G": "A > 1"}, {"grade": "G"}, "used as text or a code"),
        ({}, {"grade": "A"}, "a grade or other text"),
        ({}, {"grade": "LOT", "batch": {"id": "LOT"}}, "this sensor's batch id"),
        ({"R": {"formula": "A", "stale_after": "1h"}}, {}, "the tags that the formula reads"),
        ({}, {"model": "none"}, "add 'base'"),
        ({}, {"base": "2 + 3"}, "reads no tag"),
        ({}, {"gains": {"B": "positive"}}, "not an input"),
        ({}, {"gains": {"A": "up"}}, "write positive, negative"),
        ({}, {"gains": {"A": [2, 1]}}, "low below high"),
        ({}, {"gains": {"A": [1, 2]}, "scale": "log"}, "write positive or negative"),
        ({}, {"gains": {"A": "positive"}, "model": "rvm"}, "use auto, gpr or pls"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, tags, settings, says):
    with pytest.raises(InputError, match=says):
        load(tmp_path, tags, **settings)


def test_the_daemon_needs_a_connection_for_each_tag_behind_a_formula(tmp_path):
    with pytest.raises(InputError, match=r"also missing: A, B, F$"):
        load(tmp_path, {"R": "A / B"}, live=True, running="F > 1")
