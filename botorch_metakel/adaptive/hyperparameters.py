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

`units.py` has the priors of the offset and the scale. A reversed task is never searched as such,
because that wastes whole batches whenever it is wrong. It is reported, and searched cold.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.adaptive.units import Contrasts, FittedUnits, fit_units
from botorch_metakel.gp.kernels import KernelSum
from botorch_metakel.gp.likelihood import Covariance, Kernels, newton_step, occam_penalty
from botorch_metakel.modes.base import Terms
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.space import Geometry
from botorch_metakel.tuning import TUNED, Hyperprior

# Fewer results than this hardly move the guesses, so the time of a fit is saved.
_LEAST_FITTED = 6
# The number of Newton steps in a fit.
_STEPS = 4
# An offset's variance, in units of the scale, that is as good as flat and is well conditioned.
_FLAT_VARIANCE = 30.0
# A variance that stands for zero, since it must have a logarithm.
_ABSENT = 1e-12
# Results say at least this much of the scale, however large their declared noise is.
_LEAST_DOF = 0.1


@dataclass(frozen=True)
class TaskPrior:
    """All that the model of a task takes from the history. Variances are in standardised units.

    Attributes:
        terms: Maps points to the shared mean and the kernel's root.
        amplitude: The variance by which the kernel is multiplied.
        geometry: The space's distances.
        lengthscales: `d`, those of r.
        residual: The variance of r.
        noise: The noise variance.
        trust: The probability, before any result, that the history helps.
        units: The priors of the offset and the scale.
        noise_std: The noise in the units of Y, if the user gave it.
        exact: The part of g's covariance that has no root, if any.
    """

    terms: Callable[[Tensor], Terms]
    amplitude: float
    geometry: Geometry
    lengthscales: Tensor
    residual: float
    noise: float
    trust: float
    units: OutcomeScale
    noise_std: float | None = None
    exact: KernelSum | None = None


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


def _hypotheses(prior: TaskPrior) -> list[_Hypothesis]:
    trust = prior.trust
    exact = TUNED.exact_chance
    warm = _Guess(prior.lengthscales, prior.residual, departure=1.0, noise=prior.noise)
    cold = _Guess(
        TUNED.cold_lengthscale * prior.geometry.lengthscales, 1.0, _ABSENT, TUNED.cold_noise
    )
    loose = warm._replace(
        residual=warm.residual + TUNED.loose_residual, noise=warm.noise + TUNED.cold_noise
    )
    return [
        _Hypothesis(trust * (1 - exact - TUNED.loose_chance), 1, warm, TUNED.warm),
        _Hypothesis(trust * TUNED.loose_chance, 1, loose, TUNED.exact),
        _Hypothesis(trust * exact, 1, warm._replace(noise=TUNED.exact_noise), TUNED.exact),
        _Hypothesis((1 - trust) * (1 - exact), 0, cold, TUNED.cold),
        _Hypothesis((1 - trust) * exact, 0, cold._replace(noise=TUNED.exact_noise), TUNED.cold),
        _Hypothesis(trust * TUNED.reversed_chance, -1, warm, TUNED.warm),
    ]


@dataclass(frozen=True)
class Hyperparameters:
    """The fitted values of the likeliest hypothesis. Each field has the batch's shape.

    Attributes:
        offset: What is expected of it before conditioning, in the units of Y.
        scale: In the units of Y. The variances below are in units of its square.
        offset_variance: How well the offset is known before conditioning.
        mean_coefficient: a, which is 1 or 0.
        departure: The factor on g's covariance.
        residual: The variance of r.
        lengthscales: Those of r, in one more dimension of size d.
        noise: The noise variance.
        warm_chance: The probability that the task follows the history.
        reversed_chance: The probability that it runs against it, if it does one or the other.
        in_other_units: Whether it is in other units than the history.
    """

    offset: Tensor
    scale: Tensor
    offset_variance: Tensor
    mean_coefficient: Tensor
    departure: Tensor
    residual: Tensor
    lengthscales: Tensor
    noise: Tensor
    warm_chance: Tensor
    reversed_chance: Tensor
    in_other_units: Tensor


class _Fit(NamedTuple):
    """For each of `batch x h` hypotheses."""

    logs: Tensor  # the unknowns, in one more dimension
    scale: Tensor
    widening: Tensor
    in_other_units: Tensor
    evidence: Tensor


class Observations(NamedTuple):
    """A task's results, and the prior at their points.

    Attributes:
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t`, the noise that they are known to have, if any.
        mean: `batch x t` values of m.
        departure: `batch x t x t`, the covariance of g.
    """

    X: Tensor
    y: Tensor
    variances: Tensor | None
    mean: Tensor
    departure: Tensor


def fit_hyperparameters(prior: TaskPrior, data: Observations) -> Hyperparameters:
    """Fit each hypothesis to the results, and keep the likeliest."""
    hypotheses = _hypotheses(prior)
    flat = _FLAT_VARIANCE
    units = prior.units
    geometry = prior.geometry
    like = geometry.lengthscales
    signs = like.new_tensor([h.sign for h in hypotheses])
    chances = like.new_tensor([h.chance for h in hypotheses])
    centre = torch.stack([_packed(h.guess, like) for h in hypotheses]).log()
    std = torch.stack([_packed(h.std, like) for h in hypotheses])

    count = data.y.shape[-1]
    zeros = data.y.new_zeros(*data.y.shape[:-1], len(hypotheses))
    fit = _Fit(
        logs=centre.expand(*zeros.shape, -1),
        scale=zeros + units.scale,
        widening=zeros + 1,
        in_other_units=zeros.bool(),
        evidence=zeros,
    )
    if count:
        fit = _Problem(data, geometry, signs, units, flat).solve(centre, std)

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

    offset = units.offset + units.ratio * scale
    offset_variance = (units.offset_std / scale).square() + units.ratio_std**2
    offset_variance = offset_variance * fit.widening.gather(-1, best)[..., 0]
    if count:
        # A prior that is as good as flat is centred on the results, which is better conditioned.
        vague = (offset_variance > flat) | units.is_flat
        offset = (_level(data) - scale * sign * data.mean.mean(-1)).where(vague, offset)
        offset_variance = offset_variance.masked_fill(vague, flat)
    return Hyperparameters(
        offset=offset,
        scale=scale,
        offset_variance=offset_variance,
        mean_coefficient=sign,
        departure=departure * sign,
        residual=residual,
        lengthscales=values[..., : len(like)],
        noise=noise,
        warm_chance=warm.exp(),
        reversed_chance=reversed_chance,
        in_other_units=fit.in_other_units.gather(-1, best)[..., 0],
    )


def _kernels(geometry: Geometry, X: Tensor, departure: Tensor, offset_variance: float) -> Kernels:
    """The parts of a new task's covariance.

    Args:
        geometry: The space's distances.
        X: `batch x t x d` points.
        departure: `batch x t x t`, the covariance of g.
        offset_variance: That of the constant.
    """
    unit = geometry.coordinates(X)
    identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device).expand_as(departure)
    ones = torch.ones_like(departure)
    return Kernels(
        squared_distances=geometry.squared_distances(unit, unit),
        masks=ones[..., None],
        constant_shapes=torch.stack([departure, identity], dim=-1),
        fixed=offset_variance * ones,
    )


def _weights(data: Observations) -> Tensor:
    """`batch x t` shares of the results in a first guess, in which the noisiest count less."""
    if data.variances is None:
        return torch.full_like(data.y, 1 / data.y.shape[-1])
    middle = data.y.median(-1, keepdim=True).values
    usual = ((data.y - middle).square() + data.variances).median(-1, keepdim=True).values
    weights = 1 / (1 + data.variances / usual.clamp_min(1e-300))
    return weights / weights.sum(-1, keepdim=True)


def _level(data: Observations) -> Tensor:
    return (_weights(data) * data.y).sum(-1)


class _Problem:
    """The evidence of h hypotheses, on results that are standardised for the sake of rounding.

    With P = C^-1 and u = 1 / scale, the likelihood of the results' differences is proportional to
    u^(t-1) exp(-(u y - a m)' P (u y - a m) / 2).

    Args:
        data: One result or more.
        geometry: The space's distances.
        signs: `h` values of a.
        units: The priors of the offset and the scale.
        flat: The variance of a constant in C, which leaves the likelihood blind to the offset.
    """

    def __init__(
        self,
        data: Observations,
        geometry: Geometry,
        signs: Tensor,
        units: OutcomeScale,
        flat: float,
    ) -> None:
        level = _level(data)[..., None]
        centred = data.y - level
        size = (_weights(data) * centred.square()).sum(-1, keepdim=True).sqrt()
        # Results that are all equal say nothing of the scale, or of any hypothesis.
        self.varies = size > 1e-13 * data.y.abs().amax(-1, keepdim=True)
        self.size = size.where(self.varies, units.scale)
        self.y = (centred * self.varies / self.size)[..., None, :]
        self.level = (level - units.offset) / self.size
        self.mean_level = signs * data.mean.mean(-1, keepdim=True)
        self.means = signs[:, None] * data.mean[..., None, :] - self.mean_level[..., None]
        self.variances = None
        if data.variances is not None:
            self.variances = (data.variances / self.size.square())[..., None, :]
        self.kernels = _kernels(geometry, data.X, data.departure, flat)
        self.units = units
        self.flat = flat

    def solve(self, centre: Tensor, std: Tensor) -> _Fit:
        """Alternate between the best scale and a Newton step, and integrate by Laplace's method.

        Args:
            centre: `h x p`, the logarithms of the hypotheses' guesses.
            std: `h x p`, how far they may stray.
        """
        logs = centre
        u = torch.ones_like(self.mean_level)
        complexity = u.new_zeros(())
        is_fitted = self.y.shape[-1] >= _LEAST_FITTED
        # Known noise is in the units of Y, so C depends on the scale, and that needs rounds too.
        steps = _STEPS if is_fitted or self.variances is not None else 0
        for index in range(steps + 1):
            known = None if self.variances is None else self.variances * u.square()[..., None]
            covariance = Covariance(self.kernels, logs, known)
            contrasts = self._contrasts(covariance, u)
            units = self._fit_units(contrasts)
            u = units.inverse_scale
            z = u[..., None] * self.y - self.means
            if is_fitted and index < steps:
                derivatives = covariance.derivatives(z)
                logs = newton_step(logs, derivatives, centre, std, index)
                if index == steps - 1:
                    complexity = occam_penalty(logs, derivatives.information, centre, std)

        dof = self.y.shape[-1] - 1
        volume = (dof + contrasts.yy * u.square() + self._prior_curvature).log()
        evidence = dof * u.log() - covariance.loss(z) - complexity - volume / 2
        return _Fit(
            logs=logs.where(self.varies[..., None], centre),
            scale=self.size / u,
            widening=units.widening,
            in_other_units=units.in_other_units,
            evidence=evidence.where(self.varies, 0.0) + units.log_prior,
        )

    @property
    def _prior_curvature(self) -> float:
        return 0.0 if self.units.is_flat else self.units.scale_std**-2

    def _contrasts(self, covariance: Covariance, u: Tensor) -> Contrasts:
        """What the results say of the offset and the scale, under a C that was made for this u."""
        inverse = covariance.inverse
        weighted = (inverse @ self.y[..., None])[..., 0]
        yy = (weighted * self.y).sum(-1)
        ym = (weighted * self.means).sum(-1)
        dof = torch.full_like(yy, self.y.shape[-1] - 1)
        if self.variances is not None:
            # What known noise explains says nothing of the scale.
            alpha = (inverse @ (u[..., None] * self.y - self.means)[..., None])[..., 0]
            share = (self.variances * inverse.diagonal(dim1=-2, dim2=-1)).sum(-1) * u.square()
            kept = (dof - share).clamp_min(_LEAST_DOF) / dof.clamp_min(1)
            yy = (yy - (self.variances * alpha.square()).sum(-1)).maximum(kept * yy / 4)
            dof = kept * dof
        sums = inverse.sum(-1)
        weights = sums / sums.sum(-1, keepdim=True)
        return Contrasts(
            yy=yy,
            ym=ym,
            dof=dof * self.varies,
            level=self.level + (weights * self.y).sum(-1),
            mean_level=self.mean_level + (weights * self.means).sum(-1),
            level_variance=(1 / sums.sum(-1) - self.flat).clamp_min(_ABSENT),
        )

    def _fit_units(self, contrasts: Contrasts) -> FittedUnits:
        if not self.units.is_flat:
            return fit_units(contrasts, self.units.scale / self.size, self.units)
        u = contrasts.inverse_scale.where(self.varies, 1.0)
        zeros = torch.zeros_like(u)
        return FittedUnits(u, zeros, zeros + 1, zeros.bool())
