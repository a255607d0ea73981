"""Bandits, safe optimisation and dynamics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, LegendreFeatures, MetaGP, MetaPrior, MetaUCB, safe
from botorch_metakel.bandits import Bandit
from botorch_metakel.dynamics import DynamicsModel, learn_dynamics
from botorch_metakel.safe import AtLeast, AtMost, SafeOptimizer, SafetyError
from tests.families import BOX, legendre_function, sample, uniform

ARMS = torch.linspace(2, 6, 15).double()[:, None]


def test_a_bandits_band_is_the_models_and_its_state_does_not_grow(certified):
    bandit, pulls = Bandit(certified, ARMS), torch.randint(15, (60,))
    rewards = (ARMS[pulls] - 4) / 2 + 0.05 * torch.randn(60, 1)
    for arm, reward in zip(pulls.tolist(), rewards[:, 0].tolist(), strict=True):
        bandit.observe(arm, reward)
    assert_close(
        bandit.interval(),
        certified.confidence().interval(MetaGP(ARMS[pulls], rewards, certified), ARMS),
    )
    assert bandit.pulls == 60 and bandit._regression._rows.shape == (4, 4)


@pytest.mark.parametrize("policy", ["ucb", "thompson"])
def test_a_contextual_bandit_learns_each_contexts_arm(policy):
    prior = MetaPrior.from_weights(LegendreFeatures([[-1, -1], [1, 1]], 2), [0.2] * 5, 0.05, 4)
    bandit = Bandit(prior, torch.tensor([[-1.0], [0.0], [1.0]]))
    rng = np.random.default_rng(0)
    regrets = []
    for context in rng.uniform(-1, 1, 120):
        arm = bandit.suggest([context], policy)
        bandit.observe(arm, (arm - 1) * context + 0.05 * rng.normal(), [context])
        regrets.append(abs(context) - (arm - 1) * context)
    assert sum(regrets[60:]) < 0.1 * sum(regrets[:60])
    with pytest.raises(ValueError, match="pass the context"):
        bandit.suggest()


def test_the_stopping_rule_stops_and_is_right(certified):
    errors = 0
    for seed in range(20):
        rng, bandit = np.random.default_rng(seed), Bandit(certified, ARMS)
        f = 0.5 * legendre_function(rng)(ARMS)
        while (best := bandit.best_arm(0.05)) is None:
            arm = bandit.suggest(policy="identify")
            bandit.observe(arm, float(f[arm]) + 0.05 * rng.normal())
            assert bandit.pulls < 500
        errors += f.max() - f[best] > 0.05
    assert errors <= 2


@pytest.mark.parametrize("policy", ["ucb", "thompson"])
def test_a_bandit_follows_its_priors_direction(certified, policy):
    bandit = Bandit(replace(certified, maximize=False), ARMS)
    for arm in range(15):
        bandit.observe(arm, float(ARMS[arm] - 4) / 2)
    assert bandit.suggest(policy=policy) == bandit.best_arm(0.2) == 0
    assert bandit.interval()[0][0] < -1 < bandit.interval()[1][0]


def test_a_refuted_bandit_certifies_nothing(certified, adaptive):
    bandit = Bandit(certified, ARMS)
    with pytest.warns(AssumptionWarning, match="Pull 1 contradicts"):
        bandit.observe(0, 100.0)
    assert bandit.best_arm(1e3) is None
    with pytest.raises(ValueError, match="certified"):
        Bandit(adaptive, ARMS)


def hill(X):
    """Rises with x, but is safe, with g >= -0.5, only up to x = 5."""
    return torch.cat([(X - 4) / 2, (4 - X) / 2], dim=-1)


def explore(optimizer, steps, candidates=None):
    for _ in range(steps):
        X = optimizer.suggest(candidates)
        assert hill(X)[0, 1] >= -0.5
        optimizer.observe(X, hill(X) + 0.05 * torch.randn(1, 2))


@pytest.mark.parametrize(
    "candidates", [torch.linspace(2, 6, 81)[:, None], None], ids=["list", "box"]
)
def test_the_safe_set_grows_to_the_safe_optimum(certified, candidates):
    optimizer = SafeOptimizer(certified, [(certified, -0.5)], torch.tensor([[2.2]]).double())
    assert not optimizer.is_safe(torch.tensor([[4.5]]).double())
    explore(optimizer, 20, candidates)
    assert 4.6 < optimizer.best(candidates) <= 5


def test_a_wild_optimiser_cannot_cause_an_unsafe_trial(certified, monkeypatch):
    monkeypatch.setattr(
        safe, "gen_candidates_scipy", lambda start, *_, **__: (torch.ones_like(start), None)
    )
    optimizer = SafeOptimizer(certified, [(certified, -0.5)], torch.tensor([[2.2]]).double())
    explore(optimizer, 8)
    assert len(optimizer.outcomes.X.unique()) > 3


def test_safe_optimisation_stops_and_says_why(certified, adaptive):
    with pytest.raises(SafetyError, match="No point is known"):
        SafeOptimizer(certified, [(certified, 0.0)], BOX[:0]).suggest(ARMS)
    wrong_start = SafeOptimizer(certified, [(certified, 0.0)], BOX[1:])
    wrong_start.observe(BOX[1:], hill(BOX[1:]))
    wrong_norm = SafeOptimizer(certified, [(certified, 0.0)], BOX[:1])
    with pytest.warns(AssumptionWarning):
        wrong_norm.observe(BOX[:1], [[0.0, 100.0]])
    for optimizer in (wrong_start, wrong_norm):
        with pytest.raises(SafetyError, match="contradict the assumptions on constraint 0"):
            optimizer.suggest(ARMS)
        assert not optimizer.is_safe(ARMS).any()
    start, _ = sample(adaptive, 1)
    with pytest.raises(ValueError, match="accept_unproved"):
        SafeOptimizer(adaptive, [(adaptive, 1e3)], start)
    assert_close(
        SafeOptimizer(adaptive, [(adaptive, 1e3)], start, accept_unproved=True).suggest(), start
    )


def test_dynamics_find_their_terms_and_hold_the_truth():
    box = [[-1.0] * 3, [1.0] * 3]

    def system(n, gain):
        X = uniform(box, n)
        states, actions = X[:, :2], X[:, 2:]
        return states, actions, states + torch.cat([0.5 * X[:, 1:2], gain * X[:, :1] * actions], -1)

    def noisy(states, actions, successors):
        return states, actions, successors + 0.01 * torch.randn_like(successors)

    history = [noisy(*system(25, 0.5 + s / 80)) for s in range(80)]
    priors = learn_dynamics(history, features=LegendreFeatures(box, 2), noise_std=0.01)
    assert [list(prior.groups.index) for prior in priors] == [["P1(x1)"], ["P1(x0)·P1(x2)"]]
    model = DynamicsModel(priors)
    assert sum(confidence.delta for confidence in model.outcomes.confidences) < 0.05
    model.observe(*noisy(*system(5, 0.8)))
    states, actions, truth = (part.unflatten(0, (4, 6)) for part in system(24, 0.8))
    lower, upper = model.interval(states, actions)
    assert ((lower <= truth) & (truth <= upper)).all() and (upper - lower).max() < 0.2
    assert not model.contradicted


def test_an_upper_limit_is_a_lower_one_on_the_negated_quantity():
    prior = MetaPrior.from_weights(LegendreFeatures([[-1], [1]], 2), [0.5, 0.5], 0.01, 2.0)
    grid = torch.linspace(-1, 1, 41, dtype=torch.float64)[:, None]
    found = []
    for limit, sign in [(AtMost(prior, 0.5), 1), (AtLeast(prior, -0.5), -1), ((prior, -0.5), -1)]:
        optimizer = SafeOptimizer(prior, [limit], grid[[5, 15]])
        for _ in range(8):
            x = optimizer.suggest(grid)
            optimizer.observe(x, torch.cat([x, sign * x], dim=-1))
        found.append(optimizer.outcomes.X[:, 0].tolist())
    assert found[0] == found[1] == found[2] and 0.3 < max(found[0]) <= 0.5
    with pytest.raises(TypeError, match="AtMost"):
        SafeOptimizer(prior, [lambda Y: Y[..., 1]], grid[:1])
    with pytest.raises(TypeError, match="at or below zero"):
        MetaUCB(MetaGP(grid[:0], grid[:0], prior), constraints=[AtMost(prior, 0)])
