import pytest

from estimand.config.root import Config
from estimand.history.reading import read_history, read_labs
from estimand.times import format_time
from tests.support.playback import samples_of


@pytest.fixture
def save(tmp_path):
    def save(*contents):
        paths = [tmp_path / f"{number}.csv" for number in range(1, len(contents) + 1)]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return paths

    return save


@pytest.fixture
def history(save):
    """Reads files given as text or bytes, into {tag: [(time, value), ...]}."""

    def history(*contents, tags=("A",), batch=None, zone="UTC", **files):
        sensor = {"inputs": tags, "lab": "LAB", "every": "1min", "batch": batch and {"id": batch}}
        config = Config.model_validate({"timezone": zone, "files": files, "sensors": {"s": sensor}})
        found = read_history(save(*contents), config)
        return {
            tag: [(format_time(s.stamp), s.value) for s in samples_of(tag, series)] for tag, series in found.items()
        }

    return history


@pytest.fixture
def labs(save):
    def labs(*contents, tag="Y", zone="UTC", **files):
        sensors = {"s": {"inputs": ["A"], "lab": tag, "every": "1min"}}
        config = {"timezone": zone, "files": files, "tags": {tag: {"lab_delay": "2h"}}, "sensors": sensors}
        return read_labs(save(*contents), Config.model_validate(config))

    return labs
