"""Random Fourier features of a stationary kernel on a space's own geometry."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.features.layouts import with_stranger
from botorch_metakel.space.geometry import Geometry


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
    for column, layout in geometry.layouts.items():
        layout = with_stranger(layout).to(radii)
        shared = layout[:, :-1] @ torch.randn(layout.shape[1] - 1, count, **like)
        own = angles_of_labels[column] * (2 * layout[:, -1:]).sqrt()
        angles_of_labels[column] = radii * shared + own
    phases = 2 * math.pi * torch.rand(count, **like)
    lengthscales = lengthscales[..., None, :]

    def features(X: Tensor) -> Tensor:
        unit = geometry.to_unit(X)
        angles = (unit / lengthscales) @ slopes + phases
        for column, table in angles_of_labels.items():
            label = unit[..., column].round().long().clamp(0, len(table) - 1)
            angles = angles + table[label] / lengthscales[..., column, None]
        return math.sqrt(2 / count) * angles.cos()

    return features
