"""Bands that are proved to hold at every point and step."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import torch
from botorch.models.model import Model
from torch import Tensor

from botorch_metakel import widths
from botorch_metakel.confidence.base import Band, Confidence, Intervals
from botorch_metakel.confidence.observed import Observed
from botorch_metakel.confidence.views import view_of
from botorch_metakel.errors import AssumptionWarning, check_positive, check_probability
from botorch_metakel.gp.kernels import LocalBasis
from botorch_metakel.gp.process import joined
from botorch_metakel.gp.regression import Regression
from botorch_metakel.notes import warn


class _Reading(NamedTuple):
    """A model's observations, as a linear regression."""

    observed: Observed
    regression: Regression
    ridge: float  # for a band that has none of its own
    basis: LocalBasis | None  # gives the last features, if the kernel is not finite


class CertifiedConfidence(Confidence):
    """A band that contains f at every x and t, with probability at least 1 - delta.

    It reads only a model's raw observations, its `MetaLearnedAdditiveKernel` and a mean that is
    fixed in advance. Standardised outcomes and a fitted constant, noise or output scale are
    ignored, since they would void the proof. Subclasses implement `_multipliers`.

    Args:
        norm_bound: B, the most that the norm of f - mean can be under the learned kernel.
        noise_std: sigma. The noise must be conditionally sigma-sub-Gaussian.
        delta: The probability of ever missing f.
        ridge: alpha, fixed before the data. The default is the model's noise variance over its
            output scale if these are fixed, and otherwise sigma^2 d_hat / B^2, where a GPyTorch
            base kernel counts as one feature.

    Attributes:
        origin: How B and sigma were found, if a prior supplied them.
        total_delta: `delta`, plus the chance that those two are wrong.
        learned_for: The kernel weights and mean weights that B refers to, if known.
        misfit: How the prior's own history contradicts the assumptions, if it does.
        doubts: That, and every other reason that the history gives not to trust the band.
    """

    needs_finite_kernel: ClassVar[bool] = False

    def __init__(
        self, norm_bound: float, noise_std: float, delta: float = 0.1, *, ridge: float | None = None
    ) -> None:
        self.norm_bound = check_positive("norm_bound", norm_bound)
        self.noise_std = check_positive("noise_std", noise_std)
        self.delta = check_probability("delta", delta)
        self.ridge = None if ridge is None else check_positive("ridge", ridge)
        self.origin = ""
        self.total_delta = self.delta
        self.learned_for: tuple[Tensor, Tensor] | None = None
        self.misfit: str | None = None
        self.doubts: list[str] = []

    @property
    def guarantee(self) -> str:
        if self.doubts:
            problem = (
                "THE HISTORY CONTRADICTS AN ASSUMPTION"
                if self.misfit
                else "an assumption is in doubt"
            )
            return f"No guarantee, because {problem}: {' Also, '.join(self.doubts)}"
        return (
            f"With probability at least {1 - self.total_delta:.4g}, the band contains f at every x "
            "and every step. It rests on f less the model's fixed mean having norm at most "
            f"{self._norm:.4g} under the learned kernel, and on {self.noise_std:.4g}-sub-Gaussian "
            f"noise. {self.origin}"
        ).strip()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(norm_bound={self.norm_bound:.6g}, "
            f"noise_std={self.noise_std:.6g}, delta={self.delta:.6g})"
        )

    @property
    def _norm(self) -> float:
        return self.norm_bound

    def _default_ridge(self, dim: int) -> float:
        return self.noise_std**2 * dim / self._norm**2

    def _ridge(self, regression: Regression, fallback: float | None) -> Tensor:
        ridge = self.ridge or fallback or self._default_ridge(regression.dim)
        return regression.singular.new_tensor([ridge])

    def _radicands(self, regression: Regression, ridge: Tensor, ridges: Tensor) -> Tensor:
        """The `batch x g` squared multipliers of the mixture bound.

        Args:
            regression: The observations.
            ridge: `1`, the mixture's own.
            ridges: `g`, at which the bound is taken.
        """
        radius = widths.mixture_radius(regression, ridge, self.noise_std, self.delta)
        return widths.radicands(regression, ridges, radius, self._norm)

    @abstractmethod
    def _multipliers(
        self, regression: Regression, ridge: Tensor, kappa2: float
    ) -> tuple[Tensor, Tensor]:
        """g ridges, the given one first, and `batch x g` multipliers whose bands hold together."""

    def band(
        self, regression: Regression, ridge: float | None = None, kappa2: float = 1.0
    ) -> widths.Band:
        """The band as a function of features, for loops that keep a `Regression` of their own."""
        chosen = self._multipliers(regression, self._ridge(regression, ridge), kappa2)
        return widths.tightest_band(regression, *chosen)

    def refuted(self, regression: Regression, ridge: float | None = None) -> bool:
        """Whether no function of norm B explains the data, with noise of size sigma."""
        start = self._ridge(regression, ridge)
        return bool((self._radicands(regression, start, widths.ridge_grid(start)) < 0).any())

    def _read(self, model: Model) -> _Reading:
        observed = view_of(model)
        if observed.kernel is None:
            raise TypeError(
                f"{type(self).__name__} needs a model whose kernel is one "
                "MetaLearnedAdditiveKernel, "
                "perhaps scaled. Put all terms into one dictionary with JoinedFeatures, or use "
                "ScaledConfidence, which takes any model and proves nothing."
            )
        if self.learned_for is not None:
            # B was learned around the prior's own mean, so no other has any place in the band.
            observed.ignore_unknown_mean()
        kernel = observed.kernel
        with torch.no_grad():
            seen, y = observed.data()
        rows = [seen.root.double()]
        basis = None
        if exact := kernel.exact():
            if self.needs_finite_kernel:
                raise TypeError(
                    f"{type(self).__name__} needs a finite dimension, which GPyTorch base kernels "
                    "do not have. Use DualMixtureConfidence or AnalyticMixtureConfidence."
                )
            with torch.no_grad():
                basis = LocalBasis(exact, seen.points.double())
            rows.append(basis.rows)
        regression = Regression(joined(rows).expand(*y.shape, -1), (y - seen.mean).double())
        # The basis grows with the observations, so its size must not set the ridge.
        ridge = observed.ridge or self._default_ridge(seen.root.shape[-1] + len(exact))
        return _Reading(observed, regression, ridge, basis)

    def contradicted(self, model: Model) -> bool:
        reading = self._read(model)
        return self.refuted(reading.regression, reading.ridge)

    def check(self, eta: Tensor, mean_weights: Tensor | None, reason: str | None = None) -> bool:
        """Warn of `reason`, of another kernel or mean than B is for, or else of any doubts.

        Args:
            eta: `p`, the model's kernel weights.
            mean_weights: `d`, those of its mean, if that is a learned one.
            reason: An assumption that is already known to fail.

        Returns:
            Whether there is no objection.
        """
        if self.learned_for is not None and not _same(self.learned_for[0], eta):
            reason = "the model's kernel weights are not those that B was learned for."
        elif self.learned_for is not None and not _same(self.learned_for[1], mean_weights):
            reason = "the model's mean is not prior.mean(), which B was learned for."
        objections = [reason] if reason else self.doubts
        for objection in objections:
            message = f"The band is not guaranteed: {objection}"
            warn(message, AssumptionWarning)
        return not objections

    def bind(self, model: Model) -> Intervals:
        return self._bind(model)[0]

    def band_of(self, model: Model) -> Band:
        return Band.of(*self._bind(model))

    def _bind(self, model: Model) -> tuple[Intervals, Tensor]:
        """The band, and its `batch x 1` multipliers at its own ridge."""
        observed, regression, fallback, basis = self._read(model)
        assert observed.kernel is not None
        reason = observed.fitted and f"the model fits {observed.fitted} to the observations."
        if observed.unknown_mean:
            reason = (
                "nothing shows whether the model's frozen mean was fitted to these observations. "
                "If it was fixed before them, subtract it from train_Y and use a ZeroMean."
            )
        if observed.noise is not None and observed.noise > 1.001 * self.noise_std**2:
            reason = f"train_Yvar reaches {observed.noise:.3g}, above noise_std squared."
        self.check(observed.kernel.eta, observed.mean_weights, reason)
        if self.refuted(regression, fallback):
            warn(
                f"The {observed.count} observations contradict the bound's assumptions: no "
                f"function of norm {self._norm:.3g} under this kernel fits them with noise of "
                f"{self.noise_std:.3g}. The band is no longer guaranteed. Check the dictionary, "
                "norm_bound and noise_std.",
                AssumptionWarning,
            )
        ridge = self._ridge(regression, fallback)
        ridges, nus = self._multipliers(regression, ridge, observed.kernel.corner_variance())
        band = widths.tightest_band(regression, ridges, nus)

        def intervals(X: Tensor) -> tuple[Tensor, Tensor]:
            mean, root, points = observed.regressors(X)
            further = [] if basis is None else [basis(points.double())]
            lower, upper = band(joined([root.double(), *further]))
            return mean + lower.to(X), mean + upper.to(X)

        return intervals, nus[..., :1]

    def interval(self, model: Model, X: Tensor) -> tuple[Tensor, Tensor]:
        return self.bind(model)(X)


def _same(expected: Tensor, actual: Tensor | None) -> bool:
    """Whether a model has the weights that a band was learned for.

    Args:
        expected: `k` weights.
        actual: `batch x k` weights, or None for zeros.
    """
    if actual is None:
        return not expected.any()
    return actual.shape[-1] == len(expected) and torch.allclose(actual, expected.to(actual), atol=0)


class MetaKeLConfidence(CertifiedConfidence):
    """mu_t +- nu_t s_t, with the multiplier of Kassraie et al. in the form valid for any ridge.

        nu_t = B (1 + epsilon) + sigma / sqrt(min(alpha, 1))
               * sqrt(d_hat log(1 + kappa^2 t / alpha) + 2 + 2 log(1 / delta))

    kappa^2 is the largest k(x, x) at the observations and the box's two extreme corners.

    Args:
        epsilon: How much larger the norm may be under the learned kernel than under the true
            one; see `norm_inflation`. The other arguments are `CertifiedConfidence`'s.
    """

    needs_finite_kernel = True

    def __init__(
        self,
        norm_bound: float,
        noise_std: float,
        delta: float = 0.1,
        epsilon: float = 0.0,
        *,
        ridge: float | None = None,
    ) -> None:
        super().__init__(norm_bound, noise_std, delta, ridge=ridge)
        self.epsilon = check_positive("epsilon", epsilon, or_zero=True)

    @property
    def _norm(self) -> float:
        return self.norm_bound * (1 + self.epsilon)

    def _multipliers(
        self, regression: Regression, ridge: Tensor, kappa2: float
    ) -> tuple[Tensor, Tensor]:
        largest = regression.largest.clamp_min(kappa2)[..., None]
        return ridge, widths.metakel_multiplier(
            regression.count, regression.dim, ridge, largest, self._norm, self.noise_std, self.delta
        )


class AnalyticMixtureConfidence(CertifiedConfidence):
    """mu_t +- nu_t s_t with nu_t^2 = B^2 + sigma^2 / alpha (D_alpha + 2 log(1 / delta)).

    The analytic martingale-mixture bound of Flynn et al., where D_alpha = log det(I + K / alpha).
    """

    def _multipliers(
        self, regression: Regression, ridge: Tensor, kappa2: float
    ) -> tuple[Tensor, Tensor]:
        return ridge, self._radicands(regression, ridge, ridge).sqrt()


class DualMixtureConfidence(CertifiedConfidence):
    """The range of f(x) over all functions of norm B that fit the data: the tightest bound here.

        upper(x) = min over alpha of mu(x) + s(x) sqrt((R^2 + alpha B^2 - Q) / alpha)

    The dual martingale-mixture bound of Flynn et al. Where no function fits, it falls back on
    the analytic bound, which is always finite.
    """

    def _multipliers(
        self, regression: Regression, ridge: Tensor, kappa2: float
    ) -> tuple[Tensor, Tensor]:
        ridges = torch.cat([ridge, widths.ridge_grid(ridge)])
        squares = self._radicands(regression, ridge, ridges)
        empty = (squares < 0).any(-1, keepdim=True)
        others = torch.arange(len(ridges), device=ridge.device) > 0
        return ridges, squares.masked_fill(empty & others, 1e200).sqrt()
