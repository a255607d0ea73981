"""The default dictionary: a smooth kernel, split into main effects and interactions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features.base import Columns, Features
from botorch_metakel.features.products import multiply_columns

# Labels are knots a whole number apart; at this lengthscale they do not overlap.
LABEL_LENGTHSCALE = 0.01


def matern(square_distance: Tensor) -> Tensor:
    """The Matern-5/2 correlation."""
    # The floor keeps the gradient finite at zero. Steps in place spare large temporaries.
    r = (5 * square_distance).add_(1e-30).sqrt_()
    return torch.add(r, square_distance, alpha=5 / 3).add_(1) * r.neg().exp_()


def to_scale(X: Tensor, log: Tensor) -> Tensor:
    """Take the logarithm of some columns.

    Args:
        X: `batch x d` points.
        log: `d` flags.
    """
    return X.where(~log, X.where(log, 1.0).log()) if log.any() else X


class _Table(NamedTuple):
    """f functions of one column each, as weights on k knots."""

    owner: Tensor  # `k` columns
    slope: Tensor  # `k`, from the column's scale to that of the knots
    knots: Tensor  # `k`
    projection: Tensor  # `k x f`
    shift: Tensor  # `f`


class _Arguments(dict[str, Any]):
    def __deepcopy__(self, memo: dict[int, Any]) -> _Arguments:
        return self  # nothing changes them, and every new model would copy each basis


class AnovaFeatures(Features):
    """Products of one-dimensional eigenfunctions, grouped by the parameters that they involve.

    `meta_learn` builds it from a history. Its features fade, and never explode, outside the box.

    Args:
        bounds: `2 x k`.
        log: For each column, whether it is on a log scale.
        lengthscales: For each basis, in units of the spacing of its knots.
        bases: For each column, and then for each of `further`, `knots x functions` weights.
            Function i at x is the sum over knots, evenly spaced across the box, of weight times
            the Matern correlation with x, less that sum's mean over the knots.
        factors: `order x d` positions among all bases' functions, from 1; 0 stands for one.
        group_sizes: The groups' widths.
        group_names: Their names.
        further: The columns that have a second basis.
    """

    log: Tensor
    owner: Tensor
    slope: Tensor
    knots: Tensor
    projection: Tensor
    shift: Tensor
    factors: Tensor

    def __init__(
        self,
        bounds: Tensor,
        log: Sequence[bool],
        lengthscales: Sequence[float],
        bases: Sequence[Tensor],
        factors: Tensor,
        group_sizes: Sequence[int],
        group_names: Sequence[str],
        further: Sequence[int] = (),
    ) -> None:
        super().__init__(group_sizes, group_names, bounds)
        assert self.bounds is not None
        weights = [torch.as_tensor(basis, dtype=torch.float64).contiguous() for basis in bases]
        self._arguments = _Arguments(
            log=list(log), lengthscales=list(lengthscales), bases=weights, further=list(further)
        )
        columns = torch.tensor([*range(len(log)), *further])
        self.register_buffer("log", torch.tensor(list(log)))
        slopes = []
        knots = []
        shifts = [torch.ones(1, dtype=torch.float64)]
        ends = to_scale(self.bounds, self.log).T[columns]
        for (low, high), lengthscale, basis in zip(ends, lengthscales, weights, strict=True):
            steps = torch.arange(len(basis), dtype=torch.float64) / lengthscale
            slope = max(len(basis) - 1, 1) / lengthscale / (high - low)
            slopes.append(slope.expand(len(basis)))
            knots.append(steps + low * slope)
            shifts.append(-matern((steps[:, None] - steps).square()).mean(0) @ basis)
        counts = torch.tensor([len(basis) for basis in weights])
        self.register_buffer("owner", columns.repeat_interleave(counts))
        self.register_buffer("slope", torch.cat(slopes))
        self.register_buffer("knots", torch.cat(knots))
        self.register_buffer(
            "projection", torch.nn.functional.pad(torch.block_diag(*weights), (1, 0))
        )
        self.register_buffer("shift", torch.cat(shifts))
        self.register_buffer("factors", torch.as_tensor(factors, dtype=torch.long))
        if self.factors.shape[1] != self.num_features or self.factors.max() >= len(self.shift):
            raise ValueError("factors do not match the bases and group sizes.")

    @property
    def in_second_basis(self) -> Tensor:
        """`d` flags for the features that have a factor from some column's second basis."""
        first_bases = self._arguments["bases"][: len(self.log)]
        return (self.factors > sum(basis.shape[1] for basis in first_bases)).any(0)

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        whole = _Table(self.owner, self.slope, self.knots, self.projection, self.shift)
        return self._products(whole, self.factors[:, columns], X)

    def restricted(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        # In a wide space, the groups that survive need few of the knots and functions.
        functions, factors = self.factors[:, columns].unique(return_inverse=True)
        projection = self.projection[:, functions]
        used = projection.any(-1)
        table = _Table(
            self.owner[used],
            self.slope[used],
            self.knots[used],
            projection[used],
            self.shift[functions],
        )
        return partial(self._products, table, factors)

    def _products(self, table: _Table, factors: Tensor, X: Tensor) -> Tensor:
        self._check_width(X)
        # The weights of high eigenfunctions cancel, by more than float32 can bear.
        x = to_scale(X.double(), self.log.to(X.device))[..., table.owner]
        near = matern(torch.addcmul(-table.knots.to(x), x, table.slope.to(x)).square())
        functions = near @ table.projection.to(x) + table.shift.to(x)
        return multiply_columns(functions.to(X), factors.to(X.device))

    def arguments(self) -> dict[str, Any]:
        groups = {"group_sizes": self.group_sizes, "group_names": self.group_names}
        return {"bounds": self.bounds, **self._arguments, "factors": self.factors, **groups}
