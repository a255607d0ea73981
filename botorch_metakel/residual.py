"""The learned kernel together with a residual that BoTorch's usual fit trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from botorch.sampling.pathwise.features.generators import GenKernelFeatures
from botorch.utils.constraints import LogTransformedInterval
from gpytorch.kernels import AdditiveKernel, Kernel, ScaleKernel
from gpytorch.priors import LogNormalPrior
from torch import Tensor

from botorch_metakel.gp.process import joined
from botorch_metakel.hosting import are_same, unnormalize
from botorch_metakel.kernel import MetaLearnedAdditiveKernel, RootMap, root_width
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.space import Geometry
from botorch_metakel.space.stationary import fourier_features
from botorch_metakel.tuning import TUNED

# The range of a lengthscale, as a share of the box. Shorter ones make BoTorch's fits unstable.
_LENGTHSCALES = (0.025, 1e3)
# The standard deviation of the logarithm of the learned kernel's variance, and of the level's.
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
        std: That of their logarithms.
        normalized: Whether it takes points that are normalised to the space's bounds.
        options: `batch_shape` or `active_dims`.
    """

    has_lengthscale = True

    def __init__(
        self, geometry: Geometry, lengthscales: Tensor, std: float, normalized: bool, **options: Any
    ) -> None:
        space = geometry.space
        mode = lengthscales.clamp(2 * _LENGTHSCALES[0], _LENGTHSCALES[1] / 2)
        super().__init__(
            ard_num_dims=None if space.is_wide else len(space),
            lengthscale_prior=_prior_with_mode(mode, std),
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

    @staticmethod
    def between(left: Tensor, right: Tensor, diag: bool) -> Tensor:
        """The kernel, given `batch x n` and `batch x n'` values of m."""
        return 1 + (left * right if diag else left[..., :, None] * right[..., None, :])

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return self.between(self.mean(x1) / self.size, self.mean(x2) / self.size, diag)


class KernelWithResidual(AdditiveKernel):
    """The learned kernel, the residual and the level, in that order, each in a `ScaleKernel`."""

    kernels: Any

    @property
    def lengthscale(self) -> Tensor:  # type: ignore[override]
        """`batch_shape x 1 x d`, the residual's, as shares of the box."""
        residual = self.kernels[1].base_kernel
        return residual.lengthscale.expand(*self.batch_shape, 1, len(residual.geometry.space))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Free or freeze eta, the variances and the lengthscales. The dictionary stays fixed."""
        for term in self.kernels:
            term.raw_outputscale.requires_grad_(requires_grad)
        for term in self.kernels[:2]:
            term.base_kernel.requires_grad_(requires_grad)
        return self

    def _columns(self, X: Tensor) -> Tensor:
        dims = self.kernels[0].active_dims
        # `MultiTaskGP` gives the sum active_dims of its own, which have picked the columns already.
        is_picked = dims is None or (self.active_dims is not None and X.shape[-1] == len(dims))
        return X if is_picked else X[..., dims]

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """The sum as one dense tensor, from one evaluation of the dictionary."""
        learned, residual, level = (term.base_kernel for term in self.kernels)
        is_square = are_same(x1, x2)
        x1 = self._columns(x1)
        x2 = x1 if is_square else self._columns(x2)
        own, eta = learned.support()
        of_mean = level.mean.support()
        columns, places = torch.cat([own, of_mean]).unique(return_inverse=True)
        left, right = learned.features_of(x1, x2, columns)
        kept, in_mean = places.split([len(own), len(of_mean)])
        weights = left.new_zeros(len(columns))
        weights[in_mean] = level.mean.weights.detach()[of_mean].to(left) / level.size
        parts = [
            learned.weighted_sum(x1, x2, left[..., kept], right[..., kept], eta, diag),
            residual.forward(x1, x2, diag),
            level.between(left @ weights, right @ weights, diag),
        ]
        shape = (..., None) if diag else (..., None, None)
        scaled = [
            term.outputscale[shape] * part for term, part in zip(self.kernels, parts, strict=True)
        ]
        return sum(scaled[1:], start=scaled[0])


@GenKernelFeatures.register(KernelWithResidual)
def _features(kernel: KernelWithResidual, *, num_outputs: int, **_: Any) -> RootMap:
    learned, residual, level = (term.base_kernel for term in kernel.kernels)
    width = len(residual.geometry.space)
    roots = [
        learned.sampling_root(num_outputs, width),
        residual.random_root(num_outputs),
        level.root,
    ]

    def root(X: Tensor) -> Tensor:
        scales = [term.outputscale.sqrt()[..., None, None] for term in kernel.kernels]
        return joined([part(X) * scale for part, scale in zip(roots, scales, strict=True)])

    return RootMap(root, root_width(learned, num_outputs) + num_outputs + 2, learned)


def _scaled(kernel: Kernel, mode: float, std: float, usual: float, like: Tensor) -> ScaleKernel:
    mode = min(max(mode, _VARIANCES[0]), _VARIANCES[1] / 2)
    scaled = ScaleKernel(
        kernel,
        outputscale_prior=_prior_with_mode(mode, std),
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
    # Beside truncated features the residual must resolve an optimum. Beside exact kernels it is
    # only a safeguard, and with as much freedom it would fit the noise.
    stray = TUNED.warm if learned.features.exact_kernels() else TUNED.exact
    residual = ResidualKernel(
        geometry,
        _RBF_LENGTHSCALE * lengthscales.to(like),
        stray.lengthscales,
        normalized,
        **options,
    )
    points = geometry.space.sample(_PROBES).to(like)
    with torch.no_grad():
        values = mean.features(points) @ mean.weights
    size = math.sqrt(float(values.square().mean())) or 1.0
    kernels = [learned, residual, LevelKernel(mean, size, **options)]
    stds = Variances(_VARIANCE_STD, stray.residual, _VARIANCE_STD)
    terms = zip(kernels, variances, stds, Variances(), strict=True)
    return KernelWithResidual(*(_scaled(*term, like) for term in terms))
