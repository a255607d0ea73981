import pytest
import torch

from botorch_metakel import MetaGP
from botorch_metakel.adaptive.replicates import pure_error
from tests.families import bowl, uniform

X = torch.tensor([0.0, 0.0, 1.0, 2.0, 2.0, 2.0]).double()[:, None]
Y = torch.tensor([1.0, 3.0, 50.0, 5.0, 6.0, 7.0]).double()


def test_it_is_the_pooled_variance():
    assert pure_error(X, Y, None).item() == pytest.approx((2 + 2) / 3)


def test_declared_noise_is_taken_off():
    assert pure_error(X, Y, torch.full_like(Y, 0.1)).item() == pytest.approx(4 / 3 - 0.1)


def test_replicates_that_agree_within_their_errors_add_nothing():
    assert pure_error(X, Y, torch.full_like(Y, 0.9)).item() == 0


@pytest.mark.parametrize("declared", [None, 1e-6])
def test_replicates_that_disagree_widen_a_models_noise(adaptive, declared):
    points = uniform(adaptive.bounds, 2).repeat(2, 1)
    results = bowl(points) + points.new_tensor([[0.2], [0.2], [-0.2], [-0.2]])
    variances = declared and torch.full_like(results, declared)
    assert MetaGP(points, results, adaptive, variances).task.noise().item() > 0.07
