"""Times `estimand backup` and `estimand restore` on a large made-up state.

python -m tests.benchmarks.backup_times [SENSORS] [LABS_EACH]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import yaml

from estimand.config.loading import load_config
from estimand.engine.correction import CorrectionState, LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.database import transaction
from estimand.store.ledger import LedgerRow, VerdictRow
from estimand.store.model_store import ModelStore
from estimand.store.state import State
from tests.support.units import INPUTS, column_model

START, LAB_SPACING = 1_750_000_000.0, 28_800.0


def fill(config, labs_each):
    model = column_model()
    with closing(State(config.state)) as state, transaction(state.db):
        for name, settings in config.sensors.items():
            saved = ModelStore(config, name).save(replace(model, lab=settings.lab))
            times = [START + LAB_SPACING * index for index in range(labs_each)]
            labs = [LabResult(settings.lab, sampled, sampled + 3600, 10 + sampled % 7) for sampled in times]
            for lab in labs:
                state.ledger.ingest(LedgerRow(lab, "lims"), lab.reported, lab.reported)
            outcomes = [LabOutcome(name, saved.id, lab, Verdict.USED, (10.0, 9.0, 11.0)) for lab in labs]
            state.ledger.save_verdicts(VerdictRow(one, one.lab.reported, True) for one in outcomes)
            state.checkpoints.save_correction(name, saved.id, CorrectionState.initial(model))


def timed(what, *words):
    start = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", "estimand", *words]) as process:
        usage = os.wait4(process.pid, 0)[2]
    busy = usage.ru_utime + usage.ru_stime
    print(f"== {what}: {time.monotonic() - start:.1f} s, {busy:.1f} s of processor time", flush=True)


def main(sensors=1000, labs_each=100):
    with tempfile.TemporaryDirectory() as name:
        first, second, file = (Path(name, each) for each in ("first.yaml", "second.yaml", "plant.backup"))
        entries = {f"q{at}": {"inputs": list(INPUTS), "lab": f"Q{at}", "every": "1min"} for at in range(sensors)}
        first.write_text(yaml.safe_dump({"sensors": entries}))
        shutil.copy(first, second)
        fill(load_config(first), labs_each)
        timed("backup", "backup", first, file)
        timed("restore into an empty folder", "restore", second, file)
        timed("restore with nothing new", "restore", second, file)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
