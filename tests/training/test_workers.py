import math

import pytest

from estimand.progress import silent
from estimand.training.workers import Workers


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("jobs", [1, 2])
def test_work_that_is_abandoned_leaves_no_warning_and_later_work_goes_on(jobs):
    workers = Workers(jobs, silent)
    for _ in range(3):  # workers that are already up, as they are for a second sensor, are killed soonest
        with pytest.raises(KeyboardInterrupt), workers.meanwhile(math.sqrt, [1.0] * 10):
            raise KeyboardInterrupt
        with workers.getting_ready_for(math.sqrt, all_but_one=True):
            assert workers.map("roots", math.sqrt, [9.0, 4.0, 1.0]) == [3.0, 2.0, 1.0]
