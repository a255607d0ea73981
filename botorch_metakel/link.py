"""A monotone map, learned from the history, under which tasks differ by a level and a scale.

Run times differ by factors, and yields pile up at zero. The link is the average of two maps, each
of unit range: the normal scores of all past results, and the outcome's logarithm, or if it has
both signs, the outcome with logarithmic tails.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

# The link is linear between the quantiles at these normal scores. More knots would follow the
# lumps that single tasks make.
_SCORES = (-3.0, -2.0, -1.6, -1.2, -0.8, -0.4, 0.0, 0.4, 0.8, 1.2, 1.6, 2.0, 3.0)
# The logarithm turns into a straight line at this share of the least past result, so that a new
# result may have the other sign.
_STRAIGHT_BELOW = 0.1
# An extreme value is a floor or a ceiling if this share of the results, and this many, tie there.
_TIED_SHARE = 0.05
_LEAST_TIED = 10
# The inverse stops at e to this power, since its values are multiplied and squared.
_LARGEST_EXPONENT = 200.0


@dataclass(frozen=True)
class Link:
    """A piecewise linear function of asinh((y - centre) / unit), or of y if `unit` is zero.

    Attributes:
        knots: Rising arguments of that function. Its outer pieces go on for ever.
        values: Its rising values there.
        unit: See above.
        centre: See above. It is zero where the link starts from a logarithm.
        ends: Values that no past result went beyond, and that act as limits; or None for either.
    """

    knots: tuple[float, ...] = (0.0, 1.0)
    values: tuple[float, ...] = (0.0, 1.0)
    unit: float = 0.0
    centre: float = 0.0
    ends: tuple[float | None, float | None] = (None, None)

    @classmethod
    def fit(cls, results: Sequence[Tensor]) -> Link:
        """The link of some past tasks, from the `n` results of each."""
        y = torch.cat(list(results))
        straight = cls(unit=_STRAIGHT_BELOW * float(y.abs().min()))
        if y.min() <= 0 <= y.max():
            # Runs that diverged are drawn in by the logarithmic tails.
            low, middle, high = np.quantile(y.cpu().numpy(), [0.1, 0.5, 0.9]).tolist()
            straight = cls(unit=high - low, centre=middle)
        ordered = straight(y).sort().values
        knots = y.new_tensor(np.unique(np.quantile(ordered.cpu().numpy(), ndtr(_SCORES))))
        if len(knots) < 2:
            return straight
        below = torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True)
        scores = torch.special.ndtri(below.to(y) / (2 * len(y)))
        inner = slice(1, -1) if len(knots) > 3 else slice(None)
        plain, ranked = ((part - part[0]) / _extent(part[inner]) for part in (knots, scores))
        knots, values = _with_outer_pieces(knots, plain + ranked)
        return replace(
            straight,
            knots=tuple(knots.tolist()),
            values=tuple(values.tolist()),
            ends=_ends(results),
        )

    def _straightened(self, y: Tensor) -> Tensor:
        return ((y - self.centre) / self.unit).asinh() if self.unit else y

    def __call__(self, y: Tensor) -> Tensor:
        if self == IDENTITY:
            return y
        return _interpolate(self._straightened(y), self.knots, self.values)[0]

    def inverse(self, linked: Tensor) -> Tensor:
        if self == IDENTITY:
            return linked
        x = _interpolate(linked, self.values, self.knots)[0]
        if not self.unit:
            return x
        return self.centre + self.unit * x.clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).sinh()

    def slope(self, y: Tensor) -> Tensor:
        """The derivative at `y`."""
        slope = _interpolate(self._straightened(y), self.knots, self.values)[1]
        return slope / (y - self.centre).hypot(y.new_tensor(self.unit)) if self.unit else slope

    def negated(self) -> Link:
        """The link of minus the outcome, which is y -> -link(-y)."""
        if self == IDENTITY:
            return self
        high, low = (None if end is None else -end for end in self.ends)
        knots, values = (tuple(-x for x in reversed(part)) for part in (self.knots, self.values))
        return Link(knots, values, self.unit, -self.centre, (low, high))

    def within(self, ends: tuple[float, float], y: Tensor) -> tuple[float, float]:
        """Some ends, narrowed by its own. Each of those holds until a result passes it."""
        low, high = self.ends
        return (
            ends[0] if low is None or (y < low).any() else max(low, ends[0]),
            ends[1] if high is None or (y > high).any() else min(high, ends[1]),
        )

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Link:
        both = torch.tensor([entry["knots"], entry["values"]], dtype=torch.float64)
        if both.shape[1] < 2 or (both.diff() <= 0).any() or entry["unit"] < 0:
            raise ValueError("its link does not rise")
        low, high = (None if end is None else float(end) for end in entry["ends"])
        return cls(
            tuple(entry["knots"]),
            tuple(entry["values"]),
            entry["unit"],
            entry["centre"],
            (low, high),
        )


IDENTITY = Link()


def _extent(rising: Tensor) -> Tensor:
    return (rising[-1] - rising[0]).clamp_min(1e-300)


def _with_outer_pieces(knots: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Add a piece at each end that is no flatter than the whole, so that the inverse stays tame.

    Args:
        knots: `k` rising arguments.
        values: `k` rising values.
    """
    width = _extent(knots)
    slopes = (values.diff() / knots.diff())[[0, -1]].clamp_min(_extent(values) / width)
    return (
        torch.cat([knots[:1] - width, knots, knots[-1:] + width]),
        torch.cat([values[:1] - width * slopes[0], values, values[-1:] + width * slopes[1]]),
    )


def _ends(results: Sequence[Tensor]) -> tuple[float | None, float | None]:
    ceiling = _floor([-y for y in results])
    return _floor(results), None if ceiling is None else -ceiling


def _floor(results: Sequence[Tensor]) -> float | None:
    """The least value if many results tie there, and otherwise zero if all are positive."""
    least = min(float(y.min()) for y in results)
    ties = [int((y == least).sum()) for y in results]
    # A tie within one task is that task's own floor, such as its share of the commonest class.
    is_shared = least == 0 or np.count_nonzero(ties) > 1
    if is_shared and sum(ties) >= max(_LEAST_TIED, _TIED_SHARE * sum(map(len, results))):
        return least
    return 0.0 if least > 0 else None


def _interpolate(
    x: Tensor, knots: tuple[float, ...], values: tuple[float, ...]
) -> tuple[Tensor, Tensor]:
    """A piecewise linear function's values and slopes."""
    starts, heights = x.new_tensor([knots, values])
    piece = torch.searchsorted(starts[1:-1], x.detach().contiguous())
    slope = (heights.diff() / starts.diff())[piece]
    return heights[piece] + slope * (x - starts[piece]), slope
