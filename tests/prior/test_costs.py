import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import truncnorm

from botorch_metakel import MetaPrior, Space, certify_stopping, meta_learn, predict, read_tasks
from botorch_metakel.datasets import load_tasks
from botorch_metakel.prior.costs import LogCost
from tests.priced import SPACE, history, log_error, rows_of, run, table

ROWS = rows_of(20, seed=50)


def costs(prior, results=None, rows=ROWS):
    return predict(prior, results, rows)["predicted seconds"]


def test_costs_are_predicted_before_any_result(priced):
    assert log_error(costs(priced), run(ROWS).seconds) < 0.25


def test_a_slower_machine_is_followed(priced):
    results = run(rows_of(4, seed=9), speed=0.1)
    assert log_error(costs(priced, results), run(ROWS, speed=0.1).seconds) < 0.25


def test_results_may_lack_their_cost(priced):
    results = run(rows_of(4, seed=9))
    for lacking in (results.drop(columns="seconds"), results.assign(seconds=np.nan)):
        assert costs(priced, lacking).tolist() == costs(priced).tolist()


def test_a_run_that_was_pruned_early_makes_nothing_cheaper(priced):
    results = run(rows_of(4, seed=9)).assign(y="pruned", seconds=0.01)
    assert costs(priced, results).tolist() == costs(priced).tolist()


def test_a_run_that_timed_out_is_at_least_that_dear(priced):
    results = pd.DataFrame({"x": [0.5], "size": [0.5], "y": ["failed"], "seconds": [300.0]})
    assert costs(priced, results, results[["x", "size"]]).item() > 200


def test_pruned_past_runs_make_nothing_cheaper():
    rows = table().astype({"y": object})
    stopped = rows.index % 2 == 0
    rows.loc[stopped, "y"] = "pruned"
    rows.loc[stopped, "seconds"] /= 10
    assert log_error(costs(meta_learn(history(rows))), run(ROWS).seconds) < 0.3


def test_past_runs_that_timed_out_show_a_dear_region():
    rows = table().astype({"y": object})
    rows.loc[rows.x > 0.75, ["y", "seconds"]] = ["failed", 1000.0]
    assert costs(meta_learn(history(rows)), None, ROWS.assign(x=0.95)).min() > 300


def test_the_mean_above_a_bound_is_that_of_a_truncated_normal():
    bounds = torch.tensor([-3.0, 1.0, 4.0, 60.0], dtype=torch.float64)
    found = LogCost(torch.ones(4).double(), torch.full((4,), 2.0).double()).mean_above(bounds)
    expected = truncnorm.mean((bounds.numpy() - 1) / 2, np.inf, loc=1, scale=2)
    np.testing.assert_allclose(found, expected)


def test_a_cost_of_zero_is_half_of_the_least_other():
    tasks = read_tasks(pd.DataFrame({"x": [1, 5, 3], "y": [1, 2, 3], "t": [0, 4, 9]}), cost="t")
    assert tasks.trials(0).paid.costs.tolist() == [2, 4, 9]
    assert "zero" in repr(tasks)


@pytest.mark.parametrize("cell", [-1, "soon", np.inf])
def test_a_bad_cost_is_named_by_its_row(cell):
    rows = table().astype({"seconds": object})
    rows.loc[7, "seconds"] = cell
    with pytest.raises(ValueError, match="row 7, column 'seconds'.*at least zero"):
        history(rows)


def test_a_missing_cost_loses_no_result():
    rows = table()
    rows.loc[:29, "seconds"] = np.nan
    tasks = history(rows)
    assert [len(Y) for _, Y in tasks] == [25] * 6
    assert [len(own.paid) for own in tasks.all_trials()] == [0, 20, 25, 25, 25, 25]
    assert log_error(costs(meta_learn(tasks)), run(ROWS).seconds) < 0.3


@pytest.mark.parametrize("kind", ["timedelta64[ns]", str])
def test_a_span_of_time_is_read_in_seconds(kind):
    spans = pd.Series(pd.to_timedelta([1.5, 3600, 90000], unit="s")).astype(kind)
    tasks = read_tasks(pd.DataFrame({"x": [1, 5, 3], "y": [1, 2, 3], "t": spans}), cost="t")
    assert tasks.trials(0).paid.costs.tolist() == [1.5, 3600, 90000]


def test_costs_are_saved_in_the_priors_file(priced, tmp_path):
    priced.save(tmp_path / "prior.json")
    assert costs(MetaPrior.load(tmp_path / "prior.json")).tolist() == costs(priced).tolist()


def test_a_damaged_cost_is_refused(priced):
    document = json.loads(priced.to_json())
    document["costs"]["scatter"] = -1
    with pytest.raises(ValueError, match="damaged"):
        MetaPrior.from_json(json.dumps(document))


def test_costs_are_carried_to_another_space(priced):
    space = Space.from_dicts(
        [SPACE["size"].to_dict(), {"name": "z", "type": "int", "bounds": [1, 4]}]
    )
    assert log_error(costs(priced.over(space), None, ROWS.assign(z=2)), run(ROWS).seconds) < 0.3


def test_the_summary_says_what_the_cost_depends_on(priced):
    assert "It depends on size (100%)" in priced.summary()


def test_a_stop_is_not_certified_for_a_search_with_costs():
    with pytest.raises(ValueError, match="blind to costs"):
        certify_stopping(history(), tolerance=0.1, delta=0.5)


def test_the_lightgbm_history_has_costs_and_descriptors():
    tasks = load_tasks("lightgbm")
    assert len(tasks) >= 30
    assert not tasks.maximize
    assert [len(own.paid) for own in tasks.all_trials()] == [len(Y) for _, Y in tasks]
    assert not load_tasks("lightgbm", costs=False).costs
    assert list(tasks.descriptors["task"]) == ["rows", "columns"]
