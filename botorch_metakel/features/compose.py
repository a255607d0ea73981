"""Dictionaries made of other dictionaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from botorch_metakel.errors import check_count
from botorch_metakel.features.base import Columns, Features
from botorch_metakel.gp.kernels import ExactKernel


class JoinedFeatures(Features):
    """The groups of several dictionaries, in order. All of them see the same points.

    Example:
        >>> from botorch_metakel.features import ConstantFeatures, LegendreFeatures
        >>> JoinedFeatures([ConstantFeatures(), LegendreFeatures([[0], [1]], 2)]).group_names
        ['constant', 'P1(x0)', 'P2(x0)']
    """

    def __init__(self, parts: Sequence[Features]) -> None:
        if not all(isinstance(part, Features) for part in parts):
            raise TypeError("Only dictionaries can be joined. Give kernels with them in a list.")
        super().__init__(
            [size for part in parts for size in part.group_sizes],
            [name for part in parts for name in part.group_names],
            _common_bounds(parts),
        )
        self.parts: Any = nn.ModuleList(parts)

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        if isinstance(columns, slice):
            return torch.cat([part(X) for part in self.parts], dim=-1)[..., columns]
        values = [part.evaluate(X, own) for part, own in self._shared_out(columns)]
        return torch.cat([X[..., :0], *values], dim=-1)

    def restricted(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        maps = [part.restricted(own) for part, own in self._shared_out(columns)]
        return partial(_side_by_side, maps)

    def _shared_out(self, columns: Tensor) -> Iterator[tuple[Features, Tensor]]:
        """Each part that has some of these columns, and their positions there."""
        start = 0
        for part in self.parts:
            stop = start + part.num_features
            own = columns[(columns >= start) & (columns < stop)] - start
            if len(own):
                yield part, own
            start = stop

    def exact_kernels(self) -> dict[int, ExactKernel]:
        kernels: dict[int, ExactKernel] = {}
        start = 0
        for part in self.parts:
            kernels |= {start + j: kernel for j, kernel in part.exact_kernels().items()}
            start += part.num_groups
        return kernels

    def arguments(self) -> dict[str, Any]:
        return {"parts": list(self.parts)}


def _side_by_side(maps: Sequence[Callable[[Tensor], Tensor]], X: Tensor) -> Tensor:
    return torch.cat([X[..., :0], *(evaluate(X) for evaluate in maps)], dim=-1)


class ColumnFeatures(Features):
    """A dictionary that sees only some columns of the points, in the order given."""

    def __init__(self, features: Features, columns: Sequence[int]) -> None:
        columns = [check_count("Each column", column, 0) for column in columns]
        if features.bounds is not None and features.bounds.shape[1] != len(columns):
            raise ValueError(
                f"The dictionary has bounds for {features.bounds.shape[1]} columns, "
                f"but columns={columns} picks {len(columns)}."
            )
        super().__init__(features.group_sizes, [f"{n} of {columns}" for n in features.group_names])
        self.features = features
        self.columns = columns

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        if max(self.columns) >= X.shape[-1]:
            raise ValueError(f"X has {X.shape[-1]} columns, too few for columns={self.columns}.")
        return self.features.evaluate(X[..., self.columns], columns)

    def arguments(self) -> dict[str, Any]:
        return {"features": self.features, "columns": self.columns}


class AugmentedFeatures(Features):
    """A dictionary with more groups, made of linear combinations of its own features.

    Args:
        features: The dictionary, with d features.
        directions: `d x e`, the combinations.
        group_sizes: The widths of the new groups, which sum to e.
        group_names: Their names.
    """

    directions: Tensor

    def __init__(
        self,
        features: Features,
        directions: Tensor,
        group_sizes: Sequence[int],
        group_names: Sequence[str],
    ) -> None:
        sizes = [*features.group_sizes, *group_sizes]
        names = [*features.group_names, *group_names]
        super().__init__(sizes, names, features.bounds)
        self.features = features
        directions = torch.as_tensor(directions, dtype=torch.float64)
        self.register_buffer(
            "directions", directions.reshape(features.num_features, sum(group_sizes))
        )

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        values = self.features(X)
        values = torch.cat([values, values @ self.directions.to(X)], dim=-1)
        every = isinstance(columns, Tensor) and len(columns) == values.shape[-1]
        return values if every else values[..., columns]

    def arguments(self) -> dict[str, Any]:
        first = self.features.num_groups
        return {
            "features": self.features,
            "directions": self.directions,
            "group_sizes": self.group_sizes[first:],
            "group_names": self.group_names[first:],
        }


def _common_bounds(parts: Sequence[Features]) -> list[list[float]] | None:
    """The intersection of the parts' boxes, if together they bound every column that they read."""
    ends: dict[int, tuple[float, float]] = {}
    width = 0
    for part in parts:
        inner = part.features if isinstance(part, ColumnFeatures) else part
        box = [] if inner.bounds is None else inner.bounds.T.tolist()
        columns = part.columns if isinstance(part, ColumnFeatures) else range(len(box))
        width = max(width, max(columns, default=-1) + 1)
        for column, (low, high) in zip(columns, box, strict=False):
            known = ends.get(column, (low, high))
            ends[column] = max(known[0], low), min(known[1], high)
    if not ends or len(ends) < width:
        return None
    return [[ends[column][side] for column in range(width)] for side in (0, 1)]
