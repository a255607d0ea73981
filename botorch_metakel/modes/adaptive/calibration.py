"""How wide an adaptive prior's bands must be, as measured on held-out past tasks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri
from torch import Tensor

from botorch_metakel.errors import check_probability

COUNTS = [0, 1, 2, 3, 5, 10, 20]
LEVELS = [0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99]


def gaussian_multiplier(level: float | np.ndarray) -> np.ndarray:
    return ndtri((1 + np.asarray(level)) / 2)


@dataclass(frozen=True)
class Calibration:
    """Quantiles of held-out errors in posterior standard deviations, over a Gaussian's.

    Attributes:
        counts: The numbers of results t at which errors were measured.
        raw: For each t and each of `LEVELS`, the ratio for a model of raw outcomes.
        warped: The same for a model of outcomes that went through a `Warp`.
        leans: For each t, the shared mean's average over the revealed rows, signed so that more
            is better. It is about 0 for random rows, and larger for an optimiser's.
        slopes: How fast the log of the errors grows with the lean, raw and then warped.
        coverage: The share of held-out rows inside the resulting nominal 90% intervals, each
            task's set without that task's own errors; None if there were too few to tell.
        tasks: How many tasks were replayed.
    """

    counts: list[int]
    raw: list[list[float]]
    warped: list[list[float]]
    leans: list[float]
    slopes: list[float]
    coverage: float | None
    tasks: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "raw": self.raw,
            "warped": self.warped,
            "leans": self.leans,
            "slopes": self.slopes,
            "coverage": self.coverage,
            "tasks": self.tasks,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Calibration:
        found = cls(
            counts=entry["counts"],
            raw=entry["raw"],
            warped=entry["warped"],
            leans=entry["leans"],
            slopes=entry["slopes"],
            coverage=entry["coverage"],
            tasks=entry["tasks"],
        )
        rows = len(found.counts)
        sizes = (np.shape([found.raw, found.warped]), len(found.leans), len(found.slopes))
        if sizes != ((2, rows, len(LEVELS)), rows, 2):
            raise ValueError("the sizes of its parts disagree")
        return found

    def _ratios(self, level: float, warped: bool) -> np.ndarray:
        rows = self.warped if warped else self.raw
        return np.array([np.interp(level, LEVELS, row) for row in rows])

    def inflations(self) -> list[float]:
        """For t = 0, 1, ..., the factor that brings `MetaGP`'s 90% intervals into line.

        It ignores heavy tails, and is capped: a Gaussian wide enough to cover diverged runs would
        send every acquisition function to the corners. `multipliers` cover them.
        """
        ratios = self._ratios(0.9, True).clip(0.5, 2.0)
        return np.interp(range(COUNTS[-1] + 1), self.counts, ratios).tolist()

    def multipliers(self, delta: float, warped: bool) -> dict[int, float]:
        """nu_t for `MetaGP`'s standard deviations, at each measured t."""
        level = 1 - check_probability("delta", delta)
        inflations = np.array(self.inflations())[self.counts]
        values = gaussian_multiplier(level) * self._ratios(level, warped) / inflations
        return dict(zip(self.counts, values.tolist(), strict=True))

    def widening(self, count: int, lean: Tensor, warped: bool) -> Tensor:
        """A factor on the multipliers. Results that are all good hide how bad the rest can be."""
        usual = float(np.interp(count, self.counts, self.leans))
        return (self.slopes[warped] * (lean - usual).clamp(-1.0, 1.5)).exp()

    def search_multipliers(self) -> dict[int, float]:
        """nu_t for a search, again for `MetaGP`'s standard deviations.

        It is the replay's ratio, times a factor that grows from 0.85 with the number of replayed
        tasks, since exploring pays only along well-known differences, times (t / 8)^(1/4). Early
        errors mostly come from the unknown scale, which does not reorder the candidates, so only
        the later ones count.
        """
        late = self._ratios(0.7, True)[np.array(self.counts) >= min(5, self.counts[-1])]
        nu = float(late.mean().clip(0.5, 1.5)) * (0.85 + self.tasks / (self.tasks + 20))
        inflations = self.inflations()
        counts = [*range(len(inflations)), 50, 100, 200]
        return {t: nu * (t / 8) ** 0.25 / inflations[min(t, len(inflations) - 1)] for t in counts}

    def __str__(self) -> str:
        if self.coverage is None:
            return "The history is too small to measure the coverage of its intervals."
        return (
            f"Widths are scaled by replaying {self.tasks} held-out past tasks, where nominal 90% "
            f"intervals covered {self.coverage:.0%} of the untried results."
        )
