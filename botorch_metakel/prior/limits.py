"""The values that an outcome can take at all, such as a yield from 0 to 100."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor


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

    def check(self, y: Tensor, where: str) -> None:
        """Refuse results beyond the limits, since then one or the other is wrong."""
        # A result at a limit may have passed through float32.
        beyond = ~torch.isclose(y, y.clamp(*self.ends), rtol=1e-6, atol=0)
        if beyond.any():
            raise ValueError(
                f"In {where}, the result {y[beyond][0].item():.6g} is outside the outcome's limits "
                f"{self}. Correct it, or learn the prior with wider limits."
            )

    def __str__(self) -> str:
        return "[{:.6g}, {:.6g}]".format(*self.ends)


UNLIMITED = Limits(None, None)
