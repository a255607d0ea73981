"""Monotone maps that keep diverged runs from drowning the others."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from torch import Tensor

from botorch_metakel.errors import LARGEST
from botorch_metakel.link import IDENTITY, Link

# A bad result has diverged if it is beyond the first size, and the factor beyond all better ones.
_HUGE = 1e12
_JUMP = 1e9
_UNLIMITED = (-math.inf, math.inf)


def span_of(y: Tensor, maximize: bool) -> tuple[float, float]:
    """Limits for some results, which are infinite unless a run has diverged.

    The bad limit then lies beyond the others by their range, so such a run ranks last and drowns
    nothing.
    """
    sign = 1.0 if maximize else -1.0
    rewards = (sign * y.detach().double().flatten()).sort(descending=True).values
    if not len(rewards) or rewards[-1] > -_HUGE:
        return _UNLIMITED
    better = rewards.abs().cummax(0).values.roll(1)
    better[0] = math.inf
    diverged = (-rewards > (_JUMP * better).clamp_min(_HUGE)) | (rewards < -LARGEST)
    if not diverged.any():
        return _UNLIMITED
    sane = rewards[: int(diverged.int().argmax())].tolist() or [0.0]
    worst = sane[-1] - ((sane[0] - sane[-1]) or abs(sane[0]) or 1.0)
    return (worst, math.inf) if maximize else (-math.inf, -worst)


@dataclass(frozen=True)
class Warp:
    """A history's link, if any, and then a logarithm on a new task's worse results.

    A new task's results are few and mostly good, so their ranks would say little. `MetaGP`
    never warps: `suggest`, `predict` and the Ax strategy apply this before it.

    Attributes:
        knee: Where it bends: the results' median, unless there is a margin.
        unit: The better half's root mean square distance from the median, negative when minimising.
        reach: The worst result's distance beyond the knee, in those units. From there on the warp
            is a straight line, or its inverse would blow predictions up.
        span: The least and the greatest value. Results that have diverged are taken to lie there.
        link: What is applied first. The knee and the unit refer to its values.
    """

    knee: float = 0.0
    unit: float = 1.0
    reach: float = 0.0
    span: tuple[float, float] = _UNLIMITED
    link: Link = IDENTITY

    @classmethod
    def fit(
        cls,
        y: Tensor,
        maximize: bool,
        margin: float = 0.0,
        link: Link = IDENTITY,
        least_unit: float = 0.0,
    ) -> Warp:
        """With fewer than three results, or equal ones, nothing is bent.

        Args:
            y: The results.
            maximize: Whether larger ones are better.
            margin: How many units beyond the median the knee lies, on the worse side.
            link: What to apply first.
            least_unit: A floor on the unit, since a few results may lie close by chance.
        """
        sign = 1.0 if maximize else -1.0
        span = span_of(y, maximize)
        y = link(y.clamp(*span))
        if y.numel() < 3 or y.min() == y.max():
            return cls(span=span, link=link)
        knee = y.quantile(0.5)
        rewards = sign * (y - knee)
        unit = float(rewards[rewards >= 0].square().mean().sqrt()) or float(
            -rewards[rewards < 0].max()
        )
        unit = max(unit, least_unit)
        reach = max(float(-rewards.min()) / unit - margin, 0.0)
        return cls(float(knee) - sign * margin * unit, sign * unit, reach, span, link)

    def _loss(self, y: Tensor) -> Tensor:
        return ((self.knee - y) / self.unit).clamp_min(0)

    def __call__(self, y: Tensor) -> Tensor:
        y = self.link(y.clamp(*self.span))
        loss = self._loss(y)
        beyond = (loss - self.reach).clamp_min(0)
        bent = loss.clamp_max(self.reach).log1p() + beyond / (1 + self.reach)
        return y.where(loss == 0, self.knee - self.unit * bent)

    def inverse(self, warped: Tensor) -> Tensor:
        """The results that the warp takes to these values."""
        bent = self._loss(warped)
        end = math.log1p(self.reach)
        loss = bent.clamp_max(end).expm1() + (bent - end).clamp_min(0) * (1 + self.reach)
        return self.link.inverse(warped.where(bent == 0, self.knee - self.unit * loss))

    # A model's means become predictions by the same map.
    estimate = inverse

    def slope(self, y: Tensor) -> Tensor:
        """The derivative at `y`."""
        return self.link.slope(y) / (1 + self._loss(self.link(y)).clamp_max(self.reach))

    def error(self, y: Tensor, sems: Tensor) -> Tensor:
        """The standard errors of warped results. A large one reaches where the slope is another.

        Args:
            y: `n` results.
            sems: `n` standard errors, NaN where there is none.
        """
        unlimited = replace(self, span=_UNLIMITED)
        y = y.clamp(*self.span)
        known = sems.nan_to_num(0.0)
        return ((unlimited(y + known) - unlimited(y - known)) / 2).where(~sems.isnan(), sems)
