"""One outcome of a new task: its two models, and its predictions.

A search needs only the order of the settings, and it is quickest with flat priors on the task's
offset and scale. That also makes its picks the same in any units. Predictions and limits need the
units, so their model, the *forecast*, has the priors and the link that the history taught.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import torch
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.adaptive.calibration import gaussian_multiplier
from botorch_metakel.confidence import ScaledConfidence
from botorch_metakel.model import MatchedGP, MetaGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.trials.states import PRUNED
from botorch_metakel.trials.trials import Trials

# Errors have heavier tails than a Gaussian's, and are given Student's with these degrees.
_TAIL_DOF = 4
# Long lists of points are handled this many at a time, which bounds the memory.
_CHUNK = 4096
# A chance is read from the intervals of this level, whose ends are passed one time in ten.
_CHANCE_LEVEL = 0.8
# A value that the outcome cannot pass is this many standard deviations away.
_UNREACHABLE = 1e3
# The outcome's deviation is measured around its average at this many points.
_PROBES = 64


class Prediction(NamedTuple):
    """Predictions at `n` points, in the objective's own units."""

    median: Tensor
    lower: Tensor
    upper: Tensor


class Response:
    """A prior and the results of its outcome. What goes in and comes out is in the user's units.

    Args:
        prior: The outcome's prior.
        trials: The new task so far, with this outcome alone.
        has_direction: Whether one end of the outcome is the better. If a target value is sought,
            neither end is warped, and pruned trials say nothing of the outcome.

    Attributes:
        results: The trials that have one.
        pruned: Those that were stopped for looking poor.
        sign: 1 if more is better, and otherwise -1.
    """

    def __init__(self, prior: MetaPrior, trials: Trials, has_direction: bool = True) -> None:
        self.prior = prior
        self.results = trials.finished
        self.pruned = trials[trials.are(PRUNED)]
        self.y = self.results.y
        prior.limits.check(self.y, "the results")
        self.has_direction = has_direction
        self.sign = 1 if prior.maximize else -1

    @cached_property
    def scale(self) -> OutcomeScale:
        """The scale of `predictive_model`."""
        if not self.has_direction:
            return OutcomeScale()
        return self.prior.inference.scale_for(self.y, self.prior.maximize)

    @cached_property
    def predictive_model(self) -> MetaGP:
        """What predictions, limits and fronts use."""
        return self._model(self.scale)

    @cached_property
    def model(self) -> MetaGP:
        """What a search for this outcome alone uses. It needs only the results' order."""
        scale = self.prior.inference.scale_for(self.y, self.prior.maximize, search=True)
        if scale == self.scale or not self.has_direction:
            return self.predictive_model
        return self._model(scale)

    def _model(self, scale: OutcomeScale) -> MetaGP:
        X, y, sems = self.results.X, self.y, self.results.errors
        # A point that gave a result at another try is no poor one.
        pruned = self.prior.geometry.without(self.pruned.X, X) if len(self.pruned) else X[:0]
        mode = self.prior.inference.on(scale) if self.has_direction else self.prior.inference
        variances = None if sems is None else scale.error(y, sems).square()[:, None]
        model = MatchedGP(X, scale(y)[:, None], replace(self.prior, inference=mode), variances)
        if not (self.has_direction and len(y) and len(pruned)) or mode.is_proved:
            return model
        # A pruned trial is taken to be no better than the worst result. That is a guess, so like a
        # fantasy it has no say in the scale, or in whether the history misleads.
        worst = (self.sign * scale(y)).min()
        expected = self.sign * model.marginals(pruned).mean
        return model.with_fantasies(pruned, self.sign * expected.clamp_max(worst)[:, None])

    @property
    def is_blank(self) -> bool:
        """Whether the search starts cold, and has no result yet."""
        return self.prior.is_cold and not len(self.y)

    @property
    def can_predict(self) -> bool:
        """Whether the history or the results give the outcome a scale."""
        return self.prior.has_history or len(self.y.unique()) > 1

    @property
    def refutes_certificate(self) -> bool:
        """Whether the prior is certified, and no function that it allows fits the results."""
        return self.prior.inference.is_proved and self.prior.confidence().contradicted(self.model)

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest prediction."""
        return self.scale.link.within(self.prior.ends(self.y), self.y)

    @cached_property
    def outcome_std(self) -> float:
        """The outcome's standard deviation over the space, roughly."""
        std = self.predictive_model.task.outcome_std
        level = self._means(self.prior.space.sample(_PROBES).to(self.results.X)).mean()
        low, high = self.scale.link.inverse(level + std * level.new_tensor([-1, 1]))
        return float(high - low) / 2 or std

    @torch.no_grad()
    def _means(self, X: Tensor) -> Tensor:
        return torch.cat([self.predictive_model.marginals(part).mean for part in X.split(_CHUNK)])

    def median(self, X: Tensor) -> Tensor:
        """The `n` predictions at `n x d` points."""
        return self.scale.inverse(self._means(X)).clamp(*self.ends)

    @torch.no_grad()
    def predict(self, X: Tensor, delta: float = 0.1) -> Prediction:
        """Predict at `n x d` points. `prior.confidence(delta)` says what the intervals mean."""
        intervals = self.prior.confidence(delta, warped=self.has_direction).bind(
            self.predictive_model
        )
        bands = torch.cat([torch.stack(intervals(part)) for part in X.split(_CHUNK)], dim=-1)
        return Prediction(self.median(X), *self.scale.inverse(bands).clamp(*self.ends))

    def normal(self, X: Tensor, level: float = _CHANCE_LEVEL) -> tuple[Tensor, Tensor]:
        """A new warped result's `n` means and deviations, as wide as the intervals of a level."""
        mean, variance = self.predictive_model.marginals(X, observation_noise=True)
        if self.prior.inference.is_proved:
            return mean, variance.sqrt()
        band = self.prior.confidence(1 - level, warped=self.has_direction)
        nu = cast(ScaledConfidence, band).multiplier(self.predictive_model)
        return mean, variance.sqrt() * nu / float(gaussian_multiplier(level))

    def margin(self, bounds: Tensor, side: int, mean: Tensor, std: Tensor) -> Tensor:
        """By how many deviations `side * y <= side * bounds` holds.

        Args:
            bounds: `n`, in the outcome's units.
            side: 1 for upper bounds, and -1 for lower ones.
            mean: `n`, from `normal`.
            std: `n`, from `normal`.
        """
        least, most = sorted(side * end for end in self.ends)
        # A warp's span stands for runs that diverged, and is no limit on a value that is asked for.
        scale = replace(self.scale, span=OutcomeScale.span)
        margins = side * (scale(bounds) - mean) / std
        margins = margins.masked_fill(side * bounds >= most, _UNREACHABLE)
        return margins.masked_fill(side * bounds < least, -_UNREACHABLE)

    @torch.no_grad()
    def chances_beyond(self, X: Tensor, bar: float) -> Tensor:
        """The `n` chances that a new result at `n x d` points is better than a bar."""
        margins = self.margin(torch.full_like(X[:, 0], bar), -self.sign, *self.normal(X))
        # The tails are Student's, scaled to agree with the normal at the level of its width.
        ratio = student.ppf((1 + _CHANCE_LEVEL) / 2, _TAIL_DOF) / float(
            gaussian_multiplier(_CHANCE_LEVEL)
        )
        chances = X.new_tensor(student.cdf(ratio * margins.cpu().numpy(), _TAIL_DOF))
        return chances.masked_fill(margins <= -_UNREACHABLE, 0.0)

    @torch.no_grad()
    def expected_better(self, X: Tensor, margin: float) -> float:
        """How many of `n x d` points are expected to beat the best result by more than a margin."""
        bar = self.scale(self.sign * ((self.sign * self.y).max() + margin))
        mean, variance = self.predictive_model.marginals(X, observation_noise=True)
        gaps = self.sign * (bar - mean) / variance.sqrt()
        return float(student.sf(gaps.cpu().numpy(), _TAIL_DOF).sum())
