import numpy as np
import pytest

from botorch_metakel import meta_learn, predict
from tests.families import MIXED, mixed_rows, mixed_table, read


def pruned_table():
    """Every trial with a linear kernel was pruned, with a last value that flatters it."""
    table = mixed_table(5)
    linear = table["kernel"] == "linear"
    return table.assign(y=table["y"].mask(linear, 99), state=np.where(linear, "PRUNED", "COMPLETE"))


@pytest.mark.parametrize("space", [MIXED, None])
def test_pruned_trials_mark_bad_settings_and_their_values_are_not_results(space):
    table = pruned_table()
    count = (table["state"] == "PRUNED").sum()
    tasks = read(table, space=space)
    prior = meta_learn(tasks)
    assert max(Y.max() for _, Y in tasks) < 10
    assert f"{count} pruned or failed" in str(tasks) and f"{count} pruned or failed" in str(prior)
    rows = mixed_rows(200)
    found = predict(prior, None, rows[rows["C"].between(0.1, 50) & rows["depth"].between(2, 8)])
    assert found["prediction"].groupby(rows["kernel"]).mean().idxmin() == "linear"


def test_the_user_chooses_which_stopped_trials_count():
    table = pruned_table()
    table.loc[:2, ["y", "state"]] = np.nan, "FAIL"
    table.loc[0, "C"] = np.nan  # it crashed before it had all its parameters
    pruned = (table["state"] == "PRUNED").sum()
    for states, count in [(("pruned", "failed"), pruned + 2), (["failed"], 2), ((), 0)]:
        tasks = read(table, space=MIXED, count_as_bad=states)
        assert sum(map(len, tasks.bad)) == count and tasks.skipped["failed"] == 3
        both = tasks.select([1, 0]) + tasks.select([2, 3, 4]) + [tasks[0]]
        assert sum(map(len, both.bad)) == count


def test_a_running_trial_cannot_count_as_bad():
    table = pruned_table()
    with pytest.raises(ValueError, match="count_as_bad must list"):
        read(table, count_as_bad=["running"])
