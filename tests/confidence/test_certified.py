import math
import warnings

import cvxpy as cp
import numpy as np
import pytest
import torch
from botorch.models import SingleTaskGP
from gpytorch.means import ZeroMean
from torch.testing import assert_close

from botorch_metakel import (
    AnalyticMixtureConfidence,
    AssumptionWarning,
    Confidence,
    DualMixtureConfidence,
    LegendreFeatures,
    MetaGP,
    MetaKeLConfidence,
    MetaLearnedAdditiveKernel,
    MetaUCB,
    meta_learn,
)
from botorch_metakel.gp.regression import Regression
from tests.confidence.samples import GRID
from tests.families import BOX, legendre_function, legendre_tasks, sample, uniform

BOUNDS = [MetaKeLConfidence, AnalyticMixtureConfidence, DualMixtureConfidence]


def fixed_model(kernel, X, Y, ridge):
    options = {"covar_module": kernel, "mean_module": ZeroMean(), "outcome_transform": None}
    return SingleTaskGP(X, Y, torch.full_like(Y, ridge), **options)


@pytest.fixture(scope="module")
def runs():
    """For each bound, the worst error over half the width, in 40 searches with a learned B."""
    worst = {bound: [] for bound in BOUNDS}
    for seed in range(40):
        rng = np.random.default_rng(1000 + seed)
        history = legendre_tasks(40, 20, seed=seed)
        prior = meta_learn(
            history, features=LegendreFeatures(BOX, 8), mode="certified", noise_std=0.05
        )
        f, features = legendre_function(rng)(GRID), prior.kernel().root(GRID)
        for bound in BOUNDS:
            confidence = prior.confidence(bound=bound)
            state = Regression(features[:0], f[:0])
            ratios = []
            for _ in range(15):
                lower, upper = confidence.band(state)(features)
                ratios.append(
                    ((2 * f - lower - upper).abs() / (upper - lower).clamp_min(1e-9)).max()
                )
                pick = upper.argmax()[None]
                state = state.update(features[pick], f[pick] + 0.05 * rng.normal())
            worst[bound].append(max(ratios))
    return {bound: torch.tensor(ratios) for bound, ratios in worst.items()}


def test_a_norm_bound_is_checked_wherever_it_is_given(certified):
    X, Y = sample(certified, 0)
    with pytest.warns(AssumptionWarning, match="norm_bound is 1, but"):
        certified.confidence(norm_bound=1).interval(MetaGP(X, Y, certified), BOX)


@pytest.mark.parametrize("ridge", [1e-3, 2.0])
@pytest.mark.parametrize("size", [1.0, 4.0])
def test_multipliers_equal_their_formulas(certified, ridge, size):
    X, Y = sample(certified, 9)
    kernel = MetaLearnedAdditiveKernel(certified.features, size * certified.eta)
    model, K = fixed_model(kernel, X, Y, ridge), kernel(X).to_dense()
    posterior = model.posterior(GRID)
    mean, std = posterior.mean[:, 0], posterior.variance[:, 0].sqrt()
    information = 3 * math.log(1 + size * 9 / ridge) + 2 + 2 * math.log(10)
    log_det = torch.logdet(torch.eye(9) + K / ridge).item()
    for bound, nu in [
        (
            MetaKeLConfidence(5, 0.05, 0.1, 0.2),
            6 + 0.05 / math.sqrt(min(ridge, 1)) * math.sqrt(information),
        ),
        (
            AnalyticMixtureConfidence(5, 0.05, 0.1),
            math.sqrt(25 + 0.05**2 / ridge * (log_det + 2 * math.log(10))),
        ),
    ]:
        assert_close(bound.interval(model, GRID), (mean - nu * std, mean + nu * std))


@pytest.mark.parametrize("t", [0, 1, 2, 15])
def test_dual_bound_solves_its_cone_program(certified, t):
    (X, Y), kernel, ridge = sample(certified, t), certified.kernel(), 1e-3
    Phi, y, w = kernel.root(X).numpy(), Y[:, 0].numpy(), cp.Variable(3)
    A = np.eye(t) + Phi @ Phi.T / ridge
    radius = y @ np.linalg.solve(A, y) + 0.05**2 * (np.linalg.slogdet(A)[1] + 2 * np.log(10))
    limits = [cp.norm(w) <= 4] + ([cp.sum_squares(y - Phi @ w) <= radius] if t else [])
    lower, upper = DualMixtureConfidence(4, 0.05, ridge=ridge).interval(
        MetaGP(X, Y, certified), GRID[::10]
    )
    for i, phi in enumerate(kernel.root(GRID[::10]).numpy()):
        low, high = (
            cp.Problem(sense(phi @ w), limits).solve() for sense in (cp.Minimize, cp.Maximize)
        )
        assert -1e-6 <= upper[i] - high <= 2e-3 * (high - low)
        assert -1e-6 <= low - lower[i] <= 2e-3 * (high - low)


@pytest.mark.parametrize("bound", BOUNDS)
def test_an_interval_keeps_the_batch_shape(certified, bound):
    model, confidence = MetaGP(*sample(certified, 2), certified), certified.confidence(bound=bound)
    X = uniform(BOX, 3, 2).requires_grad_()
    assert confidence.interval(model, X)[0].shape == (3, 2)


@pytest.mark.parametrize("bound", BOUNDS)
def test_a_band_has_the_right_gradient(certified, bound):
    model, confidence = MetaGP(*sample(certified, 2), certified), certified.confidence(bound=bound)
    X = uniform(BOX, 3, 2).requires_grad_()
    assert torch.autograd.gradcheck(MetaUCB(model, confidence), X[:, :1])


def test_the_default_is_the_tightest(certified):
    model = MetaGP(*sample(certified, 8), certified)
    widths = [torch.sub(*certified.confidence(bound=b).interval(model, GRID)[::-1]) for b in BOUNDS]
    assert (widths[2] < widths[1]).all() and (widths[1] < widths[0]).all()
    assert isinstance(certified.confidence(), DualMixtureConfidence)


@pytest.mark.parametrize("bound", BOUNDS)
def test_coverage_holds_and_fails_when_the_width_is_cut(runs, bound):
    assert (runs[bound] <= 1).double().mean() >= 0.9
    assert (runs[bound] <= 0.3).double().mean() < 0.9


@pytest.mark.parametrize("bound", BOUNDS)
def test_contradiction_warns_and_stays_finite(certified, bound):
    (X, Y), confidence = sample(certified, 12), certified.confidence(bound=bound)
    assert not confidence.contradicted(MetaGP(X, Y, certified))
    model = MetaGP(X, Y + 5, certified)
    with pytest.warns(AssumptionWarning, match="12 observations contradict"):
        lower, upper = confidence.interval(model, GRID)
    assert confidence.contradicted(model)
    assert (lower <= upper).all() and (upper - lower).max() < 100


def test_models_that_void_a_bound_warn(certified):
    X, Y = sample(certified, 4)
    rescaled = MetaLearnedAdditiveKernel(certified.features, 9 * certified.eta)
    for model, message in [
        (fixed_model(rescaled, X, Y, 0.01), "weights are not those"),
        (MetaGP(X, Y, certified, torch.ones_like(Y)), "train_Yvar reaches 1"),
    ]:
        with pytest.warns(AssumptionWarning, match=message):
            certified.confidence().interval(model, GRID)


def test_a_fitted_offset_voids_a_bound(adaptive):
    with pytest.warns(AssumptionWarning, match="an offset and a scale"):
        MetaUCB(MetaGP(*sample(adaptive, 3), adaptive), MetaKeLConfidence(100, 1))


def test_a_model_without_the_kernel_is_refused(certified):
    X, Y = sample(certified, 4)
    with pytest.raises(TypeError, match="ScaledConfidence"):
        certified.confidence().interval(SingleTaskGP(X / 6, Y), GRID)


def test_a_certified_prior_states_its_guarantee(certified):
    assert "every x" in certified.guarantee and "25 held-out tasks" in certified.guarantee
    assert certified.guarantee.startswith("With probability at least 0.9,")


def test_an_adaptive_prior_states_that_it_has_none(adaptive):
    assert adaptive.guarantee.startswith("No guarantee") and "covered" in adaptive.guarantee


def test_a_users_bound_needs_one_method(certified):
    class Fixed(Confidence):
        def interval(self, model, X):
            return -X[..., 0], X[..., 0] ** 2

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(
            MetaUCB(MetaGP(*sample(certified, 3), certified), Fixed())(GRID[:, None]),
            GRID[:, 0] ** 2,
        )


@pytest.mark.parametrize(
    "options",
    [{"delta": 0}, {"delta": 1}, {"norm_bound": -1}, {"noise_std": math.nan}, {"epsilon": -1}],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MetaKeLConfidence(**{"norm_bound": 1, "noise_std": 1, **options})
