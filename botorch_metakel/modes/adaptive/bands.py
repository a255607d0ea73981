"""An adaptive prior's bands. They are measured on past tasks, and prove nothing."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from botorch_metakel.confidence import Bands, Confidence, DualMixtureConfidence, ScaledConfidence
from botorch_metakel.confidence.base import Intervals
from botorch_metakel.confidence.observed import Observed
from botorch_metakel.modes.adaptive.adaptation import Tuning
from botorch_metakel.modes.adaptive.calibration import Calibration

# A search's band closes around this many of the newest points, which bounds the cost of a step.
_REMEMBERED = 64


class CalibratedConfidence(ScaledConfidence):
    """Intervals for a new result, as wide as the replay of past tasks found them to need."""

    def __init__(
        self, calibration: Calibration, delta: float, warped: bool, maximize: bool
    ) -> None:
        super().__init__(calibration.multipliers(delta, warped), True, str(calibration))
        self.calibration = calibration
        self.warped = warped
        self.sign = 1 if maximize else -1

    def _multiplier(self, observed: Observed) -> Tensor | float:
        nu = super()._multiplier(observed)
        if observed.selection_bias is None:
            return nu
        selection_bias = self.sign * observed.selection_bias[..., None]
        return nu * self.calibration.widening(observed.count, selection_bias, self.warped)


class SearchConfidence(ScaledConfidence):
    """The band for `MetaUCB`.

    It closes around the points already tried. What the model calls noise is often fine structure,
    which a repeat would only see again, and without this a narrow band can stall on one point.

    Args:
        multipliers: nu_t by t.
        tried_radius: As in `Tuning`.
    """

    def __init__(self, multipliers: dict[int, float], tried_radius: float) -> None:
        super().__init__(multipliers, origin="It is meant for searching.")
        self.tried_radius = tried_radius

    def _bind(self, observed: Observed) -> Intervals:
        band = super()._bind(observed)
        visited = observed.visited()[..., None, -_REMEMBERED:, :]
        # The radius shrinks, so that a search can still close in.
        radius = self.tried_radius / max(observed.count, 1) ** 0.5

        def intervals(X: Tensor) -> tuple[Tensor, Tensor]:
            gaps = (observed.coordinates(X)[..., None, :] - visited).square().sum(-1) / radius**2
            # Each tried point scales the width by sqrt(1 - exp(-gap)).
            openness = ((1e-9 - (-gaps).expm1()).log().sum(-1) / 2).exp().clamp_max(1)
            lower, upper = band(X)
            centre = (lower + upper) / 2
            openness = openness.to(centre)
            return centre.lerp(lower, openness), centre.lerp(upper, openness)

        return intervals


@dataclass
class AdaptiveBands(Bands):
    """Multiples of the posterior's standard deviation, from a calibration."""

    calibration: Calibration
    tuning: Tuning
    maximize: bool

    def for_intervals(
        self, delta: float, norm_bound: float | None, bound: type[Confidence] | None, warped: bool
    ) -> Confidence:
        if norm_bound is not None or bound not in (None, DualMixtureConfidence):
            raise ValueError("norm_bound and bound need a prior learned with mode='certified'.")
        return CalibratedConfidence(self.calibration, delta, warped, self.maximize)

    def for_search(self, outcomes: int) -> Confidence:
        # An inflation is for the sake of intervals, so a search undoes it.
        inflations = enumerate(self.calibration.inflations)
        multipliers = {t: self.tuning.search_multiplier / factor for t, factor in inflations}
        return SearchConfidence(multipliers, self.tuning.tried_radius)
