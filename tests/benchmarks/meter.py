"""Runs a command on a terminal, and prints what it cost as JSON.

It is a small process of its own, since a child's peak memory starts from its parent's.
"""

import json
import os
import pty
import sys
import time
from contextlib import suppress


def main(command):
    pid, terminal = pty.fork()
    if not pid:
        os.execve(command[0], command, os.environ | {"TERM": "xterm"})
    last_output, silence, tail = time.monotonic(), 0.0, b""
    with suppress(OSError):  # on Linux, that is how the end shows
        while output := os.read(terminal, 65536):
            now = time.monotonic()
            last_output, silence, tail = now, max(silence, now - last_output), (tail + output)[-2000:]
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit(tail.decode(errors="replace"))
    silence = max(silence, time.monotonic() - last_output)
    print(json.dumps({"cpu": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1024, "silence": silence}))


if __name__ == "__main__":
    main(sys.argv[1:])
