"""How wide an adaptive prior's bands must be, as measured by replaying past tasks.

Terms:
    ratio: A quantile of the errors, in posterior standard deviations, over a Gaussian's.
    selection bias: The shared mean's average over a task's results, signed so that more is better.
        It is larger for an optimiser's rows than for random ones.
    inflation: A factor by which `MetaGP` widens its own standard deviations. It makes up for flat
        priors on a task's offset and scale, so only a cold, an adopted or a migrated prior has one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit
from torch import Tensor

from botorch_metakel.adaptive.adaptation import Tuning
from botorch_metakel.confidence import Bands, Confidence, DualMixtureConfidence, ScaledConfidence
from botorch_metakel.confidence.base import Intervals
from botorch_metakel.confidence.observed import Observed
from botorch_metakel.errors import check_probability

# Errors are measured after these numbers of results, and at these levels.
COUNTS = [0, 1, 2, 3, 5, 10, 20]
LEVELS = [0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
# The ratio that is assumed where nothing was measured.
UNMEASURED_RATIO = 1.2
# One past task shows nothing of how tasks differ, and counts as this many degrees of freedom.
_LONE_TASK_FREEDOM = 0.8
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
        slopes: For each t, how fast the log of the errors grows with the selection bias, raw and
            warped.
        tasks: How many tasks set these.
        coverage: The share of other tasks' rows inside the resulting nominal 90% intervals, or
            None if there were too few to tell.
        checked: How many such other tasks there were.
        inflations: For t = 0, 1, and so on. The last holds for every larger t.
    """

    counts: list[int]
    raw: list[list[float]]
    warped: list[list[float]]
    selection_biases: list[float]
    slopes: list[list[float]]
    tasks: int
    coverage: float | None = None
    checked: int = 0
    inflations: Sequence[float] = (1.0,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Calibration:
        return self  # it is frozen, and every new model would copy its lists

    @classmethod
    def unmeasured(cls) -> Calibration:
        """The calibration of a prior without a history."""
        ratios = [[UNMEASURED_RATIO] * len(LEVELS)]
        return cls(
            [0],
            ratios,
            ratios,
            selection_biases=[0.0],
            slopes=[[0.0, 0.0]],
            tasks=0,
            inflations=(UNMEASURED_RATIO,),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "raw": self.raw,
            "warped": self.warped,
            "inflations": self.inflations,
            "leans": self.selection_biases,
            "slopes": self.slopes,
            "tasks": self.tasks,
            "coverage": self.coverage,
            "checked": self.checked,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Calibration:
        calibration = cls(
            counts=entry["counts"],
            raw=entry["raw"],
            warped=entry["warped"],
            inflations=entry["inflations"],
            selection_biases=entry["leans"],
            slopes=entry["slopes"],
            tasks=entry["tasks"],
            coverage=entry["coverage"],
            checked=entry["checked"],
        )
        rows = len(calibration.counts)
        sizes = (
            np.shape([calibration.raw, calibration.warped]),
            len(calibration.selection_biases),
            np.shape(calibration.slopes),
        )
        if sizes != ((2, rows, len(LEVELS)), rows, (rows, 2)):
            raise ValueError("the sizes of its parts disagree")
        if min(calibration.inflations) <= 0:
            raise ValueError("an inflation is not positive")
        return calibration

    def multiplier(self, level: float, count: int, warped: bool) -> float:
        """The half width of an interval after `count` results, in posterior standard deviations.

        The replayed tasks have set the priors too, so their errors do not show how little a few
        tasks say of the next one. The quantile is therefore Student's: m tasks give m - 1 degrees
        of freedom, and each new result as many again.
        """
        ratios = [np.interp(level, LEVELS, row) for row in (self.warped if warped else self.raw)]
        quantile = gaussian_multiplier(level)
        if self.tasks:
            freedom = max(self.tasks + self.checked - 1, _LONE_TASK_FREEDOM)
            quantile = stdtrit(freedom * (1 + count), (1 + level) / 2)
        return float(quantile * np.interp(count, self.counts, ratios))

    def multipliers(self, delta: float, warped: bool) -> dict[int, float]:
        """nu_t for `MetaGP`'s standard deviations, at some t between which it is interpolated."""
        level = 1 - check_probability("delta", delta)
        inflations = np.interp(COUNTS, range(len(self.inflations)), self.inflations)
        return {
            count: self.multiplier(level, count, warped) / float(inflation)
            for count, inflation in zip(COUNTS, inflations, strict=True)
        }

    def widening(self, count: int, selection_bias: Tensor, warped: bool) -> Tensor:
        """A factor on the multipliers. Results that are all good hide how bad the rest can be."""
        usual = float(np.interp(count, self.counts, self.selection_biases))
        slope = float(np.interp(count, self.counts, [row[warped] for row in self.slopes]))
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
