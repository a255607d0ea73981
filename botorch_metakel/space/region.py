"""The part of a space that obeys some rules, and how to get points into it.

A point is *mended* in three steps. For each "or" it takes one branch, which leaves it a list of
*demands*: comparisons that must all hold. Labels are then set, and numbers are projected onto the
linear demands. Last, stepped numbers are rounded one at a time, while the others make up for it.
Whatever comes out is checked against the rules, so mending need not always succeed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.space.conditions import (
    TOLERANCE,
    AllOf,
    Among,
    AnyOf,
    Comparison,
    Condition,
    Linear,
    Points,
    Rule,
    columns_of,
)
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.parsing import parse_rules
from botorch_metakel.space.space import Space

# A point that cannot be mended gets this many tries, each with other branches.
_TRIES = 4
# A strict inequality is met by this share of its terms' size.
_MARGIN = 10 * TOLERANCE
# A projection is finished when its residuals are this share of the terms' size.
_EXACT = 1e-13
# Whether rules can be met at all is tried from this many points.
_PROBES = 1024
# With more rules than this, an error lists them all, since finding the culprits would be slow.
_MOST_SUSPECTS = 20


class Demand(NamedTuple):
    """A comparison, and which of `n` points must meet it."""

    comparison: Comparison
    rows: Tensor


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

    def demands(self, X: Tensor) -> list[Demand]:
        """What each of `n x d` points must meet, in branches that it obeys if there are any."""
        return self._demands(X, torch.Generator().manual_seed(0))

    def _demands(self, X: Tensor, generator: torch.Generator) -> list[Demand]:
        everyone = X.new_ones(len(X), dtype=torch.bool)
        return list(_branch(self._condition, self._points(X), everyone, generator))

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
        # Mended points lie on the region's edge, so those that need no mending come first.
        X = self.mend(X[(~self.holds(X)).argsort(stable=True)])
        return X[self.holds(X)]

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
        remedy = "Loosen a rule, or widen the space with prior.over."
        if any(rule.noticed for rule in culprits):
            remedy += " To drop what was noticed in the history, learn with notice=False."
        return NothingLeftError(f"{opening} {texts}. The space has {ranges}. {remedy}")

    def mend(self, X: Tensor, held: int | None = None) -> Tensor:
        """Move `n x d` valid points into the region, if possible without the column `held`."""
        if not self.rules:
            return X
        mended = X.detach().double().cpu().clone()
        generator = torch.Generator().manual_seed(0)
        # Every point is mended once, which makes an equality that nearly holds exact.
        todo = torch.ones(len(X), dtype=torch.bool)
        for _ in range(_TRIES):
            mended[todo] = self._attempt(mended[todo], held, generator)
            todo = ~self.holds(mended)
            if not todo.any():
                break
        return mended.to(X)

    def _attempt(self, X: Tensor, held: int | None, generator: torch.Generator) -> Tensor:
        demands = self._demands(X, generator)
        free = torch.tensor([not parameter.is_label for parameter in self.space]).repeat(len(X), 1)
        if held is not None:
            free[:, held] = False
        for comparison, rows in demands:
            if isinstance(comparison, Among):
                broken = rows & ~comparison.holds(self._points(X))
                X[broken] = self._relabel(comparison, X[broken], held, generator)
                if comparison.inside:
                    for column in comparison.columns:
                        free[rows, column] = False
        linear = [demand for demand in demands if isinstance(demand.comparison, Linear)]
        if linear:
            X = _System(self.space, linear, self._points(X)).solve(X, free)
        return self.space.snap(X)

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


def _branch(
    condition: Condition, points: Points, rows: Tensor, generator: torch.Generator
) -> Iterator[Demand]:
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from _branch(part, points, rows, generator)
    elif isinstance(condition, AnyOf):
        met = torch.stack([part.holds(points) for part in condition.parts])
        chosen = (met + torch.rand(met.shape, generator=generator).to(met.device)).argmax(0)
        for index, part in enumerate(condition.parts):
            yield from _branch(part, points, rows & (chosen == index), generator)
    elif rows.any():
        yield Demand(condition, rows)


class _System:
    """The k linear demands on n points, over the c columns that they name.

    Attributes:
        weights: `n x k x c`, zero where a demand does not apply or a column is inactive.
        bounds: `n x k`.
    """

    def __init__(self, space: Space, demands: list[Demand], points: Points) -> None:
        rules = [demand.comparison for demand in demands if isinstance(demand.comparison, Linear)]
        self.rules = rules
        self.columns = sorted({column for rule in rules for column in rule.columns})
        self.parameters = [space.parameters[column] for column in self.columns]
        self.low, self.high = space.bounds[:, self.columns]
        weights = points.X.new_zeros(len(rules), len(space))
        for row, rule in zip(weights, rules, strict=True):
            row[list(rule.columns)] = row.new_tensor(rule.weights)
        applies = torch.stack([rows & rule.applies(points) for rule, rows in demands], dim=-1)
        active = points.active[:, None, self.columns]
        self.weights = weights[:, self.columns] * active * applies[..., None]
        self.bounds = weights.new_tensor([rule.bound for rule in rules]) * applies
        self.equal = torch.tensor([rule.relation == "==" for rule in rules])
        self.strict = torch.tensor([rule.relation == "<" for rule in rules])
        # A size for the terms that is not zero even where they all are.
        self.least_size = 1e-6 * self.weights.abs() @ (self.high - self.low) + 1e-300

    def _excess(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The `n x k` amounts above the bounds, and the sizes of the terms."""
        terms = self.weights * x[:, None]
        size = terms.abs().sum(-1) + self.bounds.abs() + self.least_size
        return terms.sum(-1) - self.bounds + _MARGIN * size * self.strict, size

    def _violation(self, x: Tensor) -> Tensor:
        """`n x k` shares of the terms' size by which the demands are missed."""
        excess, size = self._excess(x)
        return excess.abs().where(self.equal, excess.clamp_min(0)) / size

    def _project(self, x: Tensor, free: Tensor) -> Tensor:
        """The least change of the free columns that meets the demands, by an active set.

        A demand that is missed joins the set, and a column that reaches its bound stays there.
        """
        tight = self.equal.expand_as(self.bounds)
        for _ in range(sum(self.weights.shape[1:]) + 1):
            missed = self._violation(x) > _EXACT
            rows = missed.any(-1) & free.any(-1)
            if not rows.any():
                break
            tight = tight | missed
            reach = (self.high - self.low) * free
            scaled = (self.weights * reach[:, None] * tight[..., None])[rows]
            norms = scaled.norm(dim=-1, keepdim=True).clamp_min(1e-300)
            residual = (self._excess(x)[0] * tight)[rows, :, None] * (norms > 1e-300) / norms
            move = torch.zeros_like(x)
            move[rows] = (torch.linalg.pinv(scaled / norms, rtol=1e-10) @ residual)[..., 0]
            moved = x - move * reach
            x = moved.clamp(self.low, self.high)
            still_free = free & (x == moved)
            newly_missed = (self._violation(x) > _EXACT) & ~tight
            settled = (still_free == free).all(-1) & ~newly_missed.any(-1)
            free = still_free & ~settled[:, None]
        return x

    def solve(self, X: Tensor, free: Tensor) -> Tensor:
        """Project `n x d` points, and round their stepped columns, the coarsest first."""
        free = free[:, self.columns]
        x = self._project(X[:, self.columns], free)
        stepped = [j for j, parameter in enumerate(self.parameters) if parameter.is_discrete]
        for j in sorted(stepped, key=lambda j: -_coarseness(self.parameters[j])):
            parameter = self.parameters[j]
            free[:, j] = False
            near = parameter.nearest(x[:, j])
            other = parameter.nearest(near, 1).where(near < x[:, j], parameter.nearest(near, -1))
            options = [x.index_copy(-1, torch.tensor([j]), end[:, None]) for end in (near, other)]
            first, second = (self._project(option, free) for option in options)
            worse = self._violation(first).sum(-1) > self._violation(second).sum(-1) + 1e-9
            x = second.where(worse[:, None], first)
        X[:, self.columns] = x
        # A value that the user wrote comes back to the last digit.
        for rule in self.rules:
            if len(rule.columns) == 1 and rule.relation != "<":
                column = X[:, rule.columns[0]]
                value = rule.bound / rule.weights[0]
                column[(column - value).abs() <= 1e3 * _EXACT * abs(value)] = value
        return X


def _coarseness(parameter: Parameter) -> float:
    low, high = parameter.bounds
    return (high - low) / (len(parameter.values) - 1) if parameter.values else parameter.step or 1.0
