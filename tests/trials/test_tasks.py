from dataclasses import replace

import pandas as pd
import pytest

from tests import priced as priced_family
from tests.families import read


def test_pruned_trials_are_told_from_failed_ones_in_any_selection():
    table = pd.DataFrame({"task": list("aaaabbb"), "x": range(7), "y": [1, 2, 0, 0, 3, 4, 0]})
    table["state"] = ["done", "done", "FAIL", "PRUNED", "done", "done", "PRUNED"]
    tasks = read(table)
    both = tasks.select([1]) + tasks.select([0])
    assert [both.pruned[s].nan_to_num(-1).tolist() for s in (0, 1)] == [
        [0.25],
        [-1, 0.25],
    ]


def test_histories_whose_costs_may_differ_in_their_unit_are_not_added():
    in_seconds = priced_family.history()
    with pytest.raises(ValueError, match="'seconds' and 'euros'"):
        in_seconds + replace(in_seconds, cost="euros")


def test_durations_are_added_to_seconds():
    in_seconds = priced_family.history()
    assert len((in_seconds + replace(in_seconds, cost="duration")).costs) == 12
