"""A new task under an adaptive prior. `hyperparameters.py` states the model."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from botorch_metakel.adaptive.hyperparameters import Observations, TaskPrior, fit_hyperparameters
from botorch_metakel.confidence.observed import Regressors
from botorch_metakel.gp.kernels import KernelSum
from botorch_metakel.gp.process import (
    ConditionedProcess,
    FeatureProcess,
    Process,
    SumProcess,
    draw_functions,
)
from botorch_metakel.gp.regression import weights_by_gram
from botorch_metakel.modes.task import PATH_ANCHORS, Conflict, TaskModel, check_kernel_results
from botorch_metakel.space.stationary import MaternProcess
from botorch_metakel.tuning import TUNED

# Below this trust, a search starts cold.
COLD_BELOW = 0.5
# The Matern term is exact for this many of the newest results. To older ones it is noise, so that
# they can be absorbed in feature space.
MAX_EXACT = 256
# Sample paths draw the Matern term's prior from this many features.
_FOURIER_FEATURES = 512
# The least noise over the task's variance, which keeps repeated points well conditioned.
_LEAST_NOISE = 1e-6
# The hyperparameters are fitted to at most this many results, evenly spaced in time.
_MAX_JUDGED = 128
# Below this probability that the task follows the history, the model says that it was misled.
_MISLED_BELOW = 0.001
# Above this probability that it runs against the history, the model questions the direction.
_REVERSED_ABOVE = 0.7
# Neither alarm is raised while the results' correlation with the shared mean is above this: the
# history may then be too sure of itself, but it does not mislead.
_AGREEING = 0.2
# Replicates are looked for among this many of the newest results.
_NEWEST = 256
# They disagree beyond their declared noise if a chi-squared statistic lies this many of its
# standard deviations above its mean.
_BEYOND_CHANCE = 3.0
# Rounds of the iteration of Paule and Mandel (1982), which converges from below.
_ROUNDS = 30


class AdaptiveTask(TaskModel):
    """The posterior under the hypothesis, offset and scale that fit the results best.

    Args:
        prior: What the history gives.
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t`, as for `TaskModel`.

    Attributes:
        hyperparameters: That hypothesis, offset and scale.
    """

    fitted = "an offset and a scale"
    selection_bias: Tensor

    def __init__(self, prior: TaskPrior, X: Tensor, y: Tensor, variances: Tensor | None) -> None:
        super().__init__(X, y, variances)
        self.prior = prior
        stride = max(1, math.ceil(y.shape[-1] / _MAX_JUDGED))
        points = X[..., ::stride, :].detach()
        results = y[..., ::stride].detach()
        mean, root = self._standard(points)
        self.selection_bias = mean.sum(-1) / max(mean.shape[-1], 1)
        self._agreement = torch.cosine_similarity(
            results - results.mean(-1, keepdim=True),
            mean - self.selection_bias[..., None],
            -1,
            eps=1e-150,
        )
        self._pure_error = pure_error(X.detach(), y.detach(), variances)
        known = self._known_noise()
        if known is not None:
            known = known[..., ::stride].detach()
        departure = root @ root.mT
        if prior.exact:
            check_kernel_results(y.shape[-1])
            departure = departure + prior.exact.covariance(points, points)
        data = Observations(points, results, known, mean, departure)
        self.hyperparameters = fit_hyperparameters(prior, data)
        self.in_other_units = bool(self.hyperparameters.in_other_units.any())
        warm = self.hyperparameters.mean_coefficient > 0
        self.follows_history = bool((warm | (self._agreement > _AGREEING)).all())
        early, late = TUNED.doubts
        doubt = early if y.shape[-1] < TUNED.patience else late
        self.is_doubted = bool((self.hyperparameters.reversed_chance > doubt).any())
        self.conflict = self._conflict()

    def _known_noise(self) -> Tensor | None:
        """`batch x t` variances that were declared, or that replicates show; or None."""
        if self.variances is not None:
            return self.variances.nan_to_num(0.0) + self._pure_error
        return self._pure_error.expand_as(self.y) if self._pure_error.any() else None

    def noise(self, declared: Tensor | None = None) -> Tensor:
        noise = super().noise(declared)
        return noise if self.variances is None else noise + self._pure_error

    def _conflict(self) -> Conflict | None:
        if self.prior.trust < COLD_BELOW:  # nothing was expected of this history
            return None
        doubtful = self._agreement < _AGREEING
        if (doubtful & (self.hyperparameters.reversed_chance > _REVERSED_ABOVE)).any():
            return "reversed"
        if (doubtful & (self.hyperparameters.warm_chance < _MISLED_BELOW)).any():
            return "unrelated"
        return None

    @property
    def outcome_std(self) -> float:
        return float(self.hyperparameters.scale.max())

    @property
    def usual_std(self) -> float:
        units = self.prior.units
        return self.outcome_std if units.is_flat else units.scale

    @property
    def own_noise(self) -> Tensor:
        expected = (self.hyperparameters.scale.square() * self.hyperparameters.noise)[..., None]
        if self.prior.noise_std is not None:
            expected = self.y.new_full((1,), self.prior.noise_std**2)
        return expected.maximum(self._pure_error) if self.variances is None else expected

    @property
    def least_noise(self) -> Tensor:
        return _LEAST_NOISE * self.hyperparameters.scale.square()[..., None]

    def _standard(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The shared mean and the root of g's covariance, in standardised units."""
        terms = self.prior.terms(X)
        root = terms.root * math.sqrt(self.prior.amplitude)
        return terms.mean, torch.cat([root, terms.mean_root], -1)

    def _rescale(self, mean: Tensor) -> Tensor:
        """The shared mean in the units of Y."""
        fitted = self.hyperparameters
        return torch.addcmul(
            fitted.offset[..., None], mean, (fitted.scale * fitted.mean_coefficient)[..., None]
        )

    def regressors(self, X: Tensor) -> Regressors:
        terms = self.prior.terms(X)
        return Regressors(self._rescale(terms.mean), terms.root, X)

    def _finite_prior(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's mean and features in the units of Y, all but the Matern term."""
        mean, root = self._standard(X)
        size, constant = self._sizes
        root = root * size
        return self._rescale(mean), torch.cat([root, constant.expand_as(root[..., :1])], -1)

    @cached_property
    def _sizes(self) -> tuple[Tensor, Tensor]:
        """The factor on g's root and the offset's standard deviation, each `batch x 1 x 1`."""
        fitted = self.hyperparameters
        size = fitted.scale * fitted.departure.sqrt()
        constant = fitted.scale * fitted.offset_variance.sqrt()
        return size[..., None, None], constant[..., None, None]

    @cached_property
    def matern(self) -> MaternProcess:
        fitted = self.hyperparameters
        variance = fitted.scale.square()
        return MaternProcess(
            self.prior.geometry, fitted.lengthscales, variance * fitted.residual, variance
        )

    @property
    def _exact(self) -> KernelSum | None:
        """The part of g's covariance that has no root, in the units of Y."""
        return self.prior.exact and self.prior.exact.times(self._sizes[0][..., 0].square())

    @property
    def _old(self) -> int:
        """How many results are absorbed in feature space."""
        return 0 if self.prior.exact else max(0, self.y.shape[-1] - MAX_EXACT)

    @property
    def _noises(self) -> Tensor:
        return self.noise(self.variances).expand_as(self.y)

    @cached_property
    def _finite(self) -> FeatureProcess:
        """The features given the older results."""
        old = self._old
        blurred = self._noises[..., :old] + self.matern.size
        # The least noise bounds each row, so their Gram matrix is accurate.
        return FeatureProcess(
            self._finite_prior, self.X[..., :old, :], self.y[..., :old], blurred, weights_by_gram
        )

    def _newest(self) -> tuple[Tensor, Tensor, Tensor]:
        """The points, results and noise variances that are not absorbed."""
        old = self._old
        return self.X[..., old:, :], self.y[..., old:], self._noises[..., old:]

    @cached_property
    def process(self) -> Process:
        unconditioned = SumProcess(self._finite, self.matern)
        if exact := self._exact:
            unconditioned = SumProcess(unconditioned, exact)
        if not self.y.shape[-1]:
            return unconditioned
        return ConditionedProcess(unconditioned, *self._newest())

    def draw(self, sample_shape: torch.Size) -> Callable[[Tensor], Tensor]:
        """Posterior functions. Only the priors of terms without finite features are approximate."""
        roots = [self.matern.random_features(_FOURIER_FEATURES)]
        if exact := self._exact:
            anchors = self.prior.geometry.space.sample(PATH_ANCHORS).to(self.X)
            roots.append(exact.sampling_root(self.X, anchors))
        drawn = draw_functions(self._finite, roots, self.X, sample_shape)
        process = self.process
        return process.updated(drawn) if isinstance(process, ConditionedProcess) else drawn


def pure_error(X: Tensor, y: Tensor, variances: Tensor | None) -> Tensor:
    """The variance between results at the same point, beyond any that was declared.

    Args:
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t` declared variances, which may be NaN.

    Returns:
        `batch x 1` variances, which are zero without replicates that disagree.
    """
    X = X[..., -_NEWEST:, :]
    y = y[..., -_NEWEST:]
    same = (X[..., :, None, :] == X[..., None, :, :]).all(-1).to(y)
    dof = (1 - 1 / same.sum(-1)).sum(-1, keepdim=True)
    if not dof.any():
        return y.new_zeros(*y.shape[:-1], 1)

    def departures(weights: Tensor) -> Tensor:
        """Each result less the weighted mean of those at its point."""
        shares = same * weights[..., None, :]
        gaps = y[..., :, None] - y[..., None, :]
        return (shares * gaps).sum(-1) / shares.sum(-1)

    pooled = departures(torch.ones_like(y)).square().sum(-1, keepdim=True) / dof.clamp_min(1)
    if variances is None:
        return pooled

    declared = variances[..., -_NEWEST:].detach().nan_to_num(0.0) + 1e-8 * pooled + 1e-100
    extra = torch.zeros_like(pooled)
    statistics = []
    for _ in range(_ROUNDS):
        weights = 1 / (declared + extra)
        squares = departures(weights).square()
        statistics.append((weights * squares).sum(-1, keepdim=True))
        slope = (weights.square() * squares).sum(-1, keepdim=True)
        extra = extra + (statistics[-1] - dof).clamp_min(0) / slope.clamp_min(1e-300)
    return extra * (statistics[0] > dof + _BEYOND_CHANCE * (2 * dof).sqrt())
