"""Whether the past points reach across the box. Where they do not, nothing has been tested."""

from __future__ import annotations

import math
from itertools import combinations

import torch

from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# This share of the box may lie beyond the past points, along any one direction.
_MOST_BEYOND = 0.13
# N even points leave about 2 / N of it beyond them, and seldom more than this over N. Each further
# direction adds to the chance, and so the logarithm of their number is added.
_CHANCE_GAPS = 7
# The box is stood in for by this many points, and the history by about this many.
_PROBES = 1024
_PAST_POINTS = 20_000
# Diagonals are tried between this many of the first parameters, which bounds the cost.
_PAIRED = 20
# A box may be only the range of the past points, so a point may pass it by this share.
_SLACK = 0.02


def is_tested(space: Space, X: torch.Tensor) -> torch.Tensor:
    """Which of `n x d` points lie in the box that a certificate was tested on."""
    low, high = space.bounds.to(X)
    slack = _SLACK * (high - low)
    return ((low - slack <= X) & (high + slack >= X)).all(-1)


def unvisited(space: Space, history: Tasks) -> str | None:
    """Describe a direction in which the past points leave much of the box out, if there is one.

    The directions are each number alone, and the sum and the difference of each pair. The pairs
    show a design that varies one factor at a time, or one that keeps to a constraint.
    """
    numbers = [column for column, parameter in enumerate(space) if not parameter.is_label]
    if not numbers:
        return None
    X = torch.cat([X for X, _ in history]).double().cpu()
    X = X[:: max(1, len(X) // _PAST_POINTS)].unique(dim=0)
    axes = torch.eye(len(space), dtype=torch.float64)
    directions: dict[tuple[int, ...], torch.Tensor] = {(i,): axes[i] for i in numbers}
    for i, j in combinations(numbers[:_PAIRED], 2):
        directions[i, j] = axes[i] + axes[j]
        directions[j, i] = axes[i] - axes[j]
    matrix = torch.stack(list(directions.values()), dim=-1)
    past = space.to_unit(X) @ matrix
    box = space.to_unit(space.sample(_PROBES)) @ matrix
    beyond = ((box < past.amin(0) - 1e-9) | (box > past.amax(0) + 1e-9)).double().mean(0)
    too_much = beyond > _MOST_BEYOND + (_CHANCE_GAPS + math.log(len(directions))) / len(X)
    if not too_much.any():
        return None
    first, *others = list(directions)[int(too_much.nonzero()[0])]
    name = space.names[first]
    if others:
        return f"no past point is near some corners of {name} and {space.names[others[0]]}"
    return f"past points have {name} only in [{X[:, first].min():.3g}, {X[:, first].max():.3g}]"
