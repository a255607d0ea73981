"""Dictionaries of products of one-dimensional functions: polynomials and cosines."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import check_bounds, check_count
from botorch_metakel.features.base import Columns, Features, check_size

MAX_DEGREE = 1000


def multiply_columns(table: Tensor, factors: Tensor) -> Tensor:
    """The `batch x d` products of some columns of a table.

    Args:
        table: `batch x t`.
        factors: `order x d` positions of columns. Each row picks one factor of each product.
    """
    picked = [table.gather(-1, row.expand(*table.shape[:-1], -1)) for row in factors]
    return math.prod(picked[1:], start=picked[0])


class _TotalDegreeFeatures(Features):
    """Every product of per-column functions with total degree 1 to `degree`, one group each."""

    symbol: str
    factors: Tensor  # order x d positions in the flattened k x (degree + 1) table
    orders: Tensor  # 0, ..., degree

    def __init__(self, bounds: Tensor | Sequence[Sequence[float]], degree: int) -> None:
        width = check_bounds(bounds).shape[1]
        degree = check_count("degree", degree)
        if degree > MAX_DEGREE:
            raise ValueError(f"degree={degree} is above the limit of {MAX_DEGREE}.")
        count = math.comb(width + degree, degree) - 1
        check_size(
            f"Degree {degree} in {width} dimensions",
            count,
            "Lower the degree, or join dictionaries on a few columns each.",
        )
        super().__init__([1] * count, bounds=bounds)
        terms = [
            [column * (degree + 1) + power for column, power in Counter(columns).items()]
            for total in range(1, degree + 1)
            for columns in combinations_with_replacement(range(width), total)
        ]
        order = min(width, degree)  # position 0 holds a one, and pads the shorter products
        padded = [term + [0] * (order - len(term)) for term in terms]
        self.register_buffer("factors", torch.tensor(padded).T.contiguous())
        self.register_buffer("orders", torch.arange(degree + 1))

    @property
    def degree(self) -> int:
        return len(self.orders) - 1

    @property
    def group_names(self) -> list[str]:
        size = self.degree + 1
        return [
            "·".join(f"{self.symbol}{i % size}(x{i // size})" for i in term if i)
            for term in self.factors.T.tolist()
        ]

    @abstractmethod
    def _table(self, X: Tensor) -> Tensor:
        """`batch x k x (degree + 1)` values of the one-dimensional functions."""

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return multiply_columns(self._table(X).flatten(-2), self.factors[:, columns].to(X.device))

    def arguments(self) -> dict[str, Any]:
        return {"bounds": self.bounds, "degree": self.degree}


@lru_cache(maxsize=8)
def _slopes(count: int) -> np.ndarray:
    """P_k' is the sum of (2j + 1) P_j over j = k - 1, k - 3, ..."""
    j = np.arange(count, dtype=float)[:, None]
    return np.triu((j.T - j) % 2 * (2 * j + 1))


class _Legendre(torch.autograd.Function):
    """P_0 to P_degree in one call. Autograd through the recurrence costs ten times as much."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, orders: Tensor) -> Tensor:
        """The polynomials' `batch x k` values.

        Args:
            ctx: Autograd's context.
            x: `batch` values in [-1, 1].
            orders: `k` degrees, from zero.
        """
        values = torch.special.legendre_polynomial_p(x[..., None], orders)
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (values,) = ctx.saved_tensors
        slopes = torch.from_numpy(_slopes(values.shape[-1])).to(values)
        return (grad * (values @ slopes)).sum(-1), None


class LegendreFeatures(_TotalDegreeFeatures):
    """Legendre polynomials P_1 to P_degree on a box, with P_k(1) = 1, one group each.

    With several columns, their products in order of total degree. There is no constant.
    A point outside the box is an error, since polynomials explode there.

    Example:
        >>> LegendreFeatures([[-1.0], [1.0]], degree=2)(torch.tensor([[0.5]]))
        tensor([[ 0.5000, -0.1250]])
    """

    symbol = "P"

    def _table(self, X: Tensor) -> Tensor:
        x = 2 * self._to_unit(X) - 1
        if x.numel() and not x.detach().abs().max() <= 1:
            self._check_inside(X.detach())
            x = x + (x.clamp(-1, 1) - x).detach()
        return _Legendre.apply(x, self.orders.to(x))

    def _check_inside(self, X: Tensor) -> None:
        low, high = bounds = self._check_width(X)
        slack = 1e-5 * (high - low) + 2e-7 * bounds.abs().amax(0)  # float32 and optimisers round
        outside = ~((low - slack <= X) & (high + slack >= X))
        if outside.any():
            place = outside.nonzero()[0].tolist()
            column = place[-1]
            raise ValueError(
                f"X{place} = {X[tuple(place)].item():.6g} is outside the box of LegendreFeatures, "
                f"[{low[column].item():.6g}, {high[column].item():.6g}] in column {column}. Widen "
                "the bounds; for inputs in the unit cube use prior.kernel(normalized=True)."
            )


class CosineFeatures(_TotalDegreeFeatures):
    """cos(k pi u) for k = 1 to degree, where u maps the box to [0, 1], one group each.

    With several columns, their products in order of total degree. There is no constant.
    """

    symbol = "cos"

    def _table(self, X: Tensor) -> Tensor:
        return torch.cos(self._to_unit(X)[..., None] * (math.pi * self.orders.to(X)))
