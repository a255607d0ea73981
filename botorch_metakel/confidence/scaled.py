"""Bands of some posterior standard deviations, which prove nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import torch
from botorch.models.model import Model
from torch import Tensor

from botorch_metakel.confidence.base import Band, Confidence, Intervals
from botorch_metakel.confidence.observed import Observed, marginals
from botorch_metakel.confidence.views import view_of
from botorch_metakel.errors import check_positive


class ScaledConfidence(Confidence):
    """The posterior mean +- nu_t posterior standard deviations, for any model. It proves nothing.

    Args:
        multiplier: nu, or its values at some numbers of observations t, between which it is
            interpolated.
        observation_noise: Whether the band is for a new result, noise included, and not for f.
        origin: Where the multiplier comes from, for `guarantee`.
    """

    def __init__(
        self,
        multiplier: float | Mapping[int, float],
        observation_noise: bool = False,
        origin: str = "The multiplier is the caller's choice.",
    ) -> None:
        values = multiplier if isinstance(multiplier, Mapping) else {0: multiplier}
        self.multipliers = {
            t: check_positive("multiplier", nu, or_zero=True) for t, nu in sorted(values.items())
        }
        self.observation_noise = observation_noise
        self.origin = origin

    @property
    def guarantee(self) -> str:
        return f"No guarantee. {self.origin}"

    def multiplier(self, model: Model) -> Tensor | float:
        """nu_t for the model's observations."""
        return self._multiplier(view_of(model))

    def _multiplier(self, observed: Observed) -> Tensor | float:
        counts = list(self.multipliers)
        return float(np.interp(observed.count, counts, list(self.multipliers.values())))

    def contradicted(self, model: Model) -> bool:
        """Whether a `MetaGP` has concluded that its history misleads."""
        return view_of(model).misled

    def band_of(self, model: Model) -> Band:
        return Band(self.multiplier(model), self._mean_and_sigma(view_of(model)))

    def _mean_and_sigma(self, observed: Observed) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        def mean_and_sigma(X: Tensor) -> tuple[Tensor, Tensor]:
            mean, variance = marginals(observed.model, X, self.observation_noise)
            return mean, (variance + torch.finfo(X.dtype).tiny).sqrt()

        return mean_and_sigma

    def bind(self, model: Model) -> Intervals:
        return self.band_of(model).intervals

    def interval(self, model: Model, X: Tensor) -> tuple[Tensor, Tensor]:
        return self.bind(model)(X)
