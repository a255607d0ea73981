"""A prior and a new task's observations, assembled into a process."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import cast

import torch
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from botorch_metakel.adaptation import MAX_JUDGED, Adaptation, Belief
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.process import ConditionedProcess, FeatureProcess, Process, SumProcess
from botorch_metakel.space import Space
from botorch_metakel.stationary import Geometry, MaternProcess

# The Matern term is exact for this many of the newest results. To older ones it is noise, so that
# they can be absorbed in feature space.
MAX_EXACT = 256
_FOURIER_FEATURES = 512
_PROBE, _LAST_PROBE, _MISLED = 0.22, 30, 0.05


class TaskPosterior:
    """The algebra behind `MetaGP`, in float64 and natural units.

    Args:
        space: The parameters.
        kernel: The learned kernel.
        mean_weights: The shared mean's weights.
        adaptation: The adaptive parts, if any.
        constants: The kernel's amplitude, the noise variance or zero if it is unknown, and
            then an adaptive prior's `Calibration.inflations`.
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t` declared noise variances, if any.
    """

    def __init__(
        self,
        space: Space,
        kernel: MetaLearnedAdditiveKernel,
        mean_weights: Tensor,
        adaptation: Adaptation | None,
        constants: Tensor,
        X: Tensor,
        y: Tensor,
        variances: Tensor | None,
    ) -> None:
        self.X, self.y, self.variances, self.adaptation = X, y, variances, adaptation
        self.features, self.geometry = kernel.features, Geometry(space, X.device)
        self.amplitude, self.known_noise, *inflations = constants.tolist()
        kept, scales = kernel.support()
        needed = mean_weights != 0
        if adaptation is not None:
            needed = needed | adaptation.uncertainty.any(-1)
        needed = needed.index_fill(0, kept, True)
        self.columns = needed.nonzero()[:, 0]
        self.kept = None if len(kept) == len(self.columns) else (needed.cumsum(0) - 1)[kept]
        self.scales, self.mean_weights = scales.double(), mean_weights.double()[self.columns]
        self.belief: Belief | None = None
        self.lean = y.new_zeros(y.shape[:-1])  # the shared mean's average at the observations
        if adaptation is not None:
            self.uncertainty = adaptation.uncertainty.double()[self.columns]
            stride = max(1, math.ceil(y.shape[-1] / MAX_JUDGED))
            points = X[..., ::stride, :].detach()
            mean, root = self._standard(points)
            grams = adaptation.grams(self.geometry, points, points)
            self.lean = mean.sum(-1) / max(mean.shape[-1], 1)
            self._judged = y[..., ::stride].detach(), mean, root @ root.mT, grams
            self._inflation = inflations[min(y.shape[-1], len(inflations) - 1)]
            self.belief = adaptation.believe(*self._judged)

    @property
    def std(self) -> Tensor:
        """The scale, widened as the calibration says."""
        assert self.belief is not None
        return self.belief.scale * self._inflation

    def rival(self) -> TaskPosterior | None:
        """The posterior if the history points the wrong way, when that is worth a trial.

        A search that trusts such a history stays among bad points, whose results say little. One
        trial at the other extreme settles it. It costs less the later it comes, since less regret
        is left to lose, so the doubt that justifies it falls with t. Doubt that outlasts many
        results means that the mean is too small to matter.
        """
        if self.belief is None or self.adaptation is None or self.adaptation.trust < 0.5:
            return None
        t = self.y.shape[-1]
        doubtful = (self.belief.doubt * (t - 2) > _PROBE) & (self.belief.mean >= 0)
        if t > _LAST_PROBE or not doubtful.any():
            return None
        other = copy(self)
        other.belief = self.adaptation.believe(*self._judged, reverse=True)
        for cached in ("matern", "process", "_sizes", "_split"):
            vars(other).pop(cached, None)
        return other

    @property
    def misled(self) -> bool:
        if self.belief is None or self.adaptation is None:
            return False
        return bool((self.belief.trust < _MISLED).any() and self.adaptation.trust > 0.5)

    @property
    def spread(self) -> float:
        """The prior standard deviation of f, roughly."""
        return math.sqrt(self.amplitude) if self.belief is None else float(self.belief.scale.max())

    @property
    def declared_noise(self) -> Tensor:
        """`batch x 1`: what stands in for `train_Yvar` at new points."""
        if self.variances is not None and self.variances.shape[-1]:
            return self.variances.mean(-1, keepdim=True)
        if self.known_noise or self.belief is None:
            return self.y.new_full((1,), self.known_noise)
        return (self.std.square() * self.belief.noise)[..., None]

    def noise(self, declared: Tensor | None = None) -> Tensor:
        """The noise variance in use, which is never quite zero."""
        declared = self.declared_noise if declared is None else declared
        if self.belief is None:
            return declared.clamp_min(1e-20 * self.amplitude)
        return declared.maximum(1e-6 * self.std.square()[..., None])

    @property
    def ridge(self) -> float | None:
        """The noise over the amplitude, if that is one number fixed in advance."""
        noise = self.noise(self.variances if self.y.numel() else None)
        fixed = self.belief is None and noise.min() == noise.max()
        return float(noise.max()) / self.amplitude if fixed else None

    def _evaluate(self, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values = self.features.evaluate(X, self.columns)
        kept = (
            values if self.kept is None else values.gather(-1, self.kept.expand(*X.shape[:-1], -1))
        )
        return values @ self.mean_weights, kept * self.scales, values

    def _standard(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The shared mean and the root of g's covariance, in standardised units."""
        mean, root, values = self._evaluate(X)
        return mean, torch.cat([root * math.sqrt(self.amplitude), values @ self.uncertainty], -1)

    def regressors(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The prior mean in the units of Y, and the root of the normalised kernel."""
        mean, root, _ = self._evaluate(X)
        return mean if self.belief is None else self._rescale(mean, self.belief), root

    @staticmethod
    def _rescale(mean: Tensor, belief: Belief) -> Tensor:
        return torch.addcmul(
            belief.offset[..., None], mean, (belief.scale * belief.mean)[..., None]
        )

    def finite_prior(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's mean and features in the units of Y, all but the Matern term."""
        if self.belief is None:
            mean, root, _ = self._evaluate(X)
            return mean, root * math.sqrt(self.amplitude)
        (mean, root), (size, constant) = self._standard(X), self._sizes
        root = root * size
        features = torch.cat([root, constant.expand_as(root[..., :1])], -1)
        return self._rescale(mean, self.belief), features

    @cached_property
    def _sizes(self) -> tuple[Tensor, Tensor]:
        """The factor on g's root and the offset's standard deviation, each `batch x 1 x 1`."""
        assert self.belief is not None
        size = self.std * self.belief.mean.abs()
        constant = self.std * self.belief.offset_variance.sqrt()
        return size[..., None, None], constant[..., None, None]

    @cached_property
    def matern(self) -> MaternProcess | None:
        if self.belief is None or self.adaptation is None:
            return None
        lengthscales, variance = self.adaptation.all_lengthscales(self.geometry), self.std.square()
        return MaternProcess(
            self.geometry, lengthscales, variance[..., None] * self.belief.materns, variance
        )

    @cached_property
    def _split(self) -> tuple[FeatureProcess, tuple[Tensor, Tensor, Tensor] | None]:
        """The features given the older results, and the points, values and noise of the rest."""
        X, y, noise = self.X, self.y, self.noise(self.variances).expand_as(self.y)
        if self.matern is None or not y.shape[-1]:
            return FeatureProcess(self.finite_prior, X, y, noise), None
        old = max(0, y.shape[-1] - MAX_EXACT)
        blurred = noise[..., :old] + self.matern.variances.sum(-1)
        finite = FeatureProcess(self.finite_prior, X[..., :old, :], y[..., :old], blurred)
        return finite, (X[..., old:, :], y[..., old:], noise[..., old:])

    @cached_property
    def process(self) -> Process:
        finite, newest = self._split
        process = finite if self.matern is None else SumProcess(finite, self.matern)
        return process if newest is None else ConditionedProcess(process, *newest)

    def draw(self, sample_shape: torch.Size) -> Callable[[Tensor], Tensor]:
        """Posterior functions, by Matheron's rule. Only the Matern term's prior is approximate."""
        finite, newest = self._split
        fourier = self.matern and self.matern.random_features(_FOURIER_FEATURES)

        def embed(X: Tensor) -> tuple[Tensor, Tensor]:
            mean, root = finite.embed(X)
            return mean, torch.cat([root, fourier(X)], -1) if fourier else root

        shape = (*sample_shape, *self.y.shape[:-1], embed(self.X[..., :0, :])[1].shape[-1], 1)
        weights = torch.randn(shape, dtype=self.y.dtype, device=self.y.device)

        def function(X: Tensor) -> Tensor:
            mean, root = embed(X)
            return mean + (root @ weights)[..., 0]

        if newest is None:
            return function
        (points, y, noise), process = newest, cast(ConditionedProcess, self.process)
        missed = y - function(points)
        residual = process.whiten.mT @ (missed - noise.sqrt() * torch.randn_like(missed))[..., None]
        return lambda X: function(X) + (process.embed(X)[1][1] @ residual)[..., 0]


class ProcessPosterior(GPyTorchPosterior):
    """A process at `batch x n x d` points. The `n x n` covariance is formed only on demand."""

    _is_mt = False

    def __init__(
        self, process: Process, X: Tensor, noise: Tensor | float, dtype: torch.dtype
    ) -> None:
        self._process, self._noise, self._dtype = process, noise, dtype
        self._mean, self._state = process.embed(X)

    @property
    def device(self) -> torch.device:
        return self._mean.device

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def mean(self) -> Tensor:
        return self._mean[..., None].to(self._dtype)

    @property
    def variance(self) -> Tensor:
        variance = self._process.variance(self._state) + self._noise
        return variance.expand_as(self._mean)[..., None].to(self._dtype)

    @cached_property
    def distribution(self) -> MultivariateNormal:  # type: ignore[override]
        covariance = self._process.covariance(self._state, self._state)
        # The covariance has low rank, and samplers need its Cholesky factor.
        variance = covariance.diagonal(dim1=-2, dim2=-1).detach()
        share = max(10 * torch.finfo(self._dtype).eps, 1e-12)
        nugget = share * (variance + variance.mean(-1, keepdim=True))
        covariance = (covariance + torch.diag_embed(nugget + self._noise)).expand(
            *self._mean.shape, -1
        )
        return MultivariateNormal(
            self._mean.to(self._dtype), DenseLinearOperator(covariance.to(self._dtype))
        )
