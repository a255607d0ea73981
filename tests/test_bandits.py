from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, LegendreFeatures, MetaGP, MetaPrior, Space
from botorch_metakel.bandits import Bandit
from tests.arms import ARMS
from tests.families import legendre_function


def test_a_bandits_band_is_the_models(certified):
    bandit, pulls = Bandit(certified, ARMS), torch.randint(15, (60,))
    rewards = (ARMS[pulls] - 4) / 2 + 0.05 * torch.randn(60, 1)
    for arm, reward in zip(pulls.tolist(), rewards[:, 0].tolist(), strict=True):
        bandit.observe(arm, reward)
    assert_close(
        bandit.interval(),
        certified.confidence().interval(MetaGP(ARMS[pulls], rewards, certified), ARMS),
    )


def test_a_bandits_state_does_not_grow(certified):
    bandit, pulls = Bandit(certified, ARMS), torch.randint(15, (60,))
    rewards = (ARMS[pulls] - 4) / 2 + 0.05 * torch.randn(60, 1)
    for arm, reward in zip(pulls.tolist(), rewards[:, 0].tolist(), strict=True):
        bandit.observe(arm, reward)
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


def test_a_refuted_bandit_certifies_nothing(certified):
    bandit = Bandit(certified, ARMS)
    with pytest.warns(AssumptionWarning, match="Pull 1 contradicts"):
        bandit.observe(0, 100.0)
    assert bandit.best_arm(1e3) is None


def test_a_bandit_needs_a_certified_prior(adaptive):
    with pytest.raises(ValueError, match="certified"):
        Bandit(adaptive, ARMS)


def test_no_arm_is_certified_beside_one_beyond_the_priors_box(certified):
    narrower = certified.over(Space.from_bounds([[2], [5]]))
    assert Bandit(narrower, torch.tensor([[3.0], [5.0]])).best_arm(1e9) is not None
    assert Bandit(narrower, torch.tensor([[3.0], [5.5]])).best_arm(1e9) is None
