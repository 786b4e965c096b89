"""The units, and the daemon's side of its contract with systemd."""

import os
import re
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import PATIENCE

pytestmark = pytest.mark.faults

UNITS = Path(__file__).parents[2] / "systemd"
UNIT = UNITS / "estimand@.service"
SERVICES = sorted(UNITS.glob("*.service"))


def analyze(*words):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze: apt install systemd")
    return subprocess.run(["systemd-analyze", *words], capture_output=True, text=True)


def setting(unit, key):
    """Its last value, as the instance r1 gets it."""
    value = re.findall(f"^{key}=(.*)", (UNITS / unit).read_text().replace("\\\n", " "), re.MULTILINE)[-1]
    return value.replace("%i", "r1").replace("%%", "%").replace("$$", "$")


def start(unit, folder, programs, **env):
    """Runs the unit's command with these shell scripts in the place of programs."""
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    env["PATH"] = f"{folder}:{os.defpath}"
    command = shlex.split(setting(unit, "ExecStart"))
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_unit_verifies_and_a_misspelt_key_would_not(tmp_path):
    done = analyze("verify", "--recursive-errors=no", *SERVICES, *UNITS.glob("*.timer"))
    assert (done.returncode, done.stderr) == (0, "")
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert analyze("verify", "--recursive-errors=no", tmp_path / UNIT.name).returncode != 0


def test_the_exposure_is_at_most_two(figure):
    for unit in SERVICES:
        done = analyze("security", "--offline=true", "--threshold=20", unit)
        figure(done.stdout.splitlines()[-1])
        assert done.returncode == 0


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("refit", r"fit /etc/estimand/r1.yaml --renew"),
        ("promote", r"promote /etc/estimand/r1.yaml --if-better"),
        ("backup", r"backup /etc/estimand/r1.yaml /var/backups/estimand/r1-(Mon|Tue|Wed|Thu|Fri|Sat|Sun).backup"),
    ],
    ids=["refit", "promote", "backup"],
)
def test_a_timer_runs_its_command_on_the_daemons_state_and_yields_to_it(job, words, tmp_path):
    unit = f"estimand-{job}@.service"
    assert re.fullmatch(words, start(unit, tmp_path, {"estimand": 'echo "$@"'}).strip())
    for key in "User", "Group", "StateDirectory", "StateDirectoryMode", "UMask":
        assert setting(unit, key) == setting(UNIT.name, key)
    assert (setting(unit, "Nice"), setting(unit, "Slice")) == ("19", "system.slice")
    assert analyze("calendar", setting(f"estimand-{job}@.timer", "OnCalendar")).returncode == 0


def test_the_daemon_waits_for_the_clock_but_not_for_ever(tmp_path):
    unit = "estimand-clock.service"
    assert unit in setting(UNIT.name, "Wants").split()
    assert unit in setting(UNIT.name, "After").split()
    at_the_second_look = "test -e asked && echo yes && touch answered || echo no; touch asked"
    assert start(unit, tmp_path, {"timedatectl": at_the_second_look}, WAIT="90") == ""
    assert (tmp_path / "answered").exists()
    assert "not synchronised after 1 s" in start(unit, tmp_path, {"timedatectl": "echo no"}, WAIT="1")


def test_the_watchdog_is_fed_with_no_connection_up(site, broker):
    broker.kill()
    # A socket's path is too short for pytest's folders.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{folder}/notify")
        manager.settimeout(3 * PATIENCE)

        def next_besides_the_watchdog():
            return next(word for word in iter(lambda: manager.recv(4096).split()[0], None) if word != b"WATCHDOG=1")

        site.launch(env={"NOTIFY_SOCKET": f"{folder}/notify"})
        assert manager.recv(4096).startswith(b"READY=1")
        assert [manager.recv(4096) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        site.process.send_signal(signal.SIGHUP)
        assert [next_besides_the_watchdog() for _ in range(2)] == [b"RELOADING=1", b"READY=1"]
        assert site.stop() == 0
        assert next_besides_the_watchdog() == b"STOPPING=1"


def test_whatever_a_command_leaves_in_a_shared_folder_is_the_groups_to_change(site, models, tmp_path):
    """As installed, `state` beside the config links to a set-group-id folder. A strict umask must not matter."""
    shared = tmp_path / "var"
    shared.mkdir()
    shared.chmod(0o2770)
    shutil.rmtree(site.state.parent)
    site.state.parent.symlink_to(shared)
    site.config["connections"]["dcs"] = {"url": f"opc.tcp://127.0.0.1:{site.port}"}
    site.config["sensors"]["s"]["outputs"] = [{"connection": "dcs", "node": "ns=1;s=PV", "status_node": "none"}]
    site.write()
    files = "--history", models.parent / "history.csv", "--labs", models.parent / "labs.csv"
    site.command("check", ..., umask=0o077)
    assert site.command("lab", "add", ..., "s", 1, "--sampled", "2024-01-01T00:00Z", umask=0o077).returncode == 0
    assert site.command("fit", ..., *files, umask=0o077).returncode == 0
    modes = {path.relative_to(shared): stat.S_IMODE(path.stat().st_mode) for path in shared.rglob("*")}
    assert {"estimand.key", "state.db", "live", "arrays.bin"} <= {path.name for path in modes}
    for path, mode in modes.items():
        needed = 0o2070 if (shared / path).is_dir() else 0o060 if path.suffix == ".db" else 0o040
        assert mode & needed == needed, f"{path} has the mode {mode:o}"
    assert modes[Path("plant/certificate/estimand.key")] & 0o007 == 0
