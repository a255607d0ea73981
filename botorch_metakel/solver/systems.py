"""The linear systems of one block of tasks, in the notation of `newton`.

A block has b designs of n rows, each shared by r tasks. The working set has w features in p groups.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.solver.design import Block

# LAPACK takes small matrices one at a time, so rank-one updates of a large batch are faster. They
# are used for fewer features than this,
_MAX_PIVOTS = 24
# and where the batch has this many designs for each feature.
_DESIGNS_A_PIVOT = 4
# The updates subtract, and lose a digit for each factor of ten in eta G / c, which this bounds.
_MAX_CANCELLATION = 1e5


class Solved(NamedTuple):
    gradients: Tensor  # g, `b x r x w`
    loss: Tensor  # the sum of y' a
    curvature: Tensor | None  # half the Hessian, `p x p`, if it was asked for


class Grouping:
    """How w adjacent features fall into p groups.

    Attributes:
        owner: `w`, each feature's group.
    """

    def __init__(self, sizes: np.ndarray, device: torch.device | None) -> None:
        self.owner = np.repeat(np.arange(len(sizes)), sizes)
        self.width = int(sizes[0])
        self.indicators = None
        if (sizes != self.width).any():
            self.indicators = torch.as_tensor(np.eye(len(sizes))[:, self.owner], device=device)

    def sum_rows(self, rows: Tensor) -> Tensor:
        """Sum `batch x w x k` rows within their groups, giving `batch x p x k`."""
        if self.indicators is not None:
            return self.indicators @ rows
        if self.width == 1:
            return rows
        # Adding slices is far faster than a sum over a short dimension.
        slices = rows.unflatten(-2, (-1, self.width)).unbind(-2)
        return sum(slices[1:], start=slices[0])

    def weigh(self, square: Tensor, g: Tensor) -> Tensor:
        """The `p x p` sums over tasks of g_j' S_jk g_k.

        Args:
            square: `b x w x w`, the symmetric S.
            g: `b x r x w` gradients.
        """
        outer = g.mT @ g if g.shape[-2] > 1 else g.mT * g
        return self.sum_rows(self.sum_rows(outer.mul_(square).sum(0)).T)

    def weigh_inverse(self, root: Tensor, rows: Tensor, g: Tensor) -> Tensor:
        """`weigh` of C (R'R)^-1 C'.

        Args:
            root: `b x k x k`, R.
            rows: `b x w x k`, C.
            g: `b x r x w` gradients.
        """
        if g.shape[-2] > 1:
            half = _divide(rows, root)
            return self.weigh(half @ half.mT, g)
        # With one task to a design, wide groups collapse before the solve.
        half = _divide(self.sum_rows(rows * g.mT), root).mT.flatten(0, 1)
        return half.T @ half


class FeatureSpace:
    """A block with more points than working features. It enters through G = Phi' Phi.

    With a the features in use and A = G_aa + diag(c / eta_a), c Q = G - G_.a A^-1 G_a.
    """

    def __init__(self, block: Block, columns: Tensor | None, grouping: Grouping) -> None:
        self.grouping = grouping
        self.features = _gather(block.features, columns)
        self.gram = self.features.mT @ self.features
        self.moment = _gather(block.moment, columns)
        self.energies = block.energies
        self.energy = block.energies.sum()
        self.sizes = self.gram.diagonal(dim1=-2, dim2=-1).amax(0).cpu().numpy()
        # Blocks of several designs have one task to each, which the updates rely on.
        self.max_pivots = min(_MAX_PIVOTS, len(self.gram) // _DESIGNS_A_PIVOT)

    def predict(self, coefficients: Tensor) -> Tensor:
        """Map `b x k x w` coefficients to `b x k x n` values."""
        return coefficients @ self.features.mT

    def solve(self, eta: np.ndarray, ridge: float, curvature: bool) -> Solved:
        """Solve at the w features' weights."""
        used = eta.nonzero()[0]
        if not len(used):
            g = self.moment / ridge
            hessian = self.grouping.weigh(self.gram, g) / ridge if curvature else None
            return Solved(g, self.energy / ridge, hessian)
        if len(used) < self.max_pivots and (eta * self.sizes).max() <= _MAX_CANCELLATION * ridge:
            return self._update(used, ridge / eta[used], ridge, curvature)
        return self._factorize(used, ridge / eta[used], ridge, curvature)

    @cached_property
    def _joint(self) -> Tensor:
        """[Phi y]' [Phi y], `b x (w + 1) x (w + 1)`."""
        joint = torch.nn.functional.pad(self.gram, (0, 1, 0, 1))
        last = torch.cat([self.moment[:, 0], self.energies], dim=-1)
        joint[:, -1] = last
        joint[:, :, -1] = last
        return joint

    def _update(
        self, used: np.ndarray, shifts: np.ndarray, ridge: float, curvature: bool
    ) -> Solved:
        """Sherman-Morrison, once a feature, turns the joint table into c [[Q, g], [g', loss]]."""
        table = self._joint.clone()
        # The views are made once, since here a call to torch costs as much as its arithmetic.
        rows = table.transpose(0, 1)
        diagonal = table.diagonal(dim1=1, dim2=2).T[..., None]
        pivot = torch.empty_like(rows[0])
        outer = (pivot[:, :, None], pivot[:, None])
        for j, shift in zip(used.tolist(), shifts.tolist(), strict=True):
            torch.div(rows[j], diagonal[j].add(shift).sqrt_(), out=pivot)
            table.addcmul_(*outer, value=-1)
        g = table[:, -1:, :-1] / ridge
        hessian = self.grouping.weigh(table[:, :-1, :-1], g) / ridge if curvature else None
        return Solved(g, table[:, -1, -1].sum() / ridge, hessian)

    def _factorize(
        self, used: np.ndarray, shifts: np.ndarray, ridge: float, curvature: bool
    ) -> Solved:
        index = torch.as_tensor(used, device=self.gram.device)
        shift = torch.as_tensor(shifts, device=self.gram.device)
        subset = index if len(used) < len(self.sizes) else None
        rows = self.gram if subset is None else self.gram.index_select(1, subset)
        root = _cholesky(_gather(rows, subset) + shift.diag())
        half = _divide(_gather(self.moment, subset), root)
        beta = torch.linalg.solve_triangular(root, half.mT, upper=True).mT
        # Cholesky is blind to diagonal scaling, so g = beta / eta stays exact as eta vanishes.
        g = (self.moment - beta @ rows).index_copy_(-1, index, beta * shift) / ridge
        loss = (self.energy - half.square().sum()) / ridge
        if not curvature:
            return Solved(g, loss, None)
        explained = self.grouping.weigh_inverse(root, rows.mT, g)
        return Solved(g, loss, (self.grouping.weigh(self.gram, g) - explained) / ridge)


class PointSpace:
    """A block with fewer points than working features: R'R = K + c I."""

    def __init__(self, block: Block, columns: Tensor | None, grouping: Grouping) -> None:
        self.block = block
        self.columns = columns
        self.grouping = grouping

    def predict(self, coefficients: Tensor) -> Tensor:
        """Map `b x k x w` coefficients to `b x k x n` values."""
        return coefficients @ _gather(self.block.features, self.columns).mT

    def solve(self, eta: np.ndarray, ridge: float, curvature: bool) -> Solved:
        """Solve at the w features' weights."""
        # The features are gathered anew each time: a stored copy could be as large as the data.
        features = _gather(self.block.features, self.columns)
        system = (features * torch.as_tensor(eta, device=features.device)) @ features.mT
        system.diagonal(dim1=-2, dim2=-1).add_(ridge)
        root = _cholesky(system)
        half = _divide(self.block.targets.mT, root)
        g = torch.linalg.solve_triangular(root, half.mT, upper=True).mT @ features
        hessian = self.grouping.weigh_inverse(root, features.mT, g) if curvature else None
        return Solved(g, half.square().sum(), hessian)


def _gather(features: Tensor, columns: Tensor | None) -> Tensor:
    """Some columns of a block's features.

    Args:
        features: `b x n x d`.
        columns: `w` positions, or None for all.
    """
    if columns is None:
        return features
    return features.gather(-1, columns.expand(*features.shape[:-1], -1))


def _cholesky(system: Tensor) -> Tensor:
    # On small matrices, upper factors and solves from the right are a third faster.
    return torch.linalg.cholesky_ex(system, upper=True)[0]


def _divide(rows: Tensor, root: Tensor) -> Tensor:
    """The rows times the inverse of an upper triangular root.

    Args:
        rows: `b x r x k`.
        root: `b x k x k`.
    """
    return torch.linalg.solve_triangular(root, rows, upper=True, left=False)
