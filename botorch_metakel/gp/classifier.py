"""Gaussian process classification with a probit likelihood, by expectation propagation.

The equations are those of Rasmussen and Williams (2006), section 3.6. All sites are updated at
once, so that one pass serves a batch of kernels. Laplace's method would be simpler, but it stays
unsure of a sharp boundary however many trials have failed beyond it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

# The sites move this share of the way in each of this many passes.
_DAMPING = 0.5
_PASSES = 20


class Classifier(NamedTuple):
    """The posteriors of a latent f under h kernels, given n labels.

    Attributes:
        weights: `h x n`. The posterior mean is the prior's plus k' weights.
        whiten: `h x n x n`. The posterior variance is the prior's less |whiten k|^2.
        log_evidence: `h`.
    """

    weights: Tensor
    whiten: Tensor
    log_evidence: Tensor

    def log_chance(self, mean: Tensor, variance: Tensor, cross: Tensor) -> Tensor:
        """The `h x m` log probabilities of the label +1 at m points.

        Args:
            mean: `h x m` prior means of f.
            variance: `h x 1` prior variances.
            cross: `h x n x m` covariances with the labelled points.
        """
        mean = mean + (self.weights[:, None] @ cross)[:, 0]
        variance = variance - (self.whiten @ cross).square().sum(-2)
        return torch.special.log_ndtr(mean / (1 + variance).sqrt())


def classify(mean: Tensor, kernels: Tensor, labels: Tensor) -> Classifier:
    """Condition on labels, each of which is +1 with probability Phi(f).

    Args:
        mean: `h x n` prior means of f.
        kernels: `h x n x n` prior covariances.
        labels: `n` values of +1 or -1.
    """
    identity = torch.eye(len(labels), dtype=kernels.dtype, device=kernels.device)
    # Each site is a Gaussian in f - mean, with a precision and a shift: precision times location.
    precision = torch.zeros_like(mean)
    shift = torch.zeros_like(precision)
    for index in range(_PASSES + 1):
        root = precision.sqrt()
        factor = torch.linalg.cholesky(identity + root[:, None] * kernels * root[..., None])
        whiten = torch.linalg.solve_triangular(factor, torch.diag_embed(root), upper=False)
        explained = whiten @ kernels
        weights = shift - (whiten.mT @ (explained @ shift[..., None]))[..., 0]
        centre = (kernels @ weights[..., None])[..., 0]
        variance = kernels.diagonal(dim1=-2, dim2=-1) - explained.square().sum(-2)

        cavity_variance = 1 / (1 / variance - precision)
        cavity_mean = cavity_variance * (centre / variance - shift)
        std = (1 + cavity_variance).sqrt()
        z = labels * (mean + cavity_mean) / std
        log_normalizer = torch.special.log_ndtr(z)
        if index == _PASSES:
            break
        hazard = (-z.square() / 2 - math.log(2 * math.pi) / 2 - log_normalizer).exp()
        slope = labels * hazard / std
        curvature = hazard * (z + hazard) / std.square()
        gain = 1 / (1 - curvature * cavity_variance)
        precision = precision.lerp(gain * curvature, _DAMPING)
        shift = shift.lerp(gain * (slope + curvature * cavity_mean), _DAMPING)

    widening = 1 + precision * cavity_variance
    squares = cavity_mean * (precision * cavity_mean - 2 * shift) - cavity_variance * shift.square()
    sites = log_normalizer + (widening.log() + squares / widening + shift * centre) / 2
    return Classifier(weights, whiten, (sites - factor.diagonal(dim1=-2, dim2=-1).log()).sum(-1))
