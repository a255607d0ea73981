"""Meta-KeL, reweighted until its weights are the variances that the evidence favours.

Task s has scores y_s, a scale u_s and a mean m_s from the other tasks. Apart from an offset,

    u_s y_s ~ N(a m_s, C_s),        C_s = sum_j eta_j K_sj.

Each weight has the prior exp(-nu (g_j / eta_j + log eta_j) / 2), which is what nu coefficients of
mean square g_j would say. So it fades as tasks are added, and with g_j = 0 it favours sparsity.
With r_s = u_s y_s - a m_s, minus twice the log posterior is

    sum_s r_s' C_s^-1 r_s + nu sum_j g_j / eta_j + [sum_s log det C_s + nu sum_j log eta_j].

The bracket is concave, so it lies below its tangent sum_j z_j eta_j, where
z_j = sum_s trace(C_s^-1 K_sj) + nu / eta_j. With the tangent in its place this is the group lasso,
with group j divided by sqrt(z_j), and with one more task that holds the prior's coefficients. Each
round fits a and the scales, takes a new tangent, and solves that lasso.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.adaptive.gls import cholesky, whiten
from botorch_metakel.adaptive.pilot import MIN_NOISE
from botorch_metakel.gp.likelihood import best_inverse_scale
from botorch_metakel.modes.learning import summarize_path, survivors
from botorch_metakel.solver import Design, GroupLasso
from botorch_metakel.solver.design import Block
from botorch_metakel.tuning import TUNED

# The weights settle sooner, but groups that do nothing need this many rounds to reach zero.
_ROUNDS = 8
# The lasso needs a ridge. It is this share of the last noise, and the last group holds the rest.
_RIDGE_SHARE = 0.1
# The prior's task observes its coefficients with this share of their variance as noise.
_PRIOR_NOISE = 0.01
# Each solve ends within this much of its optimum, in minus twice the log posterior.
_GAP = 1.0
# A task's scale differs from that of its standardised scores by at most this factor.
_MOST_RESCALING = 4.0
# The path shows these multiples of the chosen penalty.
_PATH = (16, 8, 4, 2, 1)


class Groups(NamedTuple):
    """p base kernels, of which the last is the noise.

    Attributes:
        design: Their centred features, with the centred scores as targets.
        means: For each of its blocks, the `b x n x 1` centred values of m_s.
        sizes: `p` widths.
        squares: `p` mean squares within a task.
        start: `p`, a first guess at the weights.
        guesses: `p`, the prior's g.
        coefficient_std: The prior of a is normal around one, with this standard deviation.
    """

    design: Design
    means: list[Tensor]
    sizes: Tensor
    squares: Tensor
    start: Tensor
    guesses: Tensor
    coefficient_std: float = TUNED.coefficient_std


@dataclass(frozen=True)
class KernelWeights:
    """What the evidence favours.

    Attributes:
        variances: `p`, eta.
        coefficient: a.
        log_ratio: The log evidence over that of pure noise.
        penalty: The lasso's lambda that has the noise as its ridge, or else the user's.
        path: As in `MetaPrior`, for the p groups.
    """

    variances: Tensor
    coefficient: float
    log_ratio: float
    penalty: float
    path: dict[str, list[Any]]


class _Tangent(NamedTuple):
    """The model at some weights, on the groups that are left."""

    kept: Tensor  # their positions
    blocks: list[Block]  # their features, with r_s as targets
    traces: Tensor  # sum_s trace(C_s^-1 K_sj)
    ridge: float
    coefficient: float
    log_ratio: float


def learn_weights(groups: Groups, penalty: float | None) -> KernelWeights:
    """Climb the weights' posterior. A user's penalty chooses the groups, in place of the prior."""
    sparse = groups.guesses == 0
    eta = groups.start
    tangent = _tangent(groups, eta, coefficient=1.0)
    for index in range(_ROUNDS):
        counts = torch.full_like(eta, TUNED.pseudo_count)
        if penalty is not None or index < TUNED.dense_rounds:
            counts[sparse] = 0.0
        eta = _solve(groups, eta, tangent, counts)
        if penalty is not None and index == TUNED.dense_rounds:
            problem = _lasso(groups, tangent, tangent.traces, [])
            dropped = survivors(problem.solve(penalty, tol=1e-4), problem.max_penalty) == 0
            eta[tangent.kept[dropped & sparse[tangent.kept]]] = 0.0
        tangent = _tangent(groups, eta, tangent.coefficient)

    chosen = penalty or 2 * float(eta[-1]) / groups.design.num_points
    problem = _lasso(groups, tangent, tangent.traces, [])
    path = summarize_path(problem.path([chosen * factor for factor in _PATH], tol=1e-3))
    path["groups"] = tangent.kept[path["groups"]].tolist()
    return KernelWeights(eta, tangent.coefficient, tangent.log_ratio, chosen, path)


def _tangent(groups: Groups, eta: Tensor, coefficient: float) -> _Tangent:
    """Fit the scales and a at these `p` weights, and differentiate log det C."""
    kept = eta.nonzero()[:, 0]
    columns = (eta > 0).repeat_interleave(groups.sizes).nonzero()[:, 0]
    owner = torch.repeat_interleave(groups.sizes[kept])
    ridge = max(_RIDGE_SHARE * float(eta[-1]), MIN_NOISE / 2)
    variances = _less_ridge(eta, ridge)[kept][owner]

    blocks = [replace(b, features=b.features[..., columns]) for b in groups.design.blocks]
    traces = eta.new_zeros(len(kept))
    sums = []
    for block, mean in zip(blocks, groups.means, strict=True):
        root = cholesky(block, variances, ridge)
        white = whiten(block, root)
        traces.index_add_(0, owner, white.features.square().sum((0, 1)))
        y = white.targets[..., 0]
        m = torch.linalg.solve_triangular(root, mean, upper=False)[..., 0]
        dof = y.new_tensor(block.lengths) - 1
        # The offset's direction and the padding have only the ridge, and are no data.
        unused = (y.shape[-1] - dof) * math.log(ridge)
        log_det = 2 * root.diagonal(dim1=-2, dim2=-1).log().sum(-1) - unused
        products = [(y * y).sum(-1), (y * m).sum(-1), (m * m).sum(-1)]
        sums.append(torch.stack([*products, block.energies[:, 0], dof, log_det]))
    yy, ym, mm, energy, dof, log_det = torch.cat(sums, dim=-1)

    variance = groups.coefficient_std**2
    scales = _scales(yy, coefficient * ym, dof)
    coefficient = max(float((1 + variance * scales @ ym) / (1 + variance * mm.sum())), 0.0)
    quadratic = scales.square() * yy - 2 * coefficient * scales * ym + coefficient**2 * mm
    evidence = dof * scales.log() - (quadratic + log_det) / 2
    of_noise = -dof * ((energy / dof).log() + 1) / 2

    by_block = scales[:, None, None].split([len(block.tasks) for block in blocks])
    residuals = [
        replace(block, targets=scale * block.targets - coefficient * mean)
        for block, scale, mean in zip(blocks, by_block, groups.means, strict=True)
    ]
    log_ratio = float((evidence - of_noise).sum())
    return _Tangent(kept, residuals, traces, ridge, coefficient, log_ratio)


def _scales(yy: Tensor, ym: Tensor, dof: Tensor) -> Tensor:
    """Each task's likeliest u, brought to a geometric mean of one.

    Args:
        yy: `m` values of y' C^-1 y.
        ym: `m` values of y' C^-1 a m.
        dof: `m` degrees of freedom.
    """
    scales = best_inverse_scale(yy, ym, dof)
    typical = (dof @ scales.log() / dof.sum()).exp()
    return (scales / typical).clamp(1 / _MOST_RESCALING, _MOST_RESCALING)


def _less_ridge(eta: Tensor, ridge: float) -> Tensor:
    """The weights that the lasso's groups have, when its ridge holds a part of the noise."""
    return torch.cat([eta[:-1], eta[-1:] - ridge])


def _lasso(groups: Groups, tangent: _Tangent, slopes: Tensor, extra: list[Block]) -> GroupLasso:
    """The lasso of the residuals and any extra tasks, each group over the root of its slope."""
    sizes = groups.sizes[tangent.kept]
    factors = slopes.clamp_min(1e-100).rsqrt().repeat_interleave(sizes)
    blocks = [replace(b, features=b.features * factors) for b in [*tangent.blocks, *extra]]
    return GroupLasso(replace(groups.design, blocks=blocks), sizes.tolist())


def _solve(groups: Groups, eta: Tensor, tangent: _Tangent, counts: Tensor) -> Tensor:
    """The `p` weights that minimise the bound which a tangent gives.

    Args:
        groups: The base kernels.
        eta: `p`, the weights so far.
        tangent: The model there.
        counts: `p` pseudo-counts nu.
    """
    kept = tangent.kept
    current = _less_ridge(eta, tangent.ridge)[kept]
    slopes = tangent.traces + counts[kept] / eta[kept]

    # The prior's task has a row for each group, which sees that group's first coefficient.
    sizes = groups.sizes[kept]
    loadings = (tangent.ridge / (_PRIOR_NOISE * eta[kept])).sqrt()
    rows = eta.new_zeros(len(kept), int(sizes.sum()))
    rows[range(len(kept)), sizes.cumsum(0) - sizes] = loadings
    targets = loadings * (counts * groups.guesses)[kept].sqrt()
    used = targets > 0
    task = groups.design.num_tasks
    prior = Block(rows[None, used], targets[None, used, None], [task], [int(used.sum())])

    problem = _lasso(groups, tangent, slopes, [prior])
    penalty = 2 * tangent.ridge / problem.num_points
    tolerance = _GAP * tangent.ridge / problem.energy
    fit = problem.solve(penalty, tol=tolerance, warm_start=current * slopes)
    solved = torch.zeros_like(eta).index_copy(0, kept, fit.eta / slopes)
    solved[-1] = max(float(solved[-1]) + tangent.ridge, MIN_NOISE)
    return solved
