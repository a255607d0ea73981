"""The arithmetic in a rule, as a tree that is evaluated on tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

Operator: TypeAlias = Literal["*", "/", "**", "%", "count"]
# A quotient this close to a whole number leaves no remainder, so that 0.3 % 0.1 is zero.
_WHOLE = 1e-14


@dataclass(frozen=True)
class Operation:
    """What is not linear: a product, a ratio, a power, a remainder, or a count of non-zeros."""

    operator: Operator
    operands: tuple[Expression, ...]

    def __call__(self, X: Tensor) -> Tensor:
        values = [operand(X) for operand in self.operands]
        if self.operator == "count":
            return (torch.stack(values) != 0).sum(0).to(X)
        left, right = values
        if self.operator == "%":
            quotient = left / right
            divides = (quotient - quotient.round()).abs() <= _WHOLE * quotient.abs()
            return (left % right).masked_fill(divides & (right != 0), 0.0)
        if self.operator == "**":
            return left**right
        return left * right if self.operator == "*" else left / right


Term: TypeAlias = int | Operation


@dataclass(frozen=True)
class Expression:
    """A constant plus weights times terms. A term is a column, or an operation."""

    terms: tuple[tuple[Term, float], ...] = ()
    constant: float = 0.0

    def parts(self, X: Tensor) -> Tensor:
        """The `n x (terms + 1)` summands at `n x d` points."""
        parts = [w * (X[:, term] if isinstance(term, int) else term(X)) for term, w in self.terms]
        return torch.stack([*parts, torch.full_like(X[:, 0], self.constant)], dim=-1)

    def __call__(self, X: Tensor) -> Tensor:
        return self.parts(X).sum(-1)

    @property
    def columns(self) -> set[int]:
        """Every column that it names."""
        direct = {term for term, _ in self.terms if isinstance(term, int)}
        return direct.union(*(operand.columns for o in self._operations for operand in o.operands))

    @property
    def is_smooth(self) -> bool:
        """Whether a gradient leads towards its zeros."""
        return all(
            o.operator not in ("%", "count") and all(operand.is_smooth for operand in o.operands)
            for o in self._operations
        )

    @property
    def _operations(self) -> list[Operation]:
        return [term for term, _ in self.terms if isinstance(term, Operation)]
