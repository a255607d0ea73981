import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.stats import t as student

from botorch_metakel import MetaGP, meta_learn, predict, suggest
from botorch_metakel.adaptive.units import Contrasts, fit_units, learn_units
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.scale import OutcomeScale
from tests.families import unit_box

GRID = pd.DataFrame({"x0": np.linspace(0, 1, 21)})
CLOSE = [13, 15]  # two rows around the top, whose results are nearly equal


def shape(x):
    return 80 - 150 * (x - 0.7) ** 2


def learned(factors):
    generator = torch.Generator().manual_seed(0)
    X = torch.rand(len(factors), 30, 1, generator=generator).double()
    Y = shape(X) * (1 + 0.02 * torch.randn(X.shape, generator=generator))
    tasks = [(x, factor * y) for x, y, factor in zip(X, Y, factors, strict=True)]
    return meta_learn(tasks, bounds=unit_box(1))


@pytest.fixture(scope="module")
def yields():
    return learned([1, 0.97, 1.03, 0.99, 1.02, 1])


@pytest.fixture(scope="module")
def losses():
    return learned([1e-3, 0.1, 1, 30, 0.01, 1e3, 5, 0.3])


def error(prior, rows, change=lambda y: y):
    truth = change(shape(GRID.x0))
    found = predict(prior, GRID.assign(y=truth).iloc[rows], GRID).prediction
    return (found - truth).abs().max() / np.ptp(truth)


def test_the_variation_of_simulated_tasks_is_recovered():
    mean = torch.randn(400, 40).double()
    offsets = 7 + 3 * torch.randn(400, 1)
    scales = 2 * (0.5 * torch.randn(400, 1)).exp()
    y = offsets + scales * (mean + 0.3 * torch.randn_like(mean))
    covariance = 0.09 * torch.eye(40).double().expand(400, -1, -1)
    found = learn_units(y, mean, covariance, torch.ones_like(y, dtype=torch.bool))
    assert list(found.units.values()) == pytest.approx([7, 3, 2, 0.5, 0, 0], rel=0.1)


def test_a_searched_tasks_units_are_not_those_of_its_own_results():
    mean = 1.5 + 0.3 * torch.randn(50, 40).double()
    y = 7 + 2 * (mean + 0.03 * torch.randn_like(mean))
    covariance = 0.03**2 * torch.eye(40).double().expand(50, -1, -1)
    found = learn_units(y, mean, covariance, torch.ones_like(y, dtype=torch.bool))
    assert (found.offset, found.scale) == pytest.approx((7, 2), rel=0.03)


def test_the_scale_is_the_mode_of_its_posterior():
    results = Contrasts(*torch.tensor([9.0, 2.0, 3.0, 0.7, 0.4, 0.2]).double())

    def loss(log_u):
        u = np.exp(log_u)
        offset = student.logpdf(0.7 - 0.4 / u, 4, scale=(0.25 + 0.2 / u**2) ** 0.5)
        return 4.5 * u**2 - 2 * u - 3 * log_u - student.logpdf(log_u, 4, scale=0.3) - offset

    found = fit_units(
        results, torch.tensor(1.0).double(), OutcomeScale(offset_std=0.5, scale_std=0.3)
    )
    assert found.inverse_scale.log() == pytest.approx(minimize_scalar(loss).x, abs=1e-3)


def test_the_history_says_how_much_scales_vary(yields, losses):
    assert yields.inference.raw.scale_std < 0.2 < 2 < losses.inference.raw.scale_std


def test_two_close_results_do_not_spoil_the_predictions(yields):
    assert error(yields, CLOSE) < 0.06


def test_two_close_results_do_not_spoil_a_metagp(yields):
    X = torch.tensor(GRID.to_numpy())
    mean = MetaGP(X[CLOSE], shape(X[CLOSE]), yields).posterior(X).mean
    assert (mean - shape(X)).abs().max() < 5


def test_one_result_gives_the_scale_where_tasks_differ_by_a_factor(losses):
    assert error(losses, [10], lambda y: 200 * y) < 0.15


@pytest.mark.parametrize("change", [lambda y: y / 100, lambda y: 1e4 * y, lambda y: y - 5000])
def test_a_task_in_other_units_is_followed_with_a_warning(yields, change):
    with pytest.warns(MetaKeLWarning, match="in other units"):
        assert error(yields, [2, 7, 11, 15, 19], change) < 0.15


def test_the_search_is_the_same_in_any_units(yields):
    results = GRID.assign(y=shape(GRID.x0 + 0.1)).iloc[[3, 10, 18]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MetaKeLWarning)
        picks = [suggest(yields, results.assign(y=s * results.y), 4, GRID).index for s in (1, 1e-4)]
    assert picks[0].equals(picks[1])
