import pandas as pd
import pytest

from tests.families import read


@pytest.mark.filterwarnings("ignore:Left out")
def test_pruned_trials_are_told_from_failed_ones_in_any_selection():
    table = pd.DataFrame({"task": list("aaaabbb"), "x": range(7), "y": [1, 2, 0, 0, 3, 4, 0]})
    table["state"] = ["done", "done", "FAIL", "PRUNED", "done", "done", "PRUNED"]
    tasks = read(table)
    both = tasks.select([1]) + tasks.select([0])
    assert [both.pruned_quantiles(s).nan_to_num(-1).tolist() for s in (0, 1)] == [
        [0.25],
        [-1, 0.25],
    ]
