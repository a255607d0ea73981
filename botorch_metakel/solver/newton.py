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
from botorch_metakel.solver.systems import FeatureSpace, Grouping, PointSpace

# Below this error in the optimality conditions the last Hessian finishes the job,
_REUSE_HESSIAN = 3e-3
# as long as each step divides the error by this.
_FAST_STEP = 10
# A step that divides the gap by this shows that the solution is a step or two away.
_CLOSING_IN = 100
# A curvature below this share of the largest is rounding.
_FLAT = 1e-20
# A full step mostly fails by zeroing a group that is needed, which a slightly shorter one avoids.
_LENGTHS = [1.0, *(0.8 * 0.4**k for k in range(25))]
# A step must gain this share of what the slope promises.
_SUFFICIENT_GAIN = 1e-4
# The relative rounding error of J, below which the line search cannot see.
_ROUNDING = 1e-14
# Collinear groups make H singular. The first of these that cures it is added to its diagonal.
_DAMPINGS = (1e-11, 1e-7, 1e-3, 1e3)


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

    @property
    def error(self) -> float:
        """The largest breach of the optimality conditions."""
        bound = (self.eta > 0) | (self.scores > 1)
        return np.abs(self.scores - 1)[bound].max(initial=0.0)

    def gap(self, ridge: float, largest_score: float = 0.0) -> float:
        """N times the duality gap, with the residual shrunk into the dual feasible set."""
        shrink = 1 / max(1.0, largest_score, self.scores.max(initial=0.0))
        weighted = self.eta * self.scores
        quadratic = weighted @ self.scores
        residual = ridge * (self.loss - quadratic)
        return (1 - shrink) ** 2 * residual + 2 * ridge * (weighted.sum() - shrink * quadratic)


class WorkingSet:
    """The problem restricted to some groups, ready for any ridge.

    Args:
        design: The tasks.
        sizes: The widths of all groups.
        groups: The working groups, in increasing order.
        total: Sums a tensor over all shards of tasks.
        energy: The sum of y' y over all shards.
    """

    def __init__(
        self,
        design: Design,
        sizes: np.ndarray,
        groups: np.ndarray,
        total: Callable[[Tensor], np.ndarray],
        energy: float,
    ) -> None:
        self.groups = groups
        self.total = total
        self.energy = energy
        self.device = design.device
        grouping = Grouping(sizes[groups], self.device)
        self.owner = grouping.owner
        chosen = np.zeros(len(sizes), dtype=bool)
        chosen[groups] = True
        self.columns = torch.as_tensor(np.flatnonzero(chosen.repeat(sizes)), device=self.device)
        subset = self.columns if len(groups) < len(sizes) else None
        self.parts: list[FeatureSpace | PointSpace] = []
        for block in design.blocks:
            system = FeatureSpace if block.features.shape[1] >= len(self.owner) else PointSpace
            self.parts.append(system(block, subset, grouping))

    def spread(self, eta: np.ndarray) -> Tensor:
        """Repeat each group's weight for its features."""
        return torch.as_tensor(eta[self.owner], device=self.device)

    def evaluate(self, eta: np.ndarray, ridge: float, curvature: bool) -> Iterate:
        weights = eta[self.owner]
        p = len(eta)
        w = len(weights)
        # The loss, each feature's sum of g^2 and the Hessian cross to the host in one vector.
        length = 1 + w + p * p if curvature else 1 + w
        sums = torch.zeros(length, dtype=torch.float64, device=self.device)
        gradients = []
        for part in self.parts:
            solved = part.solve(weights, ridge, curvature)
            gradients.append(solved.gradients)
            pieces = [solved.loss[None], solved.gradients.square().sum((0, 1))]
            if solved.curvature is not None:
                pieces.append(solved.curvature.ravel())
            sums += torch.cat(pieces)
        packed = self.total(sums)
        scores = np.sqrt(np.bincount(self.owner, packed[1 : 1 + w]))
        hessian = None
        if curvature:
            half = packed[1 + w :].reshape(p, p)
            hessian = half + half.T
        return Iterate(eta, scores, packed[0], gradients, hessian)

    @torch.inference_mode()
    def minimize(
        self, start: np.ndarray | Iterate, ridge: float, tol: float, enough: float, max_steps: int
    ) -> tuple[Iterate, int]:
        """Take Newton steps, and return the last iterate and their count.

        Args:
            start: The working groups' eta, or an iterate that has a Hessian.
            ridge: c.
            tol: The restricted gap, over the objective at zero, at which the work is done.
            enough: A gap that will do while the working set may still change. It is passed over
                if the set has room to spare and the steps are closing in, since the few that
                remain cost less than another pass over the data.
            max_steps: The most steps to take.
        """
        point = start if isinstance(start, Iterate) else self.evaluate(start, ridge, True)
        hessian = point.hessian
        last_error = np.inf
        last_gap = 0.0
        for step in range(max_steps):
            gap = point.gap(ridge)
            closing_in = gap * _CLOSING_IN < last_gap and not point.eta.all()
            if gap <= self.energy * (tol if closing_in else enough):
                return point, step
            if point.hessian is not None:
                hessian = point.hessian
            assert hessian is not None
            error = point.error
            curvature = error > _REUSE_HESSIAN or error > last_error / _FAST_STEP
            better = self._step(point, hessian, ridge, curvature)
            if better is None:
                break
            point = better
            last_error = error
            last_gap = gap
        return point, max_steps

    def _step(
        self, point: Iterate, hessian: np.ndarray, ridge: float, curvature: bool
    ) -> Iterate | None:
        """The next iterate, or None if no step lowers J."""
        u = point.scores
        descent = u * u - 1
        # 1 / u_j is nearly linear in eta_j, so Newton's method on 1 / u - 1 = 0 takes far longer
        # strides than on dJ = 0. It need not descend; the plain step always does.
        move = _bounded_step(hessian, 2 * u * u * (u - 1) - (u == 0), point.eta) - point.eta
        if descent @ move <= 0:
            move = _bounded_step(hessian, descent, point.eta) - point.eta
        value = point.value
        rounding = _ROUNDING * self.energy / ridge
        for length in _LENGTHS:
            trial = self.evaluate(np.maximum(point.eta + length * move, 0.0), ridge, curvature)
            expected = _SUFFICIENT_GAIN * min(length * (descent @ move), value)
            if trial.value <= value - expected + rounding:
                return trial
        return None


def _bounded_step(hessian: np.ndarray, push: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Minimise (x - eta)' H (x - eta) / 2 - push' (x - eta) over x >= 0."""
    diagonal = hessian.diagonal()
    # A group of zero features has no curvature. Unless it stays out, its huge scaled push drowns
    # all the others in rounding.
    flat = diagonal <= _FLAT * diagonal.max()
    if flat.any():
        moving = ~flat | (eta > 0) | (push > 0)
        if not moving.all():
            step = np.zeros_like(eta)
            if moving.any():
                step[moving] = _bounded_step(hessian[moving][:, moving], push[moving], eta[moving])
            return step
    scale = np.sqrt(np.maximum(diagonal, 1e-200))
    scaled = hessian / scale / scale[:, None]
    for damping in _DAMPINGS:
        np.fill_diagonal(scaled, 1 + damping)
        root, failed = dpotrf(scaled)
        if not failed:
            break
    target = root @ (eta * scale) + dtrtrs(root, push / scale, trans=1)[0]
    step = dtrtrs(root, target)[0]
    if not step.min() >= 0:
        step = nnls(root, target, maxiter=50 * len(eta))[0]
    return step / scale
