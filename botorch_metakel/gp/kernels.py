"""Base kernels that have no finite features, and roots of their Gram matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from linear_operator import to_dense
from torch import Tensor

# An eigenvalue below this share of the largest is rounding.
_ROUNDING = 1e-13
# Anchors may coincide. This share of their variance keeps a Cholesky factor real.
_JITTER = 1e-8


@dataclass(frozen=True, eq=False)
class ExactKernel:
    """A GPyTorch kernel with fixed hyperparameters, as a function of points.

    It is no module, so no model's fit, cast or batch shape can reach the kernel. It computes in
    float64, and answers in the points' dtype.

    Attributes:
        kernel: A frozen copy of the caller's.
        maps: What is applied to the points first, in turn.
    """

    kernel: Kernel
    maps: tuple[Callable[[Tensor], Tensor], ...] = ()
    _on_device: dict[torch.device, Kernel] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, kernel: Kernel) -> ExactKernel:
        return cls(deepcopy(kernel).requires_grad_(False).cpu().double().eval())

    def __deepcopy__(self, memo: dict[int, Any]) -> ExactKernel:
        return self  # it is frozen, and every new model would copy it

    def after(self, transform: Callable[[Tensor], Tensor]) -> ExactKernel:
        """The kernel of transformed points."""
        return replace(self, maps=(transform, *self.maps))

    def _evaluate(self, left: Tensor, right: Tensor, diag: bool = False) -> Tensor:
        if left.device not in self._on_device:
            # On the CPU it is the kernel itself, which may draw some of its numbers at first use.
            own = self.kernel if left.is_cpu else deepcopy(self.kernel)
            self._on_device[left.device] = own.to(left.device)
        x1, x2 = left.double(), right.double()
        for transform in self.maps:
            x1, x2 = transform(x1), transform(x2)
        return to_dense(self._on_device[left.device](x1, x2, diag=diag)).to(left)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """The `batch x n x n'` covariance of `batch x n x d` and `batch x n' x d` points."""
        batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        shape = (*batch, left.shape[-2], right.shape[-2])
        if not left.numel() or not right.numel():
            return left.new_zeros(shape)
        if right.ndim == 2:
            return self._evaluate(left.flatten(0, -2), right).reshape(shape)
        # Not every kernel broadcasts its arguments.
        return self._evaluate(left.expand(*batch, -1, -1), right.expand(*batch, -1, -1))

    def paired(self, left: Tensor, right: Tensor) -> Tensor:
        """The `batch` covariances of two sets of `batch x d` points, row by row."""
        left, right = torch.broadcast_tensors(left, right)
        if not left.numel():
            return left.new_zeros(left.shape[:-1])
        rows = self._evaluate(left.flatten(0, -2), right.flatten(0, -2), diag=True)
        return rows.reshape(left.shape[:-1])


class KernelSum:
    """sum_j weight_j k_j. As a `Process` it has a zero mean, and its state is the points.

    Args:
        kernels: The k_j.
        weights: `batch x j`.
    """

    def __init__(self, kernels: Sequence[ExactKernel], weights: Tensor) -> None:
        self.kernels = kernels
        self.weights = weights

    def __len__(self) -> int:
        return len(self.kernels)

    def times(self, factor: Tensor | float) -> KernelSum:
        """The sum multiplied by a number, or by `batch x 1` of them."""
        return KernelSum(self.kernels, self.weights * factor)

    def embed(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return X.new_zeros(()), X

    def covariance(self, left: Tensor, right: Tensor) -> Tensor:
        total = left.new_zeros(())
        for kernel, weight in zip(self.kernels, self.weights.to(left).unbind(-1), strict=True):
            total = total + weight[..., None, None] * kernel(left, right)
        return total

    def paired(self, left: Tensor, right: Tensor) -> Tensor:
        total = left.new_zeros(())
        for kernel, weight in zip(self.kernels, self.weights.to(left).unbind(-1), strict=True):
            total = total + weight[..., None] * kernel.paired(left, right)
        return total

    def variance(self, state: Tensor) -> Tensor:
        return self.paired(state, state)

    def sampling_root(self, observed: Tensor, anchors: Tensor) -> Callable[[Tensor], Tensor]:
        """A map to t + a features for sample paths, by Nystrom's method.

        Variances are exact, and so are covariances with the observed points and the anchors.
        Between other points, the anchors' features are stretched to stand for what they miss.

        Args:
            observed: `batch x t x d` points.
            anchors: `a x d` points across the space.
        """
        known = torch.cat([observed, anchors.expand(*observed.shape[:-2], -1, -1)], dim=-2).double()
        gram = self.covariance(known, known)
        jitter = _JITTER * gram.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
        identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
        lower = torch.linalg.cholesky(gram + jitter * identity)
        whiten = torch.linalg.solve_triangular(lower, identity, upper=False).mT

        def root(X: Tensor) -> Tensor:
            white = self.covariance(X.double(), known) @ whiten
            near, far = white.split([observed.shape[-2], len(anchors)], dim=-1)
            left = self.variance(X.double())[..., None] - near.square().sum(-1, keepdim=True)
            stretch = (left.clamp_min(0) + jitter) / (far.square().sum(-1, keepdim=True) + jitter)
            return torch.cat([near, far * stretch.sqrt()], dim=-1).to(X)

        return root


def gram_root(gram: Tensor, least: float = _ROUNDING) -> Tensor:
    """`batch x n x r` orthogonal columns whose products add up to `batch x n x n` Gram matrices.

    Args:
        gram: The matrices.
        least: Eigenvalues below this share of the largest count as zero, and r is as small as that
            allows.
    """
    values, vectors = torch.linalg.eigh(gram)
    kept = values > least * values[..., -1:].clamp_min(0)
    roots = vectors * (values * kept).sqrt()[..., None, :]
    return roots[..., kept.flatten(0, -2).any(0) if kept.ndim > 1 else kept]


class LocalBasis:
    """Finite features under which t observed points and any one other have their exact kernel.

    They are the coordinates of k(x, .) in the span of the observations, and then its distance from
    that span. A band at x depends on the kernel through these alone.

    Args:
        kernel: The kernel.
        observed: `batch x t x d` points.

    Attributes:
        rows: `batch x t x (r + 1)`, the observations' features.
    """

    def __init__(self, kernel: KernelSum, observed: Tensor) -> None:
        self.kernel = kernel
        self.observed = observed
        root = gram_root(kernel.covariance(observed, observed))
        values = root.square().sum(-2, keepdim=True)
        self.projection = root / values.where(values > 0, 1.0)
        self.rows = torch.nn.functional.pad(root, (0, 1))

    def __call__(self, X: Tensor) -> Tensor:
        """The `batch x n x (r + 1)` features of `batch x n x d` points."""
        along = self.kernel.covariance(X, self.observed) @ self.projection
        variance = self.kernel.variance(X)
        across = (variance - along.square().sum(-1)).maximum(_ROUNDING * variance + 1e-300)
        return torch.cat([along, across.sqrt()[..., None]], dim=-1)
