"""A new task's hyperparameters under an adaptive prior, as their MAP estimate.

A new task is y = offset + scale * z, where

    z(x) = a m(x) + g(x) + r(x) + noise.

Terms:
    mean, m: What past tasks share.
    departure, g: How tasks differ. It has the learned kernel, plus the mean's own uncertainty.
    residual, r: A Matern process for whatever the finite features cannot express.
    hypothesis: A value of a, with a guess at the variances and the lengthscales. A task is *warm*
        if a = 1, *cold* if a = 0 and g is absent, and *reversed* if a = -1. A warm task
        is *loose* if it has more residual and noise than the history, which gives the learned
        variances a heavy tail.

The offset and the log of the scale have flat priors. A reversed task is never searched as such,
because that wastes whole batches whenever it is wrong. It is reported, and searched cold.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.modes.adaptive.adaptation import Adaptation, Hyperprior
from botorch_metakel.numerics.likelihood import (
    Covariance,
    Kernels,
    best_inverse_scale,
    newton_step,
    occam_penalty,
)
from botorch_metakel.space import Geometry

# Fewer results than this hardly move the guesses, so they are not fitted.
_LEAST_FITTED = 6
# The number of Newton steps in a fit.
_STEPS = 4
# A variance that stands for zero, since it must have a logarithm.
_ABSENT = 1e-12


class _Guess(NamedTuple):
    """Where a hypothesis expects the unknowns, which are in the order of `likelihood.py`."""

    lengthscales: Tensor
    residual: float
    departure: float
    noise: float


class _Hypothesis(NamedTuple):
    chance: float
    sign: int  # a
    guess: _Guess
    std: Hyperprior


def _packed(values: _Guess | Hyperprior, like: Tensor) -> Tensor:
    """A vector of the unknowns, with as many lengthscales as `like` has."""
    return torch.cat([values.lengthscales * torch.ones_like(like), like.new_tensor(values[1:])])


def _hypotheses(adaptation: Adaptation, geometry: Geometry) -> list[_Hypothesis]:
    tuning = adaptation.tuning
    trust = float(adaptation.trust)
    exact = tuning.exact_chance
    warm = _Guess(
        lengthscales=adaptation.lengthscales.double(),
        residual=float(adaptation.residual),
        departure=1.0,
        noise=float(adaptation.noise),
    )
    cold = _Guess(tuning.cold_lengthscale * geometry.lengthscales, 1.0, _ABSENT, tuning.cold_noise)
    loose = warm._replace(
        residual=warm.residual + tuning.loose_residual, noise=warm.noise + tuning.cold_noise
    )
    return [
        _Hypothesis(trust * (1 - exact - tuning.loose_chance), 1, warm, tuning.warm),
        _Hypothesis(trust * tuning.loose_chance, 1, loose, tuning.exact),
        _Hypothesis(trust * exact, 1, warm._replace(noise=tuning.exact_noise), tuning.exact),
        _Hypothesis((1 - trust) * (1 - exact), 0, cold, tuning.cold),
        _Hypothesis((1 - trust) * exact, 0, cold._replace(noise=tuning.exact_noise), tuning.cold),
        _Hypothesis(trust * tuning.reversed_chance, -1, warm, tuning.warm),
    ]


@dataclass(frozen=True)
class Hyperparameters:
    """The fitted values of the likeliest hypothesis. Each field has the batch's shape.

    Attributes:
        offset: In the units of Y.
        scale: In the units of Y. The variances below are in units of its square.
        offset_variance: How well the offset is known before conditioning.
        mean: a, which is 1 or 0.
        departure: The factor on g's covariance.
        residual: The variance of r.
        lengthscales: Those of r, in one more dimension of size d.
        noise: The noise variance.
        warm_chance: The probability that the task follows the history.
        reversed_chance: The probability that it runs against it, if it does one or the other.
    """

    offset: Tensor
    scale: Tensor
    offset_variance: Tensor
    mean: Tensor
    departure: Tensor
    residual: Tensor
    lengthscales: Tensor
    noise: Tensor
    warm_chance: Tensor
    reversed_chance: Tensor


class _Fit(NamedTuple):
    """For each of `batch x h` hypotheses."""

    logs: Tensor  # the unknowns, in one more dimension
    scale: Tensor
    evidence: Tensor


def fit_hyperparameters(
    adaptation: Adaptation, geometry: Geometry, X: Tensor, y: Tensor, mean: Tensor, root: Tensor
) -> Hyperparameters:
    """Fit each hypothesis to the results, and keep the likeliest.

    Args:
        adaptation: What the history says to expect.
        geometry: The space's distances.
        X: `batch x t x d` points.
        y: `batch x t` results.
        mean: `batch x t` values of m.
        root: `batch x t x r`, a root of g's covariance.
    """
    hypotheses = _hypotheses(adaptation, geometry)
    flat = adaptation.tuning.offset_variance
    like = geometry.lengthscales
    signs = like.new_tensor([h.sign for h in hypotheses])
    chances = like.new_tensor([h.chance for h in hypotheses])
    centre = torch.stack([_packed(h.guess, like) for h in hypotheses]).log()
    std = torch.stack([_packed(h.std, like) for h in hypotheses])

    shape = (*y.shape[:-1], len(hypotheses))
    fit = _Fit(
        centre.expand(*shape, -1), adaptation.scale.double().expand(shape), y.new_zeros(shape)
    )
    if y.shape[-1] > 1:
        centred = y - y.mean(-1, keepdim=True)
        size = centred.square().mean(-1, keepdim=True).sqrt()
        # Results that are all equal say nothing of the scale, or of any hypothesis.
        varies = size > 1e-13 * y.abs().amax(-1, keepdim=True)
        means = signs[:, None] * (mean - mean.mean(-1, keepdim=True))[..., None, :]
        kernels = _kernels(geometry, X, root, flat)
        found = _fit(kernels, centred / size.where(varies, 1.0), means, centre, std)
        fit = _Fit(
            logs=found.logs.where(varies[..., None], fit.logs),
            scale=(found.scale * size).where(varies, fit.scale),
            evidence=found.evidence.where(varies, fit.evidence),
        )

    posterior = (chances.log() + fit.evidence).log_softmax(-1)
    warm = posterior[..., signs > 0].logsumexp(-1)
    against = posterior[..., signs < 0].logsumexp(-1)
    # Without a history both are impossible, and their odds are undefined.
    reversed_chance = (against - warm).sigmoid().nan_to_num(0.0)
    # A task that is likelier reversed than warm is left with the cold hypotheses alone.
    barred = (signs < 0) | ((signs > 0) & (reversed_chance[..., None] > 0.5))
    best = posterior.masked_fill(barred, -math.inf).argmax(-1, keepdim=True)
    values = fit.logs.take_along_dim(best[..., None], dim=-2)[..., 0, :].exp()
    residual, departure, noise = values[..., len(like) :].unbind(-1)
    scale = fit.scale.gather(-1, best)[..., 0]
    sign = signs[best[..., 0]]

    offset = adaptation.offset.double()
    offset_variance = (adaptation.offset_std / adaptation.scale).double().square()
    if y.shape[-1]:
        offset = y.mean(-1) - scale * sign * mean.mean(-1)
        offset_variance = y.new_tensor(flat)
    return Hyperparameters(
        offset=offset.expand_as(scale),
        scale=scale,
        offset_variance=offset_variance.expand_as(scale),
        mean=sign,
        departure=departure * sign,
        residual=residual,
        lengthscales=values[..., : len(like)],
        noise=noise,
        warm_chance=warm.exp(),
        reversed_chance=reversed_chance,
    )


def _kernels(geometry: Geometry, X: Tensor, root: Tensor, offset_variance: float) -> Kernels:
    unit = geometry.to_unit(X)
    departure = root @ root.mT
    identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device).expand_as(departure)
    ones = torch.ones_like(departure)
    return Kernels(
        gaps=geometry.square_gaps(unit, unit),
        masks=ones[..., None],
        plain=torch.stack([departure, identity], dim=-1),
        fixed=offset_variance * ones,
    )


def _fit(kernels: Kernels, y: Tensor, means: Tensor, centre: Tensor, std: Tensor) -> _Fit:
    """Alternate between the best scale and a Newton step, and integrate by Laplace's method.

    With P = C^-1 and u = 1 / scale, the density of log u is proportional to
    u^(t-1) exp(-(u y - a m)' P (u y - a m) / 2), whose mode solves a quadratic.

    Args:
        kernels: The parts of C.
        y: `batch x t` standardised results.
        means: `batch x h x t` centred values of a m.
        centre: `h x p`, the logarithms of the hypotheses' guesses.
        std: `h x p`, how far they may stray.
    """
    t = y.shape[-1]
    y = y[..., None, :]
    logs = centre
    complexity = y.new_zeros(())
    steps = _STEPS if t >= _LEAST_FITTED else 0
    for index in range(steps + 1):
        covariance = Covariance(kernels, logs)
        weighted = (covariance.inverse @ y[..., None])[..., 0]
        yy = (weighted * y).sum(-1).clamp_min(1e-30)
        ym = (weighted * means).sum(-1)
        u = best_inverse_scale(yy, ym, t - 1)
        z = u[..., None] * y - means
        if index == steps:
            break
        slope = covariance.slope(z)
        logs = newton_step(logs, slope, centre, std, index)
        if index == steps - 1:
            complexity = occam_penalty(logs, slope.information, centre, std)

    scale_volume = (t - 1 + yy * u.square()).log()
    evidence = (t - 1) * u.log() - covariance.loss(z) - complexity - scale_volume / 2
    return _Fit(logs.expand(*u.shape, -1), 1 / u, evidence)
