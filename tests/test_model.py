import pickle
import threading
from copy import deepcopy
from dataclasses import replace

import mpmath
import pytest
import torch
from botorch.models import ModelListGP
from botorch.models.utils.assorted import fantasize
from botorch.sampling import SobolQMCNormalSampler
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, MetaGP, MetaPrior, meta_learn
from botorch_metakel.confidence.views import view_of
from botorch_metakel.features import LegendreFeatures
from botorch_metakel.scale import OutcomeScale
from tests.families import BOWL, BOX, bowl, bowl_tasks, sample, uniform


def dense_posterior(K, mean, Y, noise):
    """Of the points after the first len(Y)."""
    t = len(Y)
    gain = torch.linalg.solve(K[:t, :t] + torch.diag(noise), K[:t, t:]).T
    return mean[t:] + gain @ (Y[:, 0] - mean[:t]), K[t:, t:] - gain @ K[:t, t:]


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (0.0, 1e60)])
def test_float32_points_leave_float64_results_alone(adaptive, offset, scale):
    tasks = [(X.float(), Y) for X, Y in bowl_tasks(4)]
    plain = meta_learn(tasks, bounds=BOWL)
    moved = meta_learn([(X, offset + scale * Y) for X, Y in tasks], bounds=BOWL)
    X, Y = sample(adaptive, 8)
    X = X.float()
    assert moved.eta.dtype == torch.float32
    assert_close(moved.mean()(X), plain.mean()(X), atol=1e-3, rtol=0)
    found = (MetaGP(X, offset + scale * Y, moved).posterior(X).mean - offset) / scale
    assert_close(found, MetaGP(X, Y, plain).posterior(X).mean, atol=1e-2, rtol=0)


def test_another_threads_fantasy_changes_nothing_here(adaptive):
    X, Y = sample(adaptive, 8)
    entered = threading.Event()
    finished = threading.Event()

    def dream():
        with fantasize():
            entered.set()
            finished.wait(30)

    thread = threading.Thread(target=dream)
    thread.start()
    entered.wait(30)
    try:
        found = MetaGP(X[:2], Y[:2], adaptive).condition_on_observations(X[2:], Y[2:])
    finally:
        finished.set()
        thread.join()
    assert view_of(found).count == 8


@pytest.mark.parametrize("t", [0, 2, 40, 1100])
@pytest.mark.parametrize("declared", [False, True])
def test_certified_posterior_equals_the_dense_formulas(certified, t, declared):
    (X, Y), test = sample(certified, t), uniform(BOX, 5)
    noise = (
        0.01 + torch.rand(t).double()
        if declared
        else torch.full((t,), 0.05**2, dtype=torch.float64)
    )
    K = certified.amplitude * certified.kernel()(torch.cat([X, test])).to_dense()
    mean, covariance = dense_posterior(K, torch.zeros(t + 5).double(), Y, noise)
    posterior = MetaGP(X, Y, certified, noise[:, None] if declared else None).posterior(test)
    assert_close(posterior.mean[:, 0], mean)
    assert_close(posterior.covariance_matrix, covariance)


def test_adaptive_posterior_equals_the_dense_formulas(adaptive):
    (X, Y), test = sample(adaptive, 12), uniform(adaptive.bounds, 5)
    model, points, parts = MetaGP(X, Y, adaptive), torch.cat([X, test]), adaptive.inference
    fitted, std = model.task.hyperparameters, model.task.hyperparameters.scale
    uncertain, unit = adaptive.features(points) @ parts.uncertainty, adaptive.space.to_unit(points)
    learned = adaptive.amplitude * adaptive.kernel()(points).to_dense() + uncertain @ uncertain.T
    residual = torch.tensor(Matern(fitted.lengthscales.numpy(), nu=2.5)(unit))
    K = fitted.departure * learned + fitted.residual * residual + fitted.offset_variance
    mean = fitted.offset + fitted.scale * adaptive.mean()(points)
    mean, covariance = dense_posterior(std**2 * K, mean, Y, (std**2 * fitted.noise).expand(12))
    assert_close(model.posterior(test).mean[:, 0], mean)
    assert_close(model.posterior(test).covariance_matrix, covariance)
    assert_close(model.marginals(test), (mean, covariance.diagonal()))


def test_tiny_noise_and_repeated_points_match_exact_arithmetic():
    prior = MetaPrior.from_weights(LegendreFeatures(BOX, 4), [0.25] * 4, 1e-7, 2.0)
    points = torch.tensor([[2.5], [4.25], [5.0]], dtype=torch.float64)
    X = points[:2].repeat(500, 1)
    mean, variance = MetaGP(X, X.sin(), prior).marginals(points)
    with mpmath.workdps(50):
        root = mpmath.matrix(prior.kernel().root(points).tolist())
        inverse = (500 * root[:2, :].T * root[:2, :] / 1e-14 + mpmath.eye(4)) ** -1
        exact = root * inverse * root[:2, :].T * mpmath.matrix(X[:2].sin().tolist()) * 500 / 1e-14
        assert mean.tolist() == pytest.approx([float(value) for value in exact], abs=1e-9)
        assert variance.tolist() == pytest.approx(
            [float((root * inverse * root.T)[i, i]) for i in range(3)], rel=1e-5, abs=0
        )


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0.0), (1e4, -1e7)])
def test_a_new_task_may_have_any_offset_and_scale(adaptive, scale, offset):
    (X, Y), test = sample(adaptive, 6), uniform(adaptive.bounds, 5)
    flat = replace(adaptive, inference=adaptive.inference.on(OutcomeScale()))
    expected = MetaGP(X, Y, flat).marginals(test)
    for prior, slack in [(flat, 1e-7), (adaptive, 0.02)]:
        mean, variance = MetaGP(X, offset + scale * Y, prior).marginals(test)
        assert_close(
            ((mean - offset) / scale, variance / scale**2), expected, rtol=slack, atol=slack / 10
        )


def test_the_first_result_fixes_the_offset(adaptive):
    X, _ = sample(adaptive, 1)
    assert MetaGP(X, torch.tensor([[1234567.8]]).double(), adaptive).posterior(
        X
    ).mean.item() == pytest.approx(1234567.8)


def test_many_results_are_absorbed(adaptive):
    (X, Y), test = sample(adaptive, 3000), uniform(adaptive.bounds, 50)
    assert_close(MetaGP(X, Y, adaptive).posterior(test).mean, 5 + 3 * bowl(test), atol=0.05, rtol=0)


def test_a_misleading_history_is_noticed_and_overruled(adaptive):
    (X, Y), test = sample(adaptive, 25), uniform(adaptive.bounds, 50)
    assert not MetaGP(X, Y, adaptive).misled
    with pytest.warns(AssumptionWarning, match="direction may be wrong"):
        model = MetaGP(X, -Y, adaptive)
    assert model.task.hyperparameters.mean_coefficient == 0  # cold, and not reversed
    assert model.misled and adaptive.confidence().contradicted(model)
    assert (model.posterior(test).mean + 5 + 3 * bowl(test)).abs().mean() < 0.1


def test_it_learns_what_the_features_cannot_express():
    prior = meta_learn(bowl_tasks(6), features=LegendreFeatures([[0, 10], [2, 30]], 2))
    X, test = uniform(prior.bounds, 100), uniform(prior.bounds, 50)

    def rippled(X):
        return bowl(X) + 0.1 * torch.sin(7 * X[:, :1])

    assert (MetaGP(X, rippled(X), prior).posterior(test).mean - rippled(test)).abs().mean() < 0.01


@pytest.mark.parametrize("declared", [False, True])
def test_conditioning_equals_rebuilding_where_nothing_is_inferred(certified, declared):
    prior = certified
    (X, Y), test = sample(prior, 9), uniform(prior.bounds, 4)
    noise = torch.full_like(Y, 0.01)
    model = MetaGP(X[:5], Y[:5], prior, noise[:5] if declared else None)
    before = model.marginals(test)
    more = model.condition_on_observations(X[5:], Y[5:], noise=noise[5:] if declared else None)
    assert_close(
        more.marginals(test), MetaGP(X, Y, prior, noise if declared else None).marginals(test)
    )
    assert_close(model.marginals(test), before)


def test_fantasies_obey_the_law_of_total_variance(prior):
    model, test = MetaGP(*sample(prior, 2), prior), uniform(prior.bounds, 3)
    sampler, new = SobolQMCNormalSampler(torch.Size([2048]), seed=0), uniform(prior.bounds, 1)
    after, (mean, variance) = model.fantasize(new, sampler).posterior(test), model.marginals(test)
    assert_close(after.mean.mean(0)[:, 0], mean, atol=1e-2, rtol=0)
    assert_close((after.mean.var(0) + after.variance[0])[:, 0], variance, rtol=0.02, atol=0)


def test_fantasies_have_the_right_gradient(prior):
    model, test = MetaGP(*sample(prior, 2), prior), uniform(prior.bounds, 3)
    sampler, new = SobolQMCNormalSampler(torch.Size([2048]), seed=0), uniform(prior.bounds, 1)
    assert torch.autograd.gradcheck(
        lambda x: model.fantasize(x, sampler).posterior(test).mean[0], new.requires_grad_()
    )


def test_batches_equal_separate_models(prior):
    data, test = [sample(prior, 7, seed) for seed in (1, 2)], uniform(prior.bounds, 4)
    batched = MetaGP(*map(torch.stack, zip(*data, strict=True)), prior).posterior(test)
    for i, (X, Y) in enumerate(data):
        assert_close(
            batched.covariance_matrix[i], MetaGP(X, Y, prior).posterior(test).covariance_matrix
        )
        assert_close(batched.mean[i], MetaGP(X, Y, prior).posterior(test).mean)


def test_float32_gives_the_same_mean(adaptive):
    (X, Y), test = sample(adaptive, 7), uniform(adaptive.bounds, 4)
    model = MetaGP(X, Y, adaptive)
    mean = model.posterior(test).mean
    assert_close(MetaGP(X.float(), Y.float(), adaptive).posterior(test.float()).mean, mean.float())


def test_a_copy_gives_the_same_mean(adaptive):
    (X, Y), test = sample(adaptive, 7), uniform(adaptive.bounds, 4)
    model = MetaGP(X, Y, adaptive)
    mean = model.posterior(test).mean
    for copy in (deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(copy.posterior(test).mean, mean)


def test_a_loaded_state_replaces_the_priors(adaptive):
    (X, Y), test = sample(adaptive, 7), uniform(adaptive.bounds, 4)
    model = MetaGP(X, Y, adaptive)
    mean = model.posterior(test).mean
    other = MetaGP(X, Y, meta_learn(bowl_tasks(5, seed=3), bounds=adaptive.bounds))
    assert not torch.allclose(other.posterior(test).mean, mean)
    other.load_state_dict(model.state_dict())
    assert_close(other.marginals(test), model.marginals(test))


def test_bad_input_is_named(certified):
    X, Y = sample(certified, 3)
    for arguments, message in [
        ((X, Y[:, 0], certified), "batch x n x 1"),
        ((X, Y.repeat(1, 2), certified), "ModelListGP"),
        ((X.repeat(1, 2), Y, certified), "1 parameters"),
        ((X, Y / torch.tensor([[1], [0], [1]]), certified), "train_Y holds .*inf in row 1"),
        ((X, Y, certified, -Y.abs()), "train_Yvar"),
    ]:
        with pytest.raises(ValueError, match=message):
            MetaGP(*arguments)


def test_conditioning_with_variances_leaves_the_other_noise_as_it_was(adaptive):
    X, Y = sample(adaptive, 10)
    model = MetaGP(X[:8], Y[:8], adaptive)
    ignored = model.condition_on_observations(X[8:], Y[8:], torch.full_like(Y[8:], 1e12))
    assert_close(ignored.marginals(X, observation_noise=True), model.marginals(X, True))


def test_a_logarithm_in_place_of_a_value_is_named(mixed):
    X = mixed.space.sample(3)
    X[2, mixed.space.names.index("C")] = -2
    with pytest.raises(ValueError, match="-2 in row 2 for C, which is on a log scale"):
        MetaGP(X, X[:, :1], mixed)


def test_a_model_list_is_conditioned_like_its_members(adaptive):
    (X, Y), probes = sample(adaptive, 8), uniform(BOWL, 5)
    members = [MetaGP(X[:5], scale * Y[:5], adaptive) for scale in (1, 2)]
    both = ModelListGP(*members).get_fantasy_model([X[5:]] * 2, [Y[5:, 0], 2 * Y[5:, 0]])
    expected = members[1].condition_on_observations(X[5:], 2 * Y[5:]).posterior(probes).mean
    assert_close(both.subset_output([1]).posterior(probes).mean, expected)
