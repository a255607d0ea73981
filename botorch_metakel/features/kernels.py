"""GPyTorch kernels as base kernels, and the sections of a sum of base kernels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from gpytorch.kernels import Kernel, MaternKernel, RBFKernel
from torch import Tensor

from botorch_metakel.features.base import Columns, Features
from botorch_metakel.features.compose import JoinedFeatures
from botorch_metakel.features.sections import SectionFeatures
from botorch_metakel.gp.kernels import ExactKernel
from botorch_metakel.notes import warn

MAX_KERNELS = 500
# A kernel's name lists up to this many of the parameters that it reads.
_NAMED_COLUMNS = 3
# A lengthscale does not suit a range that is this many times as long, or as short.
_UNSUITED = 20

# What users give as base kernels: one dictionary, or GPyTorch kernels and dictionaries in a list.
BaseKernels = Features | Sequence[Kernel | Features]


class KernelFeatures(Features):
    """Base kernels that are evaluated exactly. Each is a group without features.

    Args:
        kernels: Without batch shapes. The dictionary keeps frozen copies.
        group_names: What summaries call them.
        bounds: `2 x d`, the box of the points, if it is known.
    """

    def __init__(
        self, kernels: Sequence[Kernel], group_names: Sequence[str], bounds: Tensor | None = None
    ) -> None:
        super().__init__([0] * len(kernels), group_names, bounds)
        self._kernels = [ExactKernel.of(kernel) for kernel in kernels]

    def exact_kernels(self) -> dict[int, ExactKernel]:
        return dict(enumerate(self._kernels))

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return X[..., :0]

    def arguments(self) -> dict[str, Any]:
        return {"kernels": self._kernels, "group_names": self.group_names, "bounds": self.bounds}


class KernelSections(Features):
    """One group, whose feature i is the covariance of x with anchor i, under a sum of kernels.

    Args:
        features: p base kernels.
        weights: `p`, their weights in the sum.
        matern: Sections of a Matern kernel, which give the anchors.
        matern_weight: That kernel's weight.
    """

    weights: Tensor

    def __init__(
        self, features: Features, weights: Tensor, matern: SectionFeatures, matern_weight: float
    ) -> None:
        super().__init__(matern.group_sizes, matern.group_names, matern.bounds)
        self.features = features
        self.matern = matern
        listed = [*torch.as_tensor(weights, dtype=torch.float64).tolist(), matern_weight]
        self.register_buffer("weights", matern.anchors.new_tensor(listed))

    @property
    def anchors(self) -> Tensor:
        return self.matern.anchors

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        # Weights on nearby anchors cancel, by more than float32 can bear.
        points = X.double()
        weights = self.weights.to(points)
        own = self.features.covariance(points, self.anchors.to(points)[columns], weights[:-1])
        return (own + weights[-1] * self.matern.evaluate(points, columns)).to(X)

    def arguments(self) -> dict[str, Any]:
        return {
            "features": self.features,
            "weights": self.weights[:-1],
            "matern": self.matern,
            "matern_weight": self.weights[-1],
        }


def as_dictionary(
    base: BaseKernels, bounds: Tensor | None = None, names: Sequence[str] = ()
) -> Features:
    """One dictionary whose groups are the base kernels, in their order.

    Args:
        base: The base kernels.
        bounds: `2 x d`, the box of the points, if it is known.
        names: The names of their columns, likewise.
    """
    if isinstance(base, Features):
        return base
    _check(base, None if bounds is None else bounds.shape[-1])
    parts: list[Features] = []
    for is_kernel, run in groupby(enumerate(base), lambda pair: isinstance(pair[1], Kernel)):
        members: dict[int, Any] = dict(run)
        if is_kernel:
            titles = [f"k{j} {_title(kernel, names)}" for j, kernel in members.items()]
            parts.append(KernelFeatures(list(members.values()), titles, bounds))
        else:
            parts += members.values()
    return parts[0] if len(parts) == 1 else JoinedFeatures(parts)


def check_lengthscales(base: BaseKernels, bounds: Tensor, names: Sequence[str]) -> None:
    """Warn of kernels that keep a default lengthscale far from the range of their columns.

    A stock model would fit it, on normalised points. Here such a kernel is noise, or a constant.
    """
    spans = bounds[1] - bounds[0]
    unsuited = []
    for kernel in [] if isinstance(base, Features) else base:
        if not isinstance(kernel, RBFKernel | MaternKernel) or kernel.raw_lengthscale.any():
            continue
        span = spans[_columns(kernel) or slice(None)].max().item()
        if not 1 / _UNSUITED < span / kernel.lengthscale.max().item() < _UNSUITED:
            unsuited.append(_title(kernel, names))
    if unsuited:
        warn(
            f"The base kernel(s) {', '.join(unsuited)} have GPyTorch's default lengthscale, which "
            "is far from the range of their columns. It is not fitted, and points are in natural "
            "units. Set it with kernel.initialize(lengthscale=...), say to a third of the range."
        )


def _check(base: Any, width: int | None) -> None:
    if isinstance(base, Kernel):
        raise TypeError("features is one kernel. Give a list, with one base kernel to a weight.")
    if not isinstance(base, list | tuple | torch.nn.ModuleList):
        raise TypeError(
            f"features is a {type(base).__name__}. Give a list of GPyTorch kernels, or wrap a "
            "function in CallableFeatures."
        )
    if not 1 <= len(base) <= MAX_KERNELS:
        raise ValueError(
            f"features must list 1 to {MAX_KERNELS} base kernels, got {len(base)}. A sum of "
            "kernels counts as one."
        )
    for j, kernel in enumerate(base):
        if isinstance(kernel, Features):
            continue
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"features[{j}] is a {type(kernel).__name__}, not a GPyTorch kernel. Wrap a "
                "function in CallableFeatures."
            )
        if kernel.batch_shape:
            raise ValueError(
                f"features[{j}] has batch shape {tuple(kernel.batch_shape)}, but a base kernel is "
                "one kernel. List each member of the batch by itself."
            )
        columns = _columns(kernel)
        if width is not None and columns and max(columns) >= width:
            raise ValueError(
                f"features[{j}] reads column {max(columns)}, but the tasks have {width} columns. "
                "Check its active_dims."
            )


def _columns(kernel: Kernel) -> list[int]:
    """The columns that a kernel reads, or none if it reads all."""
    if kernel.active_dims is not None:
        return kernel.active_dims.reshape(-1).tolist()
    inner = [_columns(part) for part in _parts(kernel)]
    return sorted(set().union(*inner)) if all(inner) else []


def _parts(kernel: Kernel) -> list[Kernel]:
    """The kernels that a sum, a product or a wrapper is made of."""
    children = getattr(kernel, "kernels", kernel.children())
    return [child for child in children if isinstance(child, Kernel)]


def _kind(kernel: Kernel) -> str:
    own = type(kernel).__name__.removesuffix("Kernel")
    signs = {"Additive": " + ", "Product": " × ", "Scale": ""}
    return signs[own].join(map(_kind, _parts(kernel))) if own in signs else own


def _title(kernel: Kernel, names: Sequence[str]) -> str:
    """Such as "Matern(x0, x1)"."""
    columns = _columns(kernel)
    if not columns:
        return _kind(kernel)
    if len(columns) > _NAMED_COLUMNS:
        return f"{_kind(kernel)}({len(columns)} columns)"
    return f"{_kind(kernel)}({', '.join(names[i] if names else f'x{i}' for i in columns)})"
