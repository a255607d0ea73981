"""What every mode's learner takes and gives, and the steps that they share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.solver import Design, GroupLassoFit
from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# Points times features: 16 GB in float64.
MAX_DESIGN = 2_000_000_000
# The groups' shares are measured on the first rows of about this many tasks.
_SHARE_TASKS = 16
_SHARE_ROWS = 64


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


def survivors(fit: GroupLassoFit, max_penalty: float) -> Tensor:
    """The fit's weights, or an error if it has dropped every group."""
    if not fit.eta.any():
        raise ValueError(
            f"The penalty {fit.penalty:.3g} drops every group; it must be below {max_penalty:.3g}. "
            "Lower penalty or noise_std. If you gave neither, the dictionary explains no more of "
            "the tasks than noise would: add other base kernels, or more points."
        )
    return fit.eta


def normalize(eta: Tensor, design: Design, features: Features, space: Space) -> Tensor:
    """Scale eta so that the largest k(x, x), at the points and two extreme corners, is one."""
    weights = features.spread(eta)
    corners = space.snap(space.bounds) if features.bounds is None else features.bounds
    with torch.no_grad():
        rows = [features(corners.to(eta)), *(block.features for block in design.blocks)]
    return eta / max(float((values.square() @ weights).nan_to_num(0, 0).max()) for values in rows)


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
    effects = features.sum_groups(values * prior.mean_weights)
    parts = {
        "kernel": prior.eta * features.sum_groups(values.square().mean(0)),
        "mean": effects.var(0, correction=0),
    }
    return {name: (part / part.sum().clamp_min(1e-300)).tolist() for name, part in parts.items()}
