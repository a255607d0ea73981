"""Bands of some posterior standard deviations, which prove nothing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

import numpy as np
import torch
from botorch.models.model import Model
from torch import Tensor

from botorch_metakel.calibration import Calibration
from botorch_metakel.confidence.base import Confidence, Intervals
from botorch_metakel.errors import check_positive
from botorch_metakel.hosts import marginals, observe

# A search's band first closes within this fraction of the box, around this many newest points.
_TRIED_RADIUS, _REMEMBERED = 0.08, 64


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
        self.observation_noise, self.origin = observation_noise, origin

    @property
    def guarantee(self) -> str:
        return f"No guarantee. {self.origin}"

    def multiplier(self, model: Model) -> Tensor | float:
        """nu_t for the model's observations."""
        count = observe(model).count
        return float(np.interp(count, list(self.multipliers), list(self.multipliers.values())))

    def contradicted(self, model: Model) -> bool:
        """Whether a `MetaGP` has concluded that its history misleads."""
        return bool(getattr(model, "misled", False))

    def bind(self, model: Model) -> Intervals:
        nu = self.multiplier(model)

        def intervals(X: Tensor) -> tuple[Tensor, Tensor]:
            mean, variance = marginals(model, X, self.observation_noise)
            width = (nu * (variance + torch.finfo(X.dtype).tiny).sqrt()).to(mean)
            return mean - width, mean + width

        return intervals

    def interval(self, model: Model, X: Tensor) -> tuple[Tensor, Tensor]:
        return self.bind(model)(X)


class CalibratedConfidence(ScaledConfidence):
    """An adaptive prior's intervals for a new result, as wide as its replay found them to need."""

    def __init__(
        self, calibration: Calibration, delta: float, warped: bool, maximize: bool
    ) -> None:
        super().__init__(calibration.multipliers(delta, warped), True, str(calibration))
        self.calibration, self.warped, self.sign = calibration, warped, 1 if maximize else -1

    def multiplier(self, model: Model) -> Tensor | float:
        nu, task = super().multiplier(model), getattr(model, "task", None)
        if task is None:
            return nu
        lean = self.sign * task.lean[..., None]
        return nu * self.calibration.widening(task.y.shape[-1], lean, self.warped)


class SearchConfidence(ScaledConfidence):
    """An adaptive prior's band for `MetaUCB`.

    It closes around the points already tried. What the model calls noise is often fine structure,
    which a repeat would only see again, and without this a narrow band can stall on one point.
    While `MetaGP.rival` gives a second model, it spans both models' bands.
    """

    def bind(self, model: Model) -> Intervals:
        observed, rival = observe(model), getattr(model, "rival", lambda: None)()
        bands = [ScaledConfidence.bind(self, each) for each in (model, rival) if each is not None]
        visited = observed.visited[..., None, -_REMEMBERED:, :]
        radius = _TRIED_RADIUS / max(observed.count, 1) ** 0.5  # so that it can still close in

        def intervals(X: Tensor) -> tuple[Tensor, Tensor]:
            gaps = (observed.to_unit(X)[..., None, :] - visited).square().sum(-1) / radius**2
            closed = (1 - ((1e-9 - (-gaps).expm1()).log().sum(-1) / 2).exp()).clamp_min(0) / 2
            ends = [(a.lerp(b, closed), b.lerp(a, closed)) for a, b in (band(X) for band in bands)]
            lower, upper = zip(*ends, strict=True)
            return reduce(torch.minimum, lower), reduce(torch.maximum, upper)

        return intervals
