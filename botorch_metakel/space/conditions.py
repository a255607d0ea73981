"""What a rule is once it has been parsed: comparisons of columns, joined by "and" and "or".

A comparison that names an inactive parameter is waived. The exception is a sum, whose weights all
have one sign: there an inactive parameter counts as zero, as long as some other one is active.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

# Numbers are equal if they agree to this relative error, since they may have been in float32.
TOLERANCE = 2e-7


class Points(NamedTuple):
    """`n x d` points, and which of their entries are active."""

    X: Tensor
    active: Tensor


@dataclass(frozen=True)
class Linear:
    """The sum of weights times columns, in a relation to a bound.

    Attributes:
        slack: By how much an equality may be missed, if it was noticed in rounded numbers.
    """

    columns: tuple[int, ...]
    weights: tuple[float, ...]
    relation: Literal["<=", "<", "=="]
    bound: float
    slack: float = 0.0

    def applies(self, points: Points) -> Tensor:
        active = points.active[:, self.columns]
        is_sum = min(self.weights) > 0 or max(self.weights) < 0
        return active.any(-1) if is_sum else active.all(-1)

    def holds(self, points: Points) -> Tensor:
        X = points.X[:, self.columns].where(points.active[:, self.columns], 0.0)
        terms = X * X.new_tensor(self.weights)
        excess = terms.sum(-1) - self.bound
        error = TOLERANCE * (terms.abs().sum(-1) + abs(self.bound))
        if self.relation == "==":
            met = excess.abs() <= error + self.slack
        elif self.relation == "<":
            met = excess < -error
        else:
            met = excess <= error
        return met | ~self.applies(points)

    def over(self, columns: set[int]) -> Linear:
        """The same with only these of its columns, as if the others were zero."""
        kept = [(j, w) for j, w in zip(self.columns, self.weights, strict=True) if j in columns]
        return replace(self, columns=tuple(j for j, _ in kept), weights=tuple(w for _, w in kept))

    def mirrored(self, relation: Literal["<=", "<"]) -> Linear:
        """The sum is at least the bound, or above it."""
        return Linear(self.columns, tuple(-w for w in self.weights), relation, -self.bound)

    def negated(self) -> Condition:
        if self.relation == "==":
            return AnyOf((replace(self, relation="<"), self.mirrored("<")))
        return self.mirrored("<" if self.relation == "<=" else "<=")


@dataclass(frozen=True)
class Among:
    """Some columns together have, or do not have, one of the listed rows of values."""

    columns: tuple[int, ...]
    rows: tuple[tuple[float, ...], ...]
    inside: bool = True

    def table(self, like: Tensor) -> Tensor:
        """The `r x k` listed values."""
        return like.new_tensor(self.rows).reshape(-1, len(self.columns))

    def applies(self, points: Points) -> Tensor:
        return points.active[:, self.columns].all(-1)

    def holds(self, points: Points) -> Tensor:
        X = points.X[:, None, self.columns]
        listed = torch.isclose(X, self.table(X), rtol=TOLERANCE, atol=0).all(-1).any(-1)
        return (listed == self.inside) | ~self.applies(points)

    def negated(self) -> Condition:
        return replace(self, inside=not self.inside)


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]

    def holds(self, points: Points) -> Tensor:
        met = points.active.new_ones(len(points.X))
        for part in self.parts:
            met = met & part.holds(points)
        return met

    def negated(self) -> Condition:
        return AnyOf(tuple(part.negated() for part in self.parts))


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Condition, ...]

    def holds(self, points: Points) -> Tensor:
        met = points.active.new_zeros(len(points.X))
        for part in self.parts:
            met = met | part.holds(points)
        return met

    def negated(self) -> Condition:
        return AllOf(tuple(part.negated() for part in self.parts))


Comparison: TypeAlias = Linear | Among
Condition: TypeAlias = Linear | Among | AllOf | AnyOf


def columns_of(condition: Condition) -> set[int]:
    """Every column that a condition names."""
    if isinstance(condition, Linear | Among):
        return set(condition.columns)
    return {column for part in condition.parts for column in columns_of(part)}


def conjuncts(condition: Condition) -> list[Condition]:
    """The parts that are joined by "and" alone."""
    if isinstance(condition, AllOf):
        return [found for part in condition.parts for found in conjuncts(part)]
    return [condition]


class Rule(NamedTuple):
    """A condition with the text that it was parsed from.

    Attributes:
        noticed: Whether it was seen in the history, and not stated by the user.
    """

    text: str
    condition: Condition
    noticed: bool = False
