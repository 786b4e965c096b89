import ast
import subprocess
import sys
from pathlib import Path

import pytest

import estimand


def loaded_by(program):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys\n{program}\nprint(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(done.stdout.split())


@pytest.mark.parametrize(
    ("program", "slow"),
    [
        ("import estimand", {"numpy", "pydantic"}),
        ("import estimand.cli.main", {"numpy", "pydantic"}),
        ("from estimand import add_lab, promote, set_batch_start, status", {"pandas", "scipy", "matplotlib"}),
        ("from estimand import replay", {"sklearn", "scipy"}),
    ],
)
def test_a_name_loads_only_what_it_needs(program, slow):
    assert not loaded_by(program) & slow


def test_type_checkers_and_programs_see_the_same_names():
    tree = ast.parse(Path(estimand.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    for name in estimand.__all__:
        assert getattr(estimand, name).__module__ == modules[name]
    assert set(estimand.__all__) <= set(dir(estimand))
    assert not hasattr(estimand, "fitt")
