"""The mean that past tasks share, as a GPyTorch mean module."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from gpytorch.means import Mean
from torch import Tensor

from botorch_metakel.errors import check_bounds
from botorch_metakel.features import Features
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.kernel import frozen, unnormalize
from botorch_metakel.space.checks import check_columns


class MetaLearnedMean(Mean):
    """m(x) = phi(x)' weights, with frozen weights.

    Args:
        features: The dictionary. The mean keeps its own copy.
        weights: `d`, one for each feature.
        normalized_to: As for `MetaLearnedAdditiveKernel`.
        batch_shape: The batch shape of the output, for models with several outcomes.
        active_dims: The columns that the dictionary reads, if not all.
    """

    normalized_to: Tensor | None
    # The `column_digests` of the space, if a prior made the module.
    columns: Tensor | None
    # As for `MetaLearnedAdditiveKernel`.
    bands: Any = None

    def __init__(
        self,
        features: Features,
        weights: Tensor | Sequence[float],
        *,
        normalized_to: Tensor | None = None,
        batch_shape: torch.Size | None = None,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.weights = frozen(weights, batch_shape)
        if self.weights.shape[-1] != features.num_features:
            raise ValueError(
                f"Got {self.weights.shape[-1]} weights for {features.num_features} features."
            )
        device = self.weights.device
        self.features = deepcopy(features).requires_grad_(False).to(device)
        self.active_dims = None if active_dims is None else list(map(int, active_dims))
        box = None if normalized_to is None else check_bounds(normalized_to).to(device)
        self.register_buffer("normalized_to", box)
        self.register_buffer("columns", None)
        self.register_load_state_dict_pre_hook(check_columns)
        self.register_load_state_dict_pre_hook(resize_to_saved)

    def forward(self, x: Tensor) -> Tensor:
        if self.active_dims is not None:
            x = x[..., self.active_dims]
        columns = self.weights.reshape(-1, self.weights.shape[-1]).any(0).nonzero()[:, 0]
        if not len(columns):
            return x[..., 0] * self.weights[..., :1].to(x)
        values = self.features.evaluate(unnormalize(x, self.normalized_to), columns)
        return (values @ self.weights[..., columns, None].to(x))[..., 0]
