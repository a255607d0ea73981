import pytest
import torch

from botorch_metakel import AssumptionWarning, LegendreFeatures, MetaGP
from botorch_metakel.bandits import Bandit
from botorch_metakel.features import CallableFeatures, ConstantFeatures, JoinedFeatures
from tests.families import BOX, SUPPORT, legendre_tasks, uniform
from tests.modes.samples import certify

untested = pytest.mark.filterwarnings("ignore:.*neither noise_std nor replicates")


def support(prior):
    return prior.eta.nonzero()[:, 0].tolist()


@untested
@pytest.mark.parametrize("noise", [1e-4, 0.05, 0.3])
@pytest.mark.parametrize("given", [True, False])
def test_certified_finds_the_support_and_the_noise(noise, given):
    prior = certify(legendre_tasks(40, noise=noise), noise_std=noise if given else None)
    assert support(prior) == SUPPORT
    assert prior.kernel()(torch.linspace(2, 6, 101).double(), diag=True).max() == pytest.approx(1)
    assert prior.noise_std == pytest.approx(noise, rel=0.1)
    assert given or (
        noise < prior.confidence().noise_std < 1.25 * noise
        and "upper estimate" in prior.confidence().origin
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


def test_a_penalty_that_drops_a_true_group_is_reported():
    features = CallableFeatures(
        lambda X: torch.cat([10 * (X - 4), (3 * X).cos()], -1), [1, 1], bounds=BOX
    )
    tasks = [
        (X, features(X) @ torch.randn(2, 1).double() + 0.1 * torch.randn(30, 1))
        for X in uniform(BOX, 40, 30)
    ]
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
