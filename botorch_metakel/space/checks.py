"""Checks of a new task's points, for slips that tensors make easy and tables do not."""

from __future__ import annotations

import zlib
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from botorch_metakel.space.space import Space

# Fewer points than this may fit another order of the columns by chance.
_LEAST_POINTS = 3
# A point fits a range that it misses by this share, since the range may have been inferred.
_SLACK = 0.1


def check_log_scales(space: Space, X: Tensor) -> None:
    """Refuse `batch x n x d` points that a parameter on a log scale cannot take."""
    for column, parameter in enumerate(space):
        if parameter.log and len(places := (X[..., column] <= 0).nonzero()):
            raise ValueError(
                f"train_X has {X[..., column][tuple(places[0])].item():.6g} in row "
                f"{places[0, -1].item()} for {parameter.name}, which is on a log scale and must be "
                "above zero. Give the value itself, and not its logarithm; or learn with bounds= "
                "that reach zero."
            )


def check_column_order(space: Space, X: Tensor) -> None:
    """Refuse `batch x n x d` points if most miss the space, and all fit it in another order."""
    points = X.detach().flatten(0, -2)
    if len(points) < _LEAST_POINTS:
        return
    low, high = space.bounds.to(points)
    slack = _SLACK * (high - low)
    low, high = low - slack, high + slack
    medians = points.median(dim=0).values
    if ((low <= medians) & (medians <= high)).all():
        return
    # A row is a column of the points, and a column is a parameter.
    fits = (low <= points.amin(0)[:, None]) & (points.amax(0)[:, None] <= high)
    if fits[linear_sum_assignment(fits.cpu().numpy(), maximize=True)].all():
        raise ValueError(
            "Most points lie outside the prior's bounds, and all would lie inside if their columns "
            f"had another order. The order is {space.names}, within {space.bounds.T.tolist()}. "
            "Reorder train_X, or else widen the space with prior.over."
        )


def column_digests(space: Space) -> Tensor:
    """`d` numbers that tell a space's parameters, and their labels' order, from others."""
    names = [repr((parameter.name, list(map(str, parameter.choices)))) for parameter in space]
    return torch.tensor([zlib.crc32(name.encode()) for name in names])


def check_columns(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A `load_state_dict` hook that compares a module's `columns`, if both sides know theirs."""
    saved = state.pop(prefix + "columns", None)
    if module.columns is None:
        return
    state[prefix + "columns"] = module.columns
    if saved is not None and saved.tolist() != module.columns.tolist():
        raise ValueError(
            "This state was saved for a space with other parameters or choices, or with them in "
            "another order. Save the prior itself, and carry it here with prior.over(space)."
        )
