"""The values that an outcome can take at all, such as a yield from 0 to 100."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

# An assay can read 101.5%. A result may pass a limit by this share of the limits' distance, or with
# one limit, of the results' distance from it.
_SLACK = 0.1


class Beyond(NamedTuple):
    """Masks of the results outside the limits: by what noise can explain, and by more."""

    slightly: Tensor
    far: Tensor


class Limits(NamedTuple):
    """The least and the greatest value. None stands for no limit."""

    low: float | None
    high: float | None

    @classmethod
    def parse(cls, limits: Sequence[float | None] | None) -> Limits:
        """Check a user's pair, in which an infinity also stands for no limit."""
        if limits is None:
            return UNLIMITED
        problem = (
            f"limits must be (low, high) with low < high, and None for no limit; got {limits}."
        )
        ends = list(limits) if isinstance(limits, Sequence) else []
        if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
            raise ValueError(problem)
        low, high = cls(*ends).ends
        if not low < high:
            raise ValueError(problem)
        return cls(*(float(end) if math.isfinite(end) else None for end in (low, high)))

    @property
    def ends(self) -> tuple[float, float]:
        """The limits as numbers, which may be infinite."""
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return low, high

    def beyond(self, y: Tensor) -> Beyond:
        """Which of one task's `n` results lie outside the limits. NaN lies inside."""
        inside = y.clamp(*self.ends)
        # A result at a limit may have passed through float32.
        outside = ~torch.isclose(y, inside, rtol=1e-6, atol=0, equal_nan=True)
        low, high = self.ends
        size = high - low
        if math.isinf(size):
            limit = high if self.low is None else low
            distances = (inside[inside.isfinite()] - limit).abs().tolist()
            size = max(distances, default=0.0) or abs(limit)
        far = outside & ((y - inside).abs() > _SLACK * size)
        return Beyond(outside & ~far, far)

    def check(self, y: Tensor, where: str) -> None:
        """Refuse `n` results if one is far beyond the limits, since it or they must be wrong."""
        if (far := self.beyond(y).far).any():
            position = int(far.nonzero()[0])
            raise ValueError(
                f"In {where}, result {position + 1} of {len(y)} is {y[position].item():.6g}: "
                f"{self.objection}"
            )

    @property
    def objection(self) -> str:
        """What to say of a result that is far beyond the limits."""
        return (
            f"that is far outside the outcome's limits {self}. Correct it, or learn the prior with "
            "wider limits."
        )

    def __str__(self) -> str:
        return "[{:.6g}, {:.6g}]".format(*self.ends)


UNLIMITED = Limits(None, None)
