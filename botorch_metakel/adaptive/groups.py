"""The base kernels that Meta-KeL weighs: every part of a new task's covariance.

After the dictionary's groups come the four of `Parts`. A task meets the mean, its error and the
patterns of the other folds. A kernel without finite features has, for each task, a root of its
matrix there.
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
from botorch_metakel.adaptive.mean import NystromFeatures, SharedMean, equal_shares, matern_gram
from botorch_metakel.adaptive.pilot import Pilot
from botorch_metakel.adaptive.weights import Groups
from botorch_metakel.features import Features
from botorch_metakel.modes.learning import task_features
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
    proportions: Tensor | None,
    mean: SharedMean | None,
    pilot: Pilot,
    geometry: Geometry,
    rng: np.random.Generator,
) -> Groups:
    """Evaluate all base kernels on scored tasks.

    Args:
        tasks: In the order that the folds refer to.
        dictionary: p base kernels.
        proportions: `p`, a first guess at the ratios of their weights. Without one, each starts
            with an equal part of the variance.
        mean: The shared mean, if the tasks are to meet one.
        pilot: Gives the first variances, and the residual's lengthscales.
        geometry: The space's distances.
        rng: For the choice of rows.
    """
    pieces = _pieces(tasks, rng)
    rows = max(len(piece.y) for piece in pieces)
    rank = 0 if mean is None else mean.patterns.rank
    widths = Parts(patterns=max(rank, 1), error=rows, residual=rows, noise=rows)
    # A kernel's root may have a column for each row.
    width = dictionary.num_features + rows * len(dictionary.exact_kernels()) + int(sum(widths))
    design = Design.build([p.X for p in pieces], [p.y for p in pieces], width=width, share=False)
    points = [b.features.where(real_rows(b), b.features[:, :1]) for b in design.blocks]
    used = dictionary.sizes >= 0 if proportions is None else proportions > 0
    values, sizes = task_features(dictionary, points, used)

    means = []
    for index, (block, X) in enumerate(zip(design.blocks, points, strict=True)):
        correlation = matern_gram(geometry, pilot.lengthscales, X)
        identity = torch.eye(X.shape[-2], dtype=X.dtype, device=X.device).expand_as(correlation)
        met = _HeldOutMean(X[..., :1] * 0, X[..., :0], X[..., :0])
        if mean is not None:
            met = _held_out_mean(X, [pieces[i].task for i in block.tasks], mean, identity)
        means.append(centre(met.values, block))
        residual = torch.linalg.cholesky(correlation + _JITTER * identity)
        roots = zip([met.patterns, met.error, residual, identity], widths, strict=True)
        padded = [pad(root, (0, int(width) - root.shape[-1])) for root, width in roots]
        # Each block's values are let go in turn, so that the features are never held twice.
        features = centre(torch.cat([values.pop(0), *padded], dim=-1), block)
        targets = centre(block.targets, block)
        design.blocks[index] = replace(block, features=features, targets=targets)

    sizes = torch.cat([sizes, sizes.new_tensor(widths)])
    by_feature = mean_squares(design)
    squares = by_feature.new_zeros(len(sizes))
    squares.index_add_(0, torch.repeat_interleave(sizes), by_feature)
    # Finite features are truncated, but exact kernels may well leave no more than the noise does.
    left = min(pilot.noise, pilot.own) if dictionary.exact_kernels() else pilot.own
    guesses = squares.new_tensor(
        Parts(patterns=bool(rank), error=mean is not None, residual=left, noise=pilot.noise)
    )
    unit = _unit_weights(squares[: dictionary.num_groups], proportions)
    return Groups(
        design=design,
        means=means,
        sizes=sizes,
        squares=squares,
        start=torch.cat([pilot.own * pilot.contrast * unit, guesses]),
        guesses=torch.cat([torch.zeros_like(unit), guesses]),
    )


def lone_task_variances(variances: Tensor, groups: Groups) -> Tensor:
    """The dictionary's `p` weights as a departure, if they were learned from a single task.

    That task met no mean, so they describe its whole shape, which the mean now holds. They say
    where tasks may differ, and not how much. So they get the usual share of the scores' variance.
    """
    total = float(variances @ groups.squares[: len(variances)])
    shared, own, _ = TUNED.pilot_variances
    return own / (shared + own) * variances / max(total, 1.0)


class _HeldOutMean(NamedTuple):
    """What the other folds say at `b x n` points of b tasks."""

    values: Tensor  # `b x n x 1`, their mean
    patterns: Tensor  # `b x n x k`, their patterns
    error: Tensor  # `b x n x n`, a root of the covariance of that mean's error


def _held_out_mean(X: Tensor, tasks: list[int], mean: SharedMean, identity: Tensor) -> _HeldOutMean:
    folds = [task % len(mean.held_out) for task in tasks]
    values = mean.features(X)
    error = torch.zeros_like(identity)
    if isinstance(mean.features, NystromFeatures):
        error = mean.unseen * (mean.features.gram(X) - values @ values.mT)
    for fold, posterior in enumerate(mean.held_out):
        members = [i for i, own in enumerate(folds) if own == fold]
        root = posterior.error_root(values[members])
        error[members] += root @ root.mT
    size = error.diagonal(dim1=-2, dim2=-1).max().clamp_min(1.0)
    return _HeldOutMean(
        values=values @ mean.held_out_weights[folds, :, None],
        patterns=values @ mean.patterns.held_out[folds],
        error=torch.linalg.cholesky(error + _JITTER * size * identity),
    )


def _unit_weights(squares: Tensor, proportions: Tensor | None) -> Tensor:
    """`p` weights under which groups of these mean squares have a variance of one within a task."""
    if proportions is None:
        return equal_shares(squares)
    varying = proportions * (squares > 1e-20 * squares.max())
    return varying / (proportions @ squares).clamp_min(1e-300)
