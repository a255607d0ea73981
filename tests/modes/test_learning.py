import pytest
import torch

from botorch_metakel import meta_learn
from botorch_metakel.features import CallableFeatures


def test_the_task_and_row_of_a_feature_without_a_value_are_named():
    inputs = [torch.rand(6, 1, dtype=torch.float64) + 0.1 for _ in range(4)]
    inputs[2][3] = 0
    features = CallableFeatures(torch.log, [1])
    with pytest.raises(ValueError, match="In task 2: The features of row 3 are not finite"):
        meta_learn([(X, X) for X in inputs], features=features, mode="certified", noise_std=0.1)
