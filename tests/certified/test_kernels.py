"""Certified bands under base kernels that have no finite dimension."""

import math

import pytest
import torch
from botorch.models import SingleTaskGP
from gpytorch.kernels import LinearKernel
from gpytorch.means import ZeroMean
from torch.testing import assert_close

from botorch_metakel import (
    AnalyticMixtureConfidence,
    AssumptionWarning,
    DualMixtureConfidence,
    MetaGP,
    MetaKeLConfidence,
    MetaPrior,
    MetaUCB,
    meta_learn,
)
from botorch_metakel.bandits import Bandit
from tests.families import uniform
from tests.kernels import CUBE, NOISE, TRUE, base_kernels, draw, gram, kernel_tasks

B = 12.0
STATED = {"mode": "certified", "bounds": CUBE, "noise_std": NOISE, "norm_bound": B}


@pytest.fixture(scope="module")
def prior():
    return meta_learn(kernel_tasks(), features=base_kernels(), **STATED)


def test_the_true_kernels_have_the_weight_and_the_band_is_guaranteed(prior):
    assert prior.eta[TRUE].sum() > 0.9 * prior.eta.sum()
    assert prior.guarantee.startswith("With probability at least 0.9")


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("t", [1, 12])
def test_the_analytic_band_is_the_dense_formula(prior, t, stock):
    (X, _, Y), test, ridge = draw(t), uniform(CUBE, 6), 0.01
    X[-1] = X[0]
    Y[-1] = Y[0]
    model = MetaGP(X, Y, prior)
    if stock:
        options = {"mean_module": ZeroMean(), "outcome_transform": None}
        model = SingleTaskGP(X, Y, covar_module=prior.kernel(), **options)
    K = gram(base_kernels(), prior.eta, torch.cat([X, test]))
    inverse = torch.linalg.inv(K[:t, :t] + ridge * torch.eye(t).double())
    mean = (K[t:, :t] @ inverse @ Y)[:, 0]
    std = (K[t:, t:] - K[t:, :t] @ inverse @ K[:t, t:]).diagonal().sqrt()
    log_det = (torch.eye(t) + K[:t, :t] / ridge).logdet()
    nu = (B**2 + NOISE**2 / ridge * (log_det + 2 * math.log(10))).sqrt()
    band = AnalyticMixtureConfidence(B, NOISE, 0.1, ridge=ridge)
    assert_close(band.interval(model, test), (mean - nu * std, mean + nu * std), atol=1e-5, rtol=0)


def test_the_band_covers_functions_of_the_stated_norm_at_every_step_of_a_search(prior):
    grid = uniform(CUBE, 60)
    K = gram(base_kernels(), prior.eta, grid)
    norm, delta, runs = 2.0, 0.2, 40
    # Each function lies along one section, where the band is tightest, and has exactly that norm.
    functions = norm * (K / K.diagonal().sqrt()[:, None])[:runs]
    X, Y = grid[:0].expand(runs, -1, -1), grid.new_zeros(runs, 0, 1)
    missed = torch.zeros(runs, dtype=torch.bool)
    halved = missed.clone()
    for _ in range(15):
        lower, upper = DualMixtureConfidence(norm, NOISE, delta).interval(MetaGP(X, Y, prior), grid)
        error, width = (functions - (lower + upper) / 2).abs(), (upper - lower) / 2
        missed |= (error > width + 1e-9).any(-1)
        halved |= (error > width / 2).any(-1)
        picks = upper.argmax(-1)
        results = functions[range(runs), picks] + NOISE * torch.randn(runs)
        X, Y = torch.cat([X, grid[picks, None]], 1), torch.cat([Y, results[:, None, None]], 1)
    assert missed.double().mean() <= delta < halved.double().mean()


def test_the_posterior_is_the_dense_one_and_a_search_has_gradients(prior):
    (X, _, Y), test = draw(9), uniform(CUBE, 4).requires_grad_()
    K = prior.amplitude * gram(base_kernels(), prior.eta, torch.cat([X, test]))
    weights = torch.linalg.solve(K[:9, :9] + NOISE**2 * torch.eye(9).double(), Y)
    model = MetaGP(X, Y, prior)
    assert_close(model.posterior(test).mean, K[9:, :9] @ weights)
    (slopes,) = torch.autograd.grad(MetaUCB(model)(test[:, None]).sum(), test)
    assert slopes.isfinite().all() and slopes.any()


@pytest.mark.parametrize("missing", ["noise_std", "norm_bound"])
def test_the_norm_and_the_noise_must_be_stated(missing):
    with pytest.raises(ValueError, match="needs norm_bound= and noise_std="):
        meta_learn(kernel_tasks(4), features=base_kernels(), **STATED | {missing: None})


def test_a_history_that_contradicts_them_voids_the_guarantee():
    tasks = kernel_tasks(6)
    with pytest.warns(AssumptionWarning, match="past tasks have norms"):
        small = meta_learn(tasks, features=base_kernels(), **STATED | {"norm_bound": 0.5})
    with pytest.warns(AssumptionWarning, match="Add other base kernels"):
        narrow = meta_learn(tasks, features=[LinearKernel()], **STATED)
    assert small.guarantee.startswith("No guarantee") and narrow.guarantee.startswith(
        "No guarantee"
    )


def test_what_needs_a_finite_dimension_says_so():
    prior = MetaPrior.from_weights(base_kernels()[:2], [0.5, 0.5], NOISE, B, bounds=CUBE)
    X, _, Y = draw(3)
    with pytest.raises(TypeError, match="DualMixtureConfidence"):
        MetaKeLConfidence(B, NOISE).interval(MetaGP(X, Y, prior), X)
    with pytest.raises(ValueError, match="finite dimension"):
        Bandit(prior, X)
