"""What a scored history shares: its mean, the error of that mean, and the tasks' departures."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_metakel.features import Features, JoinedFeatures
from botorch_metakel.modes.adaptive.pilot import Pilot
from botorch_metakel.modes.adaptive.pooling import (
    Folds,
    Pool,
    Variances,
    centred_design,
    held_out_folds,
    mean_squares,
    whiten,
)
from botorch_metakel.modes.learning import Step
from botorch_metakel.solver import Design
from botorch_metakel.space import Space
from botorch_metakel.tasks import Tasks

# The mean uses every task. Lengthscales and weights are few, and a sample of this size fixes them.
SAMPLED_TASKS = 256
# The mean's error is kept in this many directions. The rest of it joins the residual.
_UNCERTAIN_DIRECTIONS = 24
# Those directions hold the most variance over this many points of the space.
_PROBES = 192


@dataclass(frozen=True)
class Shared:
    """The shared mean, in d features of its own.

    Attributes:
        features: Those features.
        mean: `d` weights.
        uncertainty: `d x r`, a thin root of their covariance.
        leftover: The variance of the mean's error that this root leaves out.
        folds: The means and patterns without each fold of the sample.
        departures: For the sample, the dictionary's features and then the other folds' patterns,
            with the departures from the other folds' mean as targets.
        fitted: For the sample, the dictionary's features, with the mean as targets.
    """

    features: Features
    mean: Tensor
    uncertainty: Tensor
    leftover: float
    folds: Folds
    departures: Design
    fitted: Design


def equal_groups(features: Features, design: Design) -> Tensor:
    """`d` variances that give each group an equal part of a total variance of one."""
    sizes = features.sum_groups(mean_squares(design))
    varies = sizes > 1e-20 * sizes.max()
    if not varies.any():
        raise ValueError("No feature varies within a task, so there is nothing to learn.")
    return features.spread(varies / sizes.clamp_min(1e-300)) / varies.sum()


def _columns(design: Design, columns: slice) -> Design:
    blocks = [replace(block, features=block.features[..., columns]) for block in design.blocks]
    return replace(design, blocks=blocks)


def learn_shared(
    tasks: Tasks,
    space: Space,
    dictionary: Features,
    anchored: Features | None,
    pilot: Pilot,
    step: Step,
) -> Shared:
    """Fit the mean to all scored tasks, and arrange a sample of them for the group lasso.

    Args:
        tasks: The scored tasks.
        space: Their parameters.
        dictionary: The groups that the lasso will weigh.
        anchored: The mean's features, if they are not the dictionary's. Only these have patterns.
        pilot: The sizes of the mean, the departures and the noise.
        step: Reports progress.
    """
    sample = tasks.select(range(min(len(tasks), SAMPLED_TASKS)))
    if anchored is None:
        features = dictionary
        design = centred_design(sample, dictionary)
        pooled = design
        unit = pilot.contrast * equal_groups(dictionary, design)
    else:
        features = anchored
        # Long tasks are compressed, and both sets of features must keep the same rows.
        both = centred_design(sample, JoinedFeatures([dictionary, anchored]))
        design = _columns(both, slice(dictionary.num_features))
        pooled = _columns(both, slice(dictionary.num_features, None))
        unit = pilot.lengthscales.new_ones(anchored.num_features)
    # Whatever part of the pilot's kernel the features miss acts as noise.
    missed = max(pilot.contrast - float(unit @ mean_squares(pooled)), 0.0)
    noise = pilot.noise + missed * (pilot.shared + pilot.own)
    variances = Variances(pilot.shared * unit, pilot.own * unit, noise)
    folds = held_out_folds(pooled, variances, patterns=anchored is not None)

    pool = folds.pool
    for first in range(SAMPLED_TASKS, len(tasks), SAMPLED_TASKS):
        step(f"mean, task {first} of {len(tasks)}")
        chunk = tasks.select(range(first, min(first + SAMPLED_TASKS, len(tasks))))
        for block in centred_design(chunk, features).blocks:
            pool += Pool.of(*whiten(block, variances.own, noise))
    likeliest = pool.likeliest(variances.shared, features)
    root = pool.root(likeliest)
    mean = root @ (root.T @ pool.moment)

    with torch.no_grad():
        probes = features(space.sample(_PROBES, seed=1).to(mean)).nan_to_num(0, 0, 0)
    uncertainty, leftover = _thin(root, probes)
    if anchored is not None:
        unseen = 1 - float(probes.square().sum(-1).mean())
        leftover += max(unseen, 0.0) * float(likeliest[0])

    departures = []
    fitted = []
    for block, own in zip(design.blocks, pooled.blocks, strict=True):
        fold = folds.of(block)
        joined = torch.cat([block.features, own.features @ folds.others[fold]], dim=-1)
        expected = own.features @ folds.means[fold, :, None]
        departures.append(replace(block, features=joined, targets=block.targets - expected))
        fitted.append(replace(block, targets=own.features @ mean[:, None]))
    return Shared(
        features=features,
        mean=mean,
        uncertainty=uncertainty,
        leftover=leftover,
        folds=folds,
        departures=replace(design, blocks=departures),
        fitted=replace(design, blocks=fitted),
    )


def _thin(root: Tensor, probes: Tensor) -> tuple[Tensor, float]:
    """The leading directions of a `d x d` root at `n x d` features, and the variance left over."""
    errors = (probes - probes.mean(0)) @ root
    variances, directions = torch.linalg.eigh(errors.T @ errors / len(errors))
    leftover = variances[:-_UNCERTAIN_DIRECTIONS].sum().clamp_min(0)
    return root @ directions[:, -_UNCERTAIN_DIRECTIONS:], float(leftover)
