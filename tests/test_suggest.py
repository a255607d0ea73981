import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from botorch_metakel import Space, backtest, meta_learn, predict, suggest
from botorch_metakel.datasets import load_table, load_tasks
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.search.table_searches import random_search, regrets
from tests.families import MIXED, bowl, mixed_rows, mixed_table, read, score

# These tasks are in other units than their history, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*as if they were in other units")


def results(count, seed=1):
    rows = mixed_rows(count, seed)
    return rows.assign(y=50 + 10 * score(rows))


def test_the_first_suggestion_uses_the_history_and_a_few_more_find_the_top(mixed):
    state, done = torch.get_rng_state(), None
    for step in range(6):
        row = suggest(mixed, done)
        assert step or score(row) > -0.2
        done = pd.concat([done, row.assign(y=score(row, 0.5))], ignore_index=True)
    assert done["y"].max() > np.quantile(score(mixed_rows(2000), 0.5), 0.98)
    assert torch.equal(state, torch.get_rng_state())


def test_a_search_of_a_box_does_not_stall_on_the_historys_top(adaptive):
    done = None
    for _ in range(10):
        row = suggest(adaptive, done)
        done = pd.concat([done, row.assign(y=bowl(torch.tensor(row.to_numpy()), (0.9, 20)).item())])
    assert done["y"].iloc[0] < -0.05 and done["y"].max() > -0.01


def test_nearly_equal_results_do_not_blow_predictions_up(mixed):
    done = suggest(mixed, q=3).assign(y=[67.4, 66.6, 67.39])
    assert predict(mixed, done, mixed_rows(100))["prediction"].between(-1e4, 1e3).all()


def test_batches_are_valid_distinct_and_reproducible(mixed):
    batch = suggest(mixed, results(4), q=4, seed=3)
    assert_frame_equal(batch, MIXED.decode(MIXED.encode(batch)))
    assert_frame_equal(batch, suggest(mixed, results(4), q=4, seed=3))
    assert torch.pdist(MIXED.to_unit(MIXED.encode(batch))).min() > 0.01


@pytest.mark.parametrize(
    "mark", [{"y": np.nan}, {"y": "failed"}, {"y": -np.inf}, {"y": 1e9, "status": "FAILED"}]
)
def test_pending_and_failed_runs_are_avoided(mixed, mark):
    first = suggest(mixed, results(4))
    second = suggest(mixed, pd.concat([results(4), first.assign(**mark)]))
    assert torch.dist(*(MIXED.to_unit(MIXED.encode(row)) for row in (first, second))) > 0.01


@pytest.mark.parametrize("word", [None, "failed", "lost"])
def test_a_row_without_a_result_moves_no_prediction(mixed, word):
    row = suggest(mixed, results(4))
    more = pd.concat([results(4), row.assign(y=word)])
    assert_frame_equal(predict(mixed, more, row), predict(mixed, results(4), row))


def test_candidates_keep_their_index_and_columns_and_their_density_is_ignored(mixed):
    candidates = mixed_rows(60, 5).assign(note="mine").set_axis([f"row {i}" for i in range(60)])
    chosen = suggest(mixed, results(3), q=3, candidates=candidates)
    assert_frame_equal(chosen, candidates.loc[chosen.index])
    crowded = pd.concat([candidates, *[candidates.iloc[:5]] * 30])
    assert_frame_equal(chosen, suggest(mixed, results(3), q=3, candidates=crowded))


def test_minimising_equals_maximising_the_negative(mixed):
    table = mixed_table(8)
    lower = meta_learn(read(table.assign(y=-table["y"]), space=MIXED, maximize=False))
    done, rows = results(6), mixed_rows(200, 7)
    negated = done.assign(y=-done["y"])
    assert_frame_equal(suggest(lower, negated, 3, rows), suggest(mixed, done, 3, rows))
    np.testing.assert_allclose(
        -predict(lower, negated, rows)["lower"], predict(mixed, done, rows)["upper"], rtol=1e-4
    )


def test_predictions_are_in_the_users_units_despite_a_diverged_run(mixed):
    done, rows = results(15), results(100, 9)
    done.loc[done["y"].idxmin(), "y"] = -1e6
    with pytest.warns(MetaKeLWarning, match="-1e.06 in row"):
        found = predict(mixed, done, rows)
    good = rows["y"] > rows["y"].median()
    assert (found["prediction"] - rows["y"])[good].abs().median() < 4
    assert rows["y"].between(found["lower"], found["upper"]).mean() > 0.7  # of one task, at 90%


@pytest.mark.parametrize("declared", [True, False])
def test_what_the_history_never_saw_is_unexplored_not_bad(declared):
    table = mixed_table(8).query("kernel != 'rbf' and depth <= 5")
    prior = meta_learn(read(table, space=MIXED if declared else None))
    done = results(20).query("kernel != 'rbf' and depth <= 5")
    rows = pd.DataFrame(
        {"kernel": ["linear", "rbf", "linear"], "C": 3.0, "degree": np.nan, "depth": [4, 4, 9]}
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = predict(prior, done, rows)
    assert declared or any("unexplored" in str(warning.message) for warning in caught)
    assert (found["upper"][1:] > found["upper"][0]).all()


def test_limits_and_exhaustion(mixed):
    with pytest.raises(ValueError, match="row 0 has 500, outside C"):
        suggest(mixed, candidates=mixed_rows(3).assign(C=500))
    with pytest.warns(MetaKeLWarning, match="unexplored"):
        suggest(mixed, results(1).assign(C=500), candidates=mixed_rows(3))
    with pytest.raises(ValueError, match="no column 'y'"):
        suggest(mixed, mixed_rows(3))
    space = Space.from_dicts([{"name": "a", "type": "categorical", "choices": list("pqr")}])
    table = pd.DataFrame({"task": np.repeat(range(9), 3), "a": list("pqr") * 9, "y": [1, 3, 2] * 9})
    prior = meta_learn(read(table, space=space))
    assert suggest(prior, q=3)["a"].tolist() == ["q", "r", "p"]
    with pytest.raises(ValueError, match="only 0 points are left"):
        suggest(prior, table.head(3))
    assert suggest(prior, table.head(3), candidates=table.head(3))["a"].item() == "q"


def test_results_may_have_fractions_but_not_several_tasks(mixed):
    between = predict(mixed, results(4).assign(depth=2.5), mixed_rows(3))
    assert between.notna().all(axis=None)
    with pytest.raises(ValueError, match="holds 2 tasks"):
        suggest(mixed, mixed_table(2))


def test_a_certified_prior_suggests_too(certified):
    done = pd.DataFrame({"x0": [2.5, 3.5, 4.5, 5.5], "y": [-0.75, -0.25, 0.25, 0.75]})
    assert suggest(certified, done)["x0"].item() > 5.8


def test_backtest_in_parallel_gives_the_same_verdict():
    tasks, options = read(mixed_table(6), space=MIXED), {"budget": 4, "max_tasks": 4}
    serial, parallel = backtest(tasks, **options), backtest(tasks, n_jobs=2, **options)
    assert_frame_equal(serial.regret, parallel.regret)
    assert serial.verdict.startswith("This history helps") and serial.trials_saved >= 2
    with pytest.raises(ValueError, match="needs two tasks"):
        backtest(tasks.select([0]))


def test_random_search_equals_the_mean_over_all_orders():
    values = np.array([0.0, 3.0, 3.0, 4.0, 9.0, 7.0])
    curves = [np.minimum.accumulate(order) for order in itertools.permutations(regrets(values))]
    np.testing.assert_allclose(
        random_search(torch.tensor(values), 6), np.mean(curves, 0), atol=1e-12
    )


@pytest.mark.parametrize("family", ["glmnet", "tree"])
def test_shipped_families(family):
    tasks = load_tasks(family)
    assert len(tasks) >= 30 and min(len(Y) for _, Y in tasks) >= 200
    assert load_table(family)["auc"].between(0, 1).all()


def peak(X, top):
    return 80 * torch.exp(-(((X - top) / 0.2) ** 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_few_good_results_do_not_blow_up_the_predictions_for_poor_settings(sign):
    X = torch.linspace(0, 1, 30).double()[:, None]
    # One diverged run in each task makes the search warp its results.
    diverged = -1e4 * (X[2] == X)
    history = [(X, sign * (peak(X, top) + diverged)) for top in (0.4, 0.45, 0.5, 0.55, 0.6)]
    prior = meta_learn(history, maximize=sign > 0)
    tried = X[[13, 14, 19]]
    done = pd.DataFrame({"x0": tried[:, 0], "y": sign * peak(tried, 0.5)[:, 0]})
    found = predict(prior, done, pd.DataFrame({"x0": [0.0, 1.0]}))
    # Both ends are at zero, and the peak is 80 high.
    assert (found.prediction.abs() < 40).all()
    assert (found.lower <= found.prediction).all() and (found.prediction <= found.upper).all()
