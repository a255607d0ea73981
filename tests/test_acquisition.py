from dataclasses import replace

import pytest
import torch
from botorch.acquisition import UpperConfidenceBound
from botorch.acquisition.input_constructors import get_acqf_input_constructor
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf, optimize_acqf_discrete, optimize_acqf_mixed
from torch.testing import assert_close

from botorch_metakel import AnalyticMixtureConfidence, MetaGP, MetaUCB, ScaledConfidence
from botorch_metakel.acquisition import PoolValues
from tests.families import bowl, sample, uniform

QUICK = {"num_restarts": 3, "raw_samples": 64}


def separation(prior, X):
    return torch.pdist(prior.space.to_unit(X)).min()


@pytest.mark.parametrize("t", [0, 1, 6])
def test_optimisers_find_the_top_of_the_band(prior, t):
    model, grid = MetaGP(*sample(prior, t), prior), uniform(prior.bounds, 500)
    upper = prior.search_confidence().interval(model, grid)[1]
    assert (
        optimize_acqf(MetaUCB(model), prior.bounds, 1, num_restarts=8, raw_samples=256)[1]
        >= upper.max() - 1e-4
    )
    assert_close(optimize_acqf_discrete(MetaUCB(model), 1, grid)[0][0], grid[upper.argmax()])


def test_a_constant_multiplier_is_stock_ucb_with_beta_squared(prior):
    model, X = MetaGP(*sample(prior, 5), prior), uniform(prior.bounds, 9, 1)
    assert_close(MetaUCB(model, ScaledConfidence(3))(X), UpperConfidenceBound(model, beta=9)(X))


@pytest.mark.parametrize("q", [1, 3])
def test_minimising_equals_maximising_the_negative(prior, q):
    (X, Y), test = sample(prior, 5), uniform(prior.bounds, 4, q)
    mode = prior.inference.negated()
    mirrored = MetaGP(X, -Y, replace(prior, mean_weights=-prior.mean_weights, inference=mode))
    flip = ScalarizedPosteriorTransform(-torch.ones(1).double())
    expected = MetaUCB(MetaGP(X, Y, prior))(test)
    assert_close(MetaUCB(mirrored, maximize=False)(test), expected)
    assert_close(MetaUCB(MetaGP(X, -Y, replace(mirrored.prior, maximize=False)))(test), expected)
    assert_close(MetaUCB(mirrored, posterior_transform=flip)(test), expected)


@pytest.mark.parametrize("t", [0, 60])
@pytest.mark.parametrize("sequential", [False, True])
def test_batches_are_distinct_even_when_the_function_is_known(prior, t, sequential):
    acquisition = MetaUCB(MetaGP(*sample(prior, t), prior))
    batch, _ = optimize_acqf(acquisition, prior.bounds, 3, sequential=sequential, **QUICK)
    assert separation(prior, batch) > 0.01


def test_a_stock_model_of_a_minimised_outcome_must_be_given_its_direction(adaptive):
    prior = replace(adaptive, maximize=False)
    model, test = (
        SingleTaskGP(*sample(prior, 4), covar_module=prior.kernel()),
        uniform(prior.bounds, 3, 1),
    )
    for stock in (model, ModelListGP(model)):
        with pytest.raises(ValueError, match="Pass maximize=False"):
            MetaUCB(stock)
    with pytest.raises(ValueError, match="negative weight"):
        MetaUCB(MetaGP(*sample(prior, 4), prior), None, ScalarizedPosteriorTransform(torch.ones(1)))
    lower, _ = prior.search_confidence().interval(model, test)
    assert_close(MetaUCB(model, maximize=False)(test), -lower[:, 0])


def test_a_bare_number_is_refused_as_a_band(adaptive):
    model = MetaGP(*sample(adaptive, 4), adaptive)
    with pytest.raises(TypeError, match="ScaledConfidence"):
        MetaUCB(model, 2.0, maximize=False)


def test_pending_points_lower_the_value_but_no_interval(prior):
    model, X = MetaGP(*sample(prior, 2), prior), uniform(prior.bounds, 1, 1)
    nearby = X[0].lerp(prior.bounds.mean(0), 0.3)
    before, waiting = prior.confidence().interval(model, X), MetaUCB(model, X_pending=nearby)
    assert waiting(X) < MetaUCB(model)(X)
    assert_close(prior.confidence().interval(model, X), before)


def test_the_value_beside_pending_points_has_the_right_gradient(prior):
    model, X = MetaGP(*sample(prior, 2), prior), uniform(prior.bounds, 1, 1)
    nearby = X[0].lerp(prior.bounds.mean(0), 0.3)
    waiting = MetaUCB(model, X_pending=nearby)
    assert torch.autograd.gradcheck(waiting, X.requires_grad_())


def test_a_batch_obeys_linear_constraints(adaptive):
    acquisition = MetaUCB(MetaGP(*sample(adaptive, 5), adaptive))
    limit = [(torch.tensor([0, 1]), torch.tensor([-10.0, -1.0]).double(), -22.0)]
    X, _ = optimize_acqf(acquisition, adaptive.bounds, 2, inequality_constraints=limit, **QUICK)
    assert (10 * X[:, 0] + X[:, 1] <= 22 + 1e-6).all()


def test_a_fixed_feature_keeps_its_value(adaptive):
    acquisition = MetaUCB(MetaGP(*sample(adaptive, 5), adaptive))
    assert (
        optimize_acqf(acquisition, adaptive.bounds, 1, fixed_features={1: 25.0}, **QUICK)[0][0, 1]
        == 25
    )


def test_the_mixed_optimiser_gives_a_distinct_batch(adaptive):
    acquisition = MetaUCB(MetaGP(*sample(adaptive, 5), adaptive))
    X, _ = optimize_acqf_mixed(
        acquisition, adaptive.bounds, 3, fixed_features_list=[{1: 15.0}, {1: 28.0}], **QUICK
    )
    assert set(X[:, 1].tolist()) <= {15, 28} and separation(adaptive, X) > 0.01


@pytest.mark.parametrize("t", [2, 30])
def test_outcome_constraints_are_honoured_optimistically(adaptive, t):
    (X, Y), grid, band = sample(adaptive, t), uniform(adaptive.bounds, 400), ScaledConfidence(2)
    cost = SingleTaskGP(
        X, X[:, :1], torch.full_like(Y, 1e-4), input_transform=Normalize(2, bounds=adaptive.bounds)
    )
    model, weights = ModelListGP(MetaGP(X, Y, adaptive), cost), torch.tensor([1.0, 0.0]).double()
    acquisition = MetaUCB(
        model, band, ScalarizedPosteriorTransform(weights), constraints=[lambda y: y[..., 1] - 0.5]
    )
    possible, upper = band.interval(cost, grid)[0] <= 0.5, band.interval(model.models[0], grid)[1]
    values = acquisition(grid[:, None])
    assert_close(values[possible], upper[possible])
    assert (values[~possible] < upper[~possible]).all()
    # The penalty starts smoothly, so the best point may lie just past the limit.
    assert band.interval(cost, grid)[0][values.argmax()] < 0.5 + 0.002


def test_several_objectives_are_scalarised(certified):
    models = [MetaGP(*sample(certified, 4, seed), certified) for seed in (1, 2)]
    X = uniform(certified.bounds, 5, 1)
    transform = ScalarizedPosteriorTransform(torch.tensor([2.0, -1.0]).double(), 7)
    band = certified.confidence()
    expected = 2 * band.interval(models[0], X)[1] - band.interval(models[1], X)[0] + 7
    assert_close(MetaUCB(ModelListGP(*models), band, transform)(X), expected[:, 0])


def test_several_objectives_without_weights_are_refused(certified):
    models = [MetaGP(*sample(certified, 4, seed), certified) for seed in (1, 2)]
    with pytest.raises(ValueError, match="Hypervolume"):
        MetaUCB(ModelListGP(*models))


@pytest.mark.filterwarnings("ignore:The new results do not follow")
def test_a_search_escapes_a_reversed_history(adaptive):
    grid, tried = uniform(adaptive.bounds, 300), []
    for _ in range(8):
        scores = MetaUCB(MetaGP(grid[tried], -bowl(grid[tried]), adaptive))(grid[:, None])
        tried.append(int(scores.index_fill(0, torch.tensor(tried).long(), -torch.inf).argmax()))
    assert -bowl(grid[tried]).min() > (-bowl(grid)).quantile(0.98)


def test_outcomes_share_delta_in_meta_ucb_and_in_ax(certified):
    model = ModelListGP(*(MetaGP(*sample(certified, 3, seed), certified) for seed in (1, 2)))
    transform = ScalarizedPosteriorTransform(torch.ones(2).double())
    for bands in (
        MetaUCB(model, None, transform).confidences,
        get_acqf_input_constructor(MetaUCB)(model)["confidence"],
    ):
        assert [band.total_delta for band in bands] == [0.05, 0.05]


def test_single_precision_points_suit_a_double_model(adaptive):
    X = adaptive.space.sample(8)
    acquisition = MetaUCB(MetaGP(X[:4], bowl(X[:4]), adaptive))
    assert_close(acquisition(X[4:].float()), acquisition(X[4:]).float())


@pytest.mark.parametrize("waiting", [0, 2])
def test_updates_of_rank_one_equal_scoring_the_pool_again(prior, waiting):
    model, pool = MetaGP(*sample(prior, 5), prior), prior.space.sample(40)
    pending = prior.space.sample(2, seed=1)[:waiting]
    quick = PoolValues(MetaUCB(model, maximize=False, X_pending=pending, explore=0.7), pool)
    for index in (3, 17, 8, 30):
        slow = MetaUCB(model, maximize=False, X_pending=pending, explore=0.7)
        assert_close(quick.values(), slow(pool[:, None]), rtol=1e-5, atol=1e-6)
        quick.take(index)
        pending = torch.cat([pending, pool[index, None]])


def test_nu_is_the_multiplier_of_the_posteriors_deviation(certified):
    model, X = MetaGP(*sample(certified, 6), certified), uniform(certified.bounds, 9)
    acquisition = MetaUCB(model, AnalyticMixtureConfidence(3, certified.noise_std), explore=0.5)
    mean, variance = model.marginals(X)
    # The bound's s is under the kernel itself, which the model multiplies by its amplitude.
    sigma = (variance / certified.amplitude).sqrt()
    assert_close(acquisition(X[:, None]), mean + acquisition.nu * sigma)


def test_the_dual_bound_stays_below_the_one_that_its_nu_gives(certified):
    model, X = MetaGP(*sample(certified, 6), certified), uniform(certified.bounds, 9, 1)
    dual = MetaUCB(model, certified.confidence())
    analytic = MetaUCB(model, certified.confidence(bound=AnalyticMixtureConfidence))
    assert_close(dual.nu, analytic.nu)
    assert (dual(X) < analytic(X)).all()
