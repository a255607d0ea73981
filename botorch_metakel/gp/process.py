"""Gaussian processes as plain tensor algebra: the posterior behind `MetaGP`.

A process turns points into a mean and a state. Covariances are computed from states, so the
features of a point are evaluated once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from botorch_metakel.gp.regression import Weights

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
        solver: `weights_by_qr` or `weights_by_gram`.
    """

    def __init__(
        self,
        prior: Callable[[Tensor], tuple[Tensor, Tensor]],
        X: Tensor,
        y: Tensor,
        noise: Tensor,
        solver: Callable[[Iterator[Tensor]], Weights],
    ) -> None:
        self.prior = prior
        self.weights = solver(self._rows(X, y, noise)) if y.shape[-1] else None

    def _rows(self, X: Tensor, y: Tensor, noise: Tensor) -> Iterator[Tensor]:
        """Chunks of [phi, y - m], over the noise's standard deviation.

        Args:
            X: `batch x t x k` points.
            y: `batch x t` values.
            noise: `batch x t` variances.
        """
        for start in range(0, y.shape[-1], _CHUNK):
            span = slice(start, start + _CHUNK)
            mean, features = self.prior(X[..., span, :])
            rows = torch.cat([features, (y[..., span] - mean)[..., None]], dim=-1)
            yield rows * noise[..., span, None].rsqrt()

    def embed(self, X: Tensor) -> tuple[Tensor, Tensor]:
        mean, features = self.prior(X)
        if self.weights is None:
            return mean, features
        return mean + (features @ self.weights.mean)[..., 0], features @ self.weights.root

    def covariance(self, left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT

    def variance(self, state: Tensor) -> Tensor:
        return state.square().sum(-1)


class MappedProcess:
    """A process of transformed points."""

    def __init__(self, base: Process, transform: Callable[[Tensor], Tensor]) -> None:
        self.base = base
        self.transform = transform

    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        return self.base.embed(self.transform(X))

    def covariance(self, left: Any, right: Any) -> Tensor:
        return self.base.covariance(left, right)

    def variance(self, state: Any) -> Tensor:
        return self.base.variance(state)


class SumProcess:
    """The sum of two independent processes."""

    def __init__(self, first: Process, second: Process) -> None:
        self.first = first
        self.second = second

    def embed(self, X: Tensor) -> tuple[Tensor, Any]:
        first_mean, first_state = self.first.embed(X)
        second_mean, second_state = self.second.embed(X)
        return first_mean + second_mean, (first_state, second_state)

    def covariance(self, left: Any, right: Any) -> Tensor:
        return self.first.covariance(left[0], right[0]) + self.second.covariance(left[1], right[1])

    def variance(self, state: Any) -> Tensor:
        return self.first.variance(state[0]) + self.second.variance(state[1])


class Conditioned(NamedTuple):
    """The state of `batch x n` points in a `ConditionedProcess` of t observations."""

    base: Any  # their state before the observations
    whitened: Tensor  # `batch x n x t`, their whitened covariance with the observations


class ConditionedProcess:
    """Any process given a few more observations, in point space and differentiably.

    The batch shapes of `X`, `y` and `noise` need only broadcast, so fantasies share one factor.

    Args:
        base: The process before them.
        X: `batch x t x d` points.
        y: `batch x t` values.
        noise: `batch x t` variances.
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
        self.base = base
        self.data = X, y, noise
        self.residual = self.whiten.mT @ (y - mean)[..., None]

    def embed(self, X: Tensor) -> tuple[Tensor, Conditioned]:
        mean, state = self.base.embed(X)
        known = self.base.covariance(state, self.observed) @ self.whiten
        return mean + (known @ self.residual)[..., 0], Conditioned(state, known)

    def covariance(self, left: Conditioned, right: Conditioned) -> Tensor:
        return self.base.covariance(left.base, right.base) - left.whitened @ right.whitened.mT

    def variance(self, state: Conditioned) -> Tensor:
        return (self.base.variance(state.base) - state.whitened.square().sum(-1)).clamp_min(0)

    def updated(self, drawn: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """Turn functions that were drawn from the base into this process's, by Matheron's rule."""
        X, y, noise = self.data
        missed = y - drawn(X)
        missed = missed - noise.sqrt() * torch.randn_like(missed)
        residual = self.whiten.mT @ missed[..., None]
        return lambda X: drawn(X) + (self.embed(X)[1].whitened @ residual)[..., 0]


def joined(roots: Sequence[Tensor]) -> Tensor:
    """The root of a sum of kernels, from their `batch x n x r` roots, whose batches broadcast."""
    shape = torch.broadcast_shapes(*(root.shape[:-1] for root in roots))
    return torch.cat([root.expand(*shape, -1) for root in roots], dim=-1)


def draw_functions(
    finite: FeatureProcess,
    further: Sequence[Callable[[Tensor], Tensor]],
    like: Tensor,
    sample_shape: torch.Size,
) -> Callable[[Tensor], Tensor]:
    """Draw functions mean(x) + root(x)'w, with standard normal w from torch's global generator.

    Args:
        finite: Gives the mean and a part of the root.
        further: Maps from points to the roots of independent terms.
        like: `batch x t x d` points, which give the batch shape, dtype and device.
        sample_shape: How many functions to draw for each member of the batch.

    Returns:
        A map from `batch x n x d` points to `sample_shape x batch x n` values.
    """

    def embed(X: Tensor) -> tuple[Tensor, Tensor]:
        mean, root = finite.embed(X)
        return mean, joined([root, *(term(X) for term in further)])

    _, root = embed(like[..., :0, :])
    shape = (*sample_shape, *like.shape[:-2], root.shape[-1], 1)
    weights = torch.randn(shape, dtype=like.dtype, device=like.device)

    def function(X: Tensor) -> Tensor:
        mean, root = embed(X)
        return mean + (root @ weights)[..., 0]

    return function
