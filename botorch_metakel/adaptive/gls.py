"""Generalised least squares for the mean that tasks share, and the patterns in which they differ.

Task s has scores y_s = Phi_s (w + v_s) + offset + noise, with independent normal weights w for the
mean and v_s for its own departure.

Terms:
    departure: A task's scores less the shared mean.
    pattern: A principal direction of the tasks' departures.
    fold: A subset of the tasks. What a task is later compared with comes from the other folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.gp.regression import compress
from botorch_metakel.modes.learning import design_of
from botorch_metakel.solver.design import Block, Design
from botorch_metakel.trials.tasks import Tasks

# Each fold costs one factorisation, and leaves out 1 / FOLDS of the tasks.
FOLDS = 6
# The patterns and the mean's error keep this many directions. More lengthen a saved prior.
RANK = 24
# Patterns need this many tasks, so that a held-out task meets two others that can differ.
_LEAST_TASKS = 3
# The mean's prior variances take this many of MacKay's updates, with this pseudo-count.
_MACKAY_UPDATES = 3
_MACKAY_PSEUDO_COUNT = 4


def centred_design(tasks: Tasks, features: Features) -> Design:
    """One design for each task, without its offset and with at most d + 1 rows."""
    design = design_of(tasks, features, share=False)
    # Each block is replaced in turn, so that the data are never held twice.
    for index, block in enumerate(design.blocks):
        rows = compress(centre(torch.cat([block.features, block.targets], dim=-1), block))
        design.blocks[index] = replace(block, features=rows[..., :-1], targets=rows[..., -1:])
    return design


def real_rows(block: Block) -> Tensor:
    """`b x n x 1`, which of a block's rows are no padding."""
    positions = torch.arange(block.targets.shape[1], device=block.targets.device)
    return positions[:, None] < positions.new_tensor(block.lengths)[:, None, None]


def centre(values: Tensor, block: Block) -> Tensor:
    """`b x n x k` values less each task's averages, and zero in a block's padding."""
    real = real_rows(block)
    averages = (values * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
    return (values - averages) * real


def mean_squares(design: Design) -> Tensor:
    """Each feature's mean square over all points."""
    sums = torch.stack([block.features.square().sum((0, 1)) for block in design.blocks])
    return sums.sum(0) / design.num_points


class Whitened(NamedTuple):
    """L^-1 Phi and L^-1 y for each task, where L L' is the covariance of its scores."""

    features: Tensor  # `b x n x d`
    targets: Tensor  # `b x n x 1`


def cholesky(block: Block, variances: Tensor, noise: float) -> Tensor:
    """`b x n x n` factors of Phi diag(variances) Phi' + noise I."""
    covariance = (block.features * variances) @ block.features.mT
    covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
    return torch.linalg.cholesky(covariance)


def whiten(block: Block, root: Tensor) -> Whitened:
    both = torch.cat([block.features, block.targets], dim=-1)
    both = torch.linalg.solve_triangular(root, both, upper=False)
    return Whitened(both[..., :-1], both[..., -1:])


class WeightPosterior(NamedTuple):
    """The posterior of the mean's d weights. Their covariance is S (L L')^-1 S."""

    mean: Tensor
    scales: Tensor  # the diagonal of S, which holds the prior's standard deviations
    lower: Tensor  # L

    def error_root(self, features: Tensor) -> Tensor:
        """Map `batch x n x d` features to a root of the covariance of the mean's error there."""
        rows = (features * self.scales).flatten(0, -2)
        root = torch.linalg.solve_triangular(self.lower.T, rows, upper=True, left=False)
        return root.reshape(features.shape)

    def root(self) -> Tensor:
        """A `d x d` root of the weights' covariance."""
        return self.error_root(torch.ones_like(self.scales).diag())


@dataclass(frozen=True)
class NormalEquations:
    """Sums over tasks of what they say about the mean's d weights. They add and subtract."""

    gram: Tensor
    moment: Tensor

    @classmethod
    def of(cls, features: Tensor, targets: Tensor) -> NormalEquations:
        """The equations of b tasks.

        Args:
            features: `b x n x d`.
            targets: `b x n x 1`.
        """
        rows = features.flatten(0, 1)
        return cls(rows.T @ rows, rows.T @ targets.flatten())

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.gram + other.gram, self.moment + other.moment)

    def __sub__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.gram - other.gram, self.moment - other.moment)

    def solve(self, variances: Tensor) -> WeightPosterior:
        """The weights' posterior, given their `d` prior variances."""
        scales = variances.sqrt()
        precision = scales[:, None] * self.gram * scales
        precision.diagonal().add_(1.0)
        lower = torch.linalg.cholesky(precision)
        mean = scales * torch.cholesky_solve((scales * self.moment)[:, None], lower)[:, 0]
        return WeightPosterior(mean, scales, lower)

    def fit_variances(self, start: Tensor, features: Features) -> Tensor:
        """`d` prior variances, with each group's scaled to the evidence by MacKay's updates."""
        variances = start
        for _ in range(_MACKAY_UPDATES):
            posterior = self.solve(variances)
            size = features.sum_groups(posterior.mean.square() / start.clamp_min(1e-300))
            determined = 1 - torch.cholesky_inverse(posterior.lower).diagonal()
            count = features.sum_groups(determined)
            ratio = (size + _MACKAY_PSEUDO_COUNT) / (count + _MACKAY_PSEUDO_COUNT)
            variances = start * features.spread(ratio)
        return variances


def fold_equations(design: Design, whitened: list[Whitened]) -> list[NormalEquations]:
    """What each fold says about the mean. Task s is in fold s mod k."""
    count = min(design.num_tasks, FOLDS)
    folds = []
    for fold in range(count):
        parts = []
        for block, white in zip(design.blocks, whitened, strict=True):
            members = [i for i, task in enumerate(block.tasks) if task % count == fold]
            parts.append(NormalEquations.of(white.features[members], white.targets[members]))
        folds.append(sum(parts[1:], start=parts[0]))
    return folds


class Patterns(NamedTuple):
    """r patterns, as weights on the mean's d features.

    Attributes:
        directions: `d x r`, from all m tasks.
        held_out: `k x d x r`, from the tasks outside each of k folds.
        loadings: `m x r`, how much of each of the first each task has.
        sizes: `r`, how large each is at the tasks' points.
    """

    directions: Tensor
    held_out: Tensor
    loadings: Tensor
    sizes: Tensor

    @property
    def rank(self) -> int:
        return len(self.sizes)


def find_patterns(
    design: Design, whitened: list[Whitened], own: Tensor, means: Tensor, wanted: bool
) -> Patterns:
    """The principal components of the tasks' posterior mean departures.

    Args:
        design: The m tasks.
        whitened: Its blocks, under the covariance of a departure.
        own: `d`, the prior variances of a departure's weights.
        means: `(k + 1) x d` weights of the mean without each fold, and then of all tasks.
        wanted: Whether there may be any.
    """
    m = design.num_tasks
    k = len(means) - 1
    rank = min(m - 1, RANK) if wanted and m >= _LEAST_TASKS else 0
    directions = own.new_zeros(k + 1, len(own), rank)
    if not rank:
        return Patterns(directions[k], directions[:k], own.new_zeros(m, 0), own.new_zeros(0))

    departures = own.new_zeros(k + 1, m, len(own))
    for block, white in zip(design.blocks, whitened, strict=True):
        left = white.targets - white.features @ means.T
        departures[:, block.tasks] = (left.mT @ white.features).transpose(0, 1) * own
    metric = sum(NormalEquations.of(block.features, block.targets).gram for block in design.blocks)
    for fold in range(k + 1):
        rows = departures[fold, [s for s in range(m) if s % k != fold]]
        values, vectors = torch.linalg.eigh(rows @ metric @ rows.T)
        leading = vectors[:, -rank:]
        directions[fold, :, : leading.shape[1]] = rows.T @ leading / len(rows) ** 0.5
    sizes = (values[-rank:].clamp_min(0) / (m * design.num_points)).sqrt()
    return Patterns(directions[k], directions[:k], leading * m**0.5, sizes)
