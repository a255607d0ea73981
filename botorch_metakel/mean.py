"""The mean that past tasks share, as a GPyTorch mean module."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from gpytorch.means import Mean
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.hosting import DictionaryReader
from botorch_metakel.kernel import frozen


class MetaLearnedMean(DictionaryReader, Mean):
    """m(x) = phi(x)' weights, with frozen weights.

    Args:
        features: The dictionary. The mean keeps its own copy.
        weights: `d`, one for each feature.
        normalized_to: As for `MetaLearnedAdditiveKernel`.
        batch_shape: The batch shape of the output, for models with several outcomes.
        active_dims: The columns that the dictionary reads, if not all.
    """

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
        self.active_dims = None if active_dims is None else list(map(int, active_dims))
        self._hold(features, normalized_to, self.weights.device)

    def support(self) -> Tensor:
        """The positions of the features that have a weight."""
        return torch.atleast_2d(self.weights).flatten(0, -2).any(0).nonzero()[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        self._check_host()
        if self.active_dims is not None:
            x = x[..., self.active_dims]
        columns = self.support()
        if not len(columns):
            return x[..., 0] * self.weights.sum(-1, keepdim=True).to(x)
        weights = self.weights[..., columns, None].to(x)
        known = None if self.training or x.ndim == 2 else self._recall(x, columns)
        if known is None or len(known) == x.shape[-2]:
            return (self._evaluate(x, columns) @ weights)[..., 0]
        new = self._evaluate(x[..., len(known) :, :], columns) @ weights
        return torch.cat([(known @ weights).expand(*new.shape[:-2], -1, -1), new], dim=-2)[..., 0]
