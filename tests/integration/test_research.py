"""What researchers do with a model: entropy search, conditioning, and a trust region."""

import pytest
import torch
from botorch.acquisition.joint_entropy_search import qJointEntropySearch
from botorch.acquisition.utils import get_optimal_samples
from botorch.generation import MaxPosteriorSampling
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize, Standardize
from botorch.sampling.pathwise import draw_matheron_paths
from botorch.utils.datasets import SupervisedDataset
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaUCB, meta_learn
from botorch_metakel.confidence.views import view_of
from tests.families import sample, uniform, unit_box
from tests.integration.stock import fit

pytestmark = pytest.mark.filterwarnings("ignore::linear_operator.utils.warnings.NumericalWarning")


@pytest.fixture(params=["certified", "adaptive", "with_kernels"])
def prior(request):
    return request.getfixturevalue(request.param)


def test_conditioning_twice_is_one_gaussian_conditional(prior):
    X, Y = sample(prior, 11)
    model = MetaGP(X[:5], Y[:5], prior)
    joint = model.posterior(X[5:]).distribution
    mean, K = joint.mean, joint.covariance_matrix
    seen = model.posterior(X[5:8], observation_noise=True).distribution.covariance_matrix
    surprising = mean[:3] + 3 * seen.diagonal().sqrt()
    gain = torch.linalg.solve(seen, K[:3, 3:]).T
    for span in (slice(0, 1), slice(1, 3)):
        model = model.condition_on_observations(X[5:8][span], surprising[span, None])
    after = model.posterior(X[8:]).distribution
    assert_close(after.mean, mean[3:] + gain @ (surprising - mean[:3]), atol=1e-6, rtol=1e-6)
    assert_close(after.covariance_matrix, K[3:, 3:] - gain @ K[:3, 3:], atol=1e-6, rtol=1e-5)
    assert view_of(model).count == 8
    draws = draw_matheron_paths(model, torch.Size([1000]))(X[8:])
    assert ((draws.mean(0) - after.mean).abs() < 0.15 * after.stddev).all()


def test_joint_entropy_search_is_never_negative_and_not_flat(prior):
    model = MetaGP(*sample(prior, 4), prior)
    optima = get_optimal_samples(model, prior.bounds, 4, raw_samples=64, num_restarts=2)
    gains = qJointEntropySearch(model, *optima)(uniform(prior.bounds, 50, 1))
    assert gains.min() > -1e-3 and gains.max() > 0.01


def test_new_training_data_give_a_new_model(prior):
    X, Y = sample(prior, 9)
    model = MetaGP(X[:4], Y[:4], prior)
    with pytest.raises(RuntimeError, match="strict=False"):
        model.set_train_data(X[:7], Y[:7, 0])
    model.set_train_data(X[:7], Y[:7, 0], strict=False)
    assert_close(model.posterior(X).mean, MetaGP(X[:7], Y[:7], prior).posterior(X).mean)
    model.set_train_data(targets=2 * Y[:7, 0])
    assert_close(model.posterior(X).mean, MetaGP(X[:7], 2 * Y[:7], prior).posterior(X).mean)


def test_inputs_are_constructed_from_a_dataset_in_the_priors_order(adaptive):
    X, Y = sample(adaptive, 4)
    options = {"outcome_names": ["y"], "Yvar": torch.full_like(Y, 0.01)}
    dataset = SupervisedDataset(X, Y, feature_names=["x0", "x1"], **options)
    model = MetaGP(**MetaGP.construct_inputs(dataset, prior=adaptive))
    expected = MetaGP(X, Y, adaptive, options["Yvar"])
    assert_close(model.posterior(X).variance, expected.posterior(X).variance)
    with pytest.raises(ValueError, match="Reorder"):
        MetaGP.construct_inputs(
            SupervisedDataset(X, Y, feature_names=["x1", "x0"], **options), adaptive
        )


@pytest.mark.parametrize(
    ("name", "transform"),
    [("input_transform", Normalize(2)), ("outcome_transform", Standardize(1))],
)
def test_an_assigned_transform_is_refused(adaptive, name, transform):
    with pytest.raises(ValueError, match=type(transform).__name__):
        setattr(MetaGP(*sample(adaptive, 3), adaptive), name, transform)


def test_a_trust_region_is_narrow_where_it_matters_and_closes_in():
    def height(X, shift=0.0):
        return torch.cos(7 * (X[:, :1] - 0.7 - shift)) - 4 * (X[:, 1:2] - 0.3 + shift) ** 2

    box = torch.as_tensor(unit_box(6)).double()
    prior = meta_learn(
        [(X, height(X, s / 40)) for s, X in enumerate(uniform(box, 4, 40))], bounds=box
    )
    X = uniform(box, 4)
    length = 0.8
    for _ in range(6):
        model = fit(SingleTaskGP(X, height(X), **prior.modules()))
        sides = model.covar_module.lengthscale.detach()[0]
        sides = length * sides / sides.log().mean().exp()
        centre = X[height(X).argmax()]
        region = torch.stack([centre - sides / 2, centre + sides / 2]).clamp(0, 1)
        X = torch.cat([X, MaxPosteriorSampling(model, replacement=False)(uniform(region, 200), 3)])
        length = min(2 * length, 1.6) if height(X).argmax() >= len(X) - 3 else length / 2
    assert sides[:2].max() < sides[2:].min() and height(X).max() > 0.95
    ours = MetaGP(X, height(X), prior)
    assert ours.covar_module.lengthscale[0].argsort()[:2].tolist() == [0, 1]
    assert float(MetaUCB(ours, explore=2).nu) == pytest.approx(2 * float(MetaUCB(ours).nu))


def test_conditioning_refuses_a_penalty_as_the_constructor_does(adaptive):
    X, Y = sample(adaptive, 6)
    with pytest.raises(ValueError, match="penalty"):
        MetaGP(X[:5], Y[:5], adaptive).condition_on_observations(X[5:], Y.new_full((1, 1), -1e9))
