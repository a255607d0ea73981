"""The learned kernel, as a GPyTorch kernel."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from botorch.sampling.pathwise.features import FeatureMap
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from gpytorch import settings
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, ScaleKernel
from gpytorch.models.exact_prediction_strategies import DefaultPredictionStrategy
from linear_operator.operators import (
    ConstantMulLinearOperator,
    DenseLinearOperator,
    DiagLinearOperator,
    LinearOperator,
)
from torch import Tensor, nn

from botorch_metakel.errors import as_float, check_bounds
from botorch_metakel.features import Features
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.space.checks import check_columns

if TYPE_CHECKING:
    from botorch_metakel.confidence.base import Bands

UNDER_NORMALIZE = (
    "Use Normalize(d, bounds=prior.bounds) with normalized=True in prior.covar_module or "
    "prior.kernel, and in prior.mean; or drop both, and give points in natural units."
)
# A normalised point this far from the centre of the unit cube was probably never normalised.
_FAR_OUTSIDE = 3.0


def unnormalize(X: Tensor, box: Tensor | None) -> Tensor:
    """Map points from the unit cube to a box, if there is one.

    Args:
        X: `batch x d` points.
        box: `2 x d` bounds.
    """
    return X if box is None else torch.lerp(box[0].to(X), box[1].to(X), X)


def frozen(values: Tensor | Sequence[float], batch_shape: torch.Size | None) -> nn.Parameter:
    """A `batch_shape x k` parameter that is never fitted.

    GPyTorch finds a module's dtype, device and batches only in parameters, not in buffers.
    """
    tensor = torch.atleast_1d(as_float(values))
    shape = torch.broadcast_shapes(batch_shape or (), tensor.shape[:-1])
    return nn.Parameter(tensor.expand(*shape, -1).clone(), requires_grad=False)


class MetaLearnedAdditiveKernel(Kernel):
    """k(x, x') = sum_j eta_j phi_j(x)' phi_j(x'), with frozen weights.

    Only groups with positive weight are evaluated. The kernel has nothing to fit; wrap it in a
    `ScaleKernel` to fit its amplitude.

    Args:
        features: The base kernels. The kernel keeps its own copy.
        eta: `p` or `batch_shape x p` non-negative weights, not all zero.
        normalized_to: `2 x d` bounds. If given, the kernel takes points in the unit cube, as
            `Normalize(d, bounds=normalized_to)` gives them.
        batch_shape: As for any kernel.
        active_dims: As for any kernel.
        ard_num_dims: Only checked against the points. Kernel factories are passed it.

    Example:
        >>> from botorch_metakel import LegendreFeatures
        >>> kernel = MetaLearnedAdditiveKernel(LegendreFeatures([[-1], [1]], 3), [0.5, 0, 0.5])
        >>> round(kernel(torch.ones(1, 1)).to_dense().item(), 4)
        1.0
    """

    normalized_to: Tensor | None
    # The `column_digests` of the space, if a prior made the module.
    columns: Tensor | None
    # The bands of the prior that made the kernel. A stock model has no other trace of that prior,
    # and `MetaUCB` takes its defaults from them.
    bands: Bands | None = None

    def __init__(
        self,
        features: Features,
        eta: Tensor | Sequence[float],
        *,
        normalized_to: Tensor | None = None,
        batch_shape: torch.Size | None = None,
        active_dims: Sequence[int] | None = None,
        ard_num_dims: int | None = None,
    ) -> None:
        if not isinstance(features, Features):
            raise TypeError(
                f"features is a {type(features).__name__}. Wrap a function in CallableFeatures."
            )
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
        self.features = deepcopy(features).requires_grad_(False).to(weights.device)
        box = None if normalized_to is None else check_bounds(normalized_to).to(weights.device)
        self.register_buffer("normalized_to", box)
        self.register_buffer("columns", None)
        self.register_load_state_dict_pre_hook(check_columns)
        self.register_load_state_dict_pre_hook(resize_to_saved)

    def root(self, X: Tensor) -> Tensor:
        """The surviving features times sqrt(eta), `batch x n x d_hat`, so that K = root root'."""
        return self.natural_root(unnormalize(X, self.normalized_to))

    def natural_root(self, X: Tensor) -> Tensor:
        """`root` at points in natural units, whatever units the kernel takes."""
        columns, scales = self.support()
        return self.features.evaluate(X, columns) * scales.to(X)[..., None, :]

    def support(self) -> tuple[Tensor, Tensor]:
        """The d_hat surviving features' positions, and their sqrt(eta), `batch_shape x d_hat`."""
        weights = self.features.spread(self.eta.detach())
        columns = weights.reshape(-1, weights.shape[-1]).any(0).nonzero()[:, 0]
        return columns, weights[..., columns].sqrt()

    def corner_variance(self) -> float:
        """The larger k(x, x) at the box's lowest and highest corner, or 0 without a box."""
        box = self.features.bounds
        return 0.0 if box is None else float(self.natural_root(box).square().sum(-1).max())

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
        left = self.root(x1)
        self.check_units(x1, UNDER_NORMALIZE)
        if left.isnan().any() and x1.isfinite().all():
            raise ValueError(
                "The kernel has no value at some point. A parameter on a log scale must be above "
                f"zero. If the model normalises its inputs, check its bounds. {UNDER_NORMALIZE}"
            )
        right = left if x2 is x1 else self.root(x2)
        if diag:
            return (left * right).sum(-1)
        gram = _Gram(left @ right.mT)
        gram.left = left
        return gram

    def check_units(self, X: Tensor, remedy: str) -> None:
        """Refuse points that seem normalised where natural ones are wanted, or the reverse."""
        box = self.features.bounds
        if box is None or not X.numel():
            return
        if self.normalized_to is not None:
            problem = "Some points lie far outside the unit cube, in which this kernel takes them."
            is_wrong = ((X - 0.5).abs() > _FAR_OUTSIDE).any()
        else:
            problem = "All points lie in the unit cube, but this kernel's box is {box}."
            is_wrong = ((box[0] > 1) | (box[1] < 0)).any() and ((X >= 0) & (X <= 1)).all()
        if is_wrong:
            raise ValueError(f"{problem.format(box=box.tolist())} {remedy}")

    def prediction_strategy(self, *args: Any, **kwargs: Any) -> DefaultPredictionStrategy:
        return _FeatureSpaceStrategy(*args, **kwargs)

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


def unscale(kernel: Kernel) -> tuple[Kernel, Tensor | float]:
    """The kernel inside any `ScaleKernel`s, and the product of their output scales."""
    scale: Tensor | float = 1.0
    while isinstance(kernel, ScaleKernel):
        scale = scale * kernel.outputscale
        kernel = kernel.base_kernel
    return kernel, scale


class _Gram(DenseLinearOperator):
    """A dense covariance that remembers its left root, for `_FeatureSpaceStrategy`.

    GPyTorch's own low-rank operators give wrong gradients or jitter inside products.
    """

    left: Tensor | None = None


def _left_root(covariance: LinearOperator) -> Tensor | None:
    if isinstance(covariance, ConstantMulLinearOperator):
        root = _left_root(covariance.base_linear_op)
        return None if root is None else root * covariance.expanded_constant.sqrt()
    return covariance.left if isinstance(covariance, _Gram) else None


class _FeatureSpaceStrategy(DefaultPredictionStrategy):
    """Exact predictions through the d_hat features, linear in t and accurate in float32.

    GPyTorch's own linear strategy returns a non-square root, which breaks qLogNEI.
    """

    def __init__(self, train_inputs: Any, train_prior_dist: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(train_inputs, train_prior_dist, *args, **kwargs)
        self.covariance = train_prior_dist.lazy_covariance_matrix
        self.kernel, self.scale = unscale(self.covariance.kernel)
        self.eta = self.kernel.eta.detach().clone()

    @cached_property
    def weights(self) -> tuple[Tensor, Tensor]:
        """The weights' posterior mean, and the upper root of their precision."""
        mean = self.train_prior_dist.mean
        unit = MultivariateNormal(mean, DiagLinearOperator(torch.zeros_like(mean)))
        noise = self.likelihood(unit, self.train_inputs).lazy_covariance_matrix
        noise_std = noise.diagonal(dim1=-2, dim2=-1).sqrt()[..., None]
        scale = torch.as_tensor(self.scale).to(mean).sqrt()[..., None, None]
        root = self.kernel.root(self.covariance.x1) * scale / noise_std
        d = root.shape[-1]
        identity = torch.eye(d, dtype=root.dtype, device=root.device).expand(*root.shape[:-2], d, d)
        Q, R = torch.linalg.qr(torch.cat([identity, root], dim=-2))
        rotated = Q[..., d:, :].mT @ ((self.train_labels - mean)[..., None] / noise_std)
        weights = torch.linalg.solve_triangular(R, rotated, upper=True)
        return (weights.detach(), R.detach()) if settings.detach_test_caches.on() else (weights, R)

    def exact_prediction(
        self, test_mean: Tensor, test_test_covar: Any, test_train_covar: Any
    ) -> tuple[Tensor, LinearOperator]:
        root = _left_root(test_test_covar)
        if root is None:  # GPyTorch has rebuilt the operator
            return super().exact_prediction(test_mean, test_test_covar, test_train_covar)
        if not torch.equal(self.eta, self.kernel.eta.to(self.eta)):
            raise RuntimeError(
                "eta was edited after the model cached its predictions. Build a new model, or "
                "call model.train() and model.eval()."
            )
        weights, R = self.weights
        half = torch.linalg.solve_triangular(R, root, upper=True, left=False)
        mean = test_mean + (root @ weights)[..., 0]
        return mean, DenseLinearOperator((half @ half.mT).expand(*mean.shape, -1))

    def get_fantasy_strategy(
        self,
        inputs: Any,
        targets: Any,
        full_inputs: Any,
        full_targets: Tensor,
        full_output: MultivariateNormal,
        **kwargs: Any,
    ) -> _FeatureSpaceStrategy:
        likelihood = self.likelihood.get_fantasy_likelihood(**kwargs)
        return _FeatureSpaceStrategy(full_inputs, full_output, full_targets, likelihood)


class _ExactFeatureMap(FeatureMap):
    """The kernel's own d_hat features, for BoTorch's pathwise samplers."""

    def __init__(self, kernel: MetaLearnedAdditiveKernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.batch_shape = kernel.batch_shape
        self.num_outputs = len(kernel.support()[0])
        # BoTorch chains a ScaleKernel's factor onto the output transform, which so must exist.
        self.input_transform = None
        self.output_transform = nn.Identity()

    def forward(self, X: Tensor) -> Tensor:
        dims = self.kernel.active_dims
        return self.kernel.root(X if dims is None else X[..., dims])


@GenKernelFeatures.register(MetaLearnedAdditiveKernel)
def _exact_features(kernel: MetaLearnedAdditiveKernel, **_: Any) -> _ExactFeatureMap:
    return _ExactFeatureMap(kernel)
