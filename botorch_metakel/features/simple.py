"""Constants, indicators of labels, and the user's own functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.errors import check_count
from botorch_metakel.features.base import Columns, Features


class ConstantFeatures(Features):
    """The constant 1, which lets each task have its own offset."""

    def __init__(self) -> None:
        super().__init__([1], ["constant"])

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return X.new_ones(*X.shape[:-1], 1)[..., columns]

    def arguments(self) -> dict[str, Any]:
        return {}


class IndicatorFeatures(Features):
    """One group of indicators for a column that holds label numbers 0 to `num_labels - 1`.

    Values are rounded, so relaxed optimisers may pass through. Pick the column with
    `ColumnFeatures`.
    """

    def __init__(self, num_labels: int, name: str = "label") -> None:
        count = check_count("num_labels", num_labels, 2)
        super().__init__([count], [name], [[0], [count - 1]])

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        self._check_width(X)
        hits = X.round() == torch.arange(self.num_features, device=X.device)
        known = hits.any(-1)
        if not known.all():
            raise ValueError(
                f"{self.group_names[0]!r} holds {X[~known][0].item():g}, but its labels are "
                f"numbered 0 to {self.num_features - 1}. Raise num_labels or recode the column."
            )
        return hits[..., columns].to(X) + 0 * X  # a zero gradient, where none would be an error

    def arguments(self) -> dict[str, Any]:
        return {"num_labels": self.num_features, "name": self.group_names[0]}


class CallableFeatures(Features):
    """A dictionary made of any function or module from `batch x k` points to `batch x d` features.

    Args:
        function: Differentiable torch code, if acquisitions are to be optimised by gradient.
            A module is treated as frozen, and moves with the model's dtype and device.
        group_sizes: The widths of its groups, which sum to d.
        group_names: What summaries call them.
        bounds: `2 x k`, if the function is tied to a box.
        name: Stands for the function in a saved prior, which holds no code. Load it with
            `MetaPrior.load(path, functions={name: function})`.

    Example:
        >>> features = CallableFeatures(lambda X: torch.cat([X, X**2], -1), [1, 1], name="powers")
        >>> features(torch.tensor([[3.0]]))
        tensor([[3., 9.]])
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        group_sizes: Sequence[int],
        group_names: Sequence[str] | None = None,
        bounds: Tensor | Sequence[Sequence[float]] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        sizes = [check_count("Each group size", size) for size in group_sizes]
        super().__init__(sizes, group_names, bounds)
        self.function = function
        self.name = name

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        like = next(self.parameters(), X)
        values = self.function(X.to(like))
        expected = (*X.shape[:-1], self.num_features)
        if values.shape != expected:
            raise ValueError(
                f"The feature function returned shape {tuple(values.shape)} for X of shape "
                f"{tuple(X.shape)}; group_sizes promise {expected}. Index with X[..., i] and "
                "join along the last dimension."
            )
        return values[..., columns].to(X)

    def arguments(self) -> dict[str, Any]:
        return {
            "group_sizes": self.group_sizes,
            "group_names": self.group_names,
            "bounds": self.bounds,
            "name": self.name,
        }
