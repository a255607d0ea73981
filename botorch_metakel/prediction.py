"""A stock model's predictions under a kernel with finite features, in feature space."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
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
from torch import Tensor


def unscale(kernel: Kernel) -> tuple[Kernel, Tensor | float]:
    """The kernel inside any `ScaleKernel`s, and the product of their output scales."""
    scale: Tensor | float = 1.0
    while isinstance(kernel, ScaleKernel):
        scale = scale * kernel.outputscale
        kernel = kernel.base_kernel
    return kernel, scale


class Gram(DenseLinearOperator):
    """A dense covariance that remembers its left root, for `FeatureSpaceStrategy`.

    GPyTorch's own low-rank operators give wrong gradients or jitter inside products.
    """

    left: Tensor | None = None


def _left_root(covariance: LinearOperator) -> Tensor | None:
    if isinstance(covariance, ConstantMulLinearOperator):
        root = _left_root(covariance.base_linear_op)
        return None if root is None else root * covariance.expanded_constant.sqrt()
    return covariance.left if isinstance(covariance, Gram) else None


class FeatureSpaceStrategy(DefaultPredictionStrategy):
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
    ) -> FeatureSpaceStrategy:
        likelihood = self.likelihood.get_fantasy_likelihood(**kwargs)
        return FeatureSpaceStrategy(full_inputs, full_output, full_targets, likelihood)
