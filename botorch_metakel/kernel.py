"""The learned kernel, as a GPyTorch kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from botorch.sampling.pathwise.features import FeatureMap
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel
from gpytorch.models.exact_prediction_strategies import DefaultPredictionStrategy
from linear_operator.operators import (
    LinearOperator,
)
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from botorch_metakel.errors import as_float
from botorch_metakel.features.kernels import BaseKernels, as_dictionary
from botorch_metakel.gp.kernels import KernelSum
from botorch_metakel.gp.process import joined
from botorch_metakel.hosting import UNDER_NORMALIZE, DictionaryReader, are_same, unnormalize
from botorch_metakel.prediction import FeatureSpaceStrategy, Gram

# A normalised point this far from the centre of the unit cube was probably never normalised.
_FAR_OUTSIDE = 3.0
# So were training points that all fit the natural box, if most are this far from it.
_OUTSIDE = 0.6


def frozen(values: Tensor | Sequence[float], batch_shape: torch.Size | None) -> nn.Parameter:
    """A `batch_shape x k` parameter that is never fitted.

    GPyTorch finds a module's dtype, device and batches only in parameters, not in buffers.
    """
    tensor = torch.atleast_1d(as_float(values))
    shape = torch.broadcast_shapes(batch_shape or (), tensor.shape[:-1])
    return nn.Parameter(tensor.expand(*shape, -1).clone(), requires_grad=False)


class MetaLearnedAdditiveKernel(DictionaryReader, Kernel):
    """k(x, x') = sum_j eta_j k_j(x, x'), for fixed base kernels k_j.

    Only those with positive weight are evaluated. The weights are frozen, so there is nothing to
    fit. Wrap the kernel in a `ScaleKernel` to fit its amplitude, or call `requires_grad_(True)` to
    let a fit refine the positive weights.

    Args:
        features: The base kernels: a dictionary, each of whose groups is one, or a list of GPyTorch
            kernels and dictionaries. The kernel keeps its own copy.
        eta: `p` or `batch_shape x p` non-negative weights, not all zero.
        normalized_to: `2 x d` bounds. If given, the kernel takes points in the unit cube, as
            `Normalize(d, bounds=normalized_to)` gives them.
        batch_shape: As for any kernel.
        active_dims: As for any kernel.
        ard_num_dims: Only checked against the points. Kernel factories are passed it.

    Example:
        >>> from gpytorch.kernels import MaternKernel, PeriodicKernel
        >>> base = [MaternKernel(active_dims=[0]), PeriodicKernel(active_dims=[1])]
        >>> kernel = MetaLearnedAdditiveKernel(base, [0.25, 0.5])
        >>> round(kernel(torch.ones(1, 2)).to_dense().item(), 4)
        0.75
    """

    eta: nn.Parameter
    batch_shape: torch.Size
    active_dims: Tensor | None
    register_constraint: Callable[..., None]
    # `d` lengthscales of the past tasks, if a prior made the kernel.
    past_lengthscales: Tensor | None = None
    # While eta is fitted, the groups that had a weight when that began.
    _refined: Tensor | None = None

    def __init__(
        self,
        features: BaseKernels,
        eta: Tensor | Sequence[float],
        *,
        normalized_to: Tensor | None = None,
        batch_shape: torch.Size | None = None,
        active_dims: Sequence[int] | None = None,
        ard_num_dims: int | None = None,
    ) -> None:
        features = as_dictionary(features)
        weights = frozen(eta, batch_shape)
        if weights.shape[-1] != features.num_groups:
            raise ValueError(
                f"eta has {weights.shape[-1]} weights for {features.num_groups} groups."
            )
        if len(bad := (~(weights.isfinite() & (weights >= 0))).nonzero()):
            place = bad[0].tolist()
            raise ValueError(
                f"eta{place} is {weights[tuple(place)].item()}; weights must be finite and "
                "non-negative."
            )
        if not weights.any(-1).all():
            raise ValueError("eta is all zero, so the kernel is too. Lower the penalty.")
        dims = None if active_dims is None else tuple(map(int, active_dims))
        super().__init__(
            batch_shape=weights.shape[:-1], active_dims=dims, ard_num_dims=ard_num_dims
        )
        self.eta = weights
        # It has no transform, so that BoTorch's fit takes it as a bound and zeros stay exact.
        self.register_constraint("eta", GreaterThan(0.0, transform=None))
        self._hold(features, normalized_to, weights.device)

    @property
    def base_kernels(self) -> list[Kernel]:
        """Copies of the p base kernels, which take points in natural units."""
        exact = self.features.exact_kernels()
        single = torch.eye(self.features.num_groups, dtype=self.eta.dtype, device=self.eta.device)
        return [
            deepcopy(exact[j].kernel).to(self.eta)
            if j in exact and not exact[j].maps
            else MetaLearnedAdditiveKernel(self.features, weights)
            for j, weights in enumerate(single)
        ]

    @property
    def lengthscale(self) -> Tensor | None:  # type: ignore[override]
        """`batch_shape x 1 x d` shares of the box over which past tasks vary, if a prior gave them.

        They are those of a Matern kernel that fits the history, for trust regions and importances.
        The kernel's values do not depend on them.
        """
        if self.past_lengthscales is None:
            return None
        return self.past_lengthscales.to(self.eta).expand(*self.batch_shape, 1, -1)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Free or freeze eta. The base kernels stay fixed."""
        self.eta.requires_grad_(requires_grad)
        self._refined = None
        return self

    def _used(self) -> Tensor:
        """`p`, which groups are evaluated. One that a fit has moved to zero may come back."""
        used = self.eta.detach().reshape(-1, self.eta.shape[-1]).any(0)
        if self.eta.requires_grad:
            if self._refined is not None and self._refined.shape == used.shape:
                used = used | self._refined.to(used)
            self._refined = used
        return used

    def support(self) -> tuple[Tensor, Tensor]:
        """The d_hat surviving features' positions, and their eta, `batch_shape x d_hat`."""
        owners = torch.repeat_interleave(self.features.sizes)
        columns = self._used()[owners].nonzero()[:, 0]
        return columns, self.eta[..., owners[columns]]

    def exact(self) -> KernelSum:
        """The weighted sum of the surviving base kernels that have no finite features."""
        return self.features.exact_sum(self.eta, self._used())

    def root(self, X: Tensor) -> Tensor:
        """The surviving features times sqrt(eta), `batch x n x d_hat`, so that K = root root'."""
        if self.exact():
            raise ValueError("GPyTorch base kernels have no finite root. Call the kernel itself.")
        return self.finite_root(unnormalize(X, self.normalized_to))

    def finite_root(self, X: Tensor) -> Tensor:
        """`root` of the base kernels that have one, at points in natural units."""
        columns, weights = self.support()
        return self.features.evaluate(X, columns) * weights.detach().sqrt().to(X)[..., None, :]

    def corner_variance(self) -> float:
        """The larger k(x, x) at the box's lowest and highest corner, or 0 without a box."""
        box = self.features.bounds
        if box is None:
            return 0.0
        variances = self.finite_root(box).square().sum(-1) + self.exact().variance(box)
        return float(variances.detach().max())

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor | LinearOperator:
        """The `batch x n x n'` covariance, or its diagonal.

        Args:
            x1: `batch x n x k` points.
            x2: `batch x n' x k` points.
            diag: Whether only the diagonal is wanted.
            last_dim_is_batch: Not supported.
        """
        if last_dim_is_batch:
            raise ValueError("last_dim_is_batch is not supported; use ColumnFeatures instead.")
        columns, weights = self.support()
        left, right = self.features_of(x1, x2, columns)
        covariance = self.weighted_sum(x1, x2, left, right, weights, diag)
        if diag or self.exact():
            return covariance
        gram = Gram(covariance)
        gram.left = left * weights.detach().sqrt().to(x1)[..., None, :]
        return gram

    def features_of(self, x1: Tensor, x2: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Some features of both arguments of `forward`, whose batch shapes broadcast."""
        self._check_host()
        left = self._evaluate(x1, columns)
        self.check_units(x1, UNDER_NORMALIZE)
        if left.isnan().any() and x1.isfinite().all():
            raise ValueError(
                "The kernel has no value at some point. A parameter on a log scale must be above "
                f"zero. If the model normalises its inputs, check its bounds. {UNDER_NORMALIZE}"
            )
        if are_same(x1, x2):
            return left, left
        is_prediction = not self.training and x1.shape[:-2] == x2.shape[:-2] and x1.ndim > 2
        if is_prediction and self._recall(x1, columns) is None:
            known = self._recall(x2, columns)
            if known is not None and len(known) == x2.shape[-2]:
                return left, known
        return left, self._evaluate(x2, columns)

    def weighted_sum(
        self, x1: Tensor, x2: Tensor, left: Tensor, right: Tensor, weights: Tensor, diag: bool
    ) -> Tensor:
        """sum_j eta_j k_j as a dense tensor, given the features and the weights of `support`."""
        weighted = left * weights.to(left)[..., None, :]
        total = (weighted * right).sum(-1) if diag else weighted @ right.mT
        if exact := self.exact():
            points = unnormalize(x1, self.normalized_to), unnormalize(x2, self.normalized_to)
            total = total + (exact.paired(*points) if diag else exact.covariance(*points))
        return total

    def sampling_root(self, count: int, width: int) -> Callable[[Tensor], Tensor]:
        """`root`, with up to `count` more features that approximate any GPyTorch base kernels.

        They are anchored in the box, or without one in the unit cube of this width.
        """
        roots: list[Callable[[Tensor], Tensor]] = [self.finite_root]
        if exact := self.exact():
            box = self.features.bounds
            sobol = SobolEngine(width if box is None else box.shape[-1], scramble=True, seed=0)
            anchors = unnormalize(sobol.draw(count, dtype=torch.float64).to(self.eta.device), box)
            detached = KernelSum(exact.kernels, exact.weights.detach())
            roots.append(detached.sampling_root(anchors[:0], anchors))
        return lambda X: joined([root(unnormalize(X, self.normalized_to)) for root in roots])

    def check_units(self, X: Tensor, remedy: str) -> None:
        """Refuse points that seem normalised where natural ones are wanted, or the reverse."""
        box = self.features.bounds
        if box is None or not X.numel():
            return
        if self.normalized_to is not None:
            problem = "Some points lie far outside the unit cube, in which this kernel takes them."
            is_wrong = ((X - 0.5).abs() > _FAR_OUTSIDE).any()
            if self.training and X.shape[-2] > 2:
                is_natural = ((box[0].to(X) <= X) & (box[1].to(X) >= X)).all()
                is_outside = ((X - 0.5).abs() > _OUTSIDE).any(-1)
                is_wrong |= is_natural and is_outside.double().mean() > 0.5
        else:
            problem = "All points lie in the unit cube, but this kernel's box is {box}."
            is_wrong = ((box[0] > 1) | (box[1] < 0)).any() and ((X >= 0) & (X <= 1)).all()
        if is_wrong:
            raise ValueError(f"{problem.format(box=box.tolist())} {remedy}")

    def prediction_strategy(self, *args: Any, **kwargs: Any) -> DefaultPredictionStrategy:
        kind = DefaultPredictionStrategy if self.exact() else FeatureSpaceStrategy
        return kind(*args, **kwargs)

    def _with_eta(self, eta: Tensor) -> MetaLearnedAdditiveKernel:
        # GPyTorch's versions would also index or expand the buffers, active_dims among them.
        kernel = deepcopy(self)
        kernel.eta = frozen(eta, None)
        kernel.batch_shape = eta.shape[:-1]
        return kernel

    def __getitem__(self, index: Any) -> MetaLearnedAdditiveKernel:
        return self._with_eta(self.eta[index]) if self.batch_shape else self

    def expand_batch(self, *sizes: Any) -> MetaLearnedAdditiveKernel:
        shape = torch.Size(sizes if isinstance(sizes[0], int) else sizes[0])
        return self if shape == self.batch_shape else self._with_eta(self.eta.expand(*shape, -1))


class RootMap(FeatureMap):
    """A kernel's root as BoTorch's pathwise samplers take it.

    Args:
        root: Maps `batch x n x d` points to `batch x n x width` features.
        width: Their number.
        kernel: Gives the batch shape, and the columns that the root takes.
    """

    def __init__(self, root: Callable[[Tensor], Tensor], width: int, kernel: Kernel) -> None:
        super().__init__()
        self.root = root
        self.dims = kernel.active_dims
        self.batch_shape = kernel.batch_shape
        self.num_outputs = width
        # BoTorch chains a ScaleKernel's factor onto the output transform, which so must exist.
        self.input_transform = None
        self.output_transform = nn.Identity()

    def forward(self, X: Tensor) -> Tensor:
        return self.root(X if self.dims is None else X[..., self.dims])


def root_width(kernel: MetaLearnedAdditiveKernel, count: int) -> int:
    """The number of features of `sampling_root`."""
    return len(kernel.support()[0]) + (count if kernel.exact() else 0)


@GenKernelFeatures.register(MetaLearnedAdditiveKernel)
def _features(
    kernel: MetaLearnedAdditiveKernel, *, num_inputs: int, num_outputs: int, **_: Any
) -> RootMap:
    width = num_inputs if kernel.active_dims is None else len(kernel.active_dims)
    root = kernel.sampling_root(num_outputs, width)
    return RootMap(root, root_width(kernel, num_outputs), kernel)
