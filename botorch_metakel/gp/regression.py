"""Ridge regression in feature space, for every ridge at once and at a cost flat in t.

With Phi = U diag(s) V' and z = U'y, the ridge alpha gives, at features phi with v = V'phi,

    mu(x) = sum_i v_i s_i z_i / (s_i^2 + alpha)
    s(x)^2 = |phi - V v|^2 + sum_i v_i^2 alpha / (s_i^2 + alpha)
    D = log det(I + K / alpha) = sum_i log(1 + s_i^2 / alpha)
    Q = alpha y'(K + alpha I)^-1 y = |y - U z|^2 + sum_i z_i^2 alpha / (s_i^2 + alpha)

`Regression` subtracts nothing and never forms Phi'Phi, so tiny ridges and repeated points are safe.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Weights(NamedTuple):
    """The posterior of d weights, under a unit prior."""

    mean: Tensor  # `batch x d x 1`
    root: Tensor  # `batch x d x d`, a square root of their covariance


def compress(rows: Tensor) -> Tensor:
    """Map `batch x n x k` rows orthogonally to at most k, which changes no least-squares fit."""
    return torch.linalg.qr(rows, mode="r")[1] if rows.shape[-2] > rows.shape[-1] else rows


class Regression:
    """What t observations say about a linear function of d features.

    Methods take g ridges as a vector, and give one value for each in their last dimension.

    Args:
        features: `batch x t x d`.
        targets: `batch x t`.

    Attributes:
        count: t.
        largest: `batch`, the largest |phi|^2 among the observations.
    """

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.count, self.dim = features.shape[-2:]
        self.largest = torch.nn.functional.pad(features.square().sum(-1), (0, 1)).amax(-1)
        self._rows = compress(torch.cat([features, targets[..., None]], dim=-1))
        left, self.singular, right = torch.linalg.svd(self._rows[..., :-1], full_matrices=False)
        self.basis = right.mT
        y = self._rows[..., -1:]
        rotated = left.mT @ y
        self.rotated = rotated[..., 0]
        self.unexplained = (y - left @ rotated).square().sum((-2, -1))

    def update(self, features: Tensor, targets: Tensor) -> Regression:
        """Return the regression with more observations, in time independent of t.

        Args:
            features: `batch x n x d`.
            targets: `batch x n`.
        """
        new = Regression(
            torch.cat([self._rows[..., :-1], features], dim=-2),
            torch.cat([self._rows[..., -1], targets], dim=-1),
        )
        new.count = self.count + targets.shape[-1]
        new.largest = torch.cat([self.largest[..., None], features.square().sum(-1)], -1).amax(-1)
        return new

    def _shrinkage(self, ridges: Tensor) -> Tensor:
        return ridges / (self.singular.square()[..., None] + ridges)

    def log_det(self, ridges: Tensor) -> Tensor:
        """D, `batch x g`."""
        return (self.singular.square()[..., None] / ridges).log1p().sum(-2)

    def loss(self, ridges: Tensor) -> Tensor:
        """Q, the least value of |y - Phi w|^2 + alpha |w|^2, `batch x g`."""
        explained = self.rotated.square()[..., None] * self._shrinkage(ridges)
        return self.unexplained[..., None] + explained.sum(-2)

    def predictor(self, ridges: Tensor) -> Predictor:
        shrinkage = self._shrinkage(ridges)
        gain = (self.singular * self.rotated)[..., None] * shrinkage / ridges
        return Predictor(self.basis, gain, shrinkage)


class Predictor:
    """The posterior of a `Regression` at fixed ridges, under a unit prior on the weights.

    Args:
        basis: `batch x d x r`, the design's right singular vectors.
        gain: `batch x r x g`, the weights' means in that basis, at g ridges.
        shrinkage: `batch x r x g`, their variances.
    """

    def __init__(self, basis: Tensor, gain: Tensor, shrinkage: Tensor) -> None:
        self.basis = basis
        self.gain = gain
        self.shrinkage = shrinkage
        self.complete = basis.shape[-1] == basis.shape[-2]

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """mu and s^2 at `batch x n x d` features, each `batch x n x g`."""
        seen = features @ self.basis
        variance = seen.square() @ self.shrinkage
        if not self.complete:
            variance = variance + (features - seen @ self.basis.mT).square().sum(-1, keepdim=True)
        return seen @ self.gain, variance

    def weights(self) -> Weights:
        """The weights' posterior at the first ridge."""
        basis = self.basis
        root = basis * self.shrinkage[..., :1].sqrt().mT
        if not self.complete:
            identity = torch.eye(basis.shape[-2], dtype=basis.dtype, device=basis.device)
            root = identity - basis @ basis.mT + root @ basis.mT
        return Weights(basis @ self.gain[..., :1], root)


def weights_by_qr(chunks: Iterator[Tensor]) -> Weights:
    """The weights given chunks of rows [Phi y] with unit noise, however large the rows are."""
    rows = next(chunks)
    for chunk in chunks:
        rows = torch.cat([compress(rows), chunk], dim=-2)
    return Regression(rows[..., :-1], rows[..., -1]).predictor(rows.new_ones(1)).weights()


def weights_by_gram(chunks: Iterator[Tensor]) -> Weights:
    """`weights_by_qr` in half the time, for rows whose squares sum to well under 1e16."""
    first = next(chunks)
    gram = sum((chunk.mT @ chunk for chunk in chunks), start=first.mT @ first)
    identity = torch.eye(gram.shape[-1] - 1, dtype=gram.dtype, device=gram.device)
    factor = torch.linalg.cholesky(gram[..., :-1, :-1] + identity, upper=True)
    root = torch.linalg.solve_triangular(factor, identity, upper=True)
    return Weights(root @ (root.mT @ gram[..., :-1, -1:]), root)
