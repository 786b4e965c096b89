import pytest

from tests.support.daemon import live, models, plant, site  # noqa: F401


@pytest.fixture(autouse=True)
def patient_servers(monkeypatch):
    """Several node-opcua servers that start at once on two cores are slow to answer."""
    monkeypatch.setattr("tests.support.opcua.PATIENCE", 120)


@pytest.fixture
def figure(request):
    """Prints a measurement; `pytest -rP` shows them."""
    return lambda text: print(f"FIGURE {request.node.name}: {text}")
