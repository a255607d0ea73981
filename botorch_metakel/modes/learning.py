"""What every mode's learner takes and gives, and the steps that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.features import Features
from botorch_metakel.gp.kernels import ExactKernel, gram_root
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.solver import Design, GroupLassoFit
from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# Points times features: 16 GB in float64.
MAX_DESIGN = 2_000_000_000
# The groups' shares are measured on the first rows of about this many tasks.
_SHARE_TASKS = 16
_SHARE_ROWS = 64
# A root of a base kernel's Gram matrix leaves out eigenvalues below this share of the largest.
_LEAST_EIGENVALUE = 1e-7
# If it then misses an entry by this share of the largest, the matrix had a negative eigenvalue.
_MOST_MISSED = 1e-3


@dataclass(frozen=True)
class Options:
    """The options of `meta_learn`, and whether the results must be modelled as they are."""

    noise_std: float | None = None
    norm_bound: float | None = None
    penalty: float | None = None
    shared_mean: bool | None = None
    warm_start: GPPrior | None = None
    seed: int = 0
    linear: bool = False


# A learner calls this with the name of each stage that it begins.
Step = Callable[[str], None]
Learner = Callable[[Tasks, Space, Features | None, Options, Step], GPPrior]


def check_design_size(tasks: Tasks, features: Features) -> None:
    """Refuse a history whose features would not fit in memory."""
    points = sum(len(X) for X, _ in tasks)
    if points * features.num_features > MAX_DESIGN:
        raise ValueError(
            f"{points:,} points times {features.num_features:,} features is above the limit of "
            f"{MAX_DESIGN:,}. Use fewer of either, or shard the tasks with group_lasso(reduce=...)."
        )


def design_of(tasks: Tasks, features: Features, share: bool = True) -> Design:
    """Evaluate the dictionary on the tasks, naming the task and row of any bad point."""

    def featurize(X: Tensor) -> Tensor:
        values = features(X)
        if not values.sum().isfinite():
            row = int((~values.isfinite()).any(-1).flatten().int().argmax())
            raise ValueError(
                f"The features of row {row} are not finite. Check the feature function."
            )
        return values

    with torch.no_grad():
        try:
            inputs = [X for X, _ in tasks]
            targets = [Y[:, 0] for _, Y in tasks]
            design = Design.build(inputs, targets, featurize, features.num_features, share)
        except ValueError:
            for name, (X, _) in zip(tasks.names, tasks, strict=True):
                try:
                    featurize(X.double())
                except ValueError as error:
                    raise ValueError(f"In task {name}: {error}") from None
            raise
    design.dtype = torch.float64
    return design


class TaskFeatures(NamedTuple):
    """p base kernels on some batches of tasks.

    Attributes:
        values: For each batch, `b x n x d` features in adjacent groups.
        sizes: `p`, the groups' widths.
    """

    values: list[Tensor]
    sizes: Tensor


@torch.no_grad()
def task_features(features: Features, batches: Sequence[Tensor], used: Tensor) -> TaskFeatures:
    """The group lasso's features for any base kernels, at batches of `b x n x k` points.

    Each task has its own coefficients, so tasks need no common basis. For a kernel without finite
    features, any root of its Gram matrix on a task's points serves exactly as well.

    Args:
        features: The base kernels.
        batches: The points of b tasks each.
        used: `p`, which kernels are needed. The others may get a column of zeros.
    """
    values = [features(X) for X in batches]
    kernels = features.exact_kernels()
    if not kernels:
        return TaskFeatures(values, features.sizes)
    groups = [list(part.split(features.group_sizes, dim=-1)) for part in values]
    sizes = features.sizes.clone()
    for j, kernel in kernels.items():
        name = features.group_names[j]
        roots = [_checked_root(kernel, X, name) if used[j] else X[..., :0] for X in batches]
        sizes[j] = width = max(1, *(root.shape[-1] for root in roots))
        for parts, root in zip(groups, roots, strict=True):
            parts[j] = pad(root, (0, width - root.shape[-1]))
    return TaskFeatures([torch.cat(parts, dim=-1) for parts in groups], sizes)


def _checked_root(kernel: ExactKernel, X: Tensor, name: str) -> Tensor:
    try:
        gram = kernel(X, X)
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"The base kernel {name} cannot take the tasks' points, which have {X.shape[-1]} "
            f"columns. Check its active_dims and ard_num_dims. It says: {error}"
        ) from error
    if gram.shape[-2:] != (X.shape[-2],) * 2 or not gram.isfinite().all():
        raise ValueError(
            f"The base kernel {name} does not give one finite number for each pair of past "
            "points. Check its hyperparameters, and the columns that it reads."
        )
    root = gram_root(gram, _LEAST_EIGENVALUE)
    if (root @ root.mT - gram).abs().max() > _MOST_MISSED * gram.abs().max():
        raise ValueError(
            f"The base kernel {name} is not positive semi-definite on the past points, so it is "
            "no covariance there. Check the columns that it reads, or leave it out."
        )
    return root


def survivors(fit: GroupLassoFit, max_penalty: float) -> Tensor:
    """The fit's weights, or an error if it has dropped every group."""
    if not fit.eta.any():
        raise ValueError(
            f"The penalty {fit.penalty:.3g} drops every group; it must be below {max_penalty:.3g}. "
            "Lower penalty or noise_std. If you gave neither, the dictionary explains no more of "
            "the tasks than noise would: add other base kernels, or more points."
        )
    return fit.eta


@torch.no_grad()
def normalize(eta: Tensor, at_points: Iterable[Tensor], features: Features, space: Space) -> Tensor:
    """Scale eta so that the largest k(x, x), at past points and two extreme corners, is one.

    Args:
        eta: `p` weights.
        at_points: Batches of the past points' k(x, x) under them.
        features: The base kernels.
        space: Gives the corners, if the dictionary has no box.
    """
    corners = space.snap(space.bounds) if features.bounds is None else features.bounds
    at_corners = features.variances(corners.to(eta)).nan_to_num(0, 0) @ eta
    return eta / max(float(values.max()) for values in [at_corners, *at_points])


def summarize_path(fits: list[GroupLassoFit]) -> dict[str, list[Any]]:
    """The penalties, the groups that ever entered, and those groups' weights at each penalty."""
    etas = torch.stack([fit.eta for fit in fits])
    groups = etas.any(0).nonzero()[:, 0]
    penalties = [fit.penalty for fit in fits]
    return {"penalties": penalties, "groups": groups.tolist(), "weights": etas[:, groups].tolist()}


def shares_of(prior: GPPrior, tasks: Tasks) -> dict[str, list[float]]:
    """Each group's part in the kernel's variance and in the mean's, on a sample of the points."""
    stride = max(1, len(tasks) // _SHARE_TASKS)
    X = torch.cat([X[:_SHARE_ROWS] for X, _ in tasks.pairs[::stride]]).double()
    features = prior.features
    with torch.no_grad():
        values = features(X)
        variances = features.variances(X).mean(0)
    effects = features.sum_groups(values * prior.mean_weights)
    parts = {
        "kernel": prior.eta * variances,
        "mean": effects.var(0, correction=0),
    }
    return {name: (part / part.sum().clamp_min(1e-300)).tolist() for name, part in parts.items()}
