"""The least change of some numbers that meets linear constraints, or smooth ones' tangents."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

from botorch_metakel.space.branching import ActiveConstraint
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.rules.conditions import Linear, Nonlinear, Points
from botorch_metakel.space.space import Space

# A strict inequality is met by ten tolerances, and at least by this share of its terms' size.
_LEAST_MARGIN = 1e-8
# A projection is finished when its residuals are this share of the terms' size.
_EXACT = 1e-13
# Tangents are taken at most this often on the way to a curved constraint.
_NEWTON_STEPS = 12


class System:
    """The k constraints on n points, over the c columns that they name.

    Attributes:
        weights: `n x k x c`, zero where a constraint does not apply or a column is inactive.
        bounds: `n x k`.
    """

    def __init__(self, space: Space, constraints: list[ActiveConstraint], points: Points) -> None:
        self.rules = [cast(Linear | Nonlinear, rule) for rule, _ in constraints]
        self.X = points.X
        self.columns = sorted({column for rule in self.rules for column in rule.columns})
        self.parameters = [space.parameters[column] for column in self.columns]
        self.low, self.high = space.bounds[:, self.columns]
        self.applies = torch.stack(
            [rows & rule.applies(points) for rule, rows in constraints], dim=-1
        )
        weights = points.X.new_zeros(len(constraints), len(space))
        bounds = points.X.new_zeros(len(constraints))
        for k, rule in enumerate(self.rules):
            if isinstance(rule, Linear):
                weights[k, list(rule.columns)] = weights.new_tensor(rule.weights)
                bounds[k] = rule.bound
        active = points.active[:, None, self.columns]
        self.weights = weights[:, self.columns] * active * self.applies[..., None]
        self.bounds = bounds * self.applies
        self.equal = torch.tensor([rule.relation == "==" for rule in self.rules])
        self.margins = bounds.new_tensor(
            [
                max(10 * rule.tolerance, _LEAST_MARGIN) * (rule.relation == "<")
                for rule in self.rules
            ]
        )

    @torch.enable_grad()
    def _take_tangents(self, x: Tensor) -> None:
        """Put each curved constraint's tangents at `n x c` points in its place."""
        for k, rule in enumerate(self.rules):
            if isinstance(rule, Nonlinear):
                X = self.X.clone()
                X[:, self.columns] = x
                values = rule.expression(X.requires_grad_())
                slopes = torch.autograd.grad(values.sum(), X)[0][:, self.columns]
                bounds = (slopes * x).sum(-1) - values.detach()
                known = self.applies[:, k] & bounds.isfinite()
                self.weights[:, k] = slopes.where(known[:, None], 0.0)
                self.bounds[:, k] = bounds.where(known, 0.0)

    def _approach(self, x: Tensor, free: Tensor) -> Tensor:
        """`_project`, with Newton's method for curved constraints.

        Args:
            x: `n x c` values of the columns.
            free: `n x c`, which of them may move.
        """
        if all(isinstance(rule, Linear) for rule in self.rules):
            return self._project(x, free)
        for _ in range(_NEWTON_STEPS):
            self._take_tangents(x)
            x, before = self._project(x, free), x
            if torch.equal(x, before):
                break
        return x

    def _excess(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The `n x k` amounts above the bounds, and the sizes of the terms."""
        terms = self.weights * x[:, None]
        # This keeps the size from being zero even where all terms are.
        least = 1e-6 * self.weights.abs() @ (self.high - self.low) + 1e-300
        size = terms.abs().sum(-1) + self.bounds.abs() + least
        return terms.sum(-1) - self.bounds + self.margins * size, size

    def _violation(self, x: Tensor) -> Tensor:
        """`n x k` shares of the terms' size by which the constraints are missed."""
        excess, size = self._excess(x)
        return excess.abs().where(self.equal, excess.clamp_min(0)) / size

    def _project(self, x: Tensor, free: Tensor) -> Tensor:
        """The least change of the free columns that meets the constraints, by an active set.

        A constraint that is missed joins the set, and a column that reaches its bound stays there.

        Args:
            x: `n x c` values of the columns.
            free: `n x c`, which of them may move.
        """
        tight = self.equal.expand_as(self.bounds)
        for _ in range(sum(self.weights.shape[1:]) + 1):
            missed = self._violation(x) > _EXACT
            rows = missed.any(-1) & free.any(-1)
            if not rows.any():
                break
            tight = tight | missed
            widths = (self.high - self.low) * free
            scaled = (self.weights * widths[:, None] * tight[..., None])[rows]
            norms = scaled.norm(dim=-1, keepdim=True).clamp_min(1e-300)
            residual = (self._excess(x)[0] * tight)[rows, :, None] * (norms > 1e-300) / norms
            move = torch.zeros_like(x)
            move[rows] = (torch.linalg.pinv(scaled / norms, rtol=1e-10) @ residual)[..., 0]
            moved = x - move * widths
            x = moved.clamp(self.low, self.high)
            still_free = free & (x == moved)
            newly_missed = (self._violation(x) > _EXACT) & ~tight
            settled = (still_free == free).all(-1) & ~newly_missed.any(-1)
            free = still_free & ~settled[:, None]
        return x

    def _tried(self, x: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """The projected points, and by how much each still misses the constraints.

        Args:
            x: `n x c` values of the columns.
            free: `n x c`, which of them may move.
        """
        x = self._approach(x, free)
        return x, self._violation(x).sum(-1)

    @property
    def _zero_scale(self) -> Tensor:
        """`c`, the ranges of the columns that can be zero, and zero for the others."""
        return (self.high - self.low) * ((self.low <= 0) & (self.high >= 0))

    def solve(self, X: Tensor, free: Tensor) -> Tensor:
        """Project points, and round their stepped columns, the coarsest first.

        Args:
            X: `n x d` points, which are changed in place.
            free: `n x d`, which entries may move.
        """
        free = free[:, self.columns]
        x = self._approach(X[:, self.columns], free)
        stepped = [j for j, parameter in enumerate(self.parameters) if parameter.is_discrete]
        for j in sorted(stepped, key=lambda j: -_coarseness(self.parameters[j])):
            parameter = self.parameters[j]
            free[:, j] = False
            near = parameter.nearest(x[:, j])
            other = parameter.nearest(near, 1).where(near < x[:, j], parameter.nearest(near, -1))
            options = [x.index_copy(-1, torch.tensor([j]), end[:, None]) for end in (near, other)]
            (first, missed), (second, other_missed) = (self._tried(x, free) for x in options)
            x = second.where((missed > other_missed + 1e-9)[:, None], first)
        # What rounding has left of an absent ingredient is nothing.
        X[:, self.columns] = x.masked_fill(x.abs() <= 1e3 * _EXACT * self._zero_scale, 0.0)
        # A value that the user wrote comes back to the last digit.
        for rule in self.rules:
            if isinstance(rule, Linear) and len(rule.columns) == 1 and rule.relation != "<":
                column = X[:, rule.columns[0]]
                value = rule.bound / rule.weights[0]
                column[(column - value).abs() <= 1e3 * _EXACT * abs(value)] = value
        return X


def _coarseness(parameter: Parameter) -> float:
    low, high = parameter.bounds
    return (high - low) / (len(parameter.values) - 1) if parameter.values else parameter.step or 1.0
