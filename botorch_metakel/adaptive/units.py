"""How a task's offset and scale vary: learned from past tasks, and applied to a new one.

In y = offset + scale * z, the offset and the log of the scale each have a Student's t prior. With a
small probability the task is in other units, and both are flat in their logarithms. So a few
results can overrule the history.

Offsets either vary on their own, as a yield's do, or are *proportional* to the scale, as those of
run times are. The history says which.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.gp.likelihood import best_inverse_scale
from botorch_metakel.scale import OutcomeScale

# The degrees of freedom of both priors.
_DOF = 4.0
# The density of other units, over that at the centre of both priors.
_OTHER_UNITS = 1e-5
# The variances over past tasks count this much of a further task, which is one scale away in its
# offset, and this far in the log of its scale. A history of one task has nothing else.
_PSEUDO_COUNT = 0.25
_PSEUDO_LOG_SCALE = 0.5
# The offsets' variance keeps this share of itself when that of their errors is taken out.
_LEAST_SHARE = 0.1
# Offsets are proportional only if that adds this much to their log likelihood.
_PROPORTIONAL_GAIN = 2.0
# The mode of the scale is sought on a grid of this size, which zooms in this many times.
_GRID = 65
_ZOOMS = 3
# A task is in other units if it is this many of the priors' deviations away. Its offset must also
# be as many scales away, or its scale off by that factor.
_OTHER_UNITS_BEYOND = 5.0


class Contrasts(NamedTuple):
    """What a task's results y say of its units. Each field has the batch's shape.

    With u = 1 / scale, the log likelihood of the differences between results is
    `dof log u - (yy u^2 - 2 ym u) / 2`. The offset's estimate is `level - mean_level / u`,
    and its variance is `level_variance / u^2`.
    """

    yy: Tensor
    ym: Tensor
    dof: Tensor
    level: Tensor
    mean_level: Tensor
    level_variance: Tensor

    @property
    def inverse_scale(self) -> Tensor:
        """The likeliest u."""
        return best_inverse_scale(self.yy.clamp_min(1e-30), self.ym, self.dof)


def learn_units(y: Tensor, mean: Tensor, covariance: Tensor, real: Tensor) -> OutcomeScale:
    """Estimate each past task's offset and scale, and pool them.

    A searched task's results are its better ones, so their own mean and deviation would mislead.
    The scale is the likeliest given the mean of z, and the offset is the average of what is left.

    Args:
        y: `b x n` results of b tasks.
        mean: `b x n`, the mean of z.
        covariance: `b x n x n`, that of z.
        real: `b x n`, which of the rows are no padding. The first always is.
    """
    both = real[:, None] & real[:, :, None]
    precision = torch.linalg.inv(covariance * both + torch.diag_embed((~real).to(y))) * both
    sums = precision.sum(-1)
    weights = sums / sums.sum(-1, keepdim=True)
    level = y[:, 0] + (weights * (y - y[:, :1])).sum(-1)
    centred = (y - level[:, None]) * real
    size = centred.abs().amax(-1)
    varies = size > 0
    standard = centred / size.where(varies, 1.0)[:, None]
    weighted = (precision @ standard[..., None])[..., 0]
    yy = (weighted * standard).sum(-1).clamp_min(1e-30)
    dof = (real.sum(-1) - 1).clamp_min(1)
    scales = size / best_inverse_scale(yy, (weighted * mean).sum(-1), dof)
    counts = real.sum(-1)
    offsets = ((y - scales[:, None] * mean) * real).sum(-1) / counts
    if not varies.any():
        scale = max(float(offsets.abs().max()), 1.0)
        return OutcomeScale(offset=float(offsets.mean()), offset_std=scale, scale=scale)

    logs = scales[varies].log()
    scale = float(logs.quantile(0.5).exp())
    scale_std = (_variance(logs - math.log(scale), _PSEUDO_LOG_SCALE) * (1 + 1 / len(logs))) ** 0.5
    scaled = OutcomeScale(offset_std=0.0, scale=scale, scale_std=scale_std)
    errors = (covariance * both).sum((-2, -1)) / counts.square()
    independent = _random_effects(offsets, errors * scales.square(), scale)
    if varies.all():
        ratio = _random_effects(offsets / scales, errors, 1.0)
        gain = len(y) * math.log(independent.observed / ratio.observed) / 2 - float(logs.sum())
        if gain > _PROPORTIONAL_GAIN:
            return replace(scaled, ratio=ratio.mean, ratio_std=ratio.std)
    return replace(scaled, offset=independent.mean, offset_std=independent.std)


class _RandomEffects(NamedTuple):
    mean: float
    std: float  # of a new task's true value around that mean
    observed: float  # the variance of the past tasks' estimates


def _random_effects(estimates: Tensor, errors: Tensor, guess: float) -> _RandomEffects:
    """Combine the tasks' estimates of one number, by the method of moments.

    Args:
        estimates: `b`.
        errors: `b` variances of their errors.
        guess: A prior guess at their deviation.
    """
    variance = _variance(estimates - estimates.mean(), guess)
    true = max(variance - float(errors.mean()), _LEAST_SHARE * variance)
    # The mean is an estimate too.
    return _RandomEffects(
        float(estimates.mean()), (true + variance / len(estimates)) ** 0.5, variance
    )


def _variance(deviations: Tensor, guess: float) -> float:
    squares = float(deviations.square().sum()) + _PSEUDO_COUNT * guess**2
    return squares / (len(deviations) - 1 + _PSEUDO_COUNT)


class FittedUnits(NamedTuple):
    """A new task's units under the priors. Each field has the batch's shape.

    Attributes:
        inverse_scale: The mode of u.
        log_prior: The log density there, with the offset integrated out, less a constant.
        widening: The factor on the offset's variance that makes a normal prior act as its own does.
        in_other_units: Whether the task is in other units than the history.
    """

    inverse_scale: Tensor
    log_prior: Tensor
    widening: Tensor
    in_other_units: Tensor


def _student(square: Tensor) -> Tensor:
    """The t distribution's log density at a distance with this square, less a constant."""
    return -(_DOF + 1) / 2 * (square / _DOF).log1p()


def fit_units(results: Contrasts, scale: Tensor, units: OutcomeScale) -> FittedUnits:
    """The mode of a new task's scale. The prior, the differences and the level each suggest one.

    Args:
        results: In any unit, with the level measured from the prior's offset.
        scale: The prior's scale in that unit, with a shape that broadcasts to the batch's.
        units: The priors.
    """
    yy, ym, dof, level, mean_level, level_variance = (part[..., None] for part in results)
    centre = -scale.log()[..., None]
    offset_variance = (scale[..., None] * units.offset_std / units.scale).square()

    def distances(log_u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The squared distances of the scale and the offset, and the latter's variance."""
        own_scale = (-log_u).exp()
        variance = offset_variance + (level_variance + units.ratio_std**2) * own_scale.square()
        offset_square = (level - (mean_level + units.ratio) * own_scale).square() / variance
        return ((log_u - centre) / units.scale_std).square(), offset_square, variance

    def log_priors(log_u: Tensor) -> tuple[Tensor, Tensor]:
        """The log densities under the history's units, and under others."""
        scale_square, offset_square, variance = distances(log_u)
        usual = _student(scale_square) + _student(offset_square) - variance.log() / 2
        # The offset's size is unknown too, but its density must not vary with the scale.
        size = offset_variance + level.square() + scale[..., None].square()
        return usual, (math.log(_OTHER_UNITS) - size.log() / 2).expand_as(usual)

    likeliest = results.inverse_scale.log()[..., None].where(dof > 0, centre)
    guesses = [centre.expand_as(likeliest), likeliest]
    if units.ratio:
        implied = ((mean_level + units.ratio) / level).log()
        guesses.append(implied.where(implied.isfinite(), centre))
    low, high = torch.stack(guesses).aminmax(dim=0)
    best = (low + high) / 2
    radius = (high - low) / 2 + 1
    steps = torch.linspace(-1, 1, _GRID, dtype=best.dtype, device=best.device)
    for _ in range(_ZOOMS):
        grid = best + radius * steps
        u = grid.exp()
        density = dof * grid - (yy * u / 2 - ym) * u + torch.logaddexp(*log_priors(grid))
        best = grid.gather(-1, density.argmax(-1, keepdim=True))
        radius = radius * 2 / (_GRID - 1)

    scale_square, offset_square, variance = distances(best)
    rescaled = (scale_square > _OTHER_UNITS_BEYOND**2) & (
        (best - centre).abs() > math.log(_OTHER_UNITS_BEYOND)
    )
    shifted = offset_square * variance > _OTHER_UNITS_BEYOND**2 * variance.maximum(
        scale[..., None].square()
    )
    usual, other = log_priors(best)
    widening = 1 + offset_square / _DOF
    return FittedUnits(
        inverse_scale=best.exp()[..., 0],
        log_prior=torch.logaddexp(usual, other)[..., 0],
        widening=widening.masked_fill(other > usual, math.inf)[..., 0],
        in_other_units=(rescaled | shifted)[..., 0],
    )
