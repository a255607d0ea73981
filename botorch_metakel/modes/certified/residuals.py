"""Tests of whether the residuals of least-squares fits look like noise."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.modes.certified.least_squares import (
    SAMPLED_TASKS,
    LeastSquares,
    Projection,
    sample_of,
)
from botorch_metakel.solver import Design
from botorch_metakel.tasks import Tasks

# Neighbours are sought among this many points of a task, since all distances are formed.
_NEIGHBOUR_POINTS = 500


def neighbour_score(tasks: Tasks, fits: LeastSquares) -> float:
    """A z-score for the products of residuals at nearest neighbours. Noise makes it about zero."""
    total = 0.0
    variance = 0.0
    for s in range(min(len(tasks), SAMPLED_TASKS)):
        X = tasks[s][0][:_NEIGHBOUR_POINTS].double()
        if len(X) > 2:
            residual = fits.leftovers[s][: len(X)]
            X = X / X.std(0).clamp_min(1e-300)
            nearest = torch.cdist(X, X).fill_diagonal_(math.inf).argmin(-1)
            products = residual * residual[nearest]
            total += float(products.sum())
            variance += 2 * float(products.square().sum())  # a pair may be counted twice
    return total / math.sqrt(variance) if variance else 0.0


def serial_score(design: Design, columns: Tensor) -> float:
    """A z-score for the products of residuals in successive rows. Noise makes it about zero."""
    total = 0.0
    variance = 0.0
    for block in sample_of(design).blocks:
        split = Projection.of(block, columns)
        products = split.leftover[:, 1:] * split.leftover[:, :-1]
        # The fit itself ties successive residuals together, by this much for unit noise.
        tie = -(split.basis[:, 1:] * split.basis[:, :-1]).sum((-2, -1))
        noise = split.leftover.square().sum(-2) / split.freedom.clamp_min(1)[:, None]
        excess = products.sum(-2) - tie[:, None] * noise
        total += float(excess.sum())
        variance += float((split.freedom[:, None] * noise.square()).sum())
    return total / math.sqrt(variance) if variance else 0.0


def rounding_step(tasks: Tasks) -> float:
    """The step between results, if they take few enough values to show one, and otherwise zero."""
    results = torch.cat([Y for _, Y in tasks.pairs[:SAMPLED_TASKS]]).double()
    values = results.unique()
    if not 1 < len(values) < len(results) / 2:
        return 0.0
    return float(values.diff().median())


class PureError(NamedTuple):
    """The scatter between results of one task at one point, which no dictionary can explain."""

    squares: float
    freedom: int

    @classmethod
    def of(cls, tasks: Tasks) -> PureError:
        squares = 0.0
        freedom = 0
        for X, Y in tasks:
            _, point, counts = X.unique(dim=0, return_inverse=True, return_counts=True)
            if len(counts) < len(X):
                y = Y[:, 0].double()
                means = y.new_zeros(len(counts)).index_add(0, point, y) / counts
                squares += float((y - means[point]).square().sum())
                freedom += len(X) - len(counts)
        return cls(squares, freedom)
