"""A new task under a certified prior: Bayesian linear regression on the kept features."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from botorch_metakel.confidence.observed import Regressors
from botorch_metakel.modes.base import TaskModel
from botorch_metakel.modes.basis import Basis, TermsOf
from botorch_metakel.numerics.process import FeatureProcess, draw_functions
from botorch_metakel.numerics.regression import weights_by_qr

# The least noise over the amplitude. The regression never squares its design, so it can be tiny.
_LEAST_RIDGE = 1e-20


class CertifiedTask(TaskModel):
    """f(x) = mean(x) + sqrt(amplitude) root(x)'w, with standard normal weights w.

    Args:
        basis: The prior's.
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t`, as for `TaskModel`.
    """

    def __init__(self, basis: Basis, X: Tensor, y: Tensor, variances: Tensor | None) -> None:
        super().__init__(X, y, variances)
        self.terms = TermsOf(basis)
        self.amplitude = basis.amplitude
        self.noise_std = basis.noise_std

    @cached_property
    def process(self) -> FeatureProcess:
        noise = self.noise(self.variances).expand_as(self.y)
        return FeatureProcess(self._prior, self.X, self.y, noise, weights_by_qr)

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
        return Regressors(terms.mean, terms.root)

    def draw(self, sample_shape: torch.Size) -> Callable[[Tensor], Tensor]:
        return draw_functions(self.process.embed, self.X, sample_shape)
