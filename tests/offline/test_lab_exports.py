from datetime import UTC

import pytest

from estimand.config.files import Files
from estimand.offline.lab_exports import export_contents
from estimand.times import format_time


@pytest.mark.parametrize("between", ["5.1,Pending", "7.3,Rejected", "5.1,Approved"])
def test_the_last_report_stands_though_it_repeats_an_earlier_value(tmp_path, between):
    reports = enumerate(["5.1,Approved", between, "5.1,Approved"], 7)
    rows = "".join(f"2024-03-14 06:00,2024-03-14 {hour:02}:00,{cells}\n" for hour, cells in reports)
    path = tmp_path / "export.csv"
    path.write_text(f"sampled,reported,Y,Status\n{rows}")
    (lab,) = export_contents(path, str(path), 0.0, ["Y"], UTC, Files()).labs
    assert (format_time(lab.reported), lab.value) == ("2024-03-14T09:00:00Z", 5.1)
