"""A Matern process over a `Space`, for whatever the learned features cannot express."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features.anova import matern
from botorch_metakel.space import Geometry
from botorch_metakel.space.fourier import fourier_features


class _State(NamedTuple):
    unit: Tensor  # `batch x n x d` points in the unit box
    extra: Tensor | None  # `batch x n` further standard deviations, if any point is outside


class MaternProcess:
    """A zero-mean Matern-5/2 process, with more variance outside the space.

    Args:
        geometry: The space's distances.
        lengthscales: `batch x d`.
        variance: `batch`.
        outside: `batch`, the variance that is added outside the space, where the learned
            features know nothing.
    """

    def __init__(
        self, geometry: Geometry, lengthscales: Tensor, variance: Tensor, outside: Tensor
    ) -> None:
        self.geometry = geometry
        self.lengthscales = lengthscales
        self.precisions = lengthscales.pow(-2)[..., None, :, None]
        if lengthscales.ndim == 1:  # a plain vector makes one product, not one for each point
            self.precisions = self.precisions[0]
        self.size = variance[..., None]
        self.outside = outside.sqrt()[..., None]

    def embed(self, X: Tensor) -> tuple[Tensor, _State]:
        unit = self.geometry.to_unit(X)
        novelty = self.geometry.novelty(X.detach())
        extra = self.outside * novelty if (novelty > 1e-9).any() else None
        return X.new_zeros(()), _State(unit, extra)

    def covariance(self, left: _State, right: _State) -> Tensor:
        gaps = self.geometry.square_gaps(left.unit, right.unit)
        size = self.size[..., None]
        if left.extra is not None and right.extra is not None:
            size = size + left.extra[..., :, None] * right.extra[..., None, :]
        return size * matern((gaps @ self.precisions)[..., 0])

    def variance(self, state: _State) -> Tensor:
        return self.size if state.extra is None else self.size + state.extra.square()

    def random_features(self, count: int) -> Callable[[Tensor], Tensor]:
        """Fourier features of the kernel inside the space, from torch's global generator."""
        # A Matern-5/2 kernel's frequencies follow Student's t with five degrees of freedom.
        normal = torch.randn(5, count, dtype=torch.float64, device=self.size.device)
        radii = normal.square().mean(0).rsqrt()
        features = fourier_features(self.geometry, self.lengthscales, radii)
        return lambda X: self.size[..., None].sqrt() * features(X)
