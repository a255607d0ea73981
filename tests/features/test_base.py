import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import Space
from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.features import (
    AugmentedFeatures,
    CallableFeatures,
    ColumnFeatures,
    ConstantFeatures,
    CosineFeatures,
    JoinedFeatures,
    LegendreFeatures,
    RandomFourierFeatures,
    SectionFeatures,
)
from tests.families import uniform
from tests.features.samples import BOUNDS, SIDE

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
def test_every_dictionary_keeps_the_contract(name):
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
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
