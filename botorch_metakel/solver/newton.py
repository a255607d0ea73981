"""Newton steps on eta over a working set of groups.

Eliminating the coefficients leaves a smooth convex problem in eta alone. With
K_s = sum_j eta_j Phi_sj Phi_sj', a_s = (K_s + cI)^-1 y_s and g_s = Phi_s' a_s:

    J(eta) = sum_s y_s' a_s + sum_j eta_j,          beta_sj = eta_j g_sj,
    dJ/deta_j = 1 - u_j^2,                          u_j^2 = sum_s |g_sj|^2,
    H_jk = 2 sum_s g_sj' Q_s,jk g_sk,               Q_s = Phi_s' (K_s + cI)^-1 Phi_s.

Sums over tasks run in torch on the data's device. The p-sized algebra that steers the
iteration runs in NumPy, whose calls cost a fraction of torch's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.optimize import nnls
from torch import Tensor

from botorch_metakel.solver.design import Block, Design

# Below this error in the optimality conditions the last Hessian finishes the job.
_REUSE_HESSIAN = 3e-3
_TINY = 1e-100

# g, the loss, and half the Hessian if it was asked for
_Solved = tuple[Tensor, Tensor, Tensor | None]


@dataclass
class Iterate:
    eta: np.ndarray  # for each group of the working set
    scores: np.ndarray  # u
    loss: float  # sum_s y_s' a_s
    gradients: list[Tensor]  # g, b x w x r for each block
    hessian: np.ndarray | None

    @property
    def value(self) -> float:
        return self.loss + self.eta.sum()

    def gap(self, ridge: float, largest_score: float = 0.0) -> float:
        """N times the duality gap, with the residual shrunk into the dual feasible set."""
        shrink = 1 / max(1.0, largest_score, self.scores.max(initial=0.0))
        weighted = self.eta * self.scores
        quadratic = weighted @ self.scores
        residual = ridge * (self.loss - quadratic)
        return (1 - shrink) ** 2 * residual + 2 * ridge * (weighted.sum() - shrink * quadratic)


class _FeatureSpace:
    """A block with more points than working features.

    With G = Phi' Phi and L L' = G + diag(c / eta), c Q = G - (L^-1 G)' (L^-1 G).
    """

    def __init__(self, block: Block, columns: Tensor | None) -> None:
        self.features = _gather(block.features, columns)
        self.gram = self.features.mT @ self.features
        self.moment = (block.targets.mT @ self.features).mT
        self.total = block.targets.square().sum()

    def predict(self, coefficients: Tensor) -> Tensor:
        return (coefficients.mT @ self.features.mT).mT

    def solve(self, eta: Tensor, ridge: float, member: Tensor | None, curvature: bool) -> _Solved:
        # Cholesky is blind to diagonal scaling, so g = beta / eta stays exact as eta vanishes.
        inverse = 1 / eta.clamp_min(_TINY * ridge)
        root = torch.linalg.cholesky_ex(torch.add(self.gram, inverse.diag(), alpha=ridge))[0]
        half = _forward(root, self.moment)
        g = torch.linalg.solve_triangular(root.mT, half, upper=True) * inverse[:, None]
        loss, hessian = (self.total - half.square().sum()) / ridge, None
        if curvature:
            own = _sum_groups((self.gram * _outer(g)).sum(0), member)
            hessian = (own - _quadratic(root, self.gram, g, member)) / ridge
        return g, loss, hessian


class _PointSpace:
    """A block with fewer points than working features: L L' = K + c I."""

    def __init__(self, block: Block, columns: Tensor | None) -> None:
        self.block, self.columns = block, columns

    def predict(self, coefficients: Tensor) -> Tensor:
        return _gather(self.block.features, self.columns) @ coefficients

    def solve(self, eta: Tensor, ridge: float, member: Tensor | None, curvature: bool) -> _Solved:
        # Gathered anew each time: a stored copy could be as large as the data.
        features = _gather(self.block.features, self.columns)
        system = (features * eta) @ features.mT
        system.diagonal(dim1=-2, dim2=-1).add_(ridge)
        root = torch.linalg.cholesky_ex(system)[0]
        half = _forward(root, self.block.targets)
        g = (torch.linalg.solve_triangular(root.mT, half, upper=True).mT @ features).mT
        return g, half.square().sum(), _quadratic(root, features, g, member) if curvature else None


def _gather(features: Tensor, columns: Tensor | None) -> Tensor:
    if columns is None:
        return features
    return features.gather(-1, columns.expand(*features.shape[:-1], -1))


def _forward(root: Tensor, right: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(root, right, upper=False)


def _outer(g: Tensor) -> Tensor:
    return g @ g.mT if g.shape[-1] > 1 else g * g.mT


def _sum_groups(square: Tensor, member: Tensor | None) -> Tensor:
    return square if member is None else member.T @ square @ member


def _quadratic(root: Tensor, right: Tensor, g: Tensor, member: Tensor | None) -> Tensor:
    """The p x p matrix of sum_s (L^-1 R_j g_sj)' (L^-1 R_k g_sk)."""
    if g.shape[-1] > 1:  # tasks share the design, so one solve serves them all
        half = _forward(root, right)
        return _sum_groups((half.mT @ half * _outer(g)).sum(0), member)
    right = right * g.mT
    half = _forward(root, right if member is None else right @ member)
    return (half.mT @ half).sum(0)


class WorkingSet:
    """The problem restricted to some groups, ready for any ridge."""

    def __init__(
        self,
        design: Design,
        sizes: np.ndarray,
        groups: np.ndarray,
        total: Callable[[Tensor], np.ndarray],
    ) -> None:
        self.groups, self.total, self.device = groups, total, design.device
        self.owner = np.repeat(np.arange(len(groups)), sizes[groups])
        chosen = np.zeros(len(sizes), dtype=bool)
        chosen[groups] = True
        self.columns = torch.as_tensor(np.flatnonzero(chosen.repeat(sizes)), device=self.device)
        self.member = None  # w x p indicators, unless every group is one feature
        if len(self.owner) > len(groups):
            self.member = torch.as_tensor(np.eye(len(groups))[self.owner], device=self.device)
        self.parts = [
            (_FeatureSpace if block.features.shape[1] >= len(self.owner) else _PointSpace)(
                block, None if chosen.all() else self.columns
            )
            for block in design.blocks
        ]

    def spread(self, eta: np.ndarray) -> Tensor:
        """Repeat each group's weight for its features."""
        return torch.as_tensor(eta[self.owner], device=self.device)

    def evaluate(self, eta: np.ndarray, ridge: float, curvature: bool) -> Iterate:
        weights, p, w = self.spread(eta), len(eta), len(self.owner)
        gradients, sums = [], weights.new_zeros(1 + w + curvature * p * p)
        for part in self.parts:
            g, loss, hessian = part.solve(weights, ridge, self.member, curvature)
            gradients.append(g)
            pieces = [loss[None], (g * g).sum((0, 2))]
            sums += torch.cat(pieces if hessian is None else [*pieces, hessian.ravel()])
        packed = self.total(sums)
        H = packed[1 + w :].reshape(p, p) if curvature else None
        scores = np.sqrt(np.bincount(self.owner, packed[1 : 1 + w]))
        return Iterate(eta, scores, packed[0], gradients, None if H is None else H + H.T)

    def minimize(
        self, eta: np.ndarray, ridge: float, tolerance: float, noise: float, max_steps: int
    ) -> tuple[Iterate, int]:
        """Step until N times the restricted gap is below `tolerance`; also count the steps.

        `noise` is the rounding error of J, below which the line search cannot see.
        """
        point = self.evaluate(eta, ridge, True)
        hessian, previous = point.hessian, np.inf
        for step in range(max_steps):
            if point.gap(ridge) <= tolerance:
                return point, step
            u = point.scores
            hessian = hessian if point.hessian is None else point.hessian
            error = np.abs(u - 1)[(point.eta > 0) | (u > 1)].max(initial=0.0)
            curvature = error > _REUSE_HESSIAN or error > previous / 10
            # 1 / u_j is nearly linear in eta_j, so Newton's method on 1 / u - 1 = 0 takes far
            # longer strides than on dJ = 0. It need not descend; the plain step always does.
            attempts = [(2 * u * u * (u - 1) - (u == 0), 1.0)]
            attempts += [(u * u - 1, 0.5**halvings) for halvings in range(30)]
            for push, length in attempts:
                move = length * (_bounded_step(hessian, push, point.eta) - point.eta)
                trial = self.evaluate(np.maximum(point.eta + move, 0.0), ridge, curvature)
                if trial.value <= point.value - 1e-4 * abs((1 - u * u) @ move) + noise:
                    break
            else:
                return point, max_steps
            point, previous = trial, error
        return point, max_steps


def _bounded_step(hessian: np.ndarray | None, push: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Minimise (x - eta)' H (x - eta) / 2 - push' (x - eta) over x >= 0."""
    assert hessian is not None
    scale = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
    scaled = hessian / scale / scale[:, None]
    for damping in (1e-11, 1e-7, 1e-3, 1e3):  # collinear groups make H singular
        np.fill_diagonal(scaled, 1 + damping)
        root, failed = dpotrf(scaled)
        if not failed:
            break
    target = root @ (eta * scale) + dtrtrs(root, push / scale, trans=1)[0]
    free = dtrtrs(root, target)[0]
    return (free if free.min() >= 0 else nnls(root, target, maxiter=50 * len(eta))[0]) / scale
