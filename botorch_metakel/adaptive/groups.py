"""The base kernels that Meta-KeL weighs: every part of a new task's covariance.

After the dictionary's groups come the four of `Parts`. A task meets the mean, its error and the
patterns of the other folds. A kernel without finite features has, for each task, the Cholesky
factor of its matrix there.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.adaptive.gls import centre, mean_squares, real_rows
from botorch_metakel.adaptive.mean import NystromFeatures, SharedMean, equal_groups
from botorch_metakel.adaptive.pilot import Pilot
from botorch_metakel.adaptive.weights import Groups
from botorch_metakel.features import Features
from botorch_metakel.features.anova import matern
from botorch_metakel.solver import Design
from botorch_metakel.space import Geometry
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.tuning import TUNED

# The cost is cubic in a task's rows, so a longer one is cut into pieces that count as tasks.
_PIECE_ROWS = 64
# The weights are few, and about this many rows fix them.
_MOST_ROWS = 2400
_JITTER = 1e-8


class Parts(NamedTuple):
    """A number for each base kernel that is not the dictionary's, in their order.

    Attributes:
        patterns: The patterns of past tasks.
        error: The covariance of the shared mean's error.
        residual: The pilot's Matern kernel.
        noise: The identity.
    """

    patterns: float
    error: float
    residual: float
    noise: float


class _Piece(NamedTuple):
    task: int
    X: Tensor
    y: Tensor


def _pieces(tasks: Tasks, rng: np.random.Generator) -> list[_Piece]:
    """Rows of the tasks at random, in pieces whose scores differ. Each task's first leads."""
    ranked = []
    for task, (X, Y) in enumerate(tasks):
        parts = np.array_split(rng.permutation(len(X)), math.ceil(len(X) / _PIECE_ROWS))
        for rank, rows in enumerate(parts):
            if Y[rows].min() < Y[rows].max():
                ranked.append((rank, _Piece(task, X[rows], Y[rows, 0])))
    pieces = [piece for _, piece in sorted(ranked, key=lambda pair: pair[0])]
    totals = np.cumsum([len(piece.y) for piece in pieces])
    return pieces[: np.searchsorted(totals, _MOST_ROWS, side="right")]


@torch.no_grad()
def arrange_groups(
    tasks: Tasks,
    dictionary: Features,
    mean: SharedMean,
    pilot: Pilot,
    geometry: Geometry,
    rng: np.random.Generator,
) -> Groups:
    """Evaluate all base kernels on scored tasks, which are in the order that the folds refer to."""
    pieces = _pieces(tasks, rng)
    rows = max(len(piece.y) for piece in pieces)
    rank = max(mean.patterns.rank, 1)
    widths = Parts(patterns=rank, error=rows, residual=rows, noise=rows)
    width = dictionary.num_features + int(sum(widths))
    design = Design.build([p.X for p in pieces], [p.y for p in pieces], width=width, share=False)

    means = []
    for index, block in enumerate(design.blocks):
        X = block.features.where(real_rows(block), block.features[:, :1])
        folds = [pieces[i].task % len(mean.held_out) for i in block.tasks]
        values = mean.features(X)
        means.append(centre(values @ mean.held_out_weights[folds, :, None], block))
        roots = _roots(X, values, folds, mean, pilot, geometry)
        padded = [pad(r, (0, int(w) - r.shape[-1])) for r, w in zip(roots, widths, strict=True)]
        features = centre(torch.cat([dictionary(X), *padded], dim=-1), block)
        design.blocks[index] = replace(
            block, features=features, targets=centre(block.targets, block)
        )

    guesses = Parts(
        patterns=1.0 if mean.patterns.rank else 0.0,
        error=1.0,
        residual=pilot.own,
        noise=pilot.noise,
    )
    start = pilot.own * pilot.contrast * _unit_weights(dictionary, design, mean)
    return Groups(
        design=design,
        means=means,
        sizes=torch.cat([dictionary.sizes, dictionary.sizes.new_tensor(widths)]),
        start=torch.cat([start, start.new_tensor(guesses)]),
        guesses=torch.cat([torch.zeros_like(start), start.new_tensor(guesses)]),
    )


def lone_task_variances(variances: Tensor, groups: Groups, dictionary: Features) -> Tensor:
    """The dictionary's `p` weights as a departure, if they were learned from a single task.

    That task met no mean, so they describe its whole shape, which the mean now holds. They say
    where tasks may differ, and not how much. So they get the usual share of the scores' variance.
    """
    squares = mean_squares(groups.design)[: dictionary.num_features]
    total = float(dictionary.spread(variances) @ squares)
    shared, own, _ = TUNED.pilot_variances
    return own / (shared + own) * variances / max(total, 1.0)


def _roots(
    X: Tensor, values: Tensor, folds: list[int], mean: SharedMean, pilot: Pilot, geometry: Geometry
) -> list[Tensor]:
    """The `b x n x k` features of each of `Parts`.

    Args:
        X: `b x n x d` points of b tasks.
        values: `b x n x a`, the mean's features there.
        folds: The tasks' folds.
        mean: The shared mean.
        pilot: Gives the residual's lengthscales.
        geometry: The space's distances.
    """
    unit = geometry.coordinates(X)
    correlation = matern(geometry.squared_distances(unit, unit) @ pilot.lengthscales.pow(-2))
    identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device).expand_as(correlation)

    error = mean.unseen * (correlation - values @ values.mT)
    for fold, posterior in enumerate(mean.held_out):
        members = [i for i, own in enumerate(folds) if own == fold]
        root = posterior.error_root(values[members])
        error[members] += root @ root.mT
    size = error.diagonal(dim1=-2, dim2=-1).max().clamp_min(1.0)
    return [
        values @ mean.patterns.held_out[folds],
        torch.linalg.cholesky(error + _JITTER * size * identity),
        torch.linalg.cholesky(correlation + _JITTER * identity),
        identity,
    ]


def _unit_weights(dictionary: Features, design: Design, mean: SharedMean) -> Tensor:
    """`p` weights under which the dictionary's kernel has a variance of one within a task.

    The default dictionary's groups come in their natural sizes, and a user's start out equal.
    """
    equal = equal_groups(dictionary, design)[dictionary.sizes.cumsum(0) - 1]
    if not isinstance(mean.features, NystromFeatures):
        return equal
    return (equal > 0) / mean_squares(design)[: dictionary.num_features].sum()
