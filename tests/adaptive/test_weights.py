"""The reweighted group lasso, against dense formulas and simulated tasks."""

import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from scipy.optimize import minimize
from torch.testing import assert_close

from botorch_metakel.adaptive import weights
from botorch_metakel.adaptive.weights import Groups, learn_weights
from botorch_metakel.solver import Design
from botorch_metakel.tuning import TUNED

ROWS, WIDTH = 20, 3
# Three groups, of which the second is absent, and then the noise.
TRUTH = [0.6, 0.0, 0.1, 0.05]


def simulated(count, coefficient=1.0, guesses=(0, 0, 0, 0.1), scales=1.0):
    identity = torch.eye(ROWS).expand(count, -1, -1)
    features = torch.cat([torch.randn(count, ROWS, 3 * WIDTH), identity], dim=-1).double()
    sizes = torch.tensor([WIDTH] * 3 + [ROWS])
    deviations = torch.tensor(TRUTH).double().sqrt().repeat_interleave(sizes)
    means = torch.randn(count, ROWS, 1).double()
    y = coefficient * means + (features * deviations) @ torch.randn(count, sizes.sum(), 1).double()
    features, means, y = (part - part.mean(1, keepdim=True) for part in (features, means, y))
    design = Design.build(list(features), list((scales * y)[..., 0]), share=False)
    start = torch.full((4,), 0.2).double()
    return Groups(
        design, [means[design.blocks[0].tasks]], sizes, start, start, start.new_tensor(guesses)
    )


def test_the_weights_approach_the_true_variances():
    found = learn_weights(simulated(400), None).variances
    assert found.tolist() == pytest.approx(TRUTH, rel=0.15, abs=1e-3)


def test_an_absent_group_seldom_gets_any_weight():
    assert sum(learn_weights(simulated(20), None).variances[1] > 0 for _ in range(20)) <= 3


@pytest.mark.parametrize("coefficient", [0.0, 0.5, 1.0])
def test_the_means_coefficient_is_learned(coefficient):
    found = learn_weights(simulated(50, coefficient), None).coefficient
    assert found == pytest.approx(coefficient, abs=0.05)


def test_the_tasks_own_scales_are_not_taken_for_noise():
    scales = 2 ** torch.linspace(-1, 1, 200).double()[:, None, None]
    found = learn_weights(simulated(200, scales=scales), None).variances
    assert found[-1] == pytest.approx(TRUTH[-1], rel=0.15)


def test_the_prior_fades_as_tasks_are_added():
    few, many = (
        learn_weights(simulated(count, guesses=(0, 0, 5.0, 0.1)), None).variances[2]
        for count in (2, 400)
    )
    assert few > 1.0
    assert many == pytest.approx(TRUTH[2], rel=0.25)


def test_the_fixed_point_is_the_mode_that_scipy_finds(monkeypatch):
    monkeypatch.setattr(weights, "_MOST_RESCALING", 1.0)
    monkeypatch.setattr(weights, "_GAP", 1e-3)
    groups = simulated(8, guesses=(0.3, 0.3, 0.3, 0.1))._replace(coefficient_std=0.0)
    (block,) = groups.design.blocks
    contrasts = null_space(np.ones((1, ROWS))).T
    features = contrasts @ block.features.numpy()
    residuals = contrasts @ (block.targets - groups.means[0]).numpy()

    def loss(logs):
        covariance = features * np.exp(logs).repeat(groups.sizes) @ features.swapaxes(1, 2)
        quadratic = (residuals * np.linalg.solve(covariance, residuals)).sum()
        prior = TUNED.pseudo_count * (groups.guesses.numpy() / np.exp(logs) + logs).sum()
        return quadratic + np.linalg.slogdet(covariance)[1].sum() + prior

    mode = torch.tensor(np.exp(minimize(loss, np.full(4, -1.0)).x))
    assert_close(learn_weights(groups, None).variances, mode, rtol=0.04, atol=0)


def test_a_larger_penalty_keeps_fewer_groups():
    groups = simulated(30)
    found = [learn_weights(groups, penalty).variances[:3] for penalty in (1e-4, 0.02)]
    assert found[0][[0, 2]].all()
    assert found[1].nonzero()[:, 0].tolist() == [0]
