import warnings

import numpy as np
import pytest
import torch

from botorch_metakel import LegendreFeatures, MetaPrior
from botorch_metakel.dynamics import DynamicsModel, learn_dynamics
from botorch_metakel.safe import SafetyError
from tests.families import uniform

BOX = [[-1.0] * 3, [1.0] * 3]


def test_noisy_readings_of_a_trajectory_are_reported():
    rng = np.random.default_rng(0)
    systems = []
    for gain in rng.uniform(0.05, 0.1, 40):
        actions = torch.tensor(rng.uniform(-1, 1, (40, 1)))
        states = torch.cat([torch.zeros(1, 1), gain * actions.cumsum(0)]).clamp(-1, 1)
        read = (states + 0.01 * torch.tensor(rng.normal(size=(41, 1)))).clamp(-1, 1)
        systems.append((read[:-1], actions, read[1:]))
    features = LegendreFeatures([[-1, -1], [1, 1]], 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        learn_dynamics(systems, features=features, noise_std=0.015)
    assert any("noisy readings" in str(warning.message) for warning in caught)


def system(n, gain):
    X = uniform(BOX, n)
    states, actions = X[:, :2], X[:, 2:]
    return states, actions, states + torch.cat([0.5 * X[:, 1:2], gain * X[:, :1] * actions], -1)


def noisy(states, actions, successors):
    return states, actions, successors + 0.01 * torch.randn_like(successors)


@pytest.fixture
def priors():
    history = [noisy(*system(25, 0.5 + s / 80)) for s in range(80)]
    return learn_dynamics(history, features=LegendreFeatures(BOX, 2), noise_std=0.01)


def test_dynamics_find_their_terms(priors):
    assert [list(prior.groups.index) for prior in priors] == [["P1(x1)"], ["P1(x0)·P1(x2)"]]


def test_the_intervals_hold_the_truth(priors):
    model = DynamicsModel(priors)
    assert sum(confidence.delta for confidence in model.outcomes.confidences) < 0.05
    model.observe(*noisy(*system(5, 0.8)))
    states, actions, truth = (part.unflatten(0, (4, 6)) for part in system(24, 0.8))
    lower, upper = model.interval(states, actions)
    assert ((lower <= truth) & (truth <= upper)).all() and (upper - lower).max() < 0.2
    assert not model.contradicted


@pytest.mark.filterwarnings("ignore:.*contradict the bound")
def test_no_box_is_given_after_a_contradiction():
    prior = MetaPrior.from_weights(LegendreFeatures([[-1, -1], [1, 1]], 1), [0.5, 0.5], 0.01, 1.0)
    model = DynamicsModel([prior])
    state = torch.tensor([0.5]).double()
    model.observe(state, state, state + 7.3)
    with pytest.raises(SafetyError, match="no box can be vouched for"):
        model.interval(state, state)
