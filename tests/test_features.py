import math

import pytest
import torch
from numpy.polynomial.legendre import legvander
from sklearn.gaussian_process.kernels import RBF, Matern
from torch.testing import assert_close

from botorch_metakel import Space
from botorch_metakel.features import (
    AugmentedFeatures,
    CallableFeatures,
    ColumnFeatures,
    ConstantFeatures,
    CosineFeatures,
    IndicatorFeatures,
    JoinedFeatures,
    LegendreFeatures,
    RandomFourierFeatures,
    SectionFeatures,
)
from botorch_metakel.modes.adaptive.dictionary import default_dictionary
from tests.families import MIXED, uniform

BOUNDS = [[0.1, -3.0], [0.7, 5.0]]
SIDE = [[-3.0], [5.0]]
DICTIONARIES = {
    "legendre": lambda: LegendreFeatures(BOUNDS, 4),
    "cosine": lambda: CosineFeatures(BOUNDS, 3),
    "fourier": lambda: RandomFourierFeatures(BOUNDS, 4),
    "frequencies": lambda: RandomFourierFeatures(BOUNDS, 4, group_by="frequency"),
    "default": lambda: default_dictionary(Space.from_bounds(BOUNDS), torch.tensor([0.4, 0.8])),
    "sections": lambda: SectionFeatures(
        BOUNDS, [True, False], [False, False], [0.4, 0.8], uniform(BOUNDS, 6)
    ),
    "module": lambda: CallableFeatures(torch.nn.Linear(2, 5).double(), [2, 3]),
    "joined": lambda: JoinedFeatures(
        [ConstantFeatures(), ColumnFeatures(LegendreFeatures(SIDE, 3), [1])]
    ),
    "augmented": lambda: AugmentedFeatures(
        CosineFeatures(BOUNDS, 1), torch.ones(2, 3), [3], ["all"]
    ),
}


@pytest.mark.parametrize("name", DICTIONARIES)
def test_contract(name):
    features, X = DICTIONARIES[name](), uniform(BOUNDS, 2, 3, 4)
    values = features(X)
    assert values.shape == (2, 3, 4, sum(features.group_sizes))
    assert len(features.group_names) == features.num_groups
    assert_close(values[1, 2], features(X[1, 2]))
    assert_close(features(X.float()), values.float(), atol=1e-4, rtol=1e-4)
    assert features(X[0, 0, :0]).shape == (0, features.num_features)
    columns = torch.arange(1, features.num_features, 2)
    assert_close(features.evaluate(X, columns), values[..., columns])
    assert torch.autograd.gradcheck(features, X[0, 0].requires_grad_())


def test_sections_match_scikit_learn_on_log_scales_and_labels():
    anchors, X = MIXED.sample(7), MIXED.sample(9, seed=1)
    X[0, 0] = 3  # a label that no anchor has
    scales = torch.tensor([0.7, 0.3, 2.0, 0.5]).double()
    labels = [True, False, False, False]
    sections = SectionFeatures(MIXED.bounds, [p.log for p in MIXED], labels, scales, anchors)

    def stretched(points):
        corners = torch.eye(4).double()[points[:, 0].long()] / math.sqrt(2) / scales[0]
        return torch.cat([corners, (MIXED.to_unit(points) / scales)[:, 1:]], dim=-1)

    assert_close(sections(X), torch.tensor(Matern(nu=2.5)(stretched(X), stretched(anchors))))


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


def test_legendre_slopes_at_the_ends_and_curvature():
    features, X = LegendreFeatures([[-1], [1]], 6), torch.ones(1, 1).double().requires_grad_()
    assert torch.autograd.grad(features(X)[0, 5], X)[0].item() == pytest.approx(21)
    assert torch.autograd.gradgradcheck(features, (0.3 * X.detach()).requires_grad_())


@pytest.mark.parametrize("value", [0.71, math.nan])
def test_legendre_refuses_points_outside(value):
    with pytest.raises(ValueError, match=r"X\[1, 0\].*outside the box.*column 0"):
        LegendreFeatures(BOUNDS, 3)(torch.tensor([[0.5, 0.0], [value, 0.0]]))


def test_legendre_forgives_float32_rounding_of_the_ends():
    assert LegendreFeatures(BOUNDS, 9)(torch.tensor(BOUNDS).double()).abs().max() <= 1


def test_cosines():
    X = uniform(SIDE, 5)
    assert_close(CosineFeatures(SIDE, 3)(X), torch.cos(math.pi * (X + 3) / 8 * torch.arange(1, 4)))


def test_fourier_features_approximate_rbf_and_are_seeded():
    X, state = uniform([[0, 0], [2, 2]], 10), torch.get_rng_state()
    values = RandomFourierFeatures([[0, 0], [2, 2]], 20000, [0.3])(X)
    assert_close(values @ values.T, torch.tensor(RBF(0.6)(X)), atol=0.03, rtol=0)
    same, other = (RandomFourierFeatures(BOUNDS, seed=seed)(X) for seed in (0, 1))
    assert torch.equal(same, RandomFourierFeatures(BOUNDS)(X))
    assert not torch.equal(same, other)
    assert torch.equal(state, torch.get_rng_state())


def test_default_dictionary_is_the_centred_matern_kernel_in_one_dimension():
    X = torch.linspace(0, 1, 16).double()[:, None]
    values = default_dictionary(Space.from_bounds([[0], [1]]), torch.tensor([0.25]), whole=False)(X)
    kernel, centring = torch.tensor(Matern(0.25, nu=2.5)(X)), torch.eye(16).double() - 1 / 16
    assert_close(values @ values.T, centring @ kernel @ centring / kernel.mean(), atol=1e-3, rtol=0)


def test_indicators_and_joined_bounds():
    labels = ColumnFeatures(IndicatorFeatures(3, "base"), [0])
    features = JoinedFeatures([labels, ColumnFeatures(CosineFeatures(SIDE, 1), [1])])
    assert features(torch.tensor([[2.0, -3.0]])).tolist() == [[0, 0, 1, 1]]
    assert features.bounds.tolist() == [[0, -3], [2, 5]]
    with pytest.raises(ValueError, match="'base' holds 3"):
        features(torch.tensor([[3.0, 0.0]]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LegendreFeatures([[0, 1], [1, 1]], 2), "column 1.*positive width"),
        (lambda: LegendreFeatures([0, 1], 2), "2 x d"),
        (lambda: LegendreFeatures(SIDE, 0), "degree"),
        (lambda: LegendreFeatures([[0] * 20, [1] * 20], 20), "137,846,528,819 features"),
        (lambda: RandomFourierFeatures(SIDE, 10**9), "limit"),
        (lambda: LegendreFeatures(SIDE, 2)(torch.zeros(3, 2)), "bounds for 1 columns"),
        (lambda: CallableFeatures(torch.sin, [3])(torch.zeros(4, 2)), "promise"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
