from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import meta_learn, predict, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.prior.limits import Limits
from botorch_metakel.search.aims import Request
from botorch_metakel.workflows.explanations import BEST_BET, explain
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.suggesting import plan
from tests.families import TRADE


def task(rows, rng):
    """The gain grows with the cost, which differs by a tenth between tasks."""
    noise = rng.normal(size=(2, len(rows)))
    gain = 60 * rows.x - 40 * (rows.z - 0.3) ** 2 + noise[0]
    return rows.assign(gain=gain, cost=(1 + 10 * rows.x) * rng.normal(1, 0.1) + 0.1 * noise[1])


def random_rows(count, rng):
    return pd.DataFrame(rng.random((count, 2)), columns=["x", "z"])


@pytest.fixture(scope="module")
def priors():
    rng = np.random.default_rng(0)
    tables = [task(random_rows(25, rng), rng) for _ in range(12)]
    goals = {"objective": ["gain", "cost"], "maximize": [True, False]}
    return meta_learn(read_tasks(tables, space=TRADE, **goals))


@pytest.fixture
def new():
    rng = np.random.default_rng(1)
    return task(random_rows(3, rng), rng), random_rows(20, rng)


def test_the_chance_at_an_end_of_an_interval_is_its_level(priors, new):
    results, rows = new
    upper = predict(priors, results, rows[:1], delta=0.2)["cost upper"].item()
    found = predict(priors, results, rows[:1], where=f"cost <= {upper}")
    assert found.chance.item() == pytest.approx(0.9, abs=1e-3)


def test_the_ends_of_a_window_are_not_independent(priors, new):
    def chance(*where):
        return predict(priors, *new, where=list(where)).chance

    window = chance("cost >= 5", "cost <= 5.5")
    assert np.allclose(window, chance("cost <= 5.5") - chance("cost <= 5"))


def test_a_limit_on_two_outcomes_agrees_with_draws(priors, new):
    results, rows = new
    found = predict(priors, results, rows[:1], delta=0.2)
    draws = []
    for name in ("gain", "cost"):
        lower, median, upper = (
            found[f"{name} {end}"].item() for end in ("lower", "prediction", "upper")
        )
        draws.append(median + (upper - lower) / 2 / 1.2816 * np.random.randn(20_000))
    margin = draws[0] - 5 * draws[1]
    bound = np.quantile(margin, 0.8)
    chance = predict(priors, results, rows[:1], where=f"gain - 5 * cost <= {bound}").chance
    assert chance.item() == pytest.approx(0.8, abs=0.02)


def test_nine_in_ten_best_bets_meet_a_limit_from_the_first_plate_on(priors):
    met = []
    for seed in range(10, 30):
        rng = np.random.default_rng(seed)
        table = task(random_rows(200, rng), rng)
        tried = []
        for _ in range(2):
            aims = {"where": "cost <= 6", "weights": {"gain": 1}}
            rows, _, campaign, pool = plan(
                TaskReader(priors), table.loc[tried], table[["x", "z"]], Request(3), 1, 0, **aims
            )
            roles = explain(campaign, torch.tensor(rows.to_numpy()), pool).role.to_numpy()
            met += list(table.cost[rows.index[roles == BEST_BET]] <= 6)
            tried += list(rows.index)
    assert len(met) > 60 and np.mean(met) >= 0.9


@pytest.mark.parametrize(
    ("where", "named"),
    [
        (["cost <= 6", "gain >= 120"], '"gain >= 120"'),
        (["cost <= 3", "gain >= 40"], '"cost <= 3" together with "gain >= 40"'),
    ],
)
def test_a_limit_that_nothing_is_likely_to_meet_is_named(priors, new, where, named):
    with pytest.warns(MetaKeLWarning, match=f"likely to meet {named}:"):
        suggest(priors, new[0], where=where, optimize="gain")


@pytest.mark.parametrize("where", ["gain <= 50", "gain >= 0"])
def test_a_limit_at_an_end_of_the_outcome_is_always_met(priors, new, where):
    limited = replace(priors[0], limits=Limits(0.0, 50.0))
    assert (predict(limited, None, new[1], where=where).chance == 1).all()
