"""The linear systems of one block of tasks, in the notation of `newton`.

Each `solve` takes the w working features' eta, the ridge c, and `w x p` indicators of their groups
(None if every group is one feature).
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.solver.design import Block

# LAPACK takes small matrices one at a time, so a few rank-one updates of a large batch are faster.
# They subtract, and lose a digit for each factor of ten in eta G / c.
_MAX_PIVOTS, _DESIGNS_A_PIVOT, _MAX_CANCELLATION = 24, 4, 1e5

# g, the loss, and half the Hessian if it was asked for
Solved = tuple[Tensor, Tensor, Tensor | None]


class FeatureSpace:
    """A block with more points than working features. It enters through G = Phi' Phi.

    With a the features in use and A = G_aa + diag(c / eta_a), c Q = G - G_.a A^-1 G_a.
    """

    def __init__(self, block: Block, columns: Tensor | None) -> None:
        self.features = _gather(block.features, columns)
        self.gram = self.features.mT @ self.features
        self.moment = block.targets.mT @ self.features
        totals = block.targets.mT.square().sum(-1, keepdim=True)
        self.total = totals.sum()
        if len(self.gram) >= _DESIGNS_A_PIVOT:  # so each design has one task
            last = torch.cat([self.moment, totals], dim=-1)
            self.joint = torch.cat([torch.cat([self.gram, self.moment.mT], dim=-1), last], dim=1)
            self.gram, self.pivot = self.joint[:, :-1, :-1], torch.empty_like(last[:, 0])
            self.outer = self.pivot[:, :, None], self.pivot[:, None]
        self.sizes = self.gram.diagonal(dim1=-2, dim2=-1).amax(0).cpu().numpy()

    def predict(self, coefficients: Tensor) -> Tensor:
        return coefficients @ self.features.mT

    def solve(
        self, eta: np.ndarray, ridge: float, member: Tensor | None, curvature: bool
    ) -> Solved:
        used = eta.nonzero()[0]
        few = len(used) < min(_MAX_PIVOTS, len(self.gram) // _DESIGNS_A_PIVOT)
        if not few or (eta * self.sizes).max() > _MAX_CANCELLATION * ridge:
            return self._factorize(used, ridge / eta[used], ridge, member, curvature)
        # Sherman-Morrison, once a feature, turns [Phi y]' [Phi y] / c into [[Q, g], [g', loss]].
        table = self.joint / ridge
        rows, diagonal = table.transpose(0, 1), table.diagonal(dim1=1, dim2=2).T[..., None]
        for j, inverse in zip(used.tolist(), (1 / eta[used]).tolist(), strict=True):
            torch.div(rows[j], diagonal[j].add(inverse).sqrt_(), out=self.pivot)
            table.addcmul_(*self.outer, value=-1)
        g = table[:, -1:, :-1].clone()
        hessian = _weigh(table[:, :-1, :-1], g, member) if curvature else None
        return g, table[:, -1, -1].sum(), hessian

    def _factorize(
        self,
        used: np.ndarray,
        shifts: np.ndarray,
        ridge: float,
        member: Tensor | None,
        curvature: bool,
    ) -> Solved:
        index, shift = (torch.as_tensor(x, device=self.gram.device) for x in (used, shifts))
        every = len(used) == len(self.sizes)
        rows = self.gram if every else self.gram.index_select(1, index)
        root = _cholesky(_gather(rows, None if every else index) + shift.diag())
        half = _divide(_gather(self.moment, index), root)
        beta = torch.linalg.solve_triangular(root, half.mT, upper=True).mT
        # Cholesky is blind to diagonal scaling, so g = beta / eta stays exact as eta vanishes.
        g = (self.moment - beta @ rows).index_copy_(-1, index, beta * shift) / ridge
        hessian = None
        if curvature:
            hessian = (_weigh(self.gram, g, member) - _quadratic(root, rows, g, member)) / ridge
        return g, (self.total - half.square().sum()) / ridge, hessian


class PointSpace:
    """A block with fewer points than working features: R'R = K + c I."""

    def __init__(self, block: Block, columns: Tensor | None) -> None:
        self.block, self.columns = block, columns

    def predict(self, coefficients: Tensor) -> Tensor:
        return coefficients @ _gather(self.block.features, self.columns).mT

    def solve(
        self, eta: np.ndarray, ridge: float, member: Tensor | None, curvature: bool
    ) -> Solved:
        # Gathered anew each time: a stored copy could be as large as the data.
        features = _gather(self.block.features, self.columns)
        system = (features * torch.as_tensor(eta, device=features.device)) @ features.mT
        system.diagonal(dim1=-2, dim2=-1).add_(ridge)
        root = _cholesky(system)
        half = _divide(self.block.targets.mT, root)
        g = torch.linalg.solve_triangular(root, half.mT, upper=True).mT @ features
        return g, half.square().sum(), _quadratic(root, features, g, member) if curvature else None


def _gather(features: Tensor, columns: Tensor | None) -> Tensor:
    if columns is None:
        return features
    return features.gather(-1, columns.expand(*features.shape[:-1], -1))


def _cholesky(system: Tensor) -> Tensor:
    # On small matrices, upper factors and solves from the right are a third faster.
    return torch.linalg.cholesky_ex(system, upper=True)[0]


def _divide(rows: Tensor, root: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(root, rows, upper=True, left=False)


def _weigh(square: Tensor, g: Tensor, member: Tensor | None) -> Tensor:
    """The p x p matrix of sum_s g_sj' S_jk g_sk."""
    total = (g.mT @ g if g.shape[-2] > 1 else g.mT * g).mul_(square).sum(0)
    return total if member is None else member.T @ total @ member


def _quadratic(root: Tensor, columns: Tensor, g: Tensor, member: Tensor | None) -> Tensor:
    """`_weigh` of (C' R^-1) (C' R^-1)', for columns C."""
    if g.shape[-2] > 1:
        half = _divide(columns.mT, root)
        return _weigh(half @ half.mT, g, member)
    weighted = columns * g  # wide groups collapse before the solve
    half = _divide((weighted if member is None else weighted @ member).mT, root).mT.flatten(0, 1)
    return half.T @ half
