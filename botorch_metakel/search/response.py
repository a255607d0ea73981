"""One outcome of a new task: its warp, its model and its predictions."""

from __future__ import annotations

from typing import NamedTuple

import torch
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.model import MetaGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.warp import Warp

# Errors have heavier tails than a Gaussian's, and are given Student's with these degrees.
_TAIL_FREEDOM = 4
# Long lists of points are handled this many at a time, which bounds the memory.
_CHUNK = 4096


class Prediction(NamedTuple):
    """Predictions at `n` points, in the objective's own units."""

    median: Tensor
    lower: Tensor
    upper: Tensor


class Response:
    """A prior and the results of its outcome. What goes in and comes out is in the user's units.

    Args:
        prior: The outcome's prior.
        X: `t x d` points.
        y: Their `t` results.
        failed: `n x d` points that will never have a result.
        directed: Whether one end of the outcome is the better. If a target value is sought, neither
            end is warped, and failures say nothing of the outcome.

    Attributes:
        sign: 1 if more is better, and otherwise -1.
        warp: What was applied to the results.
        model: The model of the warped results.
    """

    def __init__(
        self, prior: MetaPrior, X: Tensor, y: Tensor, failed: Tensor, directed: bool = True
    ) -> None:
        prior.limits.check(y, "the results")
        self.prior = prior
        self.y = y
        self.sign = 1 if prior.maximize else -1
        self.warp = prior.warp(y) if directed else Warp()
        self.model = MetaGP(X, self.warp(y)[:, None], prior)
        if directed and prior.inference.takes_guesses and len(y) and len(failed):
            self.model = self._with_failures(failed)

    def _with_failures(self, failed: Tensor) -> MetaGP:
        """Take each failure to be at least as bad as the worst result.

        That is a guess, so like a fantasy it has no say in the scale, or in whether the history
        misleads.
        """
        worst = (self.sign * self.warp(self.y)).min()
        expected = self.sign * self.model.marginals(failed).mean
        return self.model.with_fantasies(failed, self.sign * expected.clamp_max(worst)[:, None])

    @property
    def is_blank(self) -> bool:
        """Whether the search starts cold, and has no result yet."""
        return self.prior.is_cold and not len(self.y)

    @property
    def can_predict(self) -> bool:
        """Whether the history or the results give the outcome a scale."""
        return self.prior.has_history or len(self.y.unique()) > 1

    @torch.no_grad()
    def _means(self, X: Tensor) -> Tensor:
        return torch.cat([self.model.marginals(part).mean for part in X.split(_CHUNK)])

    def median(self, X: Tensor) -> Tensor:
        """The `n` predictions at `n x d` points."""
        return self.warp.estimate(self._means(X)).clamp(*self.prior.limits.ends)

    def median_draw(self, X: Tensor) -> Tensor:
        """The `n` medians of a search's draws, which pass through the warp's exact inverse."""
        return self.warp.inverse(self._means(X)).clamp(*self.prior.limits.ends)

    @torch.no_grad()
    def predict(self, X: Tensor, delta: float = 0.1) -> Prediction:
        """Predict at `n x d` points. `prior.confidence(delta)` says what the intervals mean."""
        intervals = self.prior.confidence(delta, warped=True).bind(self.model)
        ends = torch.cat([torch.stack(intervals(part)) for part in X.split(_CHUNK)], dim=-1)
        # Beyond the worst result the warp's bend is unknown, so the interval spans both readings.
        readings = torch.cat([self.warp.inverse(ends), self.warp.estimate(ends)])
        lower, upper = readings.clamp(*self.prior.limits.ends).aminmax(dim=0)
        return Prediction(self.median(X), lower, upper)

    @torch.no_grad()
    def expected_better(self, X: Tensor, margin: float) -> float:
        """How many of `n x d` points are expected to beat the best result by more than a margin."""
        bar = self.warp(self.sign * ((self.sign * self.y).max() + margin))
        mean, variance = self.model.marginals(X, observation_noise=True)
        gaps = self.sign * (bar - mean) / variance.sqrt()
        return float(student.sf(gaps.cpu().numpy(), _TAIL_FREEDOM).sum())
