import gc
import math
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from estimand.progress import silent
from estimand.training.workers import Workers


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("jobs", [1, 2])
def test_work_that_is_abandoned_leaves_no_warning_and_later_work_goes_on(jobs):
    with warnings.catch_warnings(action="ignore"):
        gc.collect()  # or what an earlier test left open might warn in this one
    workers = Workers(jobs, silent)
    for _ in range(3):  # workers that are already up, as they are for a second sensor, are killed soonest
        with pytest.raises(KeyboardInterrupt), workers.meanwhile(math.sqrt, [1.0] * 10):
            raise KeyboardInterrupt
        with workers.getting_ready_for(math.sqrt, all_but_one=True):
            assert workers.map("roots", math.sqrt, [9.0, 4.0, 1.0]) == [3.0, 2.0, 1.0]


def test_a_terminals_ctrl_c_reaches_the_caller_and_not_the_workers_that_are_starting():
    program = (
        "import math, multiprocessing, os, signal\n"
        "from estimand.progress import silent\n"
        "from estimand.training.workers import Workers\n"
        "signal.signal(signal.SIGINT, lambda *_: print('Ctrl-C'))\n"
        "with Workers(2, silent).meanwhile(math.sqrt, [9.0, 4.0]) as pending:\n"
        "    os.killpg(0, signal.SIGINT)\n"
        "    print(list(pending), len(multiprocessing.active_children()))\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, start_new_session=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Ctrl-C\n[3.0, 2.0] 2\n", "")


def test_ctrl_c_that_another_thread_receives_waits_until_the_workers_are_launched():
    launched = []

    def items():
        other_thread.submit(signal.raise_signal, signal.SIGINT).result()
        yield 9.0
        launched.append(True)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(int).result()  # starts it now, with the signal unblocked
            with pytest.raises(KeyboardInterrupt), Workers(2, silent).meanwhile(math.sqrt, items()):
                pytest.fail("Ctrl-C was lost")
        assert launched
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)


def test_workers_start_from_any_thread():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(Workers(2, silent).map, "roots", math.sqrt, [9.0, 4.0]).result() == [3.0, 2.0]
