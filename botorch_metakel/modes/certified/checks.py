"""What held-out tasks say of the norms, the noise and the dictionary."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace

import torch
from torch import Tensor

from botorch_metakel.errors import AssumptionWarning
from botorch_metakel.features import Features
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.certified.certificate import Certificate
from botorch_metakel.modes.certified.least_squares import (
    TEST_LEVEL,
    LeastSquares,
    neighbour_correlation,
    sample_of,
    subtract,
)
from botorch_metakel.modes.learning import Options, design_of
from botorch_metakel.solver import Design
from botorch_metakel.tasks import Tasks

# The box is stood in for by this many points, and by this many more for each kept feature.
_PROBES = 1000
_PROBES_PER_FEATURE = 4
# A dropped feature is hidden if the past points show less than this share of what sets it apart.
_HIDDEN_BELOW = 1e-4
# Noise gives neighbouring residuals a z-score above this about three times in a million.
_NEIGHBOUR_SCORE = 4.5


def certify(
    basis: Basis, tasks: Tasks, unseen: bool, options: Options, least_noise: float
) -> tuple[Basis, Certificate]:
    """Test a basis on some tasks, and warn if it does not hold them.

    Args:
        basis: The learned kernel and mean.
        tasks: The tasks to test it on.
        unseen: Whether they took no part in the fit, so that their norms count as evidence.
        options: What the user gave.
        least_noise: The size of the data's rounding.

    Returns:
        The basis with these tasks' estimate of the noise, unless it was given, and the evidence.
    """
    features = basis.features
    weights = features.spread(basis.eta)
    columns = weights.nonzero()[:, 0]
    scales = weights[columns].sqrt()
    design = subtract(design_of(tasks, features), basis.mean_weights)
    points = basis.space.sample(_PROBES + _PROBES_PER_FEATURE * len(columns)).to(scales)
    probes = features(points).detach().nan_to_num(0, 0, 0)
    # The kept function space has fewer dimensions than features if they are collinear.
    rank = int(torch.linalg.matrix_rank(probes[:, columns] * scales, rtol=1e-13))
    fits = LeastSquares(design, columns, scales, rank)

    noise_given = options.noise_std is not None
    residual = 0.0
    freedom = 0
    if not noise_given:
        if fits.freedom == 0:
            raise ValueError(
                f"The noise cannot be estimated: no task has more points than the {len(columns)} "
                "kept features. Pass noise_std."
            )
        freedom = fits.freedom
        residual = max(fits.residual, freedom * least_noise**2)
        basis = replace(basis, noise_std=math.sqrt(residual / freedom))

    misfit = _misfit(fits, tasks, basis.noise_std, noise_given, least_noise)
    misfit = misfit or _alias(design, features, columns, probes)
    if misfit:
        warnings.warn(f"The bounds are not guaranteed: {misfit}", AssumptionWarning, stacklevel=4)
    if not unseen:
        return basis, Certificate([], [], residual, freedom, misfit)
    errors = [error if math.isfinite(error) else None for error in fits.errors.tolist()]
    return basis, Certificate(fits.norms.tolist(), errors, residual, freedom, misfit)


def _alias(design: Design, features: Features, columns: Tensor, probes: Tensor) -> str | None:
    """Find a dropped feature that the kept ones imitate at the past points, but not elsewhere.

    No residual can show such a feature, so whether the tasks use it is unknown.
    """

    def unexplained(values: Tensor) -> Tensor:
        kept = values[..., columns]
        imitation = kept @ (torch.linalg.pinv(kept, rtol=1e-13) @ values)
        return (values - imitation).square().sum((0, 1))

    sample = sample_of(design)
    everywhere = unexplained(probes[None]) / len(probes)
    rows = sum(sum(block.lengths) for block in sample.blocks)
    seen = torch.stack([unexplained(block.features) for block in sample.blocks]).sum(0) / rows
    distinct = everywhere > 1e-8 * probes.square().mean(0)
    hidden = distinct & (seen < _HIDDEN_BELOW * everywhere)
    if not hidden.any():
        return None
    group = int(features.sum_groups(hidden.double()).nonzero()[0])
    return (
        f"the past tasks' points cannot tell {features.group_names[group]} from the groups "
        "that were kept. Add past tasks at other points, or take it out of the dictionary."
    )


def _misfit(
    held: LeastSquares, tasks: Tasks, noise: float, given: bool, least_noise: float
) -> str | None:
    """Test whether the held-out residuals look like noise."""
    advice = "The dictionary may not hold the tasks. Add base kernels, or use mode='adaptive'."
    if held.residual <= held.freedom * least_noise**2 or held.freedom == 0:
        return None
    # Hsu, Kakade and Zhang's tail bound, for each task and then for all together.
    residuals = torch.cat([held.residuals, held.residuals.sum()[None]])
    freedoms = torch.cat([held.freedoms, held.freedoms.sum()[None]])
    tail = math.log(len(residuals) / TEST_LEVEL)
    excess = residuals / (noise**2 * (freedoms + 2 * (freedoms * tail).sqrt() + 2 * tail))
    if excess.max() > 1:
        worst = int(excess.argmax())
        whose = "held-out tasks leave"
        if worst < len(tasks):
            whose = f"task {tasks.names[worst]} leaves"
        size = math.sqrt(residuals[worst] / freedoms[worst].clamp_min(1))
        source = "noise_std" if given else "the others' noise"
        return f"{whose} residuals of {size:.3g}, where {source} is {noise:.3g}. {advice}"
    if neighbour_correlation(tasks, held) > _NEIGHBOUR_SCORE:
        return f"held-out residuals are alike at neighbouring points, unlike noise. {advice}"
    return None
