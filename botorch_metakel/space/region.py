"""The part of a space that obeys some rules, and how to get points into it.

A point is *repaired* in three steps. For each "or" it takes one branch, which leaves it a list of
*active constraints*: comparisons that must all hold. Labels are then set, and numbers are projected
onto the smooth constraints. Last, stepped numbers are rounded one at a time, while the others make
up for it. Whatever comes out is checked against the rules, so repair need not always succeed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from textwrap import shorten

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.space.branching import ActiveConstraint, Brancher
from botorch_metakel.space.projection import System
from botorch_metakel.space.rules.conditions import (
    AllOf,
    Among,
    Count,
    Nonlinear,
    Points,
    Rule,
    columns_of,
    leaves,
    restates,
)
from botorch_metakel.space.rules.parsing import parse_rules
from botorch_metakel.space.space import Space

# A point that cannot be repaired gets this many tries, each with other branches.
_TRIES = 4
# A remainder is repaired by trying this many steps to either side.
_NEARBY_STEPS = 64
# A space with up to this many points is listed in full once a sample of it falls short.
_LISTED = 2**21
# Whether rules can be met at all is tried from this many points.
_PROBES = 1024
# With more rules than this, an error lists them all, since finding the culprits would be slow.
_MOST_SUSPECTS = 20


class Region:
    """The points of a space that obey some rules.

    Example:
        >>> space = Space.from_bounds([[0, 0], [1, 1]])
        >>> Region(space, parse_rules("x0 + x1 == 1", space.parameters)).sample(2).sum(-1)
        tensor([1., 1.], dtype=torch.float64)
    """

    def __init__(self, space: Space, rules: Sequence[Rule]) -> None:
        self.space = space
        self.rules = list(rules)
        self._condition = AllOf(tuple(rule.condition for rule in self.rules))

    @classmethod
    def of(cls, space: Space) -> Region:
        """The points that obey the space's own rules."""
        return cls(space, parse_rules(space.rules, space.parameters))

    def stated(self) -> Region:
        """The region without the rules that were only noticed in the history."""
        return Region(self.space, [rule for rule in self.rules if not rule.noticed])

    def _points(self, X: Tensor) -> Points:
        return Points(X, self.space.active(X))

    def holds(self, X: Tensor) -> Tensor:
        """Which of `n x d` points obey every rule."""
        return self._condition.holds(self._points(X))

    def constraints(self, X: Tensor) -> list[ActiveConstraint]:
        """What each of `n x d` points must meet, in branches that it obeys if there are any."""
        return self._constraints(X, torch.Generator().manual_seed(0))

    def _constraints(
        self, X: Tensor, generator: torch.Generator, held: int | None = None
    ) -> list[ActiveConstraint]:
        everyone = X.new_ones(len(X), dtype=torch.bool)
        brancher = Brancher(self.space, self._points(X), generator, held)
        return list(brancher.constraints(self._condition, everyone))

    @property
    def counts(self) -> list[Count]:
        """The counts of ingredients that its rules have."""
        return [leaf for leaf in leaves(self._condition) if isinstance(leaf, Count)]

    def without_overruled(self) -> Region:
        """The region without the noticed rules that a stated one restates or contradicts."""
        kept = stated = self.stated()
        if not stated.rules:
            return self
        for rule in self.rules:
            if rule.noticed and not restates(stated._condition, rule.condition):
                both = Region(self.space, [*kept.rules, rule])
                kept = both if len(both._find()) else kept
        return kept

    def all_points(self, limit: int = _LISTED) -> Tensor | None:
        """All of its points, unless the space has more than `limit`."""
        if math.prod(parameter.count for parameter in self.space) > limit:
            return None
        grid = torch.cartesian_prod(*(parameter.levels() for parameter in self.space))
        grid = self.space.snap(grid.reshape(-1, len(self.space)))
        return unique_rows(grid[self.holds(grid)])

    def repair_or_keep(self, X: Tensor, before: Tensor, held: int | None = None) -> Tensor:
        """Bring points into the region. One that will not go stays where it was before.

        Args:
            X: `n x d` points.
            before: `n x d` or `d` points of the region.
            held: A column that should keep its value.
        """
        if not self.rules:
            return self.space.snap(X)
        # Repair rounds a number in the direction that the rules allow, so none is rounded here.
        X = self.repair(self.space.snap(X, whole=False), held)
        return X.where(self.holds(X)[:, None], before)

    def neighbours(self, X: Tensor, column: int) -> Tensor:
        """`n x k x d`: each point with every label in one column, or with the steps next to it."""
        parameter = self.space.parameters[column]
        if parameter.is_label:
            values = X.new_tensor(range(len(parameter.choices))).expand(len(X), -1)
        else:
            values = torch.stack([parameter.nearest(X[:, column], k) for k in (-1, 0, 1)], dim=-1)
        before = X.repeat_interleave(values.shape[1], dim=0)
        nearby = before.clone()
        nearby[:, column] = values.flatten()
        if column in self._entangled:
            nearby = self.repair_or_keep(nearby, before, held=column)
        return nearby.unflatten(0, values.shape)

    @cached_property
    def _entangled(self) -> set[int]:
        """The columns that a rule names, that may be inactive, or that make others so."""
        conditional = {
            name for p in self.space if p.active_when for name in (p.name, *p.active_when)
        }
        return {*columns_of(self._condition), *map(self.space.names.index, conditional)}

    def grown(self, X: Tensor, count: int) -> Tensor:
        """Some `n x d` points of the region with their neighbours, until there are `count`."""
        discrete = [column for column, parameter in enumerate(self.space) if parameter.is_discrete]
        X = unique_rows(X)
        while discrete and 0 < len(X) < count:
            more = unique_rows(
                torch.cat([X, *(self.neighbours(X, j).flatten(0, 1) for j in discrete)])
            )
            if len(more) == len(X):
                break
            X = more
        return X

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Up to `count` points of the region, spread evenly as far as the rules allow."""
        if not self.rules:
            return self.space.sample(count, seed)
        X = self._find(max(count, _PROBES), seed)
        if not len(X):
            raise self.impossible("No setting was found that meets", lambda part: len(part._find()))
        return X[:count]

    def _find(self, count: int = _PROBES, seed: int = 0) -> Tensor:
        X = self.space.sample(count, seed)
        # Repaired points lie on the region's edge, so those that need no repair come first.
        X = self.repair(X[(~self.holds(X)).argsort(stable=True)])
        X = X[self.holds(X)]
        return X if len(X) or (listed := self.all_points()) is None else listed

    def impossible(self, opening: str, possible: Callable[[Region], object]) -> ValueError:
        """An error that names a least set of rules for which `possible` is false."""
        culprits = self.rules
        if len(self.rules) <= _MOST_SUSPECTS:
            for rule in self.rules:
                others = [other for other in culprits if other is not rule]
                if not possible(Region(self.space, others)):
                    culprits = others
        texts = " together with ".join(f'"{shorten(rule.text, 200)}"' for rule in culprits)
        columns = sorted(columns_of(AllOf(tuple(rule.condition for rule in culprits))))
        ranges = "; ".join(str(self.space.parameters[column]) for column in columns)
        remedy = "Loosen a rule, or widen the space with --space (prior.over)."
        if any(rule.noticed for rule in culprits):
            remedy += " To drop what was noticed in the history, learn with notice=False."
        return NothingLeftError(f"{opening} {texts}. The space has {ranges}. {remedy}")

    def repair(self, X: Tensor, held: int | None = None) -> Tensor:
        """Move `n x d` valid points into the region, if possible without the column `held`."""
        if not self.rules:
            return X
        repaired = X.detach().double().cpu().clone()
        generator = torch.Generator().manual_seed(0)
        # Every point is repaired once, which makes an equality that nearly holds exact.
        todo = torch.ones(len(X), dtype=torch.bool)
        for _ in range(_TRIES):
            repaired[todo] = self._attempt(repaired[todo], held, generator)
            todo = ~self.holds(repaired)
            if not todo.any():
                break
        return repaired.to(X)

    def _attempt(self, X: Tensor, held: int | None, generator: torch.Generator) -> Tensor:
        constraints = self._constraints(X, generator, held)
        free = torch.tensor([not parameter.is_label for parameter in self.space]).repeat(len(X), 1)
        if held is not None:
            free[:, held] = False
        for comparison, rows in constraints:
            if isinstance(comparison, Among):
                broken = rows & ~comparison.holds(self._points(X))
                X[broken] = self._relabel(comparison, X[broken], held, generator)
                if comparison.inside:
                    for column in comparison.columns:
                        free[rows, column] = False
            elif isinstance(comparison, Nonlinear) and not comparison.expression.is_smooth:
                X = self.space.snap(X)
                broken = rows & ~comparison.holds(self._points(X))
                X[broken] = self._step_until(comparison, X[broken], held, generator)
        smooth = [constraint for constraint in constraints if constraint.is_smooth]
        if smooth:
            X = System(self.space, smooth, self._points(X)).solve(X, free)
        return self.space.snap(X)

    def _step_until(
        self, rule: Nonlinear, X: Tensor, held: int | None, generator: torch.Generator
    ) -> Tensor:
        """Move one column of each of `n x d` points by the fewest steps that meet the rules."""
        movable = [j for j in rule.columns if j != held] or list(rule.columns)
        chosen = torch.randint(len(movable), (len(X),), generator=generator)
        shifts = sorted(range(-_NEARBY_STEPS, _NEARBY_STEPS + 1), key=abs)
        for index, column in enumerate(movable):
            rows = (chosen == index).nonzero()[:, 0]
            parameter = self.space.parameters[column]
            options = X[rows, None].repeat(1, len(shifts), 1)
            options[..., column] = torch.stack(
                [parameter.nearest(X[rows, column], k) for k in shifts], -1
            )
            flat = options.flatten(0, 1)
            met = rule.holds(self._points(flat)).int() + self.holds(flat)
            X[rows] = options[range(len(rows)), met.reshape(options.shape[:2]).argmax(-1)]
        return X

    def _relabel(
        self, among: Among, X: Tensor, held: int | None, generator: torch.Generator
    ) -> Tensor:
        """Give `n x d` points the nearest listed values, or draw one of the columns again."""
        columns = list(among.columns)
        table = among.table(X)
        if among.inside and len(table):
            labels = torch.tensor([self.space.parameters[j].is_label for j in columns])
            low, high = self.space.bounds[:, columns]
            gaps = (X[:, None, columns] - table).abs()
            gaps = (gaps / (high - low)).where(~labels, gaps.sign())
            # The held column outweighs all others, and chance settles ties.
            weights = X.new_tensor([1e6 if column == held else 1.0 for column in columns])
            chance = 1e-6 * torch.rand(gaps.shape[:-1], generator=generator, dtype=X.dtype)
            X[:, columns] = table[(gaps @ weights + chance).argmin(-1)]
            return X
        movable = torch.tensor([j for j in columns if j != held] or columns)
        chosen = movable[torch.randint(len(movable), (len(X), 1), generator=generator)]
        drawn = self.space.from_uniform(torch.rand(X.shape, generator=generator, dtype=X.dtype))
        for column in columns:
            drawn[:, column] = self.space.parameters[column].nearest(drawn[:, column])
        return X.scatter(-1, chosen, drawn.gather(-1, chosen))


def unique_rows(X: Tensor) -> Tensor:
    """The different ones of `n x d` points, sorted. NumPy is much quicker at this than torch."""
    return torch.from_numpy(np.unique(X.cpu().numpy() + 0.0, axis=0)).to(X)
