import numpy as np
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel import Space
from botorch_metakel.space import Geometry
from botorch_metakel.space.stationary import MaternProcess

SPACE = Space.from_dicts(
    [
        {"name": "rate", "type": "float", "bounds": [0.01, 100], "log": True},
        {"name": "time", "type": "float", "bounds": [10, 30]},
        {"name": "base", "type": "categorical", "choices": ["a", "b", "c"]},
    ]
)


def process():
    lengthscales, variance, outside = (
        torch.tensor(value, dtype=torch.float64) for value in ([0.5, 0.8, 1.5], 2.0, 3.0)
    )
    return MaternProcess(Geometry(SPACE), lengthscales, variance, outside)


def expected(X):
    """scikit-learn's kernel, with the labels at the corners of a simplex of unit edges."""
    rate, time, base = X.numpy().T
    corners = np.eye(3)[base.astype(int)] / 2**0.5
    unit = np.column_stack([(np.log10(rate) + 2) / 4, (time - 10) / 20, corners])
    return torch.tensor(2 * Matern([0.5, 0.8, 1.5, 1.5, 1.5], nu=2.5)(unit))


def test_the_covariance_is_materns_on_each_parameters_own_scale():
    X = SPACE.sample(12)
    _, state = process().embed(X)
    assert_close(process().covariance(state, state), expected(X))


def test_random_features_have_that_covariance():
    X = SPACE.sample(12)
    features = process().random_features(40_000)(X)
    assert_close(features @ features.T, expected(X), atol=0.05, rtol=0)


def test_only_a_point_outside_the_space_has_more_variance():
    X = torch.tensor([[1, 20, 0], [1, 90, 0], [1, 20, 3]], dtype=torch.float64)
    _, state = process().embed(X)
    assert_close(process().variance(state), X.new_tensor([2, 5, 5]))
