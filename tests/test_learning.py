import numpy as np
import pytest
import torch
from scipy.stats import chi2, spearmanr
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, LegendreFeatures, MetaGP, Tasks, meta_learn
from botorch_metakel.bandits import Bandit
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.features import (
    CallableFeatures,
    ConstantFeatures,
    CosineFeatures,
    JoinedFeatures,
)
from botorch_metakel.features.anova import matern
from botorch_metakel.modes.certified.certificate import Certificate
from botorch_metakel.numerics.likelihood import Covariance, Kernels
from tests.families import BOX, SUPPORT, bowl, bowl_tasks, legendre_tasks, sample, uniform

BOWL = [[0.0, 10.0], [2.0, 30.0]]
untested = pytest.mark.filterwarnings("ignore:.*neither noise_std nor replicates")


def certify(tasks, features=None, **options):
    return meta_learn(
        tasks, features=features or LegendreFeatures(BOX, 8), mode="certified", **options
    )


def support(prior):
    return prior.eta.nonzero()[:, 0].tolist()


def skill(prior):
    X = uniform(BOWL, 200)
    return spearmanr(prior.mean()(X), bowl(X)[:, 0]).statistic


@untested
@pytest.mark.parametrize("noise", [1e-4, 0.05, 0.3])
@pytest.mark.parametrize("given", [True, False])
def test_certified_finds_the_support_and_the_noise(noise, given):
    prior = certify(legendre_tasks(40, noise=noise), noise_std=noise if given else None)
    assert support(prior) == SUPPORT
    assert prior.kernel()(torch.linspace(2, 6, 101).double(), diag=True).max() == pytest.approx(1)
    assert prior.noise_std == pytest.approx(noise, rel=0.1)
    assert given or (
        noise < prior.confidence().noise_std < 1.25 * noise and "upper estimate" in prior.guarantee
    )


@untested
def test_features_may_outnumber_points():
    prior = certify(legendre_tasks(60, points=15), LegendreFeatures(BOX, 25))
    assert support(prior) == SUPPORT and prior.noise_std == pytest.approx(0.05, rel=0.15)


def test_noiseless_tasks_and_a_faint_true_group():
    tasks = [
        (X, Y + 1e-3 * (-1) ** s * (1.5 * ((X - 4) / 2) ** 2 - 0.5))
        for s, (X, Y) in enumerate(legendre_tasks(40, noise=0))
    ]
    assert support(certify(tasks)) == [0, 1, 2, 5]


def test_a_true_group_of_small_features_outlasts_the_theorys_penalty():
    features = CallableFeatures(
        lambda X: torch.cat([10 * (X - 4), (3 * X).cos()], -1), [1, 1], bounds=BOX
    )
    tasks = [
        (X, features(X) @ torch.randn(2, 1).double() + 0.1 * torch.randn(30, 1))
        for X in uniform(BOX, 40, 30)
    ]
    prior = certify(tasks, features, noise_std=0.1)
    assert support(prior) == [0, 1] and prior.certificate.misfit is None
    with pytest.warns(AssumptionWarning, match="may not hold the tasks"):
        assert support(certify(tasks, features, noise_std=0.1, penalty=0.3)) == [0]


def test_a_shared_mean_shrinks_the_norm_bound():
    tasks = [(X, 0.3 * Y + 5 * (X - 4)) for X, Y in legendre_tasks(40)]
    plain, centred = (certify(tasks, noise_std=0.015, shared_mean=flag) for flag in (False, True))
    assert centred.mean_weights[0] == pytest.approx(10, abs=0.3)
    assert centred.confidence().norm_bound < plain.confidence().norm_bound / 4


def test_a_faint_group_that_is_kept_back_does_not_blow_the_norm_up_beside_a_shared_mean():
    faint = [
        (X, Y + 0.035 * (-1) ** s * (1.5 * ((X - 4) / 2) ** 2 - 0.5))
        for s, (X, Y) in enumerate(legendre_tasks(60))
    ]
    plain, centred = (certify(faint, noise_std=0.05, shared_mean=flag) for flag in (False, True))
    assert support(centred) == [0, 1, 2, 5]
    assert centred.confidence().norm_bound < 1.3 * plain.confidence().norm_bound


def test_collinear_features_still_give_a_bound():
    twice = JoinedFeatures([LegendreFeatures(BOX, 8), LegendreFeatures(BOX, 1)])
    assert certify(legendre_tasks(40), twice, noise_std=0.05).confidence().norm_bound < 20


@pytest.mark.parametrize("noise_std", [0.05, None])
def test_a_dictionary_that_misses_the_tasks_is_reported(noise_std):
    with pytest.warns(AssumptionWarning, match="may not hold the tasks"):
        prior = certify(legendre_tasks(40), LegendreFeatures(BOX, 4), noise_std=noise_std)
    assert "CONTRADICTS" in prior.guarantee


def test_a_grid_that_hides_a_true_group_voids_the_guarantee_wherever_it_is_used():
    X = torch.tensor([[2.4], [4.0], [5.6]]).double().repeat(8, 1)
    cubic = LegendreFeatures(BOX, 3)(X)[:, 2:]
    tasks = [(X, 9 * torch.randn(1) * cubic + 0.01 * torch.randn(24, 1)) for _ in range(40)]
    with pytest.warns(AssumptionWarning, match="cannot tell P3"):
        prior = certify(tasks, LegendreFeatures(BOX, 3), noise_std=0.01)
    with pytest.warns(AssumptionWarning, match="cannot tell P3"):
        prior.confidence().interval(MetaGP(*tasks[0], prior), X)
    with pytest.warns(AssumptionWarning, match="cannot tell P3"):
        assert Bandit(prior, X).best_arm(1e9) is None


def test_every_part_of_delta_is_accounted_for():
    B, sigma, left, _ = Certificate(list(range(1, 40)), [0.0] * 39, 100.0, 100, None).constants(
        0.1, 1, None
    )
    assert B == 37  # the ceil(40 * 0.92)-th
    assert sigma == pytest.approx((100 / chi2.ppf(0.008, 100)) ** 0.5)
    assert left == pytest.approx(0.1 - 3 / 40 - 0.002 - 0.008)


def test_too_few_tasks_or_points_say_what_is_needed():
    prior = certify(legendre_tasks(10), noise_std=0.05)
    with pytest.raises(ValueError, match="needs 12 held-out tasks.*17 tasks.*norm_bound"):
        prior.confidence()
    assert prior.confidence(norm_bound=7).norm_bound == 7
    assert certify(legendre_tasks(1), noise_std=0.05, norm_bound=7).confidence().delta == 0.1
    with pytest.warns(AssumptionWarning, match="cannot tell"):
        prior = certify(legendre_tasks(300, points=2), noise_std=0.05)
    with pytest.raises(ValueError, match="too few distinct points"):
        prior.confidence()


def test_certified_takes_constant_and_one_point_tasks():
    X = uniform(BOX, 20)
    tasks = [*legendre_tasks(8), (X, torch.ones(20, 1)), (X[:1], torch.ones(1, 1))]
    prior = certify(
        tasks,
        JoinedFeatures([LegendreFeatures(BOX, 8), ConstantFeatures()]),
        noise_std=0.05,
        norm_bound=9,
    )
    assert support(prior) == [*SUPPORT, 8]


@pytest.mark.parametrize("count", [1, 2, 3, 300])
def test_adaptive_learns_the_shared_shape_from_any_number_of_tasks(count):
    assert skill(meta_learn(bowl_tasks(count, 25 if count < 9 else 6), bounds=BOWL)) > 0.85


def test_adaptive_with_uneven_tasks_diverged_runs_and_an_optimisers_logs():
    tasks = [bowl_tasks(1, size, seed)[0] for seed, size in enumerate([3, 4, 9, 30, 31, 2000])]
    tasks[3][1][tasks[3][1].argmin()] = -1e12
    X, Y = bowl_tasks(1, 400, seed=9)[0]
    best = Y[:, 0].argsort()[-30:]
    assert skill(meta_learn([*tasks, (X[best], Y[best])], bounds=BOWL)) > 0.9


def test_each_tasks_offset_and_scale_are_irrelevant_and_learning_is_reproducible(adaptive):
    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    prior = meta_learn(
        [(X, 10.0**s * Y - s) for s, (X, Y) in enumerate(bowl_tasks(10))], bounds=BOWL
    )
    assert torch.equal(prior.eta, adaptive.eta) and torch.equal(
        prior.mean_weights, adaptive.mean_weights
    )
    assert (
        torch.equal(state[0], torch.get_rng_state())
        and (state[1] == np.random.get_state()[1]).all()
    )


def test_thirty_parameters_and_the_summary_names_what_matters():
    Xs = [torch.rand(60, 30) for _ in range(10)]
    prior = meta_learn([(X, torch.sin(4 * X[:, 7]) + 0.2 * s * X[:, 21]) for s, X in enumerate(Xs)])
    assert prior.groups["mean"].nlargest(2).index.tolist() == ["x7", "x21"]
    assert "x21" in prior.summary() and prior.eta.dtype == torch.float32


def test_adaptive_with_the_users_dictionary_keeps_its_groups():
    prior = meta_learn(legendre_tasks(20), features=LegendreFeatures(BOX, 8))
    assert sorted(prior.eta.topk(3).indices.tolist()) == SUPPORT and len(prior.eta) == 8


def test_a_finished_task_joins_the_history(adaptive):
    history = Tasks(bowl_tasks(10)) + bowl_tasks(1, seed=5)
    warm, cold = (meta_learn(history, bounds=BOWL, warm_start=start) for start in (adaptive, None))
    (X, Y), test = sample(adaptive, 5), uniform(BOWL, 20)
    assert warm.settings["tasks"] == 11
    assert_close(
        *(MetaGP(X, Y, prior).posterior(test).mean for prior in (warm, cold)), atol=0.05, rtol=0
    )


def test_flat_tasks_and_structureless_histories_are_reported():
    X = uniform(BOWL, 30)
    with pytest.warns(MetaKeLWarning, match=r"Left out 2 task.*\['3', '4'\]"):
        meta_learn([*bowl_tasks(3), (X, torch.ones(30, 1)), (X[:1], torch.ones(1, 1))])
    with pytest.warns(MetaKeLWarning, match="no more structure than noise"):
        prior = meta_learn([(uniform(BOWL, 30), torch.randn(30, 1)) for _ in range(8)], bounds=BOWL)
    assert MetaGP(X[:0], X[:0, :1], prior).task.hyperparameters.mean == 0


def test_the_likelihood_and_its_gradient_match_torch():
    unit, z = torch.rand(9, 2).double(), torch.randn(1, 9).double()
    gaps = (unit[:, None] - unit).square()
    identity = torch.eye(9).double()
    masks = torch.stack([torch.ones(9, 9).double(), identity], dim=-1)
    logs = torch.randn(5).double().requires_grad_()
    values = logs.exp()
    matrix = matern(gaps @ values[:2] ** -2) * (masks @ values[2:4]) + values[4] * identity + 1
    normal = torch.distributions.MultivariateNormal(0 * z, matrix)
    loss = -normal.log_prob(z) - 4.5 * np.log(2 * np.pi)
    kernels = Kernels(gaps, masks, identity[..., None], fixed=masks[..., 0])
    covariance = Covariance(kernels, logs.detach()[None])
    assert_close(covariance.loss(z), loss, atol=1e-6, rtol=0)
    gradient = torch.autograd.grad(loss, logs)[0]
    assert_close(covariance.derivatives(z).gradient[0], gradient, atol=1e-6, rtol=0)


def test_progress_goes_to_standard_error(capsys):
    meta_learn(bowl_tasks(3), progress=True)
    out, err = capsys.readouterr()
    assert "group lasso" in err and not out


def test_bad_input():
    (X, Y), other = legendre_tasks(2)
    spoiled = Y.index_fill(0, torch.tensor(3), torch.nan)
    legendre = {"features": LegendreFeatures(BOX, 3), "mode": "certified"}
    for tasks, options, message in [
        ([], {}, "no tasks"),
        ([other, (X, spoiled)], {}, "Y of task 1 holds nan in row 3"),
        ([other, (X, Y[1:])], {}, "In task 1, X must be n x d"),
        ([other, (X.repeat(1, 2), Y)], {}, "task 1 has 2 columns"),
        ([other], {"bounds": [[2], [2]]}, "positive width"),
        ([other, (X + 3, Y)], legendre, "In task 1, row .* outside the bounds"),
        ([(X, 0 * Y)], {}, "Every task is constant"),
        ([other], {"mode": "certified"}, "needs features"),
        ([other], {"mode": "exact"}, "mode must be"),
        ([other], {**legendre, "noise_std": 0.1, "penalty": 1e3}, "drops every group"),
        (
            [(X.repeat(1000, 1), Y.repeat(1000, 1))] * 70,
            {"features": CosineFeatures(BOX, 1000)},
            "above the limit",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            meta_learn(tasks, **options)
