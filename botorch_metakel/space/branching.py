"""From a condition to the comparisons that each point must meet, by choosing among its branches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.rules.conditions import (
    AllOf,
    Among,
    AnyOf,
    Comparison,
    Condition,
    Count,
    Linear,
    Nonlinear,
    Points,
)
from botorch_metakel.space.space import Space

# A float that must be present is at least this share of its range.
_LEAST_PRESENT = 0.01


class ActiveConstraint(NamedTuple):
    """A comparison, and which of `n` points must meet it."""

    comparison: Comparison
    rows: Tensor

    @property
    def is_smooth(self) -> bool:
        """Whether a projection can meet it."""
        comparison = self.comparison
        return isinstance(comparison, Linear) or (
            isinstance(comparison, Nonlinear) and comparison.expression.is_smooth
        )


@dataclass(frozen=True)
class Brancher:
    """Chooses branches that `n` points obey if there are any, and otherwise by chance.

    Attributes:
        held: A column that should keep its value.
    """

    space: Space
    points: Points
    generator: torch.Generator
    held: int | None = None

    def _uniform(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self.generator).to(like.device)

    def constraints(self, condition: Condition, rows: Tensor) -> Iterator[ActiveConstraint]:
        """What a condition asks of the points in a mask."""
        if isinstance(condition, AllOf):
            for part in condition.parts:
                yield from self.constraints(part, rows)
        elif isinstance(condition, AnyOf):
            met = torch.stack([part.holds(self.points) for part in condition.parts])
            chosen = (met + self._uniform(met)).argmax(0)
            for index, part in enumerate(condition.parts):
                yield from self.constraints(part, rows & (chosen == index))
        elif isinstance(condition, Count):
            yield from self._subsets(condition, rows)
        elif rows.any():
            yield ActiveConstraint(condition, rows)

    def _subsets(self, count: Count, rows: Tensor) -> Iterator[ActiveConstraint]:
        """Each point's columns in an order: the first must be present, and the last absent."""
        parameters = [self.space.parameters[column] for column in count.columns]
        present = count.present(self.points)
        active = self.points.active[:, count.columns]
        never_zero = present.new_tensor([bool(p.nearest(torch.zeros(())) != 0) for p in parameters])
        held = present.new_tensor([column == self.held for column in count.columns])
        priority = self._uniform(present) + 2 * active + 2 * present * (1 + held + 2 * never_zero)
        places = priority.argsort(descending=True).argsort()
        for column, parameter, place in zip(count.columns, parameters, places.T, strict=True):
            yield from self.constraints(Among((column,), ((0.0,),)), rows & (place >= count.most))
            yield from self.constraints(_present(column, parameter), rows & (place < count.least))


def _present(column: int, parameter: Parameter) -> Condition:
    """A column is far enough from zero to be weighed out."""
    low, high = parameter.bounds
    least = _LEAST_PRESENT * (high - low)
    if parameter.is_discrete or low > 0 or high < 0:
        sides = [Linear((column,), (sign,), "<", 0.0) for sign in (-1.0, 1.0)]
    else:
        sides = [Linear((column,), (sign,), "<=", -least) for sign in (-1.0, 1.0)]
    return AnyOf(tuple(side for side, end in zip(sides, (high, -low), strict=True) if end > 0))
