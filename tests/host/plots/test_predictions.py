import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.output.tables import TextColumn, make_time_column, write_table
from ethotag.host.plots.predictions import read_predictions

from ...errors import expect_error


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
@pytest.mark.parametrize(("dated", "mixed"), [(True, False), (False, False), (True, True)])
def test_read_predictions_windows_merge_into_bouts(directory, name, dated, mixed):
    starts_s = 1.7e9 * dated + np.array([0.0, 10, 20, 0])
    columns = {
        "start": make_time_column(starts_s, dated, mixed),
        "end": make_time_column(starts_s + 10, dated, mixed),
        "animal": TextColumn(["007", "b"], np.array([0, 0, 0, 1])),
        "label": TextColumn(["=1+1", "lying"], np.array([0, 0, 1, 1])),
    }
    write_table(directory.path / name, [columns])
    (intervals_s,) = read_predictions(directory.path / name, ["007"]).values()
    assert {k: (v - starts_s[0]).tolist() for k, v in intervals_s.items()} == {
        "=1+1": [[0, 20]],
        "lying": [[20, 30]],
    }
    with expect_error(ErrorCode.NO_DATA, "007, b"):
        read_predictions(directory.path / name, ["c"])


def test_read_predictions_spreadsheet_export_is_parsed(directory):
    path = directory.write("p.csv", "Start;End;Animal;Label;Confidence\n0;2,5;a;lying;0,9\n2,5;5;a;Lying;1\n")
    assert read_predictions(path, ["a"])["a"]["lying"].tolist() == [[0, 5]]
