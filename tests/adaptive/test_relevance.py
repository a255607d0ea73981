import pytest
import torch

from botorch_metakel.adaptive import relevance


@pytest.mark.parametrize("items", [8, 30])
def test_chance_seldom_earns_a_weight(items):
    draws = [(torch.randn(items, 40).double(), torch.randn(items, 3).double()) for _ in range(20)]
    assert sum(relevance.weigh(Z, effects, 1.0).share > 0 for Z, effects in draws) <= 4
