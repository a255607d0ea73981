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


def test_a_wide_space_names_only_the_settings_that_matter():
    X = torch.rand(4, 40, 30).double()
    prior = meta_learn([(x, -((x[:, :1] - 0.3) ** 2) + x[:, 1:2] / 3) for x in X])
    line = " ".join(prior.summary().split()).partition("Best known settings")[2]
    assert "x0 = " in line and "x9 = " not in line and "28 that matter little" in line
    assert len(prior.settings["best"]) == 30
