"""`prior.covar_module()` in BoTorch's stock models, for every row of the guide's table."""

import pytest
import torch
from botorch.acquisition import LogExpectedImprovement, qKnowledgeGradient
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.acquisition.utils import get_optimal_samples
from botorch.cross_validation import loo_cv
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
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths, gen_kernel_features
from gpytorch.mlls import ExactMarginalLogLikelihood, SumMarginalLogLikelihood, VariationalELBO
from torch.nn.functional import pad
from torch.testing import assert_close

from botorch_metakel import MetaUCB, ScaledConfidence
from tests.families import BOWL, MIXED, bowl, sample, uniform
from tests.integration.stock import QUICK, fit

pytestmark = pytest.mark.filterwarnings("ignore::linear_operator.utils.warnings.NumericalWarning")


def modules(prior, **options):
    return {"covar_module": prior.covar_module(**options), "mean_module": prior.mean(**options)}


def assert_follows(model, prior, expected=lambda X: 5 + 3 * bowl(X), points=lambda X: X):
    X = uniform(prior.bounds, 20)
    error = model.posterior(points(X)).mean - expected(X)
    assert error.square().mean().sqrt() < 0.25 * expected(X).std(0).max()


@pytest.fixture
def model(adaptive):
    return fit(SingleTaskGP(*sample(adaptive, 12), **modules(adaptive)))


def fitted(X, Y, **modules):
    model = SingleTaskGP(X, Y, **modules)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def test_a_fitted_state_loads_into_a_new_model(adaptive, model):
    fresh = SingleTaskGP(*sample(adaptive, 12), **modules(adaptive))
    fresh.load_state_dict(model.state_dict())
    X = uniform(adaptive.bounds, 5)
    assert_close(fresh.posterior(X).variance, model.posterior(X).variance)


def test_the_best_of_several_fits_is_kept(adaptive):
    model = SingleTaskGP(*sample(adaptive, 12), **modules(adaptive))
    assert_follows(fit(model, pick_best_of_all_attempts=True, max_attempts=3), adaptive)


def test_several_outcomes_in_a_batched_model(adaptive):
    X, Y = sample(adaptive, 15)
    model = SingleTaskGP(X, torch.cat([Y, 2 * Y], -1), **modules(adaptive, batch_shape=(2,)))
    assert_follows(fit(model), adaptive, lambda X: (5 + 3 * bowl(X)) * X.new_tensor([1, 2]))


def test_a_multi_task_model(adaptive):
    (old_X, old_Y), (X, Y) = sample(adaptive, 15, seed=2), sample(adaptive, 8)
    tagged = torch.cat([pad(old_X, (1, 0), value=0), pad(X, (1, 0), value=1)])
    parts = {
        "covar_module": adaptive.covar_module(),
        "mean_module": adaptive.mean(active_dims=[1, 2]),
    }
    model = fit(MultiTaskGP(tagged, torch.cat([old_Y, Y]), 0, output_tasks=[1], **parts))
    assert_follows(model, adaptive)
    assert MetaUCB(model)(X[:, None]).isfinite().all()


def test_a_mixed_model(adaptive):
    X, Y = sample(adaptive, 30)
    label = (torch.arange(30.0) % 2)[:, None]
    tagged = torch.cat([label, X], dim=-1)
    model = MixedSingleTaskGP(tagged, Y + label, [0], cont_kernel_factory=adaptive.covar_module)
    assert_follows(fit(model), adaptive, points=lambda X: pad(X, (1, 0)))
    assert MetaUCB(model, ScaledConfidence(2))(tagged[:, None]).isfinite().all()


def test_a_variational_model(adaptive):
    X, Y = sample(adaptive, 30)
    fixed = {"inducing_points": X[:12], "learn_inducing_points": False}
    model = SingleTaskVariationalGP(X, Y - 5, **fixed, **modules(adaptive))
    elbo = VariationalELBO(model.likelihood, model.model, num_data=30)
    fit_gpytorch_mll(elbo, optimizer_kwargs={"options": {"maxiter": 200}})
    assert_follows(model, adaptive, lambda X: 3 * bowl(X))


@pytest.mark.parametrize("name", ["LogEI", "qLogNEI", "qLogNEHVI", "qKG", "Thompson", "MetaUCB"])
def test_an_acquisition_function_can_be_optimised(adaptive, model, name):
    (X, Y), sampler = sample(adaptive, 12), SobolQMCNormalSampler(torch.Size([8]))
    if name == "qLogNEHVI":
        model = ModelListGP(model, SingleTaskGP(X, 2 * Y + 1, **modules(adaptive)))
        fit_gpytorch_mll(SumMarginalLogLikelihood(model.likelihood, model))
    acquisition = {
        "LogEI": lambda: LogExpectedImprovement(model, Y.max()),
        "qLogNEI": lambda: qLogNoisyExpectedImprovement(model, X, sampler),
        "qLogNEHVI": lambda: qLogNoisyExpectedHypervolumeImprovement(model, [-9, -9], X, sampler),
        "qKG": lambda: qKnowledgeGradient(model, 4),
        "Thompson": lambda: PathwiseThompsonSampling(model),
        "MetaUCB": lambda: MetaUCB(model),
    }[name]()
    found, value = optimize_acqf(acquisition, adaptive.bounds, 1, **QUICK)
    assert found.shape == (1, 2)
    assert value.isfinite()


def test_sampled_optima_lie_near_the_true_one(adaptive, model):
    optima, _ = get_optimal_samples(model, adaptive.bounds, 4, raw_samples=64, num_restarts=2)
    assert bowl(optima).min() > -0.05


def test_conditioning_equals_a_model_of_all_results(adaptive):
    (X, Y), test = sample(adaptive, 8), uniform(adaptive.bounds, 3)
    first, whole = (
        SingleTaskGP(X[:n], Y[:n], outcome_transform=None, **modules(adaptive)) for n in (5, 8)
    )
    first.posterior(test)
    found = first.condition_on_observations(X[5:], Y[5:]).posterior(test)
    assert_close(found.mean, whole.posterior(test).mean)


def test_a_fantasy_narrows_the_posterior(adaptive, model):
    X = uniform(adaptive.bounds, 2)
    before = model.posterior(X).variance
    fantasy = model.fantasize(X, SobolQMCNormalSampler(torch.Size([3])))
    assert (fantasy.posterior(X).variance < before).all()


def test_cross_validation_predicts_the_results(adaptive, model):
    _, Y = sample(adaptive, 12)
    assert (loo_cv(model).posterior.mean[:, 0] - Y).abs().median() < 0.25 * Y.std()


def test_paths_have_the_posteriors_moments(adaptive):
    model = SingleTaskGP(*sample(adaptive, 4), **modules(adaptive)).eval()
    X = uniform(adaptive.bounds, 4)
    with torch.no_grad():
        draws, posterior = draw_matheron_paths(model, torch.Size([4000]))(X), model.posterior(X)
    std = posterior.variance[:, 0].sqrt()
    assert ((draws.mean(0) - posterior.mean[:, 0]).abs() < 0.1 * std).all()
    assert_close(draws.std(0), std, rtol=0.2, atol=0)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_random_features_reproduce_the_kernel_on_labels_and_log_scales(mixed, batch):
    kernel = mixed.covar_module(batch_shape=torch.Size(batch), active_dims=[1, 2, 3, 4])
    kernel.kernels[1].outputscale = 1.0
    X = pad(mixed.space.sample(8), (1, 0))
    root = gen_kernel_features(kernel, num_inputs=5, num_outputs=20_000)(X)
    assert_close(root @ root.mT, kernel(X).to_dense(), atol=0.03, rtol=0)


def test_normalize_to_the_priors_bounds_changes_nothing(adaptive):
    (X, Y), test = sample(adaptive, 6), uniform(adaptive.bounds, 5, 1)
    transform = Normalize(2, bounds=adaptive.bounds)
    inside = SingleTaskGP(X, Y, input_transform=transform, **modules(adaptive, normalized=True))
    assert_close(MetaUCB(inside)(test), MetaUCB(SingleTaskGP(X, Y, **modules(adaptive)))(test))


def test_botorch_refuses_a_subset_of_a_batched_model(adaptive):
    X, Y = sample(adaptive, 6)
    model = SingleTaskGP(X, torch.cat([Y, Y], -1), **modules(adaptive, batch_shape=(2,)))
    with pytest.raises(NotImplementedError):
        model.subset_output([0])


def test_a_stock_model_with_the_covar_module_learns_what_the_history_lacks(adaptive):
    def rippled(X):
        return bowl(X) + 0.1 * torch.sin(7 * X[:, :1]) * torch.sin(X[:, 1:] / 3)

    X, test = uniform(BOWL, 80), uniform(BOWL, 50)
    errors = {}
    for make in (adaptive.covar_module, adaptive.kernel):
        model = fitted(X, rippled(X), covar_module=make(), mean_module=adaptive.mean())
        errors[make.__name__] = (model.posterior(test).mean - rippled(test)).abs().mean()
    assert errors["covar_module"] < 0.01 < errors["kernel"]


def test_the_diagonal_is_that_of_the_matrix(mixed):
    X = MIXED.sample(6)
    plain = mixed.covar_module()
    expected = plain(X).to_dense()
    assert_close(plain(X, diag=True), expected.diagonal())


def test_it_takes_normalised_points(mixed):
    X = MIXED.sample(6)
    plain = mixed.covar_module()
    expected = plain(X).to_dense()
    unit = Normalize(4, bounds=mixed.bounds)(X)
    assert_close(mixed.covar_module(normalized=True)(unit).to_dense(), expected)


def test_it_takes_active_dims(mixed):
    X = MIXED.sample(6)
    plain = mixed.covar_module()
    expected = plain(X).to_dense()
    wide = torch.cat([torch.rand(6, 1), X], dim=-1)
    assert_close(mixed.covar_module(active_dims=[1, 2, 3, 4])(wide).to_dense(), expected)


def test_it_takes_a_batch_shape(mixed):
    X = MIXED.sample(6)
    batch = {"batch_shape": torch.Size([2])}
    modules = {"covar_module": mixed.covar_module(**batch), "mean_module": mixed.mean(**batch)}
    assert fitted(X, torch.randn(6, 2).double(), **modules).posterior(X).mean.shape == (6, 2)
