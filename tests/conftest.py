import os

import pytest

from tests.support.mosquitto import Mosquitto

# The tests run side by side, so BLAS threads would only fight them for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="for a machine that should have every test's programs")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
