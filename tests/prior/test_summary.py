from dataclasses import replace

import pytest
import torch

from botorch_metakel import meta_learn


def summary_of(seed, effect):
    torch.manual_seed(seed)
    X = torch.rand(5, 15, 3, dtype=torch.float64)
    Y = torch.randn(5, 15, 1).double() - effect * (X[..., :1] - 0.6).square()
    return " ".join(str(meta_learn(list(zip(X, Y, strict=True)))).split())


@pytest.mark.filterwarnings("ignore:The past tasks show no more structure")
def test_the_summary_claims_a_head_start_for_a_real_effect():
    real = summary_of(0, effect=200)
    assert "Head start" in real and "What matters: x0 (" in real


@pytest.mark.filterwarnings("ignore:The past tasks show no more structure")
def test_the_summary_seldom_claims_a_head_start_for_noise():
    assert sum("Head start" in summary_of(seed, effect=0) for seed in range(12)) <= 2


def test_the_summary_gives_the_direction(adaptive):
    assert "more is better" in adaptive.summary()
    assert "less is better" in replace(adaptive, maximize=False).summary()
