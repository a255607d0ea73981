import pytest
import torch
from torch.testing import assert_close

from botorch_metakel.gp.process import ConditionedProcess, FeatureProcess, SumProcess
from botorch_metakel.gp.regression import weights_by_qr

PROBES = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]


def prior(X):
    return X[..., 0], torch.cos(X * torch.arange(6))


def observations(count):
    X = torch.rand(count, 1, dtype=torch.float64)
    return X, X[:, 0].sin(), 0.1 + torch.rand_like(X[:, 0])


def dense(X, y, noise, copies=1):
    """The posterior at the probes, under a sum of independent copies of the prior."""
    mean, features = prior(X)
    probe_mean, probe_features = prior(PROBES)
    cross = copies * probe_features @ features.T
    gain = torch.linalg.solve(copies * features @ features.T + noise.diag(), cross.T).T
    covariance = copies * probe_features @ probe_features.T - gain @ cross.T
    return copies * probe_mean + gain @ (y - copies * mean), covariance, covariance.diag()


def moments(process):
    mean, state = process.embed(PROBES)
    return mean, process.covariance(state, state), process.variance(state)


@pytest.mark.parametrize("count", [0, 3, 1100])
def test_the_posterior_in_feature_space_is_the_dense_one(count):
    data = observations(count)
    assert_close(moments(FeatureProcess(prior, *data, weights_by_qr)), dense(*data))


def test_later_observations_count_like_earlier_ones():
    data = observations(9)
    earlier = FeatureProcess(prior, *(part[:5] for part in data), weights_by_qr)
    assert_close(moments(ConditionedProcess(earlier, *(part[5:] for part in data))), dense(*data))


def test_a_sum_is_conditioned_as_a_whole():
    data = observations(7)
    blank = FeatureProcess(prior, *observations(0), weights_by_qr)
    assert_close(moments(ConditionedProcess(SumProcess(blank, blank), *data)), dense(*data, 2))
