import torch
from sklearn.gaussian_process.kernels import RBF
from torch.testing import assert_close

from botorch_metakel.features import RandomFourierFeatures
from tests.families import uniform
from tests.features.samples import BOUNDS


def test_fourier_features_approximate_rbf():
    X = uniform([[0, 0], [2, 2]], 10)
    values = RandomFourierFeatures([[0, 0], [2, 2]], 20000, [0.3])(X)
    assert_close(values @ values.T, torch.tensor(RBF(0.6)(X)), atol=0.03, rtol=0)


def test_fourier_features_follow_their_own_seed():
    X, state = uniform([[0, 0], [2, 2]], 10), torch.get_rng_state()
    same, other = (RandomFourierFeatures(BOUNDS, seed=seed)(X) for seed in (0, 1))
    assert torch.equal(same, RandomFourierFeatures(BOUNDS)(X))
    assert not torch.equal(same, other)
    assert torch.equal(state, torch.get_rng_state())
