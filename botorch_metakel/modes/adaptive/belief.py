"""How an adaptive prior reads a new task's results.

A new task is y = offset + scale * z, where

    z(x) = a m(x) + g(x) + r(x) + noise.

Terms:
    mean, m: What past tasks share.
    departure, g: How tasks differ. It has the learned kernel, plus the mean's own uncertainty.
    residual, r: A Matern process for whatever the finite features cannot express.
    hypothesis: A value of a, with a guess at the variances and the lengthscales. A task is *warm*
        if a = 1, *cold* if a = 0 and g is absent, and *reversed* if a = -1.
    belief: The best hypothesis, after its guesses have been fitted to the results.

The offset and the log of the scale have flat priors. A reversed task is never searched as such,
because that wastes whole batches whenever it is wrong. It is reported, and searched cold.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.likelihood import Covariance, Kernels, newton_step
from botorch_metakel.space import Geometry

# The variance of the offset, in units of the scale: as good as flat, and well conditioned.
OFFSET_VARIANCE = 30.0
# Fewer results than this hardly move the guesses, so they are not fitted.
_LEAST_FITTED = 6
# The number of Newton steps in a fit.
_STEPS = 4
# The share of past tasks' unexplained variance that is taken for noise. The rest is fine
# structure, which a search should follow.
_NOISE_SHARE = 0.5
# The noise of a cold task, and of any task whose results are exact.
_COLD_NOISE = 0.03
_EXACT_NOISE = 1e-5
# The probability that a task's results are exact.
_EXACT_CHANCE = 0.15
# The probability that a history which helps was given the wrong direction.
_REVERSED_CHANCE = 0.01
# A cold task's lengthscales, as a share of the geometry's.
_COLD_LENGTHSCALE = 0.6
# A variance that stands for zero, since it must have a logarithm.
_ABSENT = 1e-12


class _Unknowns(NamedTuple):
    """One number for each kind of unknown, in the order of `likelihood.py`."""

    lengthscales: Tensor | float
    residual: float
    departure: float
    noise: float

    def packed(self, like: Tensor) -> Tensor:
        """A vector, with as many lengthscales as `like` has."""
        return torch.cat([self.lengthscales * torch.ones_like(like), like.new_tensor(self[1:])])


# How far the logarithms may stray from a hypothesis's guesses, as standard deviations.
_WARM_STD = _Unknowns(lengthscales=0.5, residual=1.0, departure=0.5, noise=1.0)
_EXACT_STD = _Unknowns(lengthscales=1.0, residual=2.0, departure=2.0, noise=2.0)
_COLD_STD = _Unknowns(lengthscales=1.0, residual=0.01, departure=0.01, noise=1.5)


class _Hypothesis(NamedTuple):
    chance: float
    sign: int  # a
    guess: _Unknowns
    std: _Unknowns


def _hypotheses(adaptation: Adaptation, geometry: Geometry) -> list[_Hypothesis]:
    trust = float(adaptation.trust)
    warm = _Unknowns(
        lengthscales=adaptation.lengthscales.double(),
        residual=float(adaptation.residual),
        departure=1.0,
        noise=_NOISE_SHARE * float(adaptation.noise),
    )
    cold = _Unknowns(_COLD_LENGTHSCALE * geometry.lengthscales, 1.0, _ABSENT, _COLD_NOISE)
    return [
        _Hypothesis(trust * (1 - _EXACT_CHANCE), 1, warm, _WARM_STD),
        _Hypothesis(trust * _EXACT_CHANCE, 1, warm._replace(noise=_EXACT_NOISE), _EXACT_STD),
        _Hypothesis((1 - trust) * (1 - _EXACT_CHANCE), 0, cold, _COLD_STD),
        _Hypothesis((1 - trust) * _EXACT_CHANCE, 0, cold._replace(noise=_EXACT_NOISE), _COLD_STD),
        _Hypothesis(trust * _REVERSED_CHANCE, -1, warm, _WARM_STD),
    ]


@dataclass(frozen=True)
class Belief:
    """What a batch of new tasks is taken to be. Each field has the batch's shape.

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


def believe(
    adaptation: Adaptation, geometry: Geometry, X: Tensor, y: Tensor, mean: Tensor, root: Tensor
) -> Belief:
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
    like = geometry.lengthscales
    signs = like.new_tensor([h.sign for h in hypotheses])
    chances = like.new_tensor([h.chance for h in hypotheses])
    centre = torch.stack([h.guess.packed(like) for h in hypotheses]).log()
    std = torch.stack([h.std.packed(like) for h in hypotheses])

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
        found = _fit(
            _kernels(geometry, X, root), centred / size.where(varies, 1.0), means, centre, std
        )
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
        offset_variance = y.new_tensor(OFFSET_VARIANCE)
    return Belief(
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


def _kernels(geometry: Geometry, X: Tensor, root: Tensor) -> Kernels:
    unit = geometry.to_unit(X)
    departure = root @ root.mT
    identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device).expand_as(departure)
    ones = torch.ones_like(departure)
    return Kernels(
        gaps=geometry.square_gaps(unit, unit),
        masks=ones[..., None],
        plain=torch.stack([departure, identity], dim=-1),
        fixed=OFFSET_VARIANCE * ones,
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
    volume = y.new_zeros(())
    steps = _STEPS if t >= _LEAST_FITTED else 0
    for index in range(steps + 1):
        covariance = Covariance(kernels, logs)
        weighted = (covariance.inverse @ y[..., None])[..., 0]
        yy = (weighted * y).sum(-1).clamp_min(1e-30)
        ym = (weighted * means).sum(-1)
        u = (ym + (ym.square() + 4 * (t - 1) * yy).sqrt()) / (2 * yy)
        z = u[..., None] * y - means
        if index == steps:
            break
        slope = covariance.slope(z)
        logs = newton_step(logs, slope, centre, std, index)
        if index == steps - 1:
            identity = torch.eye(std.shape[-1], dtype=std.dtype, device=std.device)
            volume = (identity + std[..., None] * slope.information * std[..., None, :]).logdet()

    strayed = ((logs - centre) / std).square().sum(-1)
    scale_volume = (t - 1 + yy * u.square()).log()
    evidence = (t - 1) * u.log() - covariance.loss(z) - (strayed + volume + scale_volume) / 2
    return _Fit(logs.expand(*u.shape, -1), 1 / u, evidence)
