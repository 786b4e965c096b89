"""Formulas give what Python's own arithmetic gives, and nothing where that fails."""

import math
import random

import numpy as np
import pytest

from estimand.config.formula import parse_formula
from estimand.engine.calculations import evaluate

FUNCTIONS = {"abs": abs, "sqrt": math.sqrt, "exp": math.exp, "log": math.log, "log10": math.log10}


def value_of(text, texts={}, **numbers):  # noqa: B006
    return evaluate(parse_formula(text).tree, numbers, texts)


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["A", "B", "0.0", "2.5", "1e-3"])
    left, right = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    forms = [f"{left} {sign} {right}" for sign in "+-*/"] + [f"({left}) * -({right})", f"({left} < {right} <= A)"]
    forms += [f"{rng.choice(list(FUNCTIONS))}({left})", f"min({left}, {right}, B)", f"abs({left}) ** 0.5"]
    return rng.choice(forms)


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_agree_with_python(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(150):
        text, a, b = random_formula(rng, 3), np.array([-2.0, 0.0, 0.7, 3.0]), np.array([1.5, 4.0, 0.0, -1.0])
        block = np.broadcast_to(value_of(text, A=a, B=b), 4)
        for row in range(4):
            single = value_of(text, A=a[row], B=b[row])
            np.testing.assert_allclose(block[row], single, rtol=1e-14)
            try:
                expected = eval(text, FUNCTIONS | {"A": a.item(row), "B": b.item(row)})
            except (ArithmeticError, ValueError):
                assert math.isnan(single), text
            else:
                # Python does not look at the end of a chain that is false already.
                assert single == pytest.approx(float(expected)) or (math.isnan(single) and "<" in text), text
                compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    "text",
    ["9**9**9", "1 / 0", "(-8) ** 0.5", "1e999", "min(1 / 0, 2)", "1 / 0 > 3", "A > 1", "1 or A", "not A", "A ** 0"],
)
def test_a_lost_operand_or_no_finite_step_gives_no_result(text):
    assert not math.isfinite(value_of(text, A=math.nan))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 and 3", 1),
        ("0 or not 5", 0),
        ("-2 ** 2", -4),
        ("(1 < 2) + (2 < 3) - TRUE", 1),
        ('M == "auto"', 1),
        ("M != 'Auto '", 0),
        ("C == 102 and C != M", 1),
        ('Z == 0 and Z == ""', 1),
    ],
)
def test_logic_and_text(text, expected):
    assert value_of(text, {"M": "AUTO", "C": "102", "Z": ""}, M=0.0, C=0.0, Z=0.0) == expected
