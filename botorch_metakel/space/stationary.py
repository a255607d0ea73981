"""Stationary processes on a space's own geometry, for what finite features cannot express."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features.anova import matern
from botorch_metakel.features.embeddings import with_unseen_label
from botorch_metakel.space.geometry import Geometry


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
        unit = self.geometry.coordinates(X)
        novelty = self.geometry.novelty(X.detach())
        extra = self.outside * novelty if (novelty > 1e-9).any() else None
        return X.new_zeros(()), _State(unit, extra)

    def covariance(self, left: _State, right: _State) -> Tensor:
        gaps = self.geometry.squared_distances(left.unit, right.unit)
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


def fourier_features(
    geometry: Geometry, lengthscales: Tensor, radii: Tensor
) -> Callable[[Tensor], Tensor]:
    """Draw k features of a scale mixture of RBF kernels, from torch's global generator.

    Args:
        geometry: The space's distances.
        lengthscales: `batch x d`.
        radii: `k` draws of the factor on the frequencies. Ones give the RBF kernel itself.

    Returns:
        A map from `batch x n x d` points to `batch x n x k` features of unit total variance.
    """
    count = len(radii)
    like: dict[str, Any] = {"dtype": radii.dtype, "device": radii.device}
    slopes = radii * torch.randn(len(geometry.labels), count, **like)
    slopes = slopes * ~geometry.labels[:, None]
    # Each label has its own random angle, and so have all new labels together.
    angles_of_labels = {
        column: radii * torch.randn(int(geometry.top[column]) + 2, count, **like) / math.sqrt(2)
        for column in geometry.labels.nonzero()[:, 0].tolist()
    }
    for column, embedding in geometry.embeddings.items():
        embedding = with_unseen_label(embedding).to(radii)
        shared = embedding[:, :-1] @ torch.randn(embedding.shape[1] - 1, count, **like)
        label_angles = angles_of_labels[column] * (2 * embedding[:, -1:]).sqrt()
        angles_of_labels[column] = radii * shared + label_angles
    phases = 2 * math.pi * torch.rand(count, **like)
    lengthscales = lengthscales[..., None, :]

    def features(X: Tensor) -> Tensor:
        unit = geometry.coordinates(X)
        angles = (unit / lengthscales) @ slopes + phases
        for column, table in angles_of_labels.items():
            label = unit[..., column].round().long().clamp(0, len(table) - 1)
            angles = angles + table[label] / lengthscales[..., column, None]
        return math.sqrt(2 / count) * angles.cos()

    return features
