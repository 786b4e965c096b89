"""Measures speed beside the peers, and exits 1 on a miss. docs/speed.md has the method.

make bench ARGS="auto opcua"
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import commands, fetching, live, numerics, offline

ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        *(live.auto, live.rvm, live.node_red, live.opcua, numerics.estimate, numerics.rvm_fit),
        *(live.sensors, offline.history, live.uptime, offline.year, offline.parallel, fetching.fetch),
        commands.commands,
    )
}


def main():
    listing = "\n".join(f"  {name:10}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser("make bench", epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help="by default, all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work here, and reuse the models fitted before")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row is called {min(unknown)}; there are {', '.join(ROWS)}")
    missed, start = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="estimand-bench-") as temporary:
        work = (options.keep or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        for name in options.rows or ROWS:
            print(f"\n{name}: {ROWS[name].__doc__} (load average {os.getloadavg()[0]:.1f})", flush=True)
            figures = ROWS[name](work)
            print(*figures, sep="\n", flush=True)
            missed += [name] * any(figure.missed for figure in figures)
    verdict = f"Missed: {', '.join(missed)}" if missed else "Every target is met"
    print(f"\n{verdict}. It took {(time.monotonic() - start) / 60:.1f} min.")
    return 1 if missed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    sys.exit(main())
