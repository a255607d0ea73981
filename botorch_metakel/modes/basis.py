"""The part of a prior that every mode has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.space import Space


@dataclass(frozen=True)
class Basis:
    """A dictionary with the weights of its kernel and mean. `MetaPrior` describes the fields."""

    space: Space
    features: Features
    eta: Tensor
    mean_weights: Tensor
    amplitude: float
    noise_std: float
    maximize: bool = True


class Terms(NamedTuple):
    """A basis at `batch x n` points."""

    mean: Tensor  # `batch x n`, the shared mean
    root: Tensor  # `batch x n x d_hat`, such that the learned kernel is root root'
    mean_root: Tensor  # `batch x n x r`, a root of the covariance of the shared mean's error


class TermsOf:
    """Maps points to their `Terms` in float64, and evaluates only the features that matter.

    Args:
        basis: The dictionary and its weights.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
    """

    def __init__(self, basis: Basis, uncertainty: Tensor | None = None) -> None:
        self.features = basis.features
        weights = basis.features.spread(basis.eta.detach())
        if uncertainty is None:
            uncertainty = weights.new_zeros(len(weights), 0)
        needed = (weights > 0) | (basis.mean_weights != 0) | uncertainty.any(-1)
        self.columns = needed.nonzero()[:, 0]
        weights = weights[self.columns]
        self.kept = weights.nonzero()[:, 0]
        self.scales = weights[self.kept].sqrt().double()
        self.mean_weights = basis.mean_weights[self.columns].double()
        self.uncertainty = uncertainty[self.columns].double()

    def __call__(self, X: Tensor) -> Terms:
        values = self.features.evaluate(X, self.columns)
        kept = values
        if len(self.kept) < len(self.columns):
            kept = values.gather(-1, self.kept.expand(*X.shape[:-1], -1))
        return Terms(values @ self.mean_weights, kept * self.scales, values @ self.uncertainty)
