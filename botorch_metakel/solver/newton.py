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

from botorch_metakel.solver.design import Design
from botorch_metakel.solver.systems import FeatureSpace, PointSpace

# Below this error in the optimality conditions the last Hessian finishes the job.
_REUSE_HESSIAN = 3e-3
# A curvature below this share of the largest is rounding.
_FLAT = 1e-20
# A full step mostly fails by zeroing a group that is needed, which a slightly shorter one avoids.
_LENGTHS = [1.0, *(0.8 * 0.4**k for k in range(25))]


@dataclass
class Iterate:
    eta: np.ndarray  # for each group of the working set
    scores: np.ndarray  # u
    loss: float  # sum_s y_s' a_s
    gradients: list[Tensor]  # g, b x r x w for each block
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
            (FeatureSpace if block.features.shape[1] >= len(self.owner) else PointSpace)(
                block, None if chosen.all() else self.columns
            )
            for block in design.blocks
        ]

    def spread(self, eta: np.ndarray) -> Tensor:
        """Repeat each group's weight for its features."""
        return torch.as_tensor(eta[self.owner], device=self.device)

    def evaluate(self, eta: np.ndarray, ridge: float, curvature: bool) -> Iterate:
        weights, p, w = eta[self.owner], len(eta), len(self.owner)
        gradients, sums = [], None
        for part in self.parts:
            g, loss, hessian = part.solve(weights, ridge, self.member, curvature)
            gradients.append(g)
            pieces = [loss[None], (g * g).sum((0, 1))]
            own = torch.cat(pieces if hessian is None else [*pieces, hessian.ravel()])
            sums = own if sums is None else sums.add_(own)
        if sums is None:  # an empty shard
            sums = torch.zeros(1 + w + curvature * p * p, dtype=torch.float64, device=self.device)
        packed = self.total(sums)
        H = packed[1 + w :].reshape(p, p) if curvature else None
        scores = np.sqrt(np.bincount(self.owner, packed[1 : 1 + w]))
        return Iterate(eta, scores, packed[0], gradients, None if H is None else H + H.T)

    def minimize(
        self,
        start: np.ndarray | Iterate,
        ridge: float,
        tolerance: float,
        noise: float,
        max_steps: int,
    ) -> tuple[Iterate, int]:
        """Step until N times the restricted gap is below `tolerance`; also count the steps.

        `noise` is the rounding error of J, below which the line search cannot see.
        """
        point = start if isinstance(start, Iterate) else self.evaluate(start, ridge, True)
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
            descent = u * u - 1
            move = _bounded_step(hessian, 2 * u * u * (u - 1) - (u == 0), point.eta) - point.eta
            if descent @ move <= 0:
                move = _bounded_step(hessian, descent, point.eta) - point.eta
            for length in _LENGTHS:
                trial = self.evaluate(np.maximum(point.eta + length * move, 0.0), ridge, curvature)
                expected = 1e-4 * min(length * (descent @ move), point.value)
                if trial.value <= point.value - expected + noise:
                    break
            else:
                return point, max_steps
            point, previous = trial, error
        return point, max_steps


def _bounded_step(hessian: np.ndarray | None, push: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Minimise (x - eta)' H (x - eta) / 2 - push' (x - eta) over x >= 0."""
    assert hessian is not None
    # A group of zero features has no curvature. Unless it stays out, its huge scaled push drowns
    # all the others in rounding.
    idle = (eta == 0) & (push <= 0) & (hessian.diagonal() <= _FLAT * hessian.diagonal().max())
    push = np.where(idle, 0.0, push)
    scale = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
    scaled = hessian / scale / scale[:, None]
    scaled[idle] = 0.0
    scaled[:, idle] = 0.0
    for damping in (1e-11, 1e-7, 1e-3, 1e3):  # collinear groups make H singular
        np.fill_diagonal(scaled, 1 + damping)
        root, failed = dpotrf(scaled)
        if not failed:
            break
    target = root @ (eta * scale) + dtrtrs(root, push / scale, trans=1)[0]
    free = dtrtrs(root, target)[0]
    step = free if free.min() >= 0 else nnls(root, target, maxiter=50 * len(eta))[0]
    return np.where(idle, 0.0, step / scale)
