import pytest
import torch

from botorch_metakel.features import (
    ColumnFeatures,
    CosineFeatures,
    IndicatorFeatures,
    JoinedFeatures,
)
from tests.features.samples import SIDE


def test_joined_columns_have_their_values_and_bounds():
    labels = ColumnFeatures(IndicatorFeatures(3, "base"), [0])
    features = JoinedFeatures([labels, ColumnFeatures(CosineFeatures(SIDE, 1), [1])])
    assert features(torch.tensor([[2.0, -3.0]])).tolist() == [[0, 0, 1, 1]]
    assert features.bounds.tolist() == [[0, -3], [2, 5]]


def test_an_indicator_refuses_an_unknown_label():
    labels = ColumnFeatures(IndicatorFeatures(3, "base"), [0])
    features = JoinedFeatures([labels, ColumnFeatures(CosineFeatures(SIDE, 1), [1])])
    with pytest.raises(ValueError, match="'base' holds 3"):
        features(torch.tensor([[3.0, 0.0]]))
