import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import Space, Tasks, meta_learn, read_tasks
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.notes import collected
from botorch_metakel.prior.importance import importance
from tests.families import unit_box


def learned(function, count=12, points=30):
    X = torch.rand(count, points, 3).double()
    return meta_learn([(x, function(x, s)) for s, x in enumerate(X)], bounds=unit_box(3))


def test_shares_are_those_of_the_variance():
    prior = learned(lambda x, s: 2 * x[:, 0] + x[:, 1])
    assert importance(prior).shares == pytest.approx({"x0": 0.8, "x1": 0.2}, abs=0.05)


def test_a_parameter_on_which_tasks_differ_matters():
    prior = learned(lambda x, s: x[:, 0] + (-1) ** s * x[:, 1])
    assert importance(prior).shares == pytest.approx({"x0": 0.5, "x1": 0.5}, abs=0.15)


def test_tasks_that_share_no_mean_have_no_best_settings():
    assert "Best known" not in learned(lambda x, s: (-1) ** s * x[:, 1]).summary()


def test_nothing_matters_in_noise():
    with collected() as caught:
        priors = [learned(lambda x, s: torch.randn(len(x)), 6, 15) for _ in range(10)]
    assert all(issubclass(warning.category, MetaKeLWarning) for warning in caught)
    assert np.mean(["What matters" in prior.summary() for prior in priors]) <= 0.1


def test_the_best_known_settings_obey_the_rules():
    space = Space.from_dicts(
        [{"name": "x", "type": "float", "bounds": [0, 1]}, {"rule": "x <= 0.5"}]
    )
    X = torch.linspace(0, 1, 11).double()[:, None]
    assert meta_learn(Tasks([(X, X), (X, 2 * X)], space=space)).settings["best"] == {"x": 0.5}


def test_a_parameters_name_changes_no_share():
    sand, water = np.random.default_rng(0).random((2, 90))
    y = np.sin(4 * sand) + 0.2 * water
    shares = []
    for name in ("sand", "sand (fine)"):
        table = pd.DataFrame({name: sand, "water": water, "y": y, "task": np.arange(90) % 3})
        prior = meta_learn(read_tasks(table, parameters=[name, "water"]))
        shares.append(prior.shares["mean"])
    assert shares[1] == pytest.approx(shares[0])
