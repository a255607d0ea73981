import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, MultiTaskLasso
from torch.testing import assert_close

from botorch_metakel import group_lasso, group_lasso_path
from botorch_metakel.errors import ConvergenceWarning
from tests.solver.problems import make


def slopes(Phi, y, beta):
    """Minus the loss's gradient, m x d."""
    return (
        2
        * torch.stack([P.T @ (v - P @ b) for P, v, b in zip(Phi, y, beta, strict=True)])
        / sum(map(len, y))
    )


def max_penalty(Phi, y, sizes):
    zero = torch.zeros(len(y), sum(sizes)).double()
    return max(float(part.norm()) for part in slopes(Phi, y, zero).split(sizes, 1))


def objective(Phi, y, sizes, penalty, beta):
    loss = sum((v - P @ b).square().sum() for P, v, b in zip(Phi, y, beta, strict=True))
    return float(
        loss / sum(map(len, y)) + penalty * sum(part.norm() for part in beta.split(sizes, 1))
    )


def cvxpy_parts(Phi, y, sizes):
    beta, ends = cp.Variable((len(y), sum(sizes))), np.cumsum([0, *sizes])
    loss = sum(cp.sum_squares(y[s].numpy() - Phi[s].numpy() @ beta[s]) for s in range(len(y)))
    return loss / sum(map(len, y)), [
        cp.vec(beta[:, ends[j] : ends[j + 1]], "C") for j in range(len(sizes))
    ]


problems = given(
    lengths=st.lists(st.sampled_from([1, 2, 5, 11, 12, 40]), min_size=1, max_size=6),
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=30),
    seed=st.integers(0, 1000),
    collinear=st.booleans(),
    shared=st.booleans(),
    share=st.sampled_from([0.9, 0.3, 0.02, 0.001]),
)


@problems
def test_agrees_with_cvxpy_and_meets_kkt(lengths, sizes, seed, collinear, shared, share):
    Phi, y = make(lengths, sizes, seed, collinear, shared)
    penalty = share * max_penalty(Phi, y, sizes)
    fit = group_lasso(Phi, y, sizes, penalty, tol=1e-12)
    loss, groups = cvxpy_parts(Phi, y, sizes)
    best = cp.Problem(cp.Minimize(loss + penalty * sum(map(cp.norm, groups)))).solve(cp.CLARABEL)
    assert objective(Phi, y, sizes, penalty, fit.coefficients) == pytest.approx(
        best, rel=1e-5, abs=1e-7
    )
    parts = slopes(Phi, y, fit.coefficients).split(sizes, 1), fit.coefficients.split(sizes, 1)
    for slope, beta, eta in zip(*parts, fit.eta, strict=True):
        assert_close(beta.norm(), eta)
        assert slope.norm() <= penalty * (1 + 1e-4)
        if eta > 0:
            assert_close(slope, penalty * beta / eta, atol=1e-4 * penalty, rtol=0)


@given(
    sizes=st.lists(st.integers(1, 3), min_size=2, max_size=12),
    seed=st.integers(0, 1000),
    collinear=st.booleans(),
    share=st.sampled_from([0.5, 0.02, 1e-4, 1e-7]),
)
def test_large_batches_of_small_tasks_meet_kkt(sizes, seed, collinear, share):
    Phi, y = make([40, 45] * 50, sizes, seed, collinear)
    penalty = share * max_penalty(Phi, y, sizes)
    fit = group_lasso(Phi, y, sizes, penalty, tol=1e-13)
    parts = slopes(Phi, y, fit.coefficients).split(sizes, 1), fit.coefficients.split(sizes, 1)
    for slope, beta in zip(*parts, strict=True):
        assert slope.norm() <= penalty * (1 + 1e-3)
        if beta.any():
            assert_close(slope, penalty * beta / beta.norm(), atol=1e-3 * penalty, rtol=0)


def test_solves_the_joint_problem_over_weights_and_functions():
    sizes = [2, 1, 3, 2]
    Phi, y = make([15, 9, 20], sizes)
    penalty, eta = 0.3 * max_penalty(Phi, y, sizes), cp.Variable(4, nonneg=True)
    loss, groups = cvxpy_parts(Phi, y, sizes)
    norms = sum(cp.quad_over_lin(group, eta[j]) for j, group in enumerate(groups))
    cp.Problem(cp.Minimize(loss + penalty / 2 * (norms + cp.sum(eta)))).solve(cp.CLARABEL)
    fit = group_lasso(Phi, y, sizes, penalty)
    assert fit.eta.tolist() == pytest.approx(eta.value, abs=1e-3)
    assert (fit.eta == 0).any()


def test_one_task_of_singletons_is_the_lasso():
    Phi, y = make([30], [1] * 50)
    peer = Lasso(0.05, fit_intercept=False, tol=1e-12, max_iter=10**5).fit(Phi[0], y[0])
    assert_close(
        group_lasso(Phi, y, [1] * 50, 0.1, 1e-13).coefficients[0], torch.tensor(peer.coef_)
    )


@pytest.mark.parametrize("points", [8, 60])
def test_a_shared_design_is_the_multi_task_lasso(points):
    Phi, y = map(torch.stack, make([points] * 7, [1] * 40, shared=True))
    peer = MultiTaskLasso(0.02 * 7 / 2, fit_intercept=False, tol=1e-13, max_iter=10**6).fit(
        Phi[0], y.T
    )
    fit = group_lasso(Phi, y, [1] * 40, 0.02, 1e-13)
    assert_close(fit.coefficients, torch.tensor(peer.coef_), atol=1e-5, rtol=0)


def test_path_equals_single_solves_in_the_order_given():
    sizes = [2] * 30
    Phi, y = make([25, 30, 12], sizes)
    penalties = max_penalty(Phi, y, sizes) * np.array([0.3, 1.5, 0.01, 0.1, 0.3, 0.05, 0.7])
    for penalty, fit in zip(
        penalties, group_lasso_path(Phi, y, sizes, penalties, 1e-12), strict=True
    ):
        assert_close(fit.eta, group_lasso(Phi, y, sizes, penalty, 1e-12).eta, atol=1e-6, rtol=0)


def test_the_default_path_starts_where_the_first_group_enters():
    sizes = [2] * 30
    Phi, y = make([25, 30, 12], sizes)
    default = group_lasso_path(Phi, y, sizes)
    assert len(default) == 30 and not default[0].eta.any() and default[1].eta.any()


def test_an_early_stop_warns_with_a_gap_that_bounds_the_error():
    sizes = [1] * 60
    Phi, y = make([20] * 4, sizes)
    with pytest.warns(ConvergenceWarning, match="gap of"):
        rough = group_lasso(Phi, y, sizes, 0.003, max_iter=2)
    values = [
        objective(Phi, y, sizes, 0.003, f.coefficients)
        for f in (rough, group_lasso(Phi, y, sizes, 0.003))
    ]
    assert not rough.converged
    assert 0 < (values[0] - values[1]) / torch.cat(y).square().mean() <= rough.gap


@pytest.mark.parametrize(("a", "b"), [(1e-6, 1.0), (1e5, 1e-8), (1.0, 1e9)])
def test_units_do_not_matter(a, b):
    Phi, y = map(torch.stack, make([20] * 3, [2] * 5))
    scaled = group_lasso(a * Phi, b * y, [2] * 5, 0.1 * a * b).eta * a / b
    assert_close(scaled, group_lasso(Phi, y, [2] * 5, 0.1).eta, atol=1e-6, rtol=0)


def test_a_warm_start_changes_nothing():
    Phi, y = map(torch.stack, make([20] * 3, [2] * 5))
    Phi[..., 8:] = 0
    cold = group_lasso(Phi, y, [2] * 5, 0.05)
    assert_close(
        group_lasso(Phi, y, [2] * 5, 0.05, warm_start=torch.full((5,), 9.0)).eta,
        cold.eta,
        atol=1e-6,
        rtol=0,
    )


def test_float32_gives_the_same_weights():
    Phi, y = map(torch.stack, make([20] * 3, [2] * 5))
    Phi[..., 8:] = 0
    cold = group_lasso(Phi, y, [2] * 5, 0.05)
    assert_close(group_lasso(Phi.float(), y.float(), [2] * 5, 0.05).eta, cold.eta.float())


def test_zero_results_give_zero_coefficients():
    Phi, y = map(torch.stack, make([20] * 3, [2] * 5))
    Phi[..., 8:] = 0
    nothing = group_lasso(Phi, 0 * y, [2] * 5, 0.05)
    assert nothing.converged and not nothing.coefficients.any()


def test_bad_input_is_named():
    Phi, y = make([5, 6], [2])
    for arguments, message in [
        (([], [], [2], 0.1), "no tasks"),
        ((Phi, y[:1], [2], 0.1), "2 tasks but y has 1"),
        ((Phi, y[::-1], [2], 0.1), "y of task 0"),
        ((Phi, y, [3], 0.1), "Phi of task 0"),
        ((Phi, y, [2, 0], 0.1), "group_sizes"),
        ((Phi, y, [2], -1), "penalty"),
        ((Phi, y, [2], 1e-30), "lost in rounding"),
    ]:
        with pytest.raises(ValueError, match=message):
            group_lasso(*arguments)


def test_an_infinite_feature_is_located():
    Phi, y = make([5, 6], [2])
    Phi[1][4, 0] = torch.inf
    with pytest.raises(ValueError, match="Phi of task 1 holds inf in row 4"):
        group_lasso(Phi, y, [2], 0.1)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [0.0, 1e-17])
def test_a_group_of_zero_features_changes_nothing(seed, size):
    sizes = [1] * 20
    Phi, y = make([12], sizes, seed)
    penalty = max_penalty(Phi, y, sizes) / 30
    padded = [torch.cat([size * P[:, :1] ** 2, P], dim=-1) for P in Phi]
    fit = group_lasso(padded, y, [1, *sizes], penalty)
    assert fit.converged and fit.eta[0] == 0
    assert_close(fit.eta[1:], group_lasso(Phi, y, sizes, penalty).eta, atol=1e-4, rtol=0)
