"""How wide an adaptive prior's bands must be, as measured by replaying past tasks.

Terms:
    ratio: A quantile of the errors, in posterior standard deviations, over a Gaussian's.
    selection bias: The shared mean's average over a task's results, signed so that more is better.
        It is larger for an optimiser's rows than for random ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit
from torch import Tensor

from botorch_metakel.confidence import Bands, Confidence, DualMixtureConfidence, ScaledConfidence
from botorch_metakel.confidence.observed import Observed
from botorch_metakel.errors import check_probability
from botorch_metakel.tuning import TUNED

# Errors are measured after these numbers of results, and at these levels.
COUNTS = [0, 1, 2, 3, 5, 10, 20]
LEVELS = [0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
# The ratio that is assumed where nothing was measured.
UNMEASURED_RATIO = 1.2
# A selection bias counts as at most this far below and above the replays'.
_BIAS_LIMITS = (-1.0, 1.5)
# A search's band closes around this many of the newest points, which bounds the cost of a step.
_REMEMBERED = 64


def gaussian_multiplier(level: float | np.ndarray) -> np.ndarray:
    """The half width of a standard normal's central interval at this level."""
    return ndtri((1 + np.asarray(level)) / 2)


@dataclass(frozen=True)
class Calibration:
    """The errors that a prior made on past tasks.

    Attributes:
        counts: The numbers of results t at which errors were measured.
        raw: For each t and each of `LEVELS`, the ratio for a model of raw outcomes.
        warped: The same for a model of outcomes that went through a `Warp`.
        selection_biases: For each t, the replays' average selection bias.
        tasks: How many tasks set these.
        coverage: The share of other tasks' rows inside the resulting nominal 90% intervals, or
            None if there were too few to tell.
        checked: How many such other tasks there were.
    """

    counts: list[int]
    raw: list[list[float]]
    warped: list[list[float]]
    selection_biases: list[float]
    tasks: int
    coverage: float | None = None
    checked: int = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> Calibration:
        return self  # it is frozen, and every new model would copy its lists

    def __post_init__(self) -> None:
        rows = len(self.counts)
        if (
            np.shape([self.raw, self.warped]) != (2, rows, len(LEVELS))
            or len(self.selection_biases) != rows
        ):
            raise ValueError("the sizes of its parts disagree")

    def multiplier(self, level: float, count: int, warped: bool) -> float:
        """The half width of an interval after `count` results, in posterior standard deviations.

        The replayed tasks have set the priors too, so their errors do not show how little a few
        tasks say of the next one. The quantile is therefore Student's: m tasks give m - 1 degrees
        of freedom, and each new result as many again.
        """
        ratios = [np.interp(level, LEVELS, row) for row in (self.warped if warped else self.raw)]
        quantile = gaussian_multiplier(level)
        if self.tasks:
            dof = max(self.tasks + self.checked - 1, TUNED.lone_task_dof)
            quantile = stdtrit(dof * (1 + count), (1 + level) / 2)
        return float(quantile * np.interp(count, self.counts, ratios))

    def multipliers(self, delta: float, warped: bool) -> dict[int, float]:
        """nu_t for `MetaGP`'s standard deviations, at some t between which it is interpolated."""
        level = 1 - check_probability("delta", delta)
        return {count: self.multiplier(level, count, warped) for count in COUNTS}

    def widening(self, count: int, selection_bias: Tensor, warped: bool) -> Tensor:
        """A factor on the multipliers. Results that are all good hide how bad the rest can be."""
        usual = float(np.interp(count, self.counts, self.selection_biases))
        slope = float(np.interp(count, TUNED.bias_counts, TUNED.bias_slopes))
        slope *= 1 if warped else TUNED.raw_slope_factor
        return (slope * (selection_bias - usual).clamp(*_BIAS_LIMITS)).exp()

    def __str__(self) -> str:
        if not self.tasks:
            return "No past task was replayed, so the widths of its intervals are a guess."
        origin = f"Widths were set by replaying {self.tasks} past task(s)."
        if self.coverage is None or not self.checked:
            return f"{origin} Their coverage was not measured on other tasks."
        return (
            f"{origin} On {self.checked} other(s), nominal 90% intervals covered "
            f"{self.coverage:.0%} of the untried results. A backtest measures this after real "
            "searches."
        )


_GUESSED = [[UNMEASURED_RATIO] * len(LEVELS)]
# The calibration of a prior without a history.
UNMEASURED = Calibration([0], _GUESSED, _GUESSED, selection_biases=[0.0], tasks=0)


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
    """

    def __init__(self) -> None:
        super().__init__(TUNED.search_multiplier, origin="It is meant for searching.")

    def _mean_and_sigma(self, observed: Observed) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        posterior = super()._mean_and_sigma(observed)
        visited = observed.visited()[..., None, -_REMEMBERED:, :]
        # The radius shrinks, so that a search can still close in.
        radius = TUNED.tried_radius / max(observed.count, 1) ** 0.5

        def mean_and_sigma(X: Tensor) -> tuple[Tensor, Tensor]:
            gaps = (observed.coordinates(X)[..., None, :] - visited).square().sum(-1) / radius**2
            # Each tried point scales the width by sqrt(1 - exp(-gap)).
            openness = ((1e-9 - (-gaps).expm1()).log().sum(-1) / 2).exp().clamp_max(1)
            mean, sigma = posterior(X)
            return mean, sigma * openness.to(sigma)

        return mean_and_sigma


@dataclass
class AdaptiveBands(Bands):
    """Multiples of the posterior's standard deviation, from a calibration."""

    calibration: Calibration
    maximize: bool

    def for_intervals(
        self, delta: float, norm_bound: float | None, bound: type[Confidence] | None, warped: bool
    ) -> Confidence:
        if norm_bound is not None or bound not in (None, DualMixtureConfidence):
            raise ValueError("norm_bound and bound need a prior learned with mode='certified'.")
        return CalibratedConfidence(self.calibration, delta, warped, self.maximize)

    def for_search(self, outcomes: int) -> Confidence:
        return SearchConfidence()
