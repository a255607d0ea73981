import pickle
import unittest
from copy import deepcopy

import pytest
import torch
from botorch.models import SingleTaskGP
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.means import ZeroMean
from gpytorch.test import base_kernel_test_case
from torch.testing import assert_close

from botorch_metakel import CallableFeatures, LegendreFeatures, MetaLearnedAdditiveKernel
from botorch_metakel.features import JoinedFeatures
from tests.families import BOX, uniform

ETA = [0.5, 0.0, 0.3, 0.2]


def summaries(X):
    return torch.stack([X.sum(-1).sin(), X[..., 0].tanh(), X[..., -1].cos(), X.mean(-1)], -1)


def kernel(eta=ETA, **options):
    return MetaLearnedAdditiveKernel(LegendreFeatures(BOX, len(eta)), eta, **options)


def dense(x1, x2, eta=ETA):
    features = LegendreFeatures(BOX, len(eta))
    return features(x1) * x1.new_tensor(eta) @ features(x2).mT


def stock(covariance, X, Y, noise=1e-2):
    options = {"covar_module": covariance, "mean_module": ZeroMean(), "outcome_transform": None}
    return SingleTaskGP(X, Y, torch.full_like(Y, noise), **options)


def test_a_kernel_in_natural_units_notices_normalised_points(adaptive):
    with pytest.raises(ValueError, match="normalized=True"):
        adaptive.kernel()(torch.rand(3, 2).double()).to_dense()


class TestGPyTorchSuite(unittest.TestCase, base_kernel_test_case.BaseKernelTestCase):
    """The host's 13 tests on the host's own data, which a dictionary of any width can take."""

    def create_kernel_no_ard(self, **options):
        return MetaLearnedAdditiveKernel(
            CallableFeatures(summaries, [1, 2, 1]), torch.tensor([0.6, 0.4, 0]), **options
        )

    def create_kernel_ard(self, num_dims, **options):
        return self.create_kernel_no_ard(ard_num_dims=num_dims, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_in_scales_sums_and_products(dtype, batch):
    X, rbf = uniform([[0, 2], [1, 6]], 5).to(dtype), RBFKernel().to(dtype)
    ours = kernel(batch_shape=torch.Size(batch), active_dims=[1]).to(dtype)
    K = dense(X[:, 1:], X[:, 1:])
    scaled, other = ScaleKernel(ours).to(dtype), rbf(X).to_dense()
    for made, expected in [
        (ours, K),
        (scaled, scaled.outputscale[..., None, None] * K),
        (ours + rbf, K + other),
        (scaled * rbf, scaled.outputscale[..., None, None] * K * other),
        (ours * ours, K * K),
    ]:
        assert_close(made(X).to_dense(), expected.expand(*batch, 5, 5))
        assert_close(made(X, diag=True), expected.diagonal(dim1=-2, dim2=-1).expand(*batch, 5))


def test_indexing_and_expanding_keep_active_dims():
    X, etas = uniform([[0, 2], [1, 6]], 4), [ETA, [0.0, 1.0, 0.0, 0.0]]
    batched = MetaLearnedAdditiveKernel(LegendreFeatures(BOX, 4), etas, active_dims=[1])
    assert_close(batched[1](X).to_dense(), dense(X[:, 1:], X[:, 1:], etas[1]))
    assert_close(batched.expand_batch(torch.Size([3, 2]))(X).to_dense()[2], batched(X).to_dense())


def test_only_surviving_groups_are_evaluated():
    never = CallableFeatures(lambda X: 1 / 0, [3])
    sparse = MetaLearnedAdditiveKernel(
        JoinedFeatures([LegendreFeatures(BOX, 4), never]), [*ETA, 0.0]
    )
    assert sparse.root(BOX).shape == (2, 3)
    assert_close(sparse(BOX).to_dense(), dense(BOX, BOX))


def test_gradient_when_the_second_input_is_an_equal_constant():
    X = uniform(BOX, 4).requires_grad_()
    ours = torch.autograd.grad(kernel()(X, X.detach().clone()).to_dense().sum(), X)
    assert_close(ours, torch.autograd.grad(dense(X, X.detach()).sum(), X))


def test_lists_are_not_rounded():
    features = LegendreFeatures([[0.1], [0.7]], 2)
    assert MetaLearnedAdditiveKernel(features, [0.1, 0.2]).eta.tolist() == [0.1, 0.2]


def test_the_callers_objects_are_left_alone():
    features = LegendreFeatures([[0.1], [0.7]], 2)
    eta = torch.tensor([0.1, 0.2], dtype=torch.float64)
    MetaLearnedAdditiveKernel(features, eta).float().eta.zero_()
    assert features.bounds.tolist() == [[0.1], [0.7]] and eta.tolist() == [0.1, 0.2]


def test_a_copy_of_a_model_predicts_the_same():
    X, Y, test = uniform(BOX, 6), torch.randn(6, 1).double(), uniform(BOX, 3)
    model = stock(kernel(), X, Y)
    before = model.posterior(test).mean
    for copy in (deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(copy.posterior(test).mean, before)


@pytest.mark.parametrize("other", [[0.0, 1.0, 0.0, 2.0], [0.3] * 7])
def test_predictions_follow_a_loaded_state(other):
    X, Y, test = uniform(BOX, 6), torch.randn(6, 1).double(), uniform(BOX, 3)
    model, fresh = stock(kernel(), X, Y), stock(kernel(other), X, Y)
    model.posterior(test)  # This fills its caches.
    model.load_state_dict(fresh.state_dict())
    assert_close(model.posterior(test).mean, fresh.posterior(test).mean)


def test_editing_eta_never_gives_stale_predictions():
    model = stock(kernel(), uniform(BOX, 6), torch.randn(6, 1).double())
    model.posterior(BOX)
    model.covar_module.eta.mul_(2)
    with pytest.raises(RuntimeError, match="eta was edited"):
        model.posterior(BOX)


@pytest.mark.filterwarnings("ignore:The model inputs are of type torch.float32")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
def test_predictions_equal_the_dense_formulas_at_a_thousand_points(dtype, tolerance):
    X, test, scaled = uniform(BOX, 1000), uniform(BOX, 5), ScaleKernel(kernel()).double()
    Y, scaled.outputscale = (X - 4).sin(), 3.0
    gain = torch.linalg.solve(
        3 * dense(X, X) + 1e-3 * torch.eye(1000).double(), 3 * dense(X, test)
    ).T
    posterior = stock(scaled, X.to(dtype), Y.to(dtype), 1e-3).posterior(test.to(dtype))
    assert_close(posterior.mean.double(), gain @ Y, atol=tolerance, rtol=0)
    expected = 3 * (dense(test, test) - gain @ dense(X, test))
    assert_close(posterior.covariance_matrix.double(), expected, atol=tolerance / 1000, rtol=1e-3)


@pytest.mark.parametrize(
    ("eta", "message"),
    [
        ([1, -1, 1, 1], r"eta\[1\] is -1"),
        ([0, 0, 0, 0], "all zero"),
        ([1, 1], "2 weights for 4"),
        ([1, 1, 1, torch.nan], "nan"),
    ],
)
def test_bad_weights_are_named(eta, message):
    with pytest.raises(ValueError, match=message):
        MetaLearnedAdditiveKernel(LegendreFeatures(BOX, 4), eta)


def test_a_point_below_a_log_scale_is_an_error_and_no_nan(mixed):
    unit = torch.full((2, len(mixed.space)), 0.5).double()
    unit[0, mixed.space.names.index("C")] = -0.1
    with pytest.raises(ValueError, match="log scale must be above zero"):
        mixed.covar_module(normalized=True)(unit).to_dense()


def test_natural_points_under_a_normalised_kernel_are_refused(adaptive):
    with pytest.raises(ValueError, match="far outside the unit cube"):
        adaptive.kernel(normalized=True)(adaptive.bounds).to_dense()
