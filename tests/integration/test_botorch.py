"""The kernel, the mean and MetaGP among BoTorch's stock parts."""

from copy import deepcopy

import pytest
import torch
from botorch.acquisition import LogExpectedImprovement, qKnowledgeGradient
from botorch.acquisition.fixed_feature import FixedFeatureAcquisitionFunction
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.cross_validation import batch_cross_validation, gen_loo_cv_folds, loo_cv
from botorch.fit import fit_gpytorch_mll
from botorch.models import (
    MixedSingleTaskGP,
    ModelListGP,
    MultiTaskGP,
    SingleTaskGP,
    SingleTaskVariationalGP,
)
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.optim.initializers import sample_points_around_best
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths
from botorch.utils.transforms import normalize
from gpytorch.kernels import ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood, SumMarginalLogLikelihood, VariationalELBO
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaUCB, ScaledConfidence
from botorch_metakel.confidence.views import split_outputs, view_of
from tests.families import sample, uniform
from tests.integration.stock import QUICK, fit

pytestmark = pytest.mark.filterwarnings("ignore::linear_operator.utils.warnings.NumericalWarning")


def stock(X, Y, prior, Yvar=None):
    return SingleTaskGP(
        X, Y, Yvar, covar_module=ScaleKernel(prior.kernel()), mean_module=prior.mean()
    )


def meta(X, Y, prior, Yvar=None):
    return MetaGP(X, Y, prior, Yvar)


makers = pytest.mark.parametrize("make", [stock, meta])


@makers
@pytest.mark.parametrize("name", ["LogEI", "qLogNEI", "qLogNEHVI", "qKG", "Thompson", "MetaUCB"])
def test_an_acquisition_function_can_be_optimised(prior, make, name):
    X, Y = sample(prior, 8)
    model, sampler = fit(make(X, Y, prior)), SobolQMCNormalSampler(torch.Size([8]))
    if name == "qLogNEHVI":
        model = ModelListGP(model, make(X, 2 * Y + 1, prior))
        fit_gpytorch_mll(SumMarginalLogLikelihood(model.likelihood, model))
    acquisition = {
        "LogEI": lambda: LogExpectedImprovement(model, Y.max()),
        "qLogNEI": lambda: qLogNoisyExpectedImprovement(model, X, sampler),
        "qLogNEHVI": lambda: qLogNoisyExpectedHypervolumeImprovement(model, [-9, -9], X, sampler),
        "qKG": lambda: qKnowledgeGradient(model, 4),
        "Thompson": lambda: PathwiseThompsonSampling(model),
        "MetaUCB": lambda: MetaUCB(model),
    }[name]()
    q = 1 if name == "LogEI" else 2
    found, value = optimize_acqf(acquisition, prior.bounds, q, **QUICK)
    assert found.shape == (q, X.shape[1]) and value.isfinite().all()
    points = uniform(prior.bounds, 4, q + 4 * (name == "qKG")).requires_grad_()
    slopes = torch.autograd.grad(acquisition(points).sum(), points)[0]
    assert slopes.isfinite().all() and slopes[:, :q].any()


@makers
@pytest.mark.parametrize("t", [3, 10])
def test_paths_have_the_posteriors_moments(prior, make, t):
    model, X = make(*sample(prior, t), prior).eval(), uniform(prior.bounds, 4)
    with torch.no_grad():
        draws, posterior = draw_matheron_paths(model, torch.Size([4000]))(X), model.posterior(X)
    std = posterior.variance[:, 0].sqrt()
    assert ((draws.mean(0) - posterior.mean[:, 0]).abs() < 0.1 * std).all()
    assert_close(draws.std(0), std, rtol=0.25, atol=0)


def test_conditioning_a_stock_model_equals_rebuilding(prior):
    (X, Y), test = sample(prior, 8), uniform(prior.bounds, 3)

    def build(n):
        options = {
            "input_transform": Normalize(X.shape[1], bounds=prior.bounds),
            "outcome_transform": None,
        }
        return SingleTaskGP(
            X[:n], Y[:n], covar_module=prior.kernel(True), mean_module=prior.mean(True), **options
        )

    model = build(5)
    model.posterior(test)
    more = model.condition_on_observations(X[5:], Y[5:]).posterior(test)
    rebuilt = build(8).posterior(test)
    assert_close((more.mean, more.variance), (rebuilt.mean, rebuilt.variance))


@pytest.mark.parametrize("ours", [False, True])
def test_batch_cross_validation_predicts_the_results(prior, ours):
    X, Y = sample(prior, 12)
    # An adaptive kernel alone holds only how tasks differ.
    kernel = prior.kernel if prior.mode == "certified" else prior.covar_module
    options = {"prior": prior} if ours else {"covar_module": kernel(batch_shape=torch.Size([12]))}
    folds = gen_loo_cv_folds(X, Y)
    found = batch_cross_validation(
        MetaGP if ours else SingleTaskGP,
        ExactMarginalLogLikelihood,
        folds,
        model_init_kwargs=options,
    )
    assert (found.posterior.mean[:, 0] - Y).abs().median() < 0.5 * Y.std()


def batched_model(certified, known_noise):
    X, test, batch = uniform(certified.bounds, 12), uniform(certified.bounds, 5), torch.Size([2])
    Y = torch.cat([X - 4, 0.5 * (4 - X)], dim=-1)
    modules = {
        "covar_module": certified.kernel(batch_shape=batch),
        "mean_module": certified.mean(batch_shape=batch),
    }
    model = SingleTaskGP(X, Y, torch.full_like(Y, 1e-3) if known_noise else None, **modules)
    model = model if known_noise else fit(model)
    return model, X, Y, test


@pytest.mark.parametrize("known_noise", [False, True])
def test_a_batched_model_fits_each_outcome(certified, known_noise):
    model, _, _, test = batched_model(certified, known_noise)
    assert_close(
        model.posterior(test).mean, torch.cat([test - 4, 0.5 * (4 - test)], -1), atol=0.5, rtol=0
    )


@pytest.mark.parametrize("known_noise", [False, True])
def test_each_outcome_of_a_batched_model_has_its_own_band(certified, known_noise):
    model, X, Y, test = batched_model(certified, known_noise)
    band = certified.confidence()
    alone = band.interval(MetaGP(X, Y[:, 1:], certified), test)
    assert_close(band.interval(split_outputs(model)[1], test), alone)
    second = MetaUCB(model, band, ScalarizedPosteriorTransform(torch.tensor([0.0, 1.0]).double()))
    assert_close(second(test[:, None]), alone[1])
    assert second(test[None, :3]).shape == (1,)


def test_multi_task_counts_only_the_target(certified):
    X, Y = sample(certified, 4)
    old_X, old_Y = sample(certified, 15, 2)
    test = uniform(certified.bounds, 5)
    tagged = torch.cat(
        [torch.nn.functional.pad(x, (1, 0), value=i) for i, x in enumerate([old_X, X])]
    )
    modules = {"covar_module": certified.kernel(), "mean_module": certified.mean(active_dims=[1])}
    model = fit(MultiTaskGP(tagged, torch.cat([old_Y, Y]), 0, output_tasks=[1], **modules))
    assert view_of(model).count == 4
    assert_close(MetaUCB(model)(test[:, None]), MetaUCB(MetaGP(X, Y, certified))(test[:, None]))
    assert certified.kernel().active_dims is None


def test_a_mixed_model_takes_the_kernel_as_its_factory(certified):
    X, Y = sample(certified, 20)
    label = (torch.arange(20.0) % 2)[:, None]
    X = torch.cat([label, X], dim=-1)
    model = fit(MixedSingleTaskGP(X, Y + label, [0], cont_kernel_factory=certified.kernel))
    assert_close(model.posterior(X).mean, Y + label, atol=0.3, rtol=0)
    assert (MetaUCB(model, ScaledConfidence(2))(X[:, None]) > model.posterior(X).mean[:, 0]).all()


def test_a_variational_model_agrees_with_the_exact_one(certified):
    (X, Y), test = sample(certified, 30), uniform(certified.bounds, 5)
    modules = {"covar_module": certified.kernel(), "mean_module": certified.mean()}
    model = SingleTaskVariationalGP(
        X, Y, inducing_points=X[:3], learn_inducing_points=False, **modules
    )
    fit_gpytorch_mll(VariationalELBO(model.likelihood, model.model, num_data=30))
    exact = MetaGP(X, Y, certified)
    assert_close(model.posterior(test).mean, exact.posterior(test).mean, atol=0.1, rtol=0)
    assert_close(MetaUCB(model)(test[:, None]), MetaUCB(exact)(test[:, None]))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_normalised_parts_equal_natural_ones(prior, mode):
    (X, Y), test, d = sample(prior, 6), uniform(prior.bounds, 5, 1), prior.bounds.shape[1]
    natural = SingleTaskGP(X, Y, covar_module=prior.kernel(), mean_module=prior.mean())
    parts = {
        "covar_module": prior.kernel(normalized=True),
        "mean_module": prior.mean(normalized=True),
    }
    inside = getattr(
        SingleTaskGP(X, Y, input_transform=Normalize(d, bounds=prior.bounds), **parts), mode
    )()
    outside = SingleTaskGP(prior.space.to_unit(X), Y, **parts)
    assert_close(MetaUCB(inside)(test), MetaUCB(natural)(test))
    assert_close(MetaUCB(outside)(prior.space.to_unit(test)), MetaUCB(natural)(test))


@pytest.mark.parametrize(("normalized", "fixed"), [(False, True), (False, False), (True, False)])
def test_moved_coordinates_are_an_error(prior, normalized, fixed):
    X, Y = sample(prior, 6)
    transform = Normalize(X.shape[1], bounds=prior.bounds if fixed else None)
    model = SingleTaskGP(
        X, Y, covar_module=ScaleKernel(prior.kernel(normalized)), input_transform=transform
    )
    for use in (MetaUCB, lambda model: prior.confidence().interval(model, X)):
        with pytest.raises(ValueError, match="Normalize moves the coordinates"):
            use(model)


def test_a_stock_model_without_observations(certified):
    (X, Y), test = sample(certified, 0), uniform(certified.bounds, 5, 1)
    model = SingleTaskGP(X, Y, covar_module=certified.kernel(), outcome_transform=None)
    assert_close(MetaUCB(model)(test), MetaUCB(MetaGP(X, Y, certified))(test))


@pytest.mark.parametrize("noisy", [True, False])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.filterwarnings("ignore:The new results do not follow")
def test_loo_cv_equals_really_leaving_each_point_out(prior, noisy, declared):
    X, Y = sample(prior, 9)
    Y = Y + 0.3 * torch.randn_like(Y)
    Yvar = 0.1 * torch.rand_like(Y) if declared else None
    found = loo_cv(MetaGP(X, Y, prior, Yvar), observation_noise=noisy).posterior
    for i in range(len(X)):
        rest = torch.arange(len(X)) != i
        model = MetaGP(X[rest], Y[rest], prior, Yvar[rest] if declared else None)
        noise = Yvar[i, None] if declared and noisy else noisy
        expected = model.posterior(X[i, None], observation_noise=noise)
        torch.testing.assert_close(found.mean[i], expected.mean)
        torch.testing.assert_close(found.variance[i], expected.variance)


def test_calling_the_model_gives_the_posterior_and_its_likelihood_adds_the_noise(prior):
    X, Y = sample(prior, 6)
    model = MetaGP(X, Y, prior)
    expected = model.posterior(X, observation_noise=True)
    found = model.likelihood(model(X))
    torch.testing.assert_close(
        [found.mean, found.variance], [expected.mean[:, 0], expected.variance[:, 0]]
    )


@pytest.mark.parametrize("t", [0, 6])
def test_sample_around_best_finds_the_usual_maximum(adaptive, t):
    acquisition = MetaUCB(MetaGP(*sample(adaptive, t), adaptive))
    plain, around = (
        optimize_acqf(acquisition, adaptive.bounds, 1, 8, 128, {"sample_around_best": flag})[1]
        for flag in (False, True)
    )
    assert_close(around, plain, rtol=1e-3, atol=0)


@pytest.mark.parametrize("maximize", [True, False])
def test_sample_around_best_follows_the_direction(adaptive, maximize):
    X, Y = sample(adaptive, 6)
    acquisition = MetaUCB(MetaGP(X, Y, adaptive), maximize=maximize)
    points = sample_points_around_best(acquisition, 4, 1e-6, adaptive.bounds)
    best = X[Y.argmax() if maximize else Y.argmin()]
    assert_close(points, best.expand(4, -1), rtol=0, atol=1e-3)


def test_normalised_points_are_refused(prior):
    X, Y = sample(prior, 2)
    with pytest.raises(ValueError, match="MetaGP takes natural units"):
        MetaGP(normalize(X, prior.bounds), Y, prior)


def test_the_likelihood_reports_the_noise_in_use(prior):
    X, Y = sample(prior, 6)
    first = MetaGP(X[:3], Y[:3], prior)
    for model in (first, first.condition_on_observations(X[3:], Y[3:]), deepcopy(first)):
        noisy, latent = (model.posterior(X[:1], observation_noise=flag) for flag in (True, False))
        assert_close(model.likelihood.noise, (noisy.variance - latent.variance)[0])


def test_the_likelihood_reports_declared_noise(prior):
    X, Y = sample(prior, 6)
    Yvar = 0.01 + torch.rand_like(Y)
    assert_close(MetaGP(X, Y, prior, Yvar).likelihood.noise, Yvar[:, 0])


def test_pending_points_that_a_wrapper_assigns_count(adaptive):
    model, X = MetaGP(*sample(adaptive, 4), adaptive), uniform(adaptive.bounds, 5, 1)
    X[..., 1] = 20.0
    fixed = FixedFeatureAcquisitionFunction(MetaUCB(model), 2, [1], [20.0])
    for pending in X[:2]:
        fixed.X_pending = pending[:, :1]
        assert_close(fixed(X[..., :1]), MetaUCB(model, X_pending=pending)(X))
