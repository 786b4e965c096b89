import os
import pty
import select
import sys

import pytest

from estimand.cli.progress_bar import progress_bar
from tests.support.processes import wait_until


class Terminal:
    def __init__(self, screen):
        self._screen, self._seen = screen, b""

    def seen(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._seen += os.read(self._screen, 65536)
        return self._seen.decode(errors="replace")


@pytest.fixture
def open_terminal(monkeypatch):
    """The test itself calls it, since pytest replaces the streams between a fixture and its test."""
    screen, device = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(device, "w") as file, monkeypatch.context() as patch:

        def attach(quiet_seconds):
            patch.setattr("estimand.cli.progress_bar.QUIET_SECONDS", quiet_seconds)
            patch.setattr(sys, "stdout", file)
            patch.setattr(sys, "stderr", file)
            return Terminal(screen)

        yield attach
    os.close(screen)


def test_a_quick_command_shows_no_bar(open_terminal):
    terminal = open_terminal(600)
    with progress_bar() as progress:
        progress("quick", 0.5)
    print("done", flush=True)
    assert wait_until(terminal.seen).strip() == "done"


def test_a_slow_command_shows_its_step_and_its_lines_stay_whole(open_terminal):
    terminal, line = open_terminal(0), "[bold] " + "word " * 40 + "end"
    with progress_bar() as progress:
        progress("slow [step]", 0.5)
        wait_until(lambda: "slow [step]" in terminal.seen())
        print(line)
    wait_until(lambda: line in terminal.seen())


@pytest.mark.parametrize(("logged", "lines"), [(False, ""), (True, "one\ntwo\n")], ids=["plain", "logged"])
def test_off_a_terminal_a_step_is_one_line_at_most(capsys, logged, lines):
    with progress_bar(logged=logged) as progress:
        for step in "one", "one", "two":
            progress(step, 0.5)
    assert capsys.readouterr() == ("", lines)
