import math

import pandas as pd
import pytest

from botorch_metakel import MetaPrior, meta_learn, predict, read_tasks
from botorch_metakel.notes import collected
from botorch_metakel.space.meanings import possible_ranges
from tests.families import TRADE


def history(name, sign=1, top=0.99):
    rows = TRADE.decode(TRADE.sample(45))
    values = top * (1 - 2 * (rows.x - 0.6) ** 2 - rows.z**2 + rows.index % 3 / 9).clip(0.01, 1)
    return rows.assign(**{name: sign * values, "task": rows.index % 3})


@pytest.mark.parametrize(
    "name",
    [
        "val_loss",
        "MSELoss",
        "L1Loss",
        "top1_error",
        "mse2",
        "test-rmse-mean",
        "Error rate (%)",
        "WER",
    ],
)
def test_a_loss_is_minimised(name):
    assert not read_tasks(history(name), objective=name).maximize
    assert not MetaPrior.from_space(TRADE, name).maximize


@pytest.mark.parametrize(
    "name", ["y", "Yield (%)", "strength", "neg_log_loss", "glossiness", "space-time yield"]
)
def test_other_outcomes_are_maximised(name):
    assert read_tasks(history(name), objective=name).maximize


DOUBTFUL = ["latency_ms", "Cost (USD)", "weight loss", "valloss", "metric (RMSE)", "1-error"]


@pytest.mark.parametrize(("name", "sign"), [*((name, 1) for name in DOUBTFUL), ("loss", -1)])
def test_a_name_that_leaves_a_doubt_needs_a_direction(name, sign):
    with pytest.raises(ValueError, match="maximize=True or maximize=False"):
        read_tasks(history(name, sign), objective=name)
    assert read_tasks(history(name, sign), objective=name, maximize=True).maximize


@pytest.mark.parametrize(("name", "is_known"), [("objective", False), ("auc", True)])
def test_a_name_that_says_nothing_gives_no_direction(name, is_known):
    assert read_tasks(history(name), objective=name).has_direction == is_known


@pytest.mark.parametrize("name", ["AUC (ng h/mL)", "acc (m/s2)", "log yield", "accuracy gain"])
def test_another_quantity_has_no_ceiling(name):
    assert all(high == math.inf for _, high in possible_ranges(name))


def extremes(name, top, results=None):
    prior = meta_learn(read_tasks(history(name, top=top), objective=name, space=TRADE))
    with collected():
        found = predict(prior, results, TRADE.decode(TRADE.sample(50, seed=3)), delta=0.01)
    return found["lower"].min(), found["upper"].max()


@pytest.mark.parametrize(
    ("name", "top", "ceiling"),
    [("val_auc", 0.99, 1), ("F1Score", 0.99, 1), ("accuracy", 99, 100), ("Yield (%)", 99, 100)],
)
def test_a_share_is_predicted_within_its_whole(name, top, ceiling):
    assert extremes(name, top) == (0, ceiling)


def test_a_yield_that_is_no_percentage_has_only_a_floor():
    low, high = extremes("yield", 99)
    assert low == 0 and high > 100


def test_results_overrule_a_name():
    results = pd.DataFrame({"x": [0.5, 0.7], "z": [0.1, 0.2], "auc": [410.5, 377.2]})
    assert extremes("auc", 0.99, results)[1] > 410
