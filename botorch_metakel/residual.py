"""The learned kernel together with a residual that BoTorch's usual fit trains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from botorch.utils.constraints import LogTransformedInterval
from gpytorch.kernels import AdditiveKernel, Kernel, ScaleKernel
from gpytorch.priors import LogNormalPrior
from torch import Tensor

from botorch_metakel.kernel import MetaLearnedAdditiveKernel, unnormalize
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.space import Geometry

# The range of a lengthscale, as a share of the box. Shorter ones make BoTorch's fits unstable.
_LENGTHSCALES = (0.025, 1e3)
# The standard deviations of the logarithms of the lengthscales, and of the variances.
_LENGTHSCALE_STD = 1.0
_VARIANCE_STD = 2.0
# The range of a variance. Its lower end is as good as switching a term off.
_VARIANCES = (1e-6, 1e6)
# Where the variances of the learned kernel, the residual and the level start, for standardised Y.
_LEARNED_VARIANCE = 0.3
_RESIDUAL_VARIANCE = 0.5
_LEVEL_VARIANCE = 1.0
# The mean's size is measured at this many points.
_PROBES = 64
# An RBF kernel resembles a Matern-5/2 one whose lengthscales are longer by one over this.
_RBF_LENGTHSCALE = 0.7


def _prior_with_mode(mode: Tensor | float, std: float) -> LogNormalPrior:
    return LogNormalPrior(torch.as_tensor(mode).log() + std**2, std)


class ResidualKernel(Kernel):
    """An RBF kernel on a space's own geometry: log scales, a unit box, and labels equal or not.

    Args:
        geometry: The space and its distances.
        lengthscales: `d`, where a fit starts and its prior peaks.
        normalized: Whether it takes points that are normalised to the space's bounds.
        options: `batch_shape` or `active_dims`.
    """

    has_lengthscale = True

    def __init__(
        self, geometry: Geometry, lengthscales: Tensor, normalized: bool, **options: Any
    ) -> None:
        space = geometry.space
        start = lengthscales.clamp(2 * _LENGTHSCALES[0], _LENGTHSCALES[1] / 2)
        super().__init__(
            ard_num_dims=len(space),
            lengthscale_prior=_prior_with_mode(start, _LENGTHSCALE_STD),
            lengthscale_constraint=LogTransformedInterval(*_LENGTHSCALES),
            **options,
        )
        self.to(start).initialize(lengthscale=start)
        self.box = space.bounds if normalized else None
        self.geometry = geometry

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if self.geometry.low.device != x1.device:
            self.geometry = Geometry(self.geometry.space, x1.device, self.geometry.terrain)
        left, right = (self.geometry.to_unit(unnormalize(x, self.box)) for x in (x1, x2))
        precisions = self.lengthscale.to(x1).pow(-2)
        if diag:
            gaps = self.geometry.square_gaps(left[..., None, :], right[..., None, :])[..., 0, 0, :]
        else:
            gaps = self.geometry.square_gaps(left, right)
            precisions = precisions[..., None, :]
        return (-(gaps * precisions).sum(-1) / 2).exp()


class LevelKernel(Kernel):
    """k(x, x') = 1 + m(x) m(x'), which lets a model shift and rescale a fixed mean m.

    A stock model standardises its results, and a search's are mostly good, so their offset and
    scale are not those of the history.
    """

    def __init__(self, mean: MetaLearnedMean, size: float, **options: Any) -> None:
        super().__init__(**options)
        self.mean = mean
        self.size = size

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        left = self.mean(x1) / self.size
        right = left if x2 is x1 else self.mean(x2) / self.size
        if diag:
            return 1 + left * right
        return 1 + left[..., :, None] * right[..., None, :]


def _scaled(kernel: Kernel, start: float, like: Tensor) -> ScaleKernel:
    scaled = ScaleKernel(
        kernel,
        outputscale_prior=_prior_with_mode(start, _VARIANCE_STD),
        outputscale_constraint=LogTransformedInterval(*_VARIANCES),
        batch_shape=kernel.batch_shape,
    )
    # Only the new parameter follows the dtype: the dictionary's own numbers stay in float64.
    scaled.raw_outputscale.data = scaled.raw_outputscale.data.to(like)
    return scaled.to(like.device).initialize(outputscale=start)


def with_residual(
    learned: MetaLearnedAdditiveKernel,
    mean: MetaLearnedMean,
    geometry: Geometry,
    lengthscales: Tensor,
    active_dims: Sequence[int] | None,
) -> AdditiveKernel:
    """The sum of three kernels, each with a variance to fit: learned, residual and level.

    Args:
        learned: The learned kernel, whose batch shape and units the others follow.
        mean: The shared mean, in the same units, and without a batch shape or `active_dims`.
        geometry: The space and its distances.
        lengthscales: `d`, those of a Matern kernel that fits past tasks.
        active_dims: The columns that hold the parameters, if not all.
    """
    options = {"batch_shape": learned.batch_shape, "active_dims": active_dims}
    normalized = learned.normalized_to is not None
    like = learned.eta
    residual = ResidualKernel(
        geometry, _RBF_LENGTHSCALE * lengthscales.to(like), normalized, **options
    )
    points = geometry.space.sample(_PROBES).to(like)
    with torch.no_grad():
        values = mean.features(points) @ mean.weights
    size = math.sqrt(float(values.square().mean())) or 1.0
    return AdditiveKernel(
        _scaled(learned, _LEARNED_VARIANCE, like),
        _scaled(residual, _RESIDUAL_VARIANCE, like),
        _scaled(LevelKernel(mean, size, **options), _LEVEL_VARIANCE, like),
    )
