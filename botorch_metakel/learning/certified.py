"""Certified learning: the poster's estimator, with held-out tasks to bound the norm."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor

from botorch_metakel.certificate import Certificate, held_out
from botorch_metakel.errors import AssumptionWarning
from botorch_metakel.features import Features
from botorch_metakel.learning.common import Options, design_of, normalize, summarize_path, survivors
from botorch_metakel.learning.least_squares import LeastSquares, neighbour_correlation
from botorch_metakel.prior import MetaPrior
from botorch_metakel.solver import Design, GroupLasso, GroupLassoFit
from botorch_metakel.space import Space
from botorch_metakel.tasks import Tasks

# The chance that noise alone exceeds the penalty, and that it passes a test for a signal.
_PENALTY_LEVEL, _TEST_LEVEL = 0.05, 1e-4
_NOISE_DRAWS, _SAMPLED_TASKS, _HALVINGS = 100, 200, 3


def learn_certified(
    tasks: Tasks, space: Space, features: Features, options: Options, step: Callable[[str], None]
) -> MetaPrior:
    order = np.random.default_rng(options.seed).permutation(len(tasks)).tolist()
    count = 0 if options.norm_bound else held_out(len(tasks))
    fitting, checking = tasks.select(order[count:]), tasks.select(order[:count] or order)
    step("features")
    design = design_of(fitting, features)
    problem = GroupLasso(design, features.group_sizes)
    if problem.max_penalty == 0:
        raise ValueError(
            "The tasks are zero, or orthogonal to every feature, so there is no kernel to learn. "
            "Add tasks that vary, or other features."
        )
    step("noise")
    floor = 1e-7 * math.sqrt(problem.energy / problem.num_points)
    unit = _noise_penalty(design, features, options.seed)
    noise = options.noise_std or max(
        _estimate_noise(_sample(design), features, options.seed), floor
    )
    penalty = options.penalty or max(noise * unit, 1e-10 * problem.max_penalty)
    step("group lasso")
    start = options.warm_start.settings.get("raw_eta") if options.warm_start else None
    start = torch.tensor(start) if start and len(start) == features.num_groups else None
    fit = problem.solve(penalty, warm_start=start)
    if not options.penalty:
        fit = _complete(problem, fit, features, noise)
        penalty = fit.penalty
    eta = _prune(survivors(fit, problem.max_penalty).double(), design, features, noise)
    path = _path(design, features, penalty)
    mean = torch.zeros_like(fit.coefficients[0])
    if options.shared_mean:
        # The mean stays within the kept groups, and none of them is dropped afterwards, because
        # the band is for f - mean, error of the mean included.
        mean = _pooled_mean(design, features.spread(eta) > 0)
        departures = features.sum_groups(
            (fit.coefficients - fit.coefficients.mean(0)).square().sum(0)
        )
        eta, design = departures.sqrt().maximum(1e-3 * eta) * (eta > 0), _subtract(design, mean)
    step("held-out tasks")
    eta = normalize(eta, design, features, space)
    columns = features.spread(eta).nonzero()[:, 0]
    scales = features.spread(eta)[columns].sqrt()
    own = LeastSquares(design, columns, scales)
    amplitude = max(float(own.norms.square().mean()), noise**2) / len(columns)
    del design, problem  # the held-out tasks' features need the memory
    settings = {"penalty": penalty, "held_out": count, "raw_eta": fit.eta.tolist()}
    prior = MetaPrior(features, eta, mean, amplitude, noise, space, settings=settings, path=path)
    return _certify(prior, checking, count > 0, options.noise_std is not None, floor)


def _certify(
    prior: MetaPrior, tasks: Tasks, unseen: bool, noise_given: bool, floor: float
) -> MetaPrior:
    """Add what these tasks say of the norms, the noise and the dictionary."""
    features, noise, (columns, scales) = prior.features, prior.noise_std, prior.kernel().support()
    design = _subtract(design_of(tasks, features), prior.mean_weights)
    points = prior.space.sample(1000 + 4 * len(columns)).to(scales)
    probes = features(points).detach().nan_to_num(0, 0, 0)
    # The kept function space has fewer dimensions than features if they are collinear.
    rank = int(torch.linalg.matrix_rank(probes[:, columns] * scales, rtol=1e-13))
    fits, residual, freedom = LeastSquares(design, columns, scales, rank), 0.0, 0
    if not noise_given:
        if fits.freedom == 0:
            raise ValueError(
                f"The noise cannot be estimated: no task has more points than the {len(columns)} "
                "kept features. Pass noise_std."
            )
        residual, freedom = max(fits.residual, fits.freedom * floor**2), fits.freedom
        noise = math.sqrt(residual / freedom)
    misfit = _misfit(fits, tasks, noise, noise_given, floor)
    if misfit := misfit or _alias(design, features, columns, probes):
        warnings.warn(f"The bounds are not guaranteed: {misfit}", AssumptionWarning, stacklevel=4)
    errors = [error if math.isfinite(error) else None for error in fits.errors.tolist()]
    norms, errors = (fits.norms.tolist(), errors) if unseen else ([], [])
    certificate = Certificate(norms, errors, residual, freedom, misfit)
    return replace(prior, noise_std=noise, certificate=certificate)


def _pooled_mean(design: Design, kept: Tensor) -> Tensor:
    """The least-squares weights of one function for all tasks, on the kept features."""
    count, mean = int(kept.sum()), torch.zeros_like(kept, dtype=torch.float64)
    gram, moment = mean.new_zeros(count, count), mean.new_zeros(count)
    for block in design.blocks:
        rows = block.features[..., kept].flatten(0, 1)
        gram = gram + block.targets.shape[-1] * rows.T @ rows
        moment = moment + rows.T @ block.targets.sum(-1).flatten()
    mean[kept] = torch.linalg.pinv(gram, hermitian=True, rtol=1e-12) @ moment
    return mean


def _subtract(design: Design, mean: Tensor) -> Design:
    blocks = [replace(b, targets=b.targets - b.features @ mean[:, None]) for b in design.blocks]
    return replace(design, blocks=blocks)


def _noise_penalty(design: Design, features: Features, seed: int) -> float:
    """A high quantile of max_j 4 |Phi^(j)' xi| / N, over standard Gaussian noise xi."""
    generator = torch.Generator().manual_seed(seed)
    squares = torch.zeros(
        _NOISE_DRAWS, features.num_features, dtype=torch.float64, device=design.device
    )
    for block in design.blocks:
        for _ in range(block.targets.shape[-1]):
            shape = (len(block.features), _NOISE_DRAWS, block.features.shape[1])
            noise = torch.randn(shape, generator=generator).to(squares)
            squares += (noise @ block.features).square().sum(0)
    norms = features.sum_groups(squares).sqrt()
    return float(4 * norms.amax(-1).quantile(1 - _PENALTY_LEVEL) / design.num_points)


def _sample(design: Design) -> Design:
    """Enough of a long history for the choices that need no guarantee."""
    step = math.ceil(design.num_tasks / _SAMPLED_TASKS)
    return design if step == 1 else design.subsample(step)


def _estimate_noise(design: Design, features: Features, seed: int) -> float:
    """Lower the penalty until it matches the noise that a refit of its support leaves."""
    problem, unit = GroupLasso(design, features.group_sizes), _noise_penalty(design, features, seed)
    penalty, noise, eta = problem.max_penalty, math.inf, None
    for _ in range(30):
        penalty = max(min(penalty / 3, noise * unit), 1e-10 * problem.max_penalty)
        eta = problem.solve(penalty, tol=1e-6, warm_start=eta).eta
        refit = LeastSquares(design, features.spread(eta).nonzero()[:, 0])
        if refit.freedom == 0:
            break
        noise = math.sqrt(refit.residual / refit.freedom)
        # A group that is still missing passes for noise, so go well below the match.
        if penalty <= max(noise * unit / 3, 1e-10 * problem.max_penalty):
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
    sample, trial = _sample(problem.design), fit
    for halvings in range(_HALVINGS + 1):
        if halvings:
            trial = problem.solve(trial.penalty / 2, warm_start=trial.eta)
        if trial.eta.any():
            refit = LeastSquares(sample, features.spread(trial.eta).nonzero()[:, 0])
            if refit.freedom == 0:
                break
            if refit.residual <= noise**2 * chi2.isf(_TEST_LEVEL, refit.freedom):
                return trial
    return fit


def _prune(eta: Tensor, design: Design, features: Features, noise: float) -> Tensor:
    """Drop the lightest groups for as long as a refit misses them no more than noise would.

    The lasso's shrinkage leaks into false groups, so they cannot be told by their size alone.
    """
    design = _sample(design)
    current = LeastSquares(design, features.spread(eta).nonzero()[:, 0])
    for group in eta.argsort()[-int(eta.count_nonzero()) : -1].tolist():
        trial = eta.index_fill(0, torch.tensor(group, device=eta.device), 0.0)
        refit = LeastSquares(design, features.spread(trial).nonzero()[:, 0])
        freed = refit.freedom - current.freedom
        if freed <= 0 or refit.residual - current.residual > noise**2 * chi2.isf(
            _TEST_LEVEL, freed
        ):
            break
        eta, current = trial, refit
    return eta


def _path(design: Design, features: Features, penalty: float) -> dict[str, list[object]]:
    sample = GroupLasso(_sample(design), features.group_sizes)
    least = max(min(penalty, sample.max_penalty / 10), 1e-4 * sample.max_penalty)
    return summarize_path(
        sample.path(np.geomspace(sample.max_penalty, least, 8).tolist(), tol=1e-4)
    )


def _alias(design: Design, features: Features, columns: Tensor, probes: Tensor) -> str | None:
    """Find a dropped feature that the kept ones imitate at the past points, but not elsewhere.

    No residual can show such a feature, so whether the tasks use it is unknown.
    """

    def outside(values: Tensor) -> Tensor:
        kept = values[..., columns]
        return (values - kept @ (torch.linalg.pinv(kept, rtol=1e-13) @ values)).square().sum((0, 1))

    sample, everywhere = _sample(design), outside(probes[None]) / len(probes)
    rows = sum(sum(block.lengths) for block in sample.blocks)
    seen = torch.stack([outside(block.features) for block in sample.blocks]).sum(0) / rows
    hidden = (seen < 1e-4 * everywhere) & (everywhere > 1e-8 * probes.square().mean(0))
    for group in features.sum_groups(hidden.double()).nonzero()[:1, 0].tolist():
        return (
            f"the past tasks' points cannot tell {features.group_names[group]} from the groups "
            "that were kept. Add past tasks at other points, or take it out of the dictionary."
        )
    return None


def _misfit(
    held: LeastSquares, tasks: Tasks, noise: float, given: bool, floor: float
) -> str | None:
    """Test whether the held-out residuals look like noise."""
    advice = "The dictionary may not hold the tasks. Add base kernels, or use mode='adaptive'."
    if held.residual <= held.freedom * floor**2 or held.freedom == 0:
        return None
    # Hsu, Kakade and Zhang's tail bound, for all tasks together and for each.
    residuals = torch.cat([held.residuals, held.residuals.sum()[None]])
    freedoms = torch.cat([held.freedoms, held.freedoms.sum()[None]])
    tail = math.log(len(residuals) / _TEST_LEVEL)
    excess = residuals / (noise**2 * (freedoms + 2 * (freedoms * tail).sqrt() + 2 * tail))
    if excess.max() > 1:
        worst = int(excess.argmax())
        whose = (
            "held-out tasks leave" if worst == len(tasks) else f"task {tasks.names[worst]} leaves"
        )
        size = math.sqrt(residuals[worst] / freedoms[worst].clamp_min(1))
        source = "noise_std" if given else "the others' noise"
        return f"{whose} residuals of {size:.3g}, where {source} is {noise:.3g}. {advice}"
    if neighbour_correlation(tasks, held) > 4.5:
        return f"held-out residuals are alike at neighbouring points, unlike noise. {advice}"
    return None
