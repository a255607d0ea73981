import math

import pytest
import torch
from numpy.polynomial.legendre import legvander
from torch.testing import assert_close

from botorch_metakel.features import CosineFeatures, LegendreFeatures
from tests.families import uniform
from tests.features.samples import BOUNDS, SIDE


def test_legendre_matches_numpy():
    X = torch.cat([uniform(SIDE, 20), torch.tensor(SIDE).double()])
    assert_close(
        LegendreFeatures(SIDE, 40)(X), torch.tensor(legvander((X[:, 0] - 1) / 4, 40)[:, 1:])
    )


def test_legendre_products_go_by_total_degree():
    features, (a, b) = LegendreFeatures([[-1, -1], [1, 1]], 2), (0.3, -0.6)
    expected = [a, b, (3 * a * a - 1) / 2, a * b, (3 * b * b - 1) / 2]
    assert features(torch.tensor([[a, b]]))[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert features.group_names[3] == "P1(x0)·P1(x1)"


def test_legendre_slopes_are_right_at_the_ends():
    features, X = LegendreFeatures([[-1], [1]], 6), torch.ones(1, 1).double().requires_grad_()
    assert torch.autograd.grad(features(X)[0, 5], X)[0].item() == pytest.approx(21)


def test_legendre_curvature_is_right():
    features, X = LegendreFeatures([[-1], [1]], 6), torch.ones(1, 1).double().requires_grad_()
    assert torch.autograd.gradgradcheck(features, (0.3 * X.detach()).requires_grad_())


@pytest.mark.parametrize("value", [0.71, math.nan])
def test_legendre_refuses_points_outside(value):
    with pytest.raises(ValueError, match=r"X\[1, 0\].*outside the box.*column 0"):
        LegendreFeatures(BOUNDS, 3)(torch.tensor([[0.5, 0.0], [value, 0.0]]))


def test_legendre_forgives_float32_rounding_of_the_ends():
    assert LegendreFeatures(BOUNDS, 9)(torch.tensor(BOUNDS).double()).abs().max() <= 1


def test_cosines_equal_their_formula():
    X = uniform(SIDE, 5)
    assert_close(CosineFeatures(SIDE, 3)(X), torch.cos(math.pi * (X + 3) / 8 * torch.arange(1, 4)))
