"""Seeded kills, freezes and partitions of a pair's writer: python -m tests.benchmarks.standby [--faults 50]

A cut closes the writer's connections. A stall holds their traffic up, and delivers it afterwards. The script mostly
waits, so several pairs run at once. It ends with status 1 if a figure is beyond its limit.
"""

import argparse
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.daemon import SENSOR, fit_model
from tests.support.pair import FAULTS, LEVEL, Pair, judge

PROTOCOLS = ("mqtt", "opcua")
MAX_SILENCE = {"kill": 10.0, "freeze": 15.0, "cut": 15.0, "stall": 15.0, "start": 5.0}
MAX_TOGETHER, MAX_STEP = 5.0, 0.1
LAB_NOISE = 0.02


def run_pair(folder, number, count, seed):
    """Gives the protocol, each fault with its outcome, the wrong ledgers, and the takeovers without a fault."""
    protocol, rng, outcomes = PROTOCOLS[number % 2], random.Random(f"{seed} {number}"), []
    with Pair(folder / str(number), folder / "models", protocol) as pair:
        for site in pair.sites:
            site.launch()
        pair.settled()
        time.sleep(5)
        outcomes.append(("start", judge(pair.writes(), float("inf"))))
        for _ in range(8):
            pair.lab(round(rng.gauss(LEVEL, LAB_NOISE), 4))
            time.sleep(0.5)
        for turn in range(count):
            fault, seconds = FAULTS[(turn + number // 2) % len(FAULTS)], rng.uniform(2, 14)
            time.sleep(rng.random())
            outcomes.append((fault, outcome := pair.suffer(fault, seconds, round(rng.gauss(LEVEL, LAB_NOISE), 4))))
            figures = ", ".join(f"{name} {value:.3g}" for name, value in outcome._asdict().items())
            print(f"pair {number}, {protocol}, {fault} for {seconds:.1f} s: {figures}", file=sys.stderr)
        needless = pair.takeovers() - sum(outcome.changes > 0 for fault, outcome in outcomes if fault != "start")
        return protocol, outcomes, pair.lacking_labs(), needless


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(options.pairs) as pool:
        fit_model(folder := Path(name), "continuous", SENSOR, 3000)
        counts = [len(range(number, options.faults, options.pairs)) for number in range(options.pairs)]
        runs = list(pool.map(lambda number: run_pair(folder, number, counts[number], options.seed), range(len(counts))))
    wrong_ledgers = sum(wrong for _, _, wrong, _ in runs)
    holds = not wrong_ledgers
    print("The worst of each kind:\nprotocol  fault   count  no value (s)  two writers (s)  step/interval")
    for protocol in PROTOCOLS:
        for fault, max_silence in MAX_SILENCE.items():
            found = [one for its, outcomes, *_ in runs for kind, one in outcomes if (its, kind) == (protocol, fault)]
            if found:
                silence, together, step, _ = map(max, zip(*found, strict=True))
                holds &= silence <= max_silence and together <= MAX_TOGETHER and step <= MAX_STEP
                print(f"{protocol:9} {fault:7} {len(found):5} {silence:13.1f} {together:16.1f} {step:14.3f}")
    print(f"Ledgers with a lab lost or doubled: {wrong_ledgers} of {2 * len(runs)}")
    print(f"Takeovers without a fault: {sum(needless for *_, needless in runs)}")
    sys.exit(not holds)


if __name__ == "__main__":
    main()
