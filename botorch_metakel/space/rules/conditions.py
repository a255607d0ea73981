"""What a rule is once it has been parsed: comparisons of columns, joined by "and" and "or".

A comparison that names an inactive parameter is waived. The exception is a sum, whose weights all
have one sign: there an inactive parameter counts as zero, as long as some other one is active.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from botorch_metakel.space.rules.expressions import Expression

# Numbers are equal if they agree to this relative error, since they may have been in float32.
TOLERANCE = 2e-7
# Integers are exact, and only the arithmetic on them rounds.
WHOLE_TOLERANCE = 1e-14
# A long list is compared with this many numbers at a time, which bounds the memory.
_COMPARISONS = 2**21


class Points(NamedTuple):
    """`n x d` points, and which of their entries are active."""

    X: Tensor
    active: Tensor


Relation: TypeAlias = Literal["<=", "<", "=="]


def _is_met(excess: Tensor, relation: Relation, error: Tensor) -> Tensor:
    """Whether numbers stand in a relation to zero, up to an error. NaN never does.

    Args:
        excess: `n` numbers.
        relation: To zero.
        error: `n` tolerances.
    """
    if relation == "==":
        return excess.abs() <= error
    return excess < -error if relation == "<" else excess <= error


@dataclass(frozen=True)
class Linear:
    """The sum of weights times columns, in a relation to a bound.

    Attributes:
        slack: By how much an equality may be missed, if it was noticed in rounded numbers.
        tolerance: The relative error up to which numbers are equal.
    """

    columns: tuple[int, ...]
    weights: tuple[float, ...]
    relation: Relation
    bound: float
    slack: float = 0.0
    tolerance: float = TOLERANCE

    def applies(self, points: Points) -> Tensor:
        active = points.active[:, self.columns]
        is_sum = min(self.weights) > 0 or max(self.weights) < 0
        return active.any(-1) if is_sum else active.all(-1)

    def holds(self, points: Points) -> Tensor:
        X = points.X[:, self.columns].where(points.active[:, self.columns], 0.0)
        terms = X * X.new_tensor(self.weights)
        excess = terms.sum(-1) - self.bound
        error = self.tolerance * (terms.abs().sum(-1) + abs(self.bound)) + self.slack
        return _is_met(excess, self.relation, error) | ~self.applies(points)

    def over(self, columns: set[int]) -> Linear:
        """The same with only these of its columns, as if the others were zero."""
        kept = [(j, w) for j, w in zip(self.columns, self.weights, strict=True) if j in columns]
        return replace(self, columns=tuple(j for j, _ in kept), weights=tuple(w for _, w in kept))

    def mirrored(self, relation: Literal["<=", "<"]) -> Linear:
        """The sum is at least the bound, or above it."""
        weights = tuple(-w for w in self.weights)
        return Linear(self.columns, weights, relation, -self.bound, tolerance=self.tolerance)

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
    tolerance: float = TOLERANCE

    def table(self, like: Tensor) -> Tensor:
        """The `r x k` listed values."""
        return like.new_tensor(self.rows).reshape(-1, len(self.columns))

    def applies(self, points: Points) -> Tensor:
        return points.active[:, self.columns].all(-1)

    def holds(self, points: Points) -> Tensor:
        X = points.X[:, None, self.columns]
        table = self.table(X)
        parts = X.split(max(1, _COMPARISONS // max(table.numel(), 1)))
        listed = torch.cat(
            [torch.isclose(x, table, rtol=self.tolerance, atol=0).all(-1).any(-1) for x in parts]
        )
        return (listed == self.inside) | ~self.applies(points)

    def negated(self) -> Condition:
        return replace(self, inside=not self.inside)


@dataclass(frozen=True)
class Nonlinear:
    """An expression in a relation to zero. Where it has no value, as for 1 / 0, that is not met."""

    expression: Expression
    relation: Relation
    tolerance: float = TOLERANCE

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted(self.expression.columns))

    def applies(self, points: Points) -> Tensor:
        return points.active[:, self.columns].all(-1)

    def holds(self, points: Points) -> Tensor:
        parts = self.expression.parts(points.X)
        error = self.tolerance * parts.nan_to_num(0.0, 0.0, 0.0).abs().sum(-1)
        return _is_met(parts.sum(-1), self.relation, error) | ~self.applies(points)

    def miss(self, X: Tensor) -> Tensor:
        """By which share of its terms' size it is missed at `n x d` points, differentiably."""
        X = X.clone()
        if X.requires_grad:  # A ratio has no slope where its denominator is zero.
            X.register_hook(lambda slopes: slopes.nan_to_num(0.0, 0.0, 0.0))
        parts = self.expression.parts(X).nan_to_num(0.0, 0.0, 0.0)
        share = parts.sum(-1) / (parts.abs().sum(-1) + 1e-300)
        return share.abs() if self.relation == "==" else share.clamp_min(0)

    def negated(self) -> Condition:
        terms = tuple((term, -weight) for term, weight in self.expression.terms)
        mirrored = replace(self, expression=Expression(terms, -self.expression.constant))
        if self.relation == "==":
            return AnyOf((replace(self, relation="<"), replace(mirrored, relation="<")))
        return replace(mirrored, relation="<" if self.relation == "<=" else "<=")


@dataclass(frozen=True)
class Count:
    """From `least` to `most` of some columns are not zero. An inactive one counts as zero."""

    columns: tuple[int, ...]
    least: int
    most: int

    def present(self, points: Points) -> Tensor:
        """`n x k`, which of its columns are not zero."""
        return (points.X[:, self.columns] != 0) & points.active[:, self.columns]

    def holds(self, points: Points) -> Tensor:
        count = self.present(points).sum(-1)
        return (self.least <= count) & (count <= self.most)

    def negated(self) -> Condition:
        fewer = Count(self.columns, 0, self.least - 1)
        more = Count(self.columns, self.most + 1, len(self.columns))
        return AnyOf(tuple(part for part in (fewer, more) if part.least <= part.most) or (fewer,))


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


Comparison: TypeAlias = Linear | Among | Nonlinear
Condition: TypeAlias = Comparison | Count | AllOf | AnyOf


def leaves(condition: Condition) -> list[Comparison | Count]:
    """The comparisons and counts that a condition joins."""
    if isinstance(condition, AllOf | AnyOf):
        return [leaf for part in condition.parts for leaf in leaves(part)]
    return [condition]


def columns_of(condition: Condition) -> set[int]:
    """Every column that a condition names."""
    return {column for leaf in leaves(condition) for column in leaf.columns}


def restates(new: Condition, old: Condition) -> bool:
    """Whether a condition bounds the same sum or count as another, perhaps with further columns."""
    if isinstance(new, AllOf):
        return any(restates(part, old) for part in new.parts)
    if isinstance(old, AllOf):
        return all(restates(new, part) for part in old.parts)
    if isinstance(new, Count) and isinstance(old, Count):
        return set(new.columns) >= set(old.columns)
    if not (isinstance(new, Linear) and isinstance(old, Linear)):
        return new == old
    weights = dict(zip(new.columns, new.weights, strict=True))
    first, *others = (weights.get(j, 0) / w for j, w in zip(old.columns, old.weights, strict=True))
    if not others and len(weights) > 1:
        return False
    same_side = first > 0 or (first < 0 and "==" in (new.relation, old.relation))
    return same_side and all(math.isclose(first, ratio) for ratio in others)


def conjuncts(condition: Condition) -> list[Condition]:
    """The parts that are joined by "and" alone."""
    if isinstance(condition, AllOf):
        return [conjunct for part in condition.parts for conjunct in conjuncts(part)]
    return [condition]


class Rule(NamedTuple):
    """A condition with the text that it was parsed from.

    Attributes:
        noticed: Whether it was seen in the history, and not stated by the user.
    """

    text: str
    condition: Condition
    noticed: bool = False
