"""Which groups hold the tasks: the penalty, the noise that sets it, and the kept groups."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor

from botorch_metakel.certified.least_squares import TEST_ALPHA, LeastSquares, sample_of
from botorch_metakel.features import Features
from botorch_metakel.modes.learning import Options, Step, summarize_path, survivors
from botorch_metakel.solver import Design, GroupLasso, GroupLassoFit

# The chance that noise alone exceeds the penalty.
_PENALTY_ALPHA = 0.05
# That quantile is taken over this many draws of noise.
_NOISE_DRAWS = 100
# The least penalty that the solver is given, as a share of the one that drops every group.
_LEAST_PENALTY = 1e-10
# The estimate of the noise divides the penalty by this at each step, for at most this many steps.
_PENALTY_STEP = 3
_MAX_STEPS = 30
# How often the penalty may be halved in search of a missing group.
_HALVINGS = 3
# The number of penalties on the path that is kept for plots.
_PATH_LENGTH = 8


@dataclass(frozen=True)
class Selection:
    """The groups that were kept.

    Attributes:
        fit: The group lasso at the chosen penalty.
        eta: Its `p` weights, with zeros for the groups that a refit does not need.
        noise_std: The noise, given or estimated.
    """

    fit: GroupLassoFit
    eta: Tensor
    noise_std: float


def select_groups(
    design: Design, features: Features, options: Options, least_noise: float, step: Step
) -> Selection:
    """Run the group lasso at the penalty that the noise calls for, or at the user's."""
    problem = GroupLasso(design, features.group_sizes)
    if problem.max_penalty == 0:
        raise ValueError(
            "The tasks are zero, or orthogonal to every feature, so there is no kernel to learn. "
            "Add tasks that vary, or other features."
        )
    step("noise")
    noise = options.noise_std
    if noise is None:
        noise = max(_estimate_noise(sample_of(design), features, options.seed), least_noise)

    step("group lasso")
    start = _earlier_weights(options, features)
    if options.penalty is None:
        penalty = noise * _noise_penalty(design, features, options.seed)
        fit = problem.solve(max(penalty, _LEAST_PENALTY * problem.max_penalty), warm_start=start)
        fit = _complete(problem, fit, features, noise)
    else:
        fit = problem.solve(options.penalty, warm_start=start)
    eta = _prune(survivors(fit, problem.max_penalty).double(), design, features, noise)
    return Selection(fit, eta, noise)


def trace_path(design: Design, features: Features, penalty: float) -> dict[str, list[Any]]:
    """A rough path down to about `penalty`, for `plot_path`."""
    problem = GroupLasso(sample_of(design), features.group_sizes)
    top = problem.max_penalty
    least = float(np.clip(penalty, 1e-4 * top, top / 10))
    return summarize_path(problem.path(np.geomspace(top, least, _PATH_LENGTH).tolist(), tol=1e-4))


def _earlier_weights(options: Options, features: Features) -> Tensor | None:
    if options.warm_start is None:
        return None
    weights = options.warm_start.provenance.raw_eta or []
    return torch.tensor(weights) if len(weights) == features.num_groups else None


def _refit(design: Design, features: Features, eta: Tensor) -> LeastSquares:
    return LeastSquares(design, features.spread(eta).nonzero()[:, 0])


def _noise_penalty(design: Design, features: Features, seed: int) -> float:
    """A high quantile of max_j 4 |Phi^(j)' xi| / N, over standard Gaussian noise xi."""
    generator = torch.Generator().manual_seed(seed)
    shape = (_NOISE_DRAWS, features.num_features)
    squares = torch.zeros(shape, dtype=torch.float64, device=design.device)
    for block in design.blocks:
        designs, rows, _ = block.features.shape
        for _ in range(block.targets.shape[-1]):
            noise = torch.randn((designs, _NOISE_DRAWS, rows), generator=generator).to(squares)
            squares += (noise @ block.features).square().sum(0)
    norms = features.sum_groups(squares).sqrt()
    return float(4 * norms.amax(-1).quantile(1 - _PENALTY_ALPHA) / design.num_points)


def _estimate_noise(design: Design, features: Features, seed: int) -> float:
    """Lower the penalty until it matches the noise that a refit of its support leaves."""
    problem = GroupLasso(design, features.group_sizes)
    unit = _noise_penalty(design, features, seed)
    least = _LEAST_PENALTY * problem.max_penalty
    penalty = problem.max_penalty
    noise = math.inf
    eta = None
    for _ in range(_MAX_STEPS):
        penalty = max(min(penalty / _PENALTY_STEP, noise * unit), least)
        eta = problem.solve(penalty, tol=1e-6, warm_start=eta).eta
        refit = _refit(design, features, eta)
        if refit.dof == 0:
            break
        noise = math.sqrt(refit.residual / refit.dof)
        # A group that is still missing passes for noise, so go well below the match.
        if penalty <= max(noise * unit / _PENALTY_STEP, least):
            break
    if math.isinf(noise):
        raise ValueError("The tasks have too few points to estimate the noise. Pass noise_std.")
    return noise


def _complete(
    problem: GroupLasso, fit: GroupLassoFit, features: Features, noise: float
) -> GroupLassoFit:
    """Halve the penalty a few times, if that is what it takes for a refit to leave only noise.

    The theory's penalty is set by the largest features, so it can drop a true group of small ones.
    """
    sample = sample_of(problem.design)
    trial = fit
    for halvings in range(_HALVINGS + 1):
        if halvings:
            trial = problem.solve(trial.penalty / 2, warm_start=trial.eta)
        if trial.eta.any():
            refit = _refit(sample, features, trial.eta)
            if refit.dof == 0:
                break
            if refit.residual <= noise**2 * chi2.isf(TEST_ALPHA, refit.dof):
                return trial
    return fit


def _prune(eta: Tensor, design: Design, features: Features, noise: float) -> Tensor:
    """Drop the lightest groups for as long as a refit misses them no more than noise would.

    The lasso's shrinkage leaks into false groups, so they cannot be told by their size alone.
    """
    design = sample_of(design)
    current = _refit(design, features, eta)
    lightest_first = eta.argsort()[-int(eta.count_nonzero()) :].tolist()
    for group in lightest_first[:-1]:
        trial = eta.clone()
        trial[group] = 0.0
        refit = _refit(design, features, trial)
        freed = refit.dof - current.dof
        loss = refit.residual - current.residual
        if freed <= 0 or loss > noise**2 * chi2.isf(TEST_ALPHA, freed):
            break
        eta = trial
        current = refit
    return eta
