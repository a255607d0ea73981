import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel import Space
from botorch_metakel.adaptive.dictionary import default_dictionary
from tests.families import MIXED


def test_a_number_has_a_group_at_each_of_two_lengthscales():
    X = torch.linspace(0, 1, 16).double()[:, None]
    features = default_dictionary(Space.from_bounds([[0], [1]]), torch.tensor([0.9]))
    centring = torch.eye(16).double() - 1 / 16
    *groups, _ = features(X).split(features.group_sizes, dim=-1)
    for values, lengthscale in zip(groups, [0.9, 0.27], strict=True):
        kernel = torch.tensor(Matern(lengthscale, nu=2.5)(X))
        expected = centring @ kernel @ centring / kernel.mean()
        assert_close(values @ values.T, expected, atol=0.01, rtol=0)


def test_each_group_depends_on_the_parameters_in_its_name():
    features = default_dictionary(MIXED, torch.full((4,), 0.7))
    X = torch.tensor([[1, 0.5, 3, 2]]).double()
    for column, (name, value) in enumerate(zip(MIXED.names, [2, 20, 5, 8], strict=True)):
        moved = X.index_fill(1, torch.tensor(column), value)
        changes = features.sum_groups((features(moved) - features(X)).abs())[0]
        for group, change in zip(features.group_names, changes, strict=True):
            if group != "three or more parameters":
                assert (change > 0) == (name in group), (name, group)


def test_default_dictionary_is_the_centred_matern_kernel_in_one_dimension():
    X = torch.linspace(0, 1, 16).double()[:, None]
    values = default_dictionary(Space.from_bounds([[0], [1]]), torch.tensor([0.25]), whole=False)(X)
    kernel, centring = torch.tensor(Matern(0.25, nu=2.5)(X)), torch.eye(16).double() - 1 / 16
    assert_close(values @ values.T, centring @ kernel @ centring / kernel.mean(), atol=1e-3, rtol=0)
