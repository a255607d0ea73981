"""Adaptive learning: a shared mean, and a kernel for how tasks depart from it.

Each task's values become scores of their ranks, and its offset is projected out. Whatever must not
see a task's own data (the mean that it departs from, and the patterns of the other tasks) is
computed without that task's fold.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.features import AugmentedFeatures, Features
from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.dictionary import default_dictionary
from botorch_metakel.modes.adaptive.mode import Adaptive
from botorch_metakel.modes.adaptive.pilot import fit_pilot
from botorch_metakel.modes.adaptive.pooling import (
    Pool,
    centred_design,
    held_out_folds,
    mean_squares,
    whiten,
)
from botorch_metakel.modes.adaptive.replay import replay
from botorch_metakel.modes.adaptive.weights import choose_weights
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.learning import (
    Learned,
    Options,
    Step,
    check_design_size,
    design_of,
    normalize,
)
from botorch_metakel.space import Geometry, Space
from botorch_metakel.tasks import Tasks
from botorch_metakel.warp import rank_scores

# The mean uses every task. Lengthscales and weights are few, and samples of this size fix them.
SAMPLED_TASKS = 256
MAX_FEATURES = 5000
PATTERNS = "patterns of past tasks"
_UNCERTAIN_DIRECTIONS = 24
# The learned kernel is fitted to few tasks and trusts them too much, so this share of the
# variance goes to the Matern kernel instead.
_HEDGE = 0.4


def learn_adaptive(
    tasks: Tasks,
    space: Space,
    features: Features | None,
    options: Options,
    step: Step,
) -> Learned:
    if options.norm_bound is not None:
        raise ValueError("norm_bound needs mode='certified'.")
    shared_mean = options.shared_mean is not False
    earlier = None
    if options.warm_start is not None and isinstance(options.warm_start.mode, Adaptive):
        earlier = options.warm_start.mode.adaptation.lengthscales
    rng = np.random.default_rng(options.seed)
    raw = tasks.select(rng.permutation(_informative(tasks)).tolist())
    scored = replace(
        raw, pairs=[(X.double(), rank_scores(Y[:, 0].double(), tasks.maximize)) for X, Y in raw]
    )
    sample = scored.select(range(min(len(scored), SAMPLED_TASKS)))
    geometry = Geometry(space, tasks[0][0].device)

    step("lengthscales")
    lengthscales, variance, noise = fit_pilot(sample, geometry, earlier, rng)
    base = features or default_dictionary(space, lengthscales.cpu()).to(lengthscales.device)
    if base.num_features > MAX_FEATURES:
        raise ValueError(
            f"Adaptive mode takes up to {MAX_FEATURES:,} features, got {base.num_features:,}. "
            "Use fewer, leave out features=, or use mode='certified'."
        )
    check_design_size(sample, base)
    step("features")
    design = centred_design(sample, base)
    energy = mean_squares(design)
    # The default dictionary's groups come in their natural sizes; a user's start out equal.
    sizes = base.sum_groups(energy) if features else energy.new_ones(base.num_groups)
    start = base.spread((sizes > 1e-20 * sizes.max()) / sizes.clamp_min(1e-300))
    if not (start @ energy) > 0:
        raise ValueError("No feature varies within a task, so there is nothing to learn.")
    start = start * max(1 - noise, 0.05) / (start @ energy) / 2
    mean_variance = 0.6 * start * shared_mean

    step("group lasso")
    folds = held_out_folds(design, start, mean_variance, noise, patterns=features is None)
    chosen = choose_weights(design, base, folds, start, noise, options)
    dictionary, weights = base, chosen.weights
    if rank := folds.patterns.shape[-1]:
        dictionary = AugmentedFeatures(base, _rounded(folds.patterns), [rank], [PATTERNS])

    pool = Pool(base.num_features, start)
    # A floor keeps the groups that were dropped from counting as shared for certain.
    spread = dictionary.spread(weights) + torch.nn.functional.pad(start / 10, (0, rank))
    for first in range(0, len(scored), SAMPLED_TASKS):
        step(f"mean, task {first} of {len(scored)}")
        chunk = scored.select(range(first, min(first + SAMPLED_TASKS, len(scored))))
        for block in (design if first == 0 else centred_design(chunk, base)).blocks:
            pool.add(*whiten(block, spread, chosen.noise, folds.patterns))
    mean, covariance = pool.posterior(mean_variance, base)
    uncertainty = _leading_root(covariance, base, space)

    # Each kept group gains about half a nat by chance alone.
    trusted = chosen.gain > 1.5 + 0.6 * int(weights.count_nonzero())
    if not trusted:
        warnings.warn(
            "The past tasks show no more structure than noise would, so a new task starts cold. "
            "Check the objective and the parameters, or gather more points.",
            MetaKeLWarning,
            stacklevel=3,
        )
    offsets = torch.stack([Y.double().mean() for _, Y in raw])
    scale = torch.stack([Y.double().std() for _, Y in raw]).median()
    adaptation = Adaptation(
        lengthscales=lengthscales,
        uncertainty=torch.nn.functional.pad(_rounded(uncertainty), (0, 0, 0, rank)),
        residual=_HEDGE * min(variance, 2.0) * 0.9,
        noise=chosen.noise,
        trust=0.93 if trusted else 0.1,
        offset=offsets.mean(),
        offset_std=offsets.std() if len(offsets) > 1 else scale,
        scale=scale,
    )
    step("replay")
    weights = weights * (1 - _HEDGE)
    calibration = replay(raw, base, dictionary.spread(weights), folds, adaptation, geometry, rng)
    eta = normalize(
        weights,
        design_of(sample.select(range(min(len(sample), 32))), dictionary),
        dictionary,
        space,
    )
    basis = Basis(
        space=space,
        features=dictionary,
        eta=eta,
        mean_weights=torch.nn.functional.pad(mean, (0, rank)),
        amplitude=float(weights.max() / eta.max()),
        noise_std=options.noise_std or math.sqrt(chosen.noise) * float(scale),
        maximize=tasks.maximize,
    )
    mode = Adaptive(adaptation, calibration, noise_given=options.noise_std is not None)
    settings = {"shared_mean": shared_mean, "penalty": chosen.penalty}
    return Learned(basis, mode, settings, chosen.path)


def _informative(tasks: Tasks) -> list[int]:
    """The tasks whose values differ. The others say nothing about where the good points lie."""
    varies = [bool(Y.min() < Y.max()) for _, Y in tasks]
    flat = [name for name, kept in zip(tasks.names, varies, strict=True) if not kept]
    if len(flat) == len(tasks):
        raise ValueError(
            "Every task is constant or has one point, so nothing tells good points from bad. "
            "Add a task with two different results."
        )
    if flat:
        warnings.warn(
            f"Left out {len(flat)} task(s) that are constant or have one point: {flat[:5]}.",
            MetaKeLWarning,
            stacklevel=4,
        )
    return np.flatnonzero(varies).tolist()


def _leading_root(covariance: Tensor, features: Features, space: Space) -> Tensor:
    """A thin root of the weights' covariance, which keeps the most variance over the space."""
    with torch.no_grad():
        points = space.sample(256).to(covariance)
        size = features(points).nan_to_num(0, 0, 0).square().mean(0).sqrt()
    size = size.clamp_min(1e-6 * size.max())
    values, vectors = torch.linalg.eigh(size[:, None] * covariance * size)
    return (vectors * values.clamp_min(0).sqrt() / size[:, None])[:, -_UNCERTAIN_DIRECTIONS:]


def _rounded(values: Tensor) -> Tensor:
    """Five significant digits, which make a saved prior less than half as long."""
    return values.new_tensor([[float(f"{value:.5g}") for value in row] for row in values.tolist()])
