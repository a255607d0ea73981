import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import (
    AssumptionWarning,
    LegendreFeatures,
    MetaGP,
    MetaPrior,
    MetaUCB,
    Space,
    safe,
)
from botorch_metakel.safe import AtLeast, AtMost, SafeOptimizer, SafetyError
from tests.arms import ARMS
from tests.families import BOX, sample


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
    monkeypatch.setattr(safe, "ascend", lambda _, starts, *__: torch.ones_like(starts))
    optimizer = SafeOptimizer(certified, [(certified, -0.5)], torch.tensor([[2.2]]).double())
    explore(optimizer, 8)
    assert len(optimizer.outcomes.X.unique()) > 3


def test_a_search_without_a_safe_point_says_so(certified):
    with pytest.raises(SafetyError, match="No point is known"):
        SafeOptimizer(certified, [(certified, 0.0)], BOX[:0]).suggest(ARMS)


def test_results_that_contradict_the_assumptions_stop_a_search(certified):
    wrong_start = SafeOptimizer(certified, [(certified, 0.0)], BOX[1:])
    wrong_start.observe(BOX[1:], hill(BOX[1:]))
    wrong_norm = SafeOptimizer(certified, [(certified, 0.0)], BOX[:1])
    with pytest.warns(AssumptionWarning):
        wrong_norm.observe(BOX[:1], [[0.0, 100.0]])
    for optimizer in (wrong_start, wrong_norm):
        with pytest.raises(SafetyError, match="contradict the assumptions on constraint 0"):
            optimizer.suggest(ARMS)
        assert not optimizer.is_safe(ARMS).any()


def test_an_adaptive_prior_needs_accept_unproved(adaptive):
    start, _ = sample(adaptive, 1)
    with pytest.raises(ValueError, match="accept_unproved"):
        SafeOptimizer(adaptive, [(adaptive, 1e3)], start)
    assert_close(
        SafeOptimizer(adaptive, [(adaptive, 1e3)], start, accept_unproved=True).suggest(), start
    )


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


def test_a_function_is_refused_as_a_safety_limit():
    prior = MetaPrior.from_weights(LegendreFeatures([[-1], [1]], 2), [0.5, 0.5], 0.01, 2.0)
    grid = torch.linspace(-1, 1, 41, dtype=torch.float64)[:, None]
    with pytest.raises(TypeError, match="AtMost"):
        SafeOptimizer(prior, [lambda Y: Y[..., 1]], grid[:1])


def test_a_safety_limit_is_refused_as_a_constraint_of_meta_ucb():
    prior = MetaPrior.from_weights(LegendreFeatures([[-1], [1]], 2), [0.5, 0.5], 0.01, 2.0)
    grid = torch.linspace(-1, 1, 41, dtype=torch.float64)[:, None]
    with pytest.raises(TypeError, match="at or below zero"):
        MetaUCB(MetaGP(grid[:0], grid[:0], prior), constraints=[AtMost(prior, 0)])


def test_no_point_beyond_the_priors_box_is_known_to_be_safe(certified):
    narrower = certified.over(Space.from_bounds([[2], [5]]))
    optimizer = SafeOptimizer(narrower, [(narrower, -1e9)], torch.tensor([[2.2]]).double())
    assert optimizer.is_safe(torch.tensor([[5.0], [5.5]]).double()).tolist() == [True, False]
