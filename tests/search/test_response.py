import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import meta_learn, predict, suggest
from botorch_metakel.errors import MetaKeLWarning
from tests.families import MIXED, mixed_rows, mixed_table, read
from tests.search.samples import results


def peak(X, top):
    return 80 * torch.exp(-(((X - top) / 0.2) ** 2))


@pytest.mark.filterwarnings("ignore:.*as if they were in other units")
def test_nearly_equal_results_do_not_blow_predictions_up(mixed):
    done = suggest(mixed, q=3).assign(y=[67.4, 66.6, 67.39])
    assert predict(mixed, done, mixed_rows(100))["prediction"].between(-1e4, 1e3).all()


def test_predictions_are_in_the_users_units_despite_a_diverged_run(mixed):
    done, rows = results(15), results(100, 9)
    done.loc[done["y"].idxmin(), "y"] = -1.3712e6
    with pytest.warns(MetaKeLWarning, match="-1.3712e.06 in row"):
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
