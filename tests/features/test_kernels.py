"""GPyTorch kernels as base kernels: their sum, and learning their weights."""

import pickle
import unittest
from copy import deepcopy

import cvxpy
import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import CosineKernel, MaternKernel, RBFKernel, ScaleKernel
from gpytorch.test import base_kernel_test_case
from torch.testing import assert_close

from botorch_metakel import (
    LegendreFeatures,
    MetaGP,
    MetaLearnedAdditiveKernel,
    Space,
    group_lasso,
    meta_learn,
    suggest,
)
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.features.kernels import as_dictionary
from botorch_metakel.modes.learning import task_features
from tests.families import uniform
from tests.integration.stock import fit
from tests.kernels import CUBE, TRUE, Laplace, base_kernels, draw, gram, kernel_tasks, shared

ETA = [0.2, 0.0, 0.1, 0.3, 0.15, 0.25]


class TestGPyTorchSuite(unittest.TestCase, base_kernel_test_case.BaseKernelTestCase):
    def create_kernel_no_ard(self, **options):
        base = [MaternKernel(), RBFKernel(active_dims=[0]), Laplace()]
        return MetaLearnedAdditiveKernel(base, torch.tensor([0.6, 0.4, 0]), **options)

    def create_kernel_ard(self, num_dims, **options):
        return self.create_kernel_no_ard(ard_num_dims=num_dims, **options)


def test_the_kernel_is_the_weighted_sum_with_its_gradients():
    base = base_kernels()
    kernel = MetaLearnedAdditiveKernel(base, ETA)
    x1, x2 = uniform(CUBE, 2, 4).requires_grad_(), uniform(CUBE, 5)
    ours = kernel(x1, x2).to_dense()
    theirs = sum(w * k.double()(x1, x2).to_dense() for w, k in zip(ETA, base, strict=True))
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(K.square().sum(), x1) for K in (ours, theirs)))
    assert_close(kernel(x2, diag=True), gram(base, ETA, x2).diagonal())
    assert_close(gram(kernel.base_kernels, ETA, x2), gram(base, ETA, x2))


def test_kernels_stand_beside_dictionaries_in_their_order():
    legendre = LegendreFeatures([[0], [1]], 2)
    kernel = MetaLearnedAdditiveKernel([Laplace(), legendre, RBFKernel()], [0.1, 0.2, 0.3, 0.4])
    X = uniform([[0], [1]], 4)
    expected = gram([Laplace(), RBFKernel()], [0.1, 0.4], X)
    expected += legendre(X) * X.new_tensor([0.2, 0.3]) @ legendre(X).T
    assert_close(kernel(X).to_dense(), expected)
    assert_close(gram(kernel.base_kernels, [0.1, 0.2, 0.3, 0.4], X), expected)


def test_neither_learning_nor_a_fit_touches_the_callers_kernels():
    base = base_kernels()
    before = deepcopy([kernel.state_dict() for kernel in base])
    kernel = meta_learn(kernel_tasks(3, 12), features=base).kernel().requires_grad_(True)
    X, _, Y = draw(10)
    fit(SingleTaskGP(X, Y, covar_module=kernel))
    assert_close([kernel.state_dict() for kernel in base], before, rtol=0, atol=0)
    assert all(p.requires_grad and p.dtype == torch.float32 for k in base for p in k.parameters())
    ones = [1.0] * len(base)
    assert_close(gram(kernel.base_kernels[: len(base)], ones, X), gram(base, ones, X))


def test_a_fit_refines_the_positive_weights_only_when_asked():
    X, _, Y = draw(80)
    start = [0.3, 0.05, 0.3, 0.0, 0.05, 0.3]
    kernel = MetaLearnedAdditiveKernel(base_kernels(), start)
    fit(SingleTaskGP(X, Y, covar_module=kernel))
    assert kernel.eta.tolist() == start
    fit(SingleTaskGP(X, Y, covar_module=kernel.requires_grad_(True)))
    assert kernel.eta[TRUE].sum() > 0.95 * kernel.eta.sum()
    assert kernel.eta.min() >= 0 and kernel.eta[3] == 0


def test_hand_made_kernels_may_be_meant_for_normalised_points():
    X, _, Y = draw(8)
    kernel = ScaleKernel(MetaLearnedAdditiveKernel(base_kernels(), ETA))
    box = torch.tensor(CUBE).double()
    plain = SingleTaskGP(X, Y, covar_module=deepcopy(kernel))
    scaled = SingleTaskGP(
        9 * X, Y, covar_module=kernel, input_transform=Normalize(3, bounds=9 * box)
    )
    assert_close(scaled.posterior(9 * box).mean, plain.posterior(box).mean)


def test_roots_of_each_tasks_gram_matrices_give_the_weights_of_the_kernel_problem():
    """The oracle minimises sum_s y' (K_s(eta) + c I)^-1 y + sum eta, and needs no features."""
    base, tasks, c = base_kernels()[:4], kernel_tasks(3, 8), 0.3
    X, y = (torch.stack(part) for part in zip(*tasks, strict=True))
    (Phi,), sizes = task_features(as_dictionary(base), [X], torch.ones(4, dtype=torch.bool))
    found = group_lasso(Phi, y[..., 0], sizes.tolist(), 2 * c / y.numel(), 1e-10).eta
    eta = cvxpy.Variable(4, nonneg=True)
    loss = cvxpy.sum(eta)
    for points, values in tasks:
        K = sum(eta[j] * gram([kernel], [1], points).numpy() for j, kernel in enumerate(base))
        loss += cvxpy.matrix_frac(values[:, 0].numpy(), K + c * torch.eye(8).numpy())
    cvxpy.Problem(cvxpy.Minimize(loss)).solve(cvxpy.CLARABEL)
    assert_close(found, torch.tensor(eta.value), atol=2e-3, rtol=2e-3)


def test_the_true_kernels_are_kept_and_named(with_kernels):
    eta = with_kernels.eta[:6]
    assert eta[TRUE].sum() > 0.9 * eta.sum() and eta[TRUE].min() > 0.25 * eta.sum()
    assert "k1 Matern(x1)" in with_kernels.summary() and "k4 Periodic(x0)" in with_kernels.summary()


def test_a_kernels_own_amplitude_does_not_choose_it():
    tasks = kernel_tasks(6, 20)
    loud = base_kernels()
    loud[1] = ScaleKernel(loud[1]).double().initialize(outputscale=1e4)
    plain, scaled = (meta_learn(tasks, features=base).eta[:6] for base in (base_kernels(), loud))
    scaled[1] *= 1e4
    assert_close(scaled, plain, atol=0.01, rtol=0.02)


def test_the_shared_mean_has_the_kernels_detail(with_kernels):
    X = uniform(CUBE, 200)
    mean = with_kernels.mean()(X)
    assert torch.corrcoef(torch.stack([mean, shared(X)[:, 0]]))[0, 1] > 0.97


@pytest.mark.parametrize("stock", [False, True])
def test_predictions_are_near_those_of_the_true_process(with_kernels, stock):
    ours = best = 0.0
    for _ in range(4):
        X, f, Y = draw(125, mean=True)
        K = gram([base_kernels()[j] for j in TRUE], [0.5, 0.5], X)
        weights = torch.linalg.solve(K[:25, :25] + 0.05**2 * torch.eye(25), (Y - shared(X))[:25])
        best += (shared(X) + K[:, :25] @ weights - f)[25:].square().mean()
        model = MetaGP(X[:25], Y[:25], with_kernels)
        if stock:
            model = fit(SingleTaskGP(X[:25], Y[:25], **with_kernels.modules()))
        ours += (model.posterior(X[25:]).mean - f[25:]).square().mean()
    assert (ours / best).sqrt() < 1.4


@pytest.mark.parametrize("stock", [False, True])
def test_paths_have_the_posteriors_moments(with_kernels, stock):
    X, _, Y = draw(8, mean=True)
    model = SingleTaskGP(X, Y, **with_kernels.modules()) if stock else MetaGP(X, Y, with_kernels)
    test = uniform(CUBE, 6)
    with torch.no_grad():
        draws = draw_matheron_paths(model.eval(), torch.Size([2000]))(test)
        posterior = model.posterior(test)
    std = posterior.variance[:, 0].sqrt()
    assert ((draws.mean(0) - posterior.mean[:, 0]).abs() < 0.1 * std).all()
    assert_close(draws.std(0), std, rtol=0.15, atol=0)


def test_suggest_works_on_a_changed_space_and_a_model_can_be_pickled(with_kernels):
    names = [
        {"name": name, "type": "float", "bounds": [0, 1]} for name in ("x2", "x0", "x1", "new")
    ]
    carried = with_kernels.over(Space.from_dicts(names))
    X = uniform(CUBE, 5)
    moved = torch.cat([X[:, [2, 0, 1]], X[:, :1]], dim=-1)
    assert_close(carried.kernel()(moved).to_dense(), with_kernels.kernel()(X).to_dense())
    first = torch.tensor(suggest(carried)[["x0"]].to_numpy())
    assert shared(first) > 1.5
    model = MetaGP(X, X[:, :1], with_kernels)
    assert_close(pickle.loads(pickle.dumps(model)).posterior(X).mean, model.posterior(X).mean)


def test_more_columns_than_parameters_need_kernels():
    X = (torch.rand(4, 30, 300) < 0.1).double()
    X[..., -1] = 0.0
    tasks = [(x, x[:, :40].sum(-1, keepdim=True) * s) for s, x in enumerate(X, 1)]
    base = [Laplace(0.05, active_dims=range(40)), Laplace(0.05, active_dims=range(40, 300))]
    prior = meta_learn(tasks[:3], features=base)
    model = MetaGP(X[3, :10], tasks[3][1][:10], prior)
    predicted = model.posterior(X[3, 10:]).mean
    assert torch.corrcoef(torch.cat([predicted, tasks[3][1][10:]], dim=-1).T)[0, 1] > 0.8
    assert prior.covar_module().lengthscale.shape == (1, 300)
    with pytest.raises(ValueError, match="1 to 200 parameters.*features="):
        meta_learn(tasks, bounds=prior.bounds)


@pytest.mark.parametrize(
    ("base", "error", "message"),
    [
        (RBFKernel(), TypeError, "Give a list"),
        ([], ValueError, "1 to 500"),
        ([RBFKernel()] * 501, ValueError, "1 to 500"),
        ([RBFKernel(), torch.sin], TypeError, r"features\[1\]"),
        ([RBFKernel(batch_shape=torch.Size([2]))], ValueError, "batch shape"),
        ([RBFKernel(active_dims=[3])], ValueError, "reads column 3"),
        ([RBFKernel(ard_num_dims=2)], ValueError, "k0 RBF cannot take"),
        ([Laplace(float("nan"))], ValueError, "k0 Laplace does not give"),
        ([CosineKernel()], ValueError, "k0 Cosine is not positive semi-definite"),
    ],
)
def test_a_bad_base_kernel_is_named(base, error, message):
    with pytest.raises(error, match=message):
        meta_learn(kernel_tasks(2, 12), features=base)


def test_too_many_results_are_refused(with_kernels):
    X = uniform(CUBE, 4001)
    with pytest.raises(ValueError, match="up to 4,000 results"):
        MetaGP(X, X[:, :1], with_kernels)


@pytest.mark.parametrize("span", [0.01, 100])
def test_a_default_lengthscale_far_from_the_range_is_warned_of(span):
    X = span * torch.linspace(0, 1, 15).double()[:, None]
    history = [(X, (s * X / span).sin()) for s in (3, 4, 5)]
    with pytest.warns(MetaKeLWarning, match=r"Matern\(x0\).*default lengthscale"):
        meta_learn(history, features=[MaternKernel(active_dims=[0])])
    meta_learn(history, features=[MaternKernel().initialize(lengthscale=span / 3)])
