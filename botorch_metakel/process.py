"""Gaussian processes as plain tensor algebra: the posterior behind `MetaGP`.

A process turns points into a mean and a state. Covariances are computed from states, so the
features of a point are evaluated once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from botorch_metakel.regression import Regression, compress

# Observations are absorbed this many at a time, which keeps their features in the cache.
_CHUNK = 1024


class Process(Protocol):
    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        """The `batch x n` mean at `batch x n x d` points, and their state."""

    def covariance(self, left: Any, right: Any) -> Tensor:
        """`batch x n x n'`, between two states."""

    def variance(self, state: Any) -> Tensor:
        """`batch x n`."""


class FeatureProcess:
    """f(x) = m(x) + phi(x)'w with w ~ N(0, I), given any number of observations.

    Args:
        prior: Maps points to m, `batch x n`, and phi, `batch x n x d`.
        X: `batch x t x k` observed points.
        y: `batch x t` values.
        noise: `batch x t` noise variances.
    """

    def __init__(
        self, prior: Callable[[Tensor], tuple[Tensor, Tensor]], X: Tensor, y: Tensor, noise: Tensor
    ) -> None:
        self.prior, self.weights = prior, None
        rows = None
        for start in range(0, y.shape[-1], _CHUNK):
            span = slice(start, start + _CHUNK)
            mean, features = prior(X[..., span, :])
            new = torch.cat([features, (y[..., span] - mean)[..., None]], dim=-1)
            new = new * noise[..., span, None].rsqrt()
            rows = new if rows is None else torch.cat([compress(rows), new], dim=-2)
        if rows is not None:
            regression = Regression(rows[..., :-1], rows[..., -1])
            self.weights = regression.predictor(y.new_ones(1)).weights()

    def embed(self, X: Tensor) -> tuple[Tensor, Tensor]:
        mean, features = self.prior(X)
        if self.weights is None:
            return mean, features
        return mean + (features @ self.weights[0])[..., 0], features @ self.weights[1]

    def covariance(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT

    def variance(self, state: Tensor) -> Tensor:
        return state.square().sum(-1)


class MappedProcess:
    """A process of transformed points."""

    def __init__(self, base: Process, transform: Callable[[Tensor], Tensor]) -> None:
        self.base, self.transform = base, transform

    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        return self.base.embed(self.transform(X))

    def covariance(self, left: Any, right: Any) -> Tensor:
        return self.base.covariance(left, right)

    def variance(self, state: Any) -> Tensor:
        return self.base.variance(state)


class SumProcess:
    """The sum of two independent processes."""

    def __init__(self, first: Process, second: Process) -> None:
        self.first, self.second = first, second

    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        (a, left), (b, right) = self.first.embed(X), self.second.embed(X)
        return a + b, (left, right)

    def covariance(self, left: Any, right: Any) -> Tensor:
        return self.first.covariance(left[0], right[0]) + self.second.covariance(left[1], right[1])

    def variance(self, state: Any) -> Tensor:
        return self.first.variance(state[0]) + self.second.variance(state[1])


class ConditionedProcess:
    """Any process given a few more observations, in point space and differentiably.

    The batch shapes of `X`, `y` and `noise` need only broadcast, so fantasies share one factor.
    """

    def __init__(self, base: Process, X: Tensor, y: Tensor, noise: Tensor) -> None:
        mean, self.observed = base.embed(X)
        covariance = base.covariance(self.observed, self.observed)
        # Below this floor rounding, not the noise, would decide between repeated points.
        floor = 1e-12 * covariance.diagonal(dim1=-2, dim2=-1).detach()
        root = torch.linalg.cholesky(covariance + torch.diag_embed(noise + floor))
        identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device)
        # An explicit inverse, since a solve would be repeated for each batch of candidates.
        self.whiten = torch.linalg.solve_triangular(root, identity, upper=False).mT
        self.base, self.residual = base, self.whiten.mT @ (y - mean)[..., None]

    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        mean, state = self.base.embed(X)
        known = self.base.covariance(state, self.observed) @ self.whiten
        return mean + (known @ self.residual)[..., 0], (state, known)

    def covariance(self, left: Any, right: Any) -> Tensor:
        return self.base.covariance(left[0], right[0]) - left[1] @ right[1].mT

    def variance(self, state: Any) -> Tensor:
        return (self.base.variance(state[0]) - state[1].square().sum(-1)).clamp_min(0)
