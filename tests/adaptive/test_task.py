import warnings

import pandas as pd
import pytest
import torch

from botorch_metakel import MetaGP, meta_learn, suggest
from botorch_metakel.adaptive.task import pure_error
from botorch_metakel.search.table_searches import play, with_history
from tests.families import MIXED, bowl, mixed_rows, score, uniform

X = torch.tensor([0.0, 0.0, 1.0, 2.0, 2.0, 2.0]).double()[:, None]
Y = torch.tensor([1.0, 3.0, 50.0, 5.0, 6.0, 7.0]).double()


def test_searches_of_related_tasks_raise_no_alarm(mixed):
    rows = mixed_rows(200, seed=3)
    X = MIXED.encode(rows)
    for shift in (-0.3, 0.0, 0.3):
        y = torch.tensor(score(rows, shift)) + 0.05 * torch.randn(200)
        play(with_history(mixed, X), y, budget=20, q=5)  # any warning is an error here


def test_a_reversed_task_is_named_and_still_searched(mixed):
    rows = mixed_rows(200, seed=3)
    X = MIXED.encode(rows)
    y = torch.tensor(score(rows, 0.3)) + 0.05 * torch.randn(200)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tried = play(with_history(mixed, X), -y, budget=30, q=5)
    assert any("direction may be wrong" in str(warning.message) for warning in caught)
    assert (-y[tried]).max() > (-y).quantile(0.97)


def test_meta_gp_closes_in_on_an_optimum_among_idle_parameters():
    def peak(X, top):
        return -(X[:, :2] - top).square().sum(-1).sqrt().mul(3).tanh().square()

    past = torch.rand(40, 12).double()
    prior = meta_learn([(past, peak(past, 0.35))], bounds=[[0] * 12, [1] * 12])
    done = None
    for _ in range(25):
        row = suggest(prior, done)
        done = pd.concat([done, row.assign(y=peak(torch.tensor(row.to_numpy()), 0.4).item())])
    assert done["y"].max() > -0.005


def test_it_is_the_pooled_variance():
    assert pure_error(X, Y, None).item() == pytest.approx((2 + 2) / 3)


def test_declared_noise_is_taken_off():
    assert pure_error(X, Y, torch.full_like(Y, 0.1)).item() == pytest.approx(4 / 3 - 0.1)


def test_replicates_that_agree_within_their_errors_add_nothing():
    assert pure_error(X, Y, torch.full_like(Y, 0.9)).item() == 0


@pytest.mark.parametrize("declared", [None, 1e-6])
def test_replicates_that_disagree_widen_a_models_noise(adaptive, declared):
    points = uniform(adaptive.bounds, 2).repeat(2, 1)
    results = bowl(points) + points.new_tensor([[0.2], [0.2], [-0.2], [-0.2]])
    variances = declared and torch.full_like(results, declared)
    assert MetaGP(points, results, adaptive, variances).task.noise().item() > 0.07
