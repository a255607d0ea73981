"""The learned kernel together with a residual that BoTorch's usual fit trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from botorch.sampling.pathwise.features import FeatureMap
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from botorch.utils.constraints import LogTransformedInterval
from gpytorch.kernels import AdditiveKernel, Kernel, ScaleKernel
from gpytorch.priors import LogNormalPrior
from torch import Tensor

from botorch_metakel.kernel import MetaLearnedAdditiveKernel, unnormalize
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.space import Geometry
from botorch_metakel.space.stationary import fourier_features

# The range of a lengthscale, as a share of the box. Shorter ones make BoTorch's fits unstable.
_LENGTHSCALES = (0.025, 1e3)
# The standard deviations of the logarithms of the lengthscales, and of the variances.
_LENGTHSCALE_STD = 1.0
_VARIANCE_STD = 2.0
# The range of a variance. Its lower end is as good as switching a term off.
_VARIANCES = (1e-6, 1e6)
# The mean's size is measured at this many points.
_PROBES = 64
# An RBF kernel resembles a Matern-5/2 one whose lengthscales are longer by one over this.
_RBF_LENGTHSCALE = 0.7


class Variances(NamedTuple):
    """Where the priors of the three kernels' variances peak, for standardised outcomes."""

    learned: float = 0.3
    residual: float = 0.5
    level: float = 1.0


def _prior_with_mode(mode: Tensor | float, std: float) -> LogNormalPrior:
    location = torch.as_tensor(mode).log() + std**2
    # GPyTorch would register a broadcast scale as a buffer, and no state can be loaded into a view.
    return LogNormalPrior(location, torch.full_like(location, std))


class ResidualKernel(Kernel):
    """An RBF kernel on a space's own geometry: log scales, a unit box, and labels equal or not.

    Args:
        geometry: The space and its distances.
        lengthscales: `d`, where their prior peaks.
        normalized: Whether it takes points that are normalised to the space's bounds.
        options: `batch_shape` or `active_dims`.
    """

    has_lengthscale = True

    def __init__(
        self, geometry: Geometry, lengthscales: Tensor, normalized: bool, **options: Any
    ) -> None:
        space = geometry.space
        mode = lengthscales.clamp(2 * _LENGTHSCALES[0], _LENGTHSCALES[1] / 2)
        super().__init__(
            ard_num_dims=len(space),
            lengthscale_prior=_prior_with_mode(mode, _LENGTHSCALE_STD),
            lengthscale_constraint=LogTransformedInterval(*_LENGTHSCALES),
            **options,
        )
        # From a long lengthscale, a fit ends by calling finer structure noise.
        start = mode.minimum(_RBF_LENGTHSCALE * geometry.lengthscales.to(mode))
        self.to(start).initialize(lengthscale=start)
        self.box = space.bounds if normalized else None
        self.geometry = geometry

    def _follow(self, device: torch.device) -> None:
        if self.geometry.low.device != device:
            self.geometry = Geometry(self.geometry.space, device, self.geometry.learned_geometry)

    def random_root(self, count: int) -> Callable[[Tensor], Tensor]:
        """A map to `count` random Fourier features, whose products approximate the kernel."""
        lengthscales = self.lengthscale.detach()[..., 0, :]
        self._follow(lengthscales.device)
        features = fourier_features(self.geometry, lengthscales, lengthscales.new_ones(count))
        return lambda X: features(unnormalize(X, self.box))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        self._follow(x1.device)
        left, right = (self.geometry.coordinates(unnormalize(x, self.box)) for x in (x1, x2))
        precisions = self.lengthscale.to(x1).pow(-2)
        if diag:
            pairs = self.geometry.squared_distances(left[..., None, :], right[..., None, :])
            gaps = pairs[..., 0, 0, :]
        else:
            gaps = self.geometry.squared_distances(left, right)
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

    def root(self, X: Tensor) -> Tensor:
        """The `batch x n x 2` features 1 and m(x)."""
        mean = self.mean(X) / self.size
        return torch.stack([torch.ones_like(mean), mean], dim=-1)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        left = self.root(x1)
        right = left if x2 is x1 else self.root(x2)
        return (left * right).sum(-1) if diag else left @ right.mT


class KernelWithResidual(AdditiveKernel):
    """The learned kernel, the residual and the level, in that order, each in a `ScaleKernel`."""


class _SumFeatureMap(FeatureMap):
    """Features for BoTorch's pathwise samplers. Only the residual's are approximate."""

    def __init__(self, kernel: KernelWithResidual, count: int) -> None:
        super().__init__()
        self.terms: Any = kernel.kernels
        learned, residual, level = (term.base_kernel for term in self.terms)
        self.roots = [learned.root, residual.random_root(count), level.root]
        self.batch_shape = kernel.batch_shape
        self.num_outputs = len(learned.support()[0]) + count + 2
        self.input_transform = None
        # BoTorch chains a ScaleKernel's factor onto the output transform, which so must exist.
        self.output_transform = torch.nn.Identity()

    def forward(self, X: Tensor) -> Tensor:
        parts = []
        for term, root in zip(self.terms, self.roots, strict=True):
            columns = X if term.active_dims is None else X[..., term.active_dims]
            parts.append(root(columns) * term.outputscale.sqrt()[..., None, None])
        return torch.cat(parts, dim=-1)


@GenKernelFeatures.register(KernelWithResidual)
def _sum_features(kernel: KernelWithResidual, *, num_outputs: int, **_: Any) -> _SumFeatureMap:
    return _SumFeatureMap(kernel, num_outputs)


def _scaled(kernel: Kernel, mode: float, usual: float, like: Tensor) -> ScaleKernel:
    mode = min(max(mode, _VARIANCES[0]), _VARIANCES[1] / 2)
    scaled = ScaleKernel(
        kernel,
        outputscale_prior=_prior_with_mode(mode, _VARIANCE_STD),
        outputscale_constraint=LogTransformedInterval(*_VARIANCES),
        batch_shape=kernel.batch_shape,
    )
    # Only the new parameter follows the dtype: the dictionary's own numbers stay in float64.
    scaled.raw_outputscale.data = scaled.raw_outputscale.data.to(like)
    # A fit lowers a variance easily, but from a tiny one it ends by calling structure noise.
    return scaled.to(like.device).initialize(outputscale=max(mode, usual))


def with_residual(
    learned: MetaLearnedAdditiveKernel,
    mean: MetaLearnedMean,
    geometry: Geometry,
    lengthscales: Tensor,
    variances: Variances,
    active_dims: Sequence[int] | None,
) -> KernelWithResidual:
    """The sum of three kernels, each with a variance to fit: learned, residual and level.

    Args:
        learned: The learned kernel, whose batch shape and units the others follow.
        mean: The shared mean, in the same units, and without a batch shape or `active_dims`.
        geometry: The space and its distances.
        lengthscales: `d`, those of a Matern kernel that fits past tasks.
        variances: Those that past tasks had.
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
    kernels = [learned, residual, LevelKernel(mean, size, **options)]
    terms = zip(kernels, variances, Variances(), strict=True)
    return KernelWithResidual(*(_scaled(*term, like) for term in terms))
