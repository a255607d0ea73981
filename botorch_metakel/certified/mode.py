"""The certified mode: Bayesian linear regression on the kept features, with proved bands."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.certified.certificate import Certificate
from botorch_metakel.confidence import Bands, CertifiedConfidence, Confidence, DualMixtureConfidence
from botorch_metakel.confidence.observed import Regressors
from botorch_metakel.features import Features
from botorch_metakel.gp.process import (
    ConditionedProcess,
    FeatureProcess,
    SumProcess,
    draw_functions,
)
from botorch_metakel.gp.regression import weights_by_qr
from botorch_metakel.modes.base import GPPrior, Mode, TermsOf
from botorch_metakel.modes.task import PATH_ANCHORS, TaskModel, check_kernel_results
from botorch_metakel.space import Space

# The least noise over the amplitude. The regression never squares its design, so it can be tiny.
_LEAST_RIDGE = 1e-20
# The chance that a search's default bands ever miss, for all of its outcomes together.
SEARCH_DELTA = 0.1
_NOTHING_SHOWN = Certificate([], [], 0.0, 0, None)


class CertifiedTask(TaskModel):
    """f(x) = mean(x) + sqrt(amplitude) root(x)'w, with standard normal weights w.

    Base kernels without finite features add a process, which is conditioned in point space.

    Args:
        prior: The kernel and the mean.
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t`, as for `TaskModel`.
    """

    def __init__(self, prior: GPPrior, X: Tensor, y: Tensor, variances: Tensor | None) -> None:
        super().__init__(X, y, variances)
        self.terms = TermsOf(prior)
        self.amplitude = prior.amplitude
        self.noise_std = prior.noise_std
        self.exact = prior.exact
        self.space = prior.space
        if self.exact:
            check_kernel_results(y.shape[-1])

    @cached_property
    def _finite(self) -> FeatureProcess:
        """The features, given the results unless there are exact kernels too."""
        seen = slice(0 if self.exact else None)
        noise = self.noise(self.variances).expand_as(self.y)[..., seen]
        X, y = self.X[..., seen, :], self.y[..., seen]
        return FeatureProcess(self._prior, X, y, noise, weights_by_qr)

    @cached_property
    def process(self) -> FeatureProcess | ConditionedProcess:
        if not self.exact:
            return self._finite
        noise = self.noise(self.variances).expand_as(self.y)
        return ConditionedProcess(SumProcess(self._finite, self.exact), self.X, self.y, noise)

    def _prior(self, X: Tensor) -> tuple[Tensor, Tensor]:
        terms = self.terms(X)
        return terms.mean, terms.root * self.outcome_std

    @property
    def outcome_std(self) -> float:
        return math.sqrt(self.amplitude)

    @property
    def own_noise(self) -> Tensor:
        return self.y.new_full((1,), self.noise_std**2)

    @property
    def least_noise(self) -> Tensor:
        return self.y.new_full((1,), _LEAST_RIDGE * self.amplitude)

    @property
    def ridge(self) -> float | None:
        noise = self.noise(self.variances if self.y.numel() else None)
        if noise.min() != noise.max():
            return None
        return float(noise.max()) / self.amplitude

    def regressors(self, X: Tensor) -> Regressors:
        terms = self.terms(X)
        return Regressors(terms.mean, terms.root, X)

    def draw(self, sample_shape: torch.Size) -> Callable[[Tensor], Tensor]:
        process = self.process
        if isinstance(process, FeatureProcess):
            return draw_functions(process, [], self.X, sample_shape)
        root = self.exact.sampling_root(self.X, self.space.sample(PATH_ANCHORS).to(self.X))
        return process.updated(draw_functions(self._finite, [root], self.X, sample_shape))


@dataclass
class CertifiedBands(Bands):
    """Proved bands, with B and sigma from a certificate.

    Attributes:
        norm_bound: The user's B, if any.
        dim: d_hat, the number of kept features. A kernel that has none counts as one.
    """

    certificate: Certificate
    norm_bound: float | None
    noise_std: float
    eta: Tensor
    mean_weights: Tensor
    dim: int
    maximize: bool

    def for_intervals(
        self, delta: float, norm_bound: float | None, bound: type[Confidence] | None, warped: bool
    ) -> Confidence:
        kind = bound or DualMixtureConfidence
        if not issubclass(kind, CertifiedConfidence):
            raise TypeError(f"bound must be a class of proved bands, and {kind.__name__} is not.")
        if norm_bound is None:
            norm_bound = self.norm_bound
        constants = self.certificate.constants(delta, self.noise_std, norm_bound)
        ridge = constants.noise_std**2 * self.dim / constants.norm_bound**2
        confidence = kind(constants.norm_bound, constants.noise_std, constants.delta, ridge=ridge)
        confidence.origin = constants.account
        confidence.learned_for = (self.eta, self.mean_weights)
        confidence.misfit = self.certificate.misfit
        confidence.doubts = self.certificate.objections(norm_bound)
        confidence.total_delta = delta
        return confidence

    def for_search(self, outcomes: int) -> Confidence:
        return self.for_intervals(SEARCH_DELTA / outcomes, None, None, warped=False)


class Certified(Mode):
    """The tasks lie in the dictionary's span, in raw units.

    Args:
        certificate: What held-out tasks showed.
        norm_bound: The user's B, if any.
    """

    name = "certified"
    is_proved = True

    def __init__(
        self, certificate: Certificate = _NOTHING_SHOWN, norm_bound: float | None = None
    ) -> None:
        super().__init__()
        self.certificate = certificate
        self.norm_bound = norm_bound

    def condition(
        self, prior: GPPrior, X: Tensor, y: Tensor, variances: Tensor | None
    ) -> CertifiedTask:
        return CertifiedTask(prior, X, y, variances)

    def bands(self, prior: GPPrior) -> CertifiedBands:
        return CertifiedBands(
            certificate=self.certificate,
            norm_bound=self.norm_bound,
            noise_std=prior.noise_std,
            eta=prior.eta,
            mean_weights=prior.mean_weights,
            dim=prior.features.dimension(prior.eta),
            maximize=prior.maximize,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"norm_bound": self.norm_bound, "certificate": self.certificate}

    @classmethod
    def from_dict(cls, entry: dict[str, Any], space: Space, features: Features) -> Certified:
        certificate = Certificate(**entry["certificate"])
        if len(certificate.norms) != len(certificate.errors):
            raise ValueError("the sizes of its parts disagree")
        return cls(certificate, entry["norm_bound"])
