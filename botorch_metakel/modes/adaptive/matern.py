"""Matern kernels over a `Space`, for whatever the learned features cannot express."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.features.anova import matern
from botorch_metakel.space import Geometry

MIN_NOISE = 1e-4


class MaternProcess:
    """A zero-mean sum of Matern kernels, with more variance outside the space.

    Args:
        geometry: The space's distances.
        lengthscales: `j x d`.
        variances: `batch x j`.
        outside: `batch`, the variance that the first kernel adds outside the space, where the
            learned features know nothing.
    """

    def __init__(
        self, geometry: Geometry, lengthscales: Tensor, variances: Tensor, outside: Tensor
    ) -> None:
        used = variances.reshape(-1, len(lengthscales)).any(0)
        used[0] = True
        self.geometry, self.precisions = geometry, lengthscales[used].pow(-2).T
        self.variances, self.outside = variances[..., None, used], outside.sqrt()[..., None]

    def embed(self, X: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor | None]]:
        unit = self.geometry.to_unit(X)
        novelty = self.geometry.novelty(unit.detach())
        return X.new_zeros(()), (unit, self.outside * novelty if (novelty > 1e-9).any() else None)

    def covariance(
        self, left: tuple[Tensor, Tensor | None], right: tuple[Tensor, Tensor | None]
    ) -> Tensor:
        kernels = matern(self.geometry.square_gaps(left[0], right[0]) @ self.precisions)
        total = (kernels * self.variances[..., None, :]).sum(-1)
        if left[1] is None or right[1] is None:
            return total
        return total + kernels[..., 0] * left[1][..., :, None] * right[1][..., None, :]

    def variance(self, state: tuple[Tensor, Tensor | None]) -> Tensor:
        total = self.variances.sum(-1)
        return total if state[1] is None else total + state[1].square()

    def random_features(self, count: int) -> Callable[[Tensor], Tensor]:
        """Fourier features of the kernels inside the space, from torch's global generator."""
        geometry, (d, j) = self.geometry, self.precisions.shape
        like: dict[str, Any] = {"dtype": torch.float64, "device": self.precisions.device}
        # A Matern-5/2 kernel's frequencies follow Student's t with five degrees of freedom.
        rates = (
            self.precisions.sqrt()[..., None]
            / torch.randn(5, j, count, **like).square().mean(0).sqrt()
        )
        rates = rates.flatten(1)
        slopes = rates * torch.randn_like(rates) * ~geometry.labels[:, None]
        tables = {
            i: rates[i] * torch.randn(int(geometry.top[i]) + 2, j * count, **like) / math.sqrt(2)
            for i in range(d)
            if geometry.labels[i]
        }
        phases = 2 * math.pi * torch.rand(j * count, **like)
        amplitudes = (2 * self.variances / count).sqrt().repeat_interleave(count, dim=-1)

        def features(X: Tensor) -> Tensor:
            unit = geometry.to_unit(X)
            angles = unit @ slopes + phases
            for i, table in tables.items():
                angles = angles + table[unit[..., i].round().long().clamp(0, len(table) - 1)]
            return amplitudes * angles.cos()

        return features
