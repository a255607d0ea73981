import pytest
import torch
from scipy.stats import multivariate_normal

from botorch_metakel.gp.classifier import classify

X = torch.tensor([0.0, 0.2, 0.45, 0.55, 0.9, 0.7], dtype=torch.float64)
LABELS = X.new_tensor([1, 1, 1, -1, -1, 1])
MEAN = 0.5 - X


def kernel(variance):
    return variance * (-((X[:, None] - X) ** 2) / 0.2).exp()


def orthant(variance, count):
    """The exact probability of the first labels: that f plus a standard normal has their signs."""
    covariance = (kernel(variance) + torch.eye(len(X))) * LABELS * LABELS[:, None]
    normal = multivariate_normal(-(LABELS * MEAN)[:count], covariance[:count, :count], seed=0)
    return normal.cdf([0] * count)


@pytest.mark.parametrize("variance", [1.0, 25.0, 2500.0])
def test_the_evidence_is_the_probability_of_an_orthant(variance):
    found = classify(MEAN[None, :5], kernel(variance)[None, :5, :5], LABELS[:5])
    assert found.log_evidence.exp().item() == pytest.approx(orthant(variance, 5), rel=0.05)


@pytest.mark.parametrize("variance", [1.0, 25.0])
def test_a_prediction_is_a_ratio_of_orthants(variance):
    K = kernel(variance)[None]
    found = classify(MEAN[None, :5], K[:, :5, :5], LABELS[:5])
    chance = found.log_chance(MEAN[None, 5:], K[:, 5, 5:], K[:, :5, 5:]).exp().item()
    assert chance == pytest.approx(orthant(variance, 6) / orthant(variance, 5), abs=0.02)
