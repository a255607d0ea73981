"""The interface of a dictionary of base kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from botorch_metakel.errors import check_bounds, check_count
from botorch_metakel.gp.kernels import ExactKernel, KernelSum

MAX_FEATURES = 100_000

Columns = Tensor | slice


def check_size(what: str, count: int, remedy: str) -> None:
    if count > MAX_FEATURES:
        raise ValueError(
            f"{what} would have {count:,} features; the limit is {MAX_FEATURES:,}. {remedy}"
        )


def resize_to_saved(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A `load_state_dict` hook that lets a dictionary of another size be loaded."""
    for name, value in [
        *module.named_parameters(recurse=False),
        *module.named_buffers(recurse=False),
    ]:
        saved = state.get(prefix + name)
        if saved is not None and saved.shape != value.shape:
            value.data = value.new_empty(saved.shape)


class Features(nn.Module, ABC):
    """p base kernels `k_j(x, x') = phi_j(x)' phi_j(x')`, as adjacent groups of features.

    Calling it maps `batch x n x k` points in natural units to `batch x n x d` features, in the
    points' dtype. A subclass implements `evaluate`; for a plain function see `CallableFeatures`.
    A group without features stands for one of `exact_kernels`.

    Args:
        group_sizes: The p groups' widths.
        group_names: What summaries call them.
        bounds: `2 x k`, the box that the features are tied to, if any.
    """

    sizes: Tensor
    bounds: Tensor | None

    def __init__(
        self,
        group_sizes: Sequence[int],
        group_names: Sequence[str] | None = None,
        bounds: Tensor | Sequence[Sequence[float]] | None = None,
    ) -> None:
        super().__init__()
        sizes = [check_count("Each group size", size, 0) for size in group_sizes]
        if not sizes:
            raise ValueError("A dictionary needs at least one group.")
        check_size("The dictionary", sum(sizes), "Use fewer or narrower groups.")
        if group_names is not None and len(group_names) != len(sizes):
            raise ValueError(f"Got {len(group_names)} group names for {len(sizes)} groups.")
        self._names = [str(name) for name in group_names or []]
        self.register_buffer("sizes", torch.tensor(sizes))
        self.register_buffer("bounds", None if bounds is None else check_bounds(bounds))
        self.register_load_state_dict_pre_hook(resize_to_saved)

    @property
    def group_sizes(self) -> list[int]:
        return self.sizes.tolist()

    @property
    def group_names(self) -> list[str]:
        if len(self._names) == self.num_groups:
            return list(self._names)
        return [f"group {j}" for j in range(self.num_groups)]

    @property
    def num_groups(self) -> int:
        return len(self.sizes)

    @property
    def num_features(self) -> int:
        return int(self.sizes.sum())

    @abstractmethod
    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        """Return `self(X)[..., columns]`, for increasing `columns`, skipping the rest if it can."""

    def restricted(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        """`evaluate` for fixed columns, which may prepare what many calls share."""
        return partial(self.evaluate, columns=columns)

    def forward(self, X: Tensor) -> Tensor:
        return self.evaluate(X, slice(None))

    def exact_kernels(self) -> dict[int, ExactKernel]:
        """By their groups' positions, the base kernels that have no finite features."""
        return {}

    def exact_sum(self, weights: Tensor, used: Tensor | None = None) -> KernelSum:
        """The weighted sum of `exact_kernels`.

        Args:
            weights: `batch x p`.
            used: `p`, the groups that count. The default is those with a weight.
        """
        kernels = self.exact_kernels()
        if used is None:
            used = weights.reshape(-1, self.num_groups).any(0)
        kept = [j for j in used.nonzero()[:, 0].tolist() if j in kernels] if kernels else []
        return KernelSum([kernels[j] for j in kept], weights[..., kept])

    def dimension(self, weights: Tensor) -> int:
        """d_hat: the features that have one of `p` weights. An exact kernel counts as one."""
        return int(self.spread(weights).count_nonzero()) + len(self.exact_sum(weights))

    def covariance(self, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        """sum_j weights_j k_j, `batch x n x n'`, between `batch x n` and `batch x n'` points."""
        by_feature = self.spread(weights)
        columns = by_feature.nonzero()[:, 0]
        weighted = self.evaluate(left, columns) * by_feature[columns]
        finite = weighted @ self.evaluate(right, columns).mT
        return finite + self.exact_sum(weights).covariance(left, right)

    def variances(self, X: Tensor) -> Tensor:
        """k_j(x, x), `n x p`, at `n x k` points."""
        variances = self.sum_groups(self(X).square())
        for j, kernel in self.exact_kernels().items():
            variances[:, j] = kernel.paired(X, X)
        return variances

    def spread(self, weights: Tensor) -> Tensor:
        """Repeat `batch x p` weights of groups for their features, giving `batch x d`."""
        return weights.repeat_interleave(self.sizes.to(weights.device), dim=-1)

    def sum_groups(self, values: Tensor) -> Tensor:
        """Sum `batch x d` values of features within their groups, giving `batch x p`."""
        owner = torch.repeat_interleave(self.sizes.to(values.device))
        return values.new_zeros(*values.shape[:-1], self.num_groups).index_add(-1, owner, values)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, as data or dictionaries, for a saved prior."""
        raise NotImplementedError

    def _check_width(self, X: Tensor) -> Tensor:
        """Return the bounds as `X` needs them, after checking that it has their columns."""
        bounds = self.bounds
        assert bounds is not None
        if X.shape[-1] != bounds.shape[-1]:
            raise ValueError(
                f"{type(self).__name__} has bounds for {bounds.shape[-1]} columns, but X has shape "
                f"{tuple(X.shape)}. Choose its columns with ColumnFeatures or active_dims."
            )
        return bounds.to(X)

    def _to_unit(self, X: Tensor) -> Tensor:
        low, high = self._check_width(X)
        return (X - low) / (high - low)
