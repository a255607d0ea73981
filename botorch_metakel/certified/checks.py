"""What past tasks say of the norms, the noise and the dictionary.

Terms:
    misfit: Evidence that the dictionary does not hold the tasks.
    doubt: An assumption that could not be tested, or that looks wrong in some other way.

Each is a sentence that names the assumption, and says what would settle it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from scipy.stats import f as fisher
from torch import Tensor

from botorch_metakel.certified.certificate import UNTESTED_DICTIONARY, Certificate
from botorch_metakel.certified.dropped import Dropped, probe
from botorch_metakel.certified.extrapolation import unvisited
from botorch_metakel.certified.least_squares import (
    RANK_TOLERANCE,
    TEST_ALPHA,
    LeastSquares,
    Projection,
    PureError,
    neighbour_score,
    noise_ceiling,
    rounding_step,
    sample_of,
    serial_score,
    subtract,
)
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import design_of
from botorch_metakel.solver import Design
from botorch_metakel.trials.tasks import Tasks

# The chance that each test for a doubt raises it without cause.
_DOUBT_ALPHA = 0.01
# A test of the fit needs this many degrees of freedom, and so does an estimate from replicates.
_LEAST_DOF = 10
# A dropped feature is a misfit if the past points show less than the first share of what sets it
# apart, and a doubt below the second.
_UNSEEN_BELOW = 1e-4
_HIDDEN_BELOW = 0.15
# Noise gives residuals a z-score beyond this a few times in a million.
_CHANCE_SCORE = 4.5
# Noise evens out the rounding of results if their steps are within this many times its size.
_COARSE_STEP = 2.01
# A given norm bound is questioned if it lies below this quantile of past tasks' norms.
_NORM_QUANTILE = 0.95
# Those norms' lower limits are maximised over this many ridges.
_RIDGES = 60

_ADD_KERNELS = "The dictionary may not hold the tasks. Add base kernels, or use mode='adaptive'."


class Examination:
    """Tests a prior on some tasks.

    Args:
        prior: The learned kernel and mean.
        tasks: The tasks to test it on.
        noise_given: Whether the prior's noise is the user's.
        least_noise: The size of the data's rounding.

    Attributes:
        prior: The prior, with these tasks' estimate of the noise unless it was given.
    """

    def __init__(self, prior: GPPrior, tasks: Tasks, noise_given: bool, least_noise: float) -> None:
        self.tasks = tasks
        self.noise_given = noise_given
        weights = prior.features.spread(prior.eta)
        self.columns = weights.nonzero()[:, 0]
        self.scales = weights[self.columns].sqrt()
        self.design = subtract(design_of(tasks, prior.features), prior.mean_weights)
        probes = probe(prior.features, prior.space, prior.eta)
        # The kept function space has fewer dimensions than features if they are collinear.
        rank = torch.linalg.matrix_rank(probes[:, self.columns] * self.scales, rtol=RANK_TOLERANCE)
        self.fits = LeastSquares(self.design, self.columns, self.scales, int(rank))
        rounding = self.fits.dof * least_noise**2
        self.exact = self.fits.residual <= rounding
        self.residual = max(self.fits.residual, rounding)
        if not noise_given:
            if self.fits.dof == 0:
                raise ValueError(
                    "The noise cannot be estimated: no task has more points than the "
                    f"{len(self.columns)} kept features. Pass noise_std."
                )
            prior = replace(prior, noise_std=math.sqrt(self.residual / self.fits.dof))
        self.prior = prior
        self.dropped = Dropped.of(self.design, self.columns, probes, prior.noise_std)

    def certificate(self, unseen: bool, history: Tasks) -> Certificate:
        """The evidence.

        Args:
            unseen: Whether the tasks took no part in the fit, so that their norms bound a new one.
            history: All past tasks.
        """
        misfit = self._misfit()
        errors = [error if math.isfinite(error) else None for error in self.fits.errors.tolist()]
        return Certificate(
            norms=self.fits.norms.tolist() if unseen else [],
            errors=errors if unseen else [],
            residual=0.0 if self.noise_given else self.residual,
            dof=0 if self.noise_given else self.fits.dof,
            misfit=misfit,
            doubts=[] if misfit else list(self._doubts(history)),
            least_norm=least_norm(self.design, self.columns, self.scales, self.prior.noise_std),
        )

    def _name(self, feature: Tensor) -> str:
        features = self.prior.features
        owners = features.spread(torch.arange(features.num_groups))
        return features.group_names[owners[int(feature)]]

    def _misfit(self) -> str | None:
        if not self.exact and self.fits.dof:
            if large := self._large_residuals():
                return f"{large}. {_ADD_KERNELS}"
            if neighbour_score(self.tasks, self.fits) > _CHANCE_SCORE:
                return (
                    "held-out residuals are alike at neighbouring points, unlike noise. "
                    + _ADD_KERNELS
                )
        return self._hidden(_UNSEEN_BELOW)

    def _large_residuals(self) -> str | None:
        """Compare each task's residuals with the noise, and then all of them together."""
        noise = self.prior.noise_std
        residuals = torch.cat([self.fits.residuals, self.fits.residuals.sum()[None]])
        freedoms = torch.cat([self.fits.freedoms, self.fits.freedoms.sum()[None]])
        excess = residuals / (noise**2 * noise_ceiling(freedoms, TEST_ALPHA / len(residuals)))
        if excess.max() <= 1:
            return None
        worst = int(excess.argmax())
        whose = "held-out tasks leave"
        if worst < len(self.tasks):
            whose = f"task {self.tasks.names[worst]} leaves"
        size = math.sqrt(residuals[worst] / freedoms[worst].clamp_min(1))
        source = "noise_std" if self.noise_given else "the others' noise"
        return f"{whose} residuals of {size:.3g}, where {source} is {noise:.3g}"

    def _hidden(self, below: float) -> str | None:
        hidden = self.dropped.shown[:-1] < below
        if not hidden.any():
            return None
        return (
            f"the past tasks' points cannot tell {self._name(hidden.nonzero()[0])} from the groups "
            "that were kept. Add past tasks at other points, or take it out of the dictionary."
        )

    def _doubts(self, history: Tasks) -> Iterator[str]:
        if self.fits.dof < _LEAST_DOF:
            yield (
                "the past tasks have too few points to test whether the dictionary holds them. "
                f"Give them more points than the {len(self.columns)} kept features."
            )
            return
        if hidden := self._hidden(_HIDDEN_BELOW):
            yield hidden
        if region := unvisited(self.prior.space, history):
            yield (
                f"{region}, so the dictionary is untested beyond. Narrow the bounds, or add past "
                "points there."
            )
        if not self.exact:
            if not self.noise_given:
                yield from self._replicate_doubts()
            yield from self._residual_doubts()

    def _replicate_doubts(self) -> Iterator[str]:
        """Without a known noise, only replicates can tell misfit from noise."""
        pure = PureError.of(self.tasks)
        rest = self.fits.dof - pure.dof
        if pure.dof < _LEAST_DOF or rest < _LEAST_DOF:
            yield UNTESTED_DICTIONARY
            return
        limit = fisher.isf(_DOUBT_ALPHA, rest, pure.dof) * pure.squares / pure.dof
        if (self.fits.residual - pure.squares) / rest > limit:
            noise = math.sqrt(pure.squares / pure.dof)
            yield (
                f"the residuals are {self.prior.noise_std:.3g}, but replicates differ by only "
                f"{noise:.3g}. {_ADD_KERNELS}"
            )

    def _residual_doubts(self) -> Iterator[str]:
        chance = self.dropped.chance
        if chance[-1] < _DOUBT_ALPHA:
            yield (
                "the tasks have offsets that the kept groups cannot express. Learn again with "
                "constant=True."
            )
        # The fitting tasks have been searched for such groups already, so this test is stricter.
        elif chance[:-1].min() < TEST_ALPHA / len(chance):
            yield (
                f"the residuals follow {self._name(chance[:-1].argmin())}, which was dropped. "
                "Lower the penalty, or add past tasks."
            )
        largest = max(float(values.abs().max()) for values in self.fits.leftovers.values())
        multiplier = math.sqrt(2 * math.log(2 * self.design.num_points / _DOUBT_ALPHA))
        if largest > multiplier * self.prior.noise_std:
            yield (
                f"one residual is {largest:.3g}, too large for sub-Gaussian noise of "
                f"{self.prior.noise_std:.3g}. Correct any outliers, or give a larger noise_std."
            )
        step = rounding_step(self.tasks)
        if step > _COARSE_STEP * self.prior.noise_std:
            yield (
                f"the results come in steps of {step:.3g}, so a repeat may only repeat its "
                "rounding error, which is not noise. Record more digits."
            )
        if abs(serial_score(self.design, self.columns)) > _CHANCE_SCORE:
            yield (
                "the noise in one row depends on the row before, as it does under drift or when "
                "inputs are noisy readings. Record the inputs exactly, and add what drifts as one."
            )


def least_norm(design: Design, columns: Tensor, scales: Tensor | float, noise_std: float) -> float:
    """A norm that several past tasks certainly reach.

    For every ridge alpha, the ridge loss Q is at most |noise|^2 + alpha |w|^2. Within the design's
    span that gives a lower limit on |w|, which holds however ill-conditioned the design is.

    Args:
        design: The past tasks.
        columns: The `d_hat` kept features' positions.
        scales: `d_hat`, their sqrt(eta).
        noise_std: sigma.
    """
    limits = []
    for block in sample_of(design).blocks:
        split = Projection.of(block, columns, scales)
        squares = split.singular.square()
        powers = torch.logspace(-14, 2, _RIDGES, dtype=squares.dtype, device=squares.device)
        ridges = squares[:, :1].clamp_min(1e-300) * powers
        losses = ridges[..., None] / (squares[:, None] + ridges[..., None]) @ split.along.square()
        ceiling = noise_std**2 * noise_ceiling(squares.shape[-1], TEST_ALPHA)
        limits.append(((losses - ceiling) / ridges[..., None]).amax(-2).flatten())
    return float(
        torch.cat(limits).clamp_min(0).sqrt().quantile(_NORM_QUANTILE, interpolation="higher")
    )
