"""A first, rough model of the history, which sizes everything that follows.

A task's scores are a Matern process that all tasks share, plus one of its own with the same
lengthscales, plus an offset and noise. It is fitted on a sample of fixed cost: a few groups of a
few tasks each, which are taken to be independent.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from botorch_metakel.gp.likelihood import (
    Covariance,
    Derivatives,
    Kernels,
    newton_step,
    occam_penalty,
)
from botorch_metakel.space import Geometry
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.tuning import TUNED

# The cost is cubic in a group's rows, and linear in the number of groups.
_GROUP_ROWS = 160
_GROUPS = 5
# A group has room for this many tasks, if there are as many, to tell shared from own.
_TASKS_IN_GROUP = 3
_STEPS = 7
# The logarithms of the unknowns have a prior deviation of one, and described labels' this one.
_EMBEDDED_STD = 0.1
# Less noise than this would make later regressions ill-conditioned.
MIN_NOISE = 1e-4


@dataclass(frozen=True)
class Pilot:
    """The fitted model. Variances are those of the scores.

    Attributes:
        lengthscales: `d`.
        shared: The variance of the process that all tasks share.
        own: The variance of each task's own.
        noise: The rest.
        contrast: The share of a process's variance that shows within a task. It is small if the
            lengthscales are long, since the task's offset then absorbs most.
        log_ratio: The log likelihood over that of pure noise.
        complexity: What fitting these numbers costs in log evidence.
        rows: How many rows it was fitted to.
    """

    lengthscales: Tensor
    shared: float
    own: float
    noise: float
    contrast: float
    log_ratio: float
    complexity: float
    rows: int

    def without_mean(self) -> Pilot:
        """The model in which tasks share nothing."""
        return replace(self, shared=0.0, own=self.shared + self.own)


def _groups(tasks: Tasks, rng: np.random.Generator) -> list[list[tuple[Tensor, Tensor]]]:
    """Some rows of the longest tasks, in groups."""
    most = _GROUP_ROWS // min(len(tasks), _TASKS_IN_GROUP)
    groups: list[list[tuple[Tensor, Tensor]]] = [[]]
    room = _GROUP_ROWS
    for X, Y in sorted(tasks, key=lambda pair: -min(len(pair[0]), most)):
        rows = rng.permutation(len(X))[:most]
        if len(rows) > room:
            if len(groups) == _GROUPS:
                break
            groups.append([])
            room = _GROUP_ROWS
        groups[-1].append((X[rows], Y[rows, 0]))
        room -= len(rows)
    return groups


class _Sample(NamedTuple):
    """g groups, padded to n rows."""

    X: Tensor  # `g x n x d` points
    z: Tensor  # `g x 1 x n` scores
    kernels: Kernels  # the parts of their covariance


def _arrange(tasks: Tasks, geometry: Geometry, rng: np.random.Generator) -> _Sample:
    points = []
    values = []
    owners = []
    for group in _groups(tasks, rng):
        points.append(torch.cat([X for X, _ in group]))
        values.append(torch.cat([y for _, y in group]))
        owners.append(torch.cat([torch.full_like(y, s + 1) for s, (_, y) in enumerate(group)]))
    X, z, owner = (pad_sequence(part, batch_first=True) for part in (points, values, owners))
    X = X.where(owner[..., None] > 0, X[:, :1])
    unit = geometry.coordinates(X)
    real = (owner > 0).to(z)
    both_real = real[:, :, None] * real[:, None, :]
    same_task = (owner[:, :, None] == owner[:, None, :]) * both_real
    kernels = Kernels(
        squared_distances=geometry.squared_distances(unit, unit),
        masks=torch.stack([both_real, same_task], dim=-1),
        constant_shapes=torch.diag_embed(real)[..., None],
        fixed=same_task + torch.diag_embed(1 - real + MIN_NOISE * real),
    )
    return _Sample(X, z[:, None], kernels)


def _climb(
    kernels: Kernels, z: Tensor, logs: Tensor, centre: Tensor, std: Tensor
) -> tuple[Tensor, Tensor]:
    """The logarithms of the unknowns at their mode, and the likelihood's information there."""
    for index in range(_STEPS):
        derivatives = Covariance(kernels, logs[None]).derivatives(z)
        total = Derivatives(derivatives.gradient.sum((0, 1)), derivatives.information.sum((0, 1)))
        logs = newton_step(logs, total, centre, std, index)
    return logs, total.information


def fit_pilot(
    tasks: Tasks, geometry: Geometry, start: Tensor | None, rng: np.random.Generator
) -> Pilot:
    """Fit the model to scored tasks, beginning at the `d` lengthscales `start` if there are any."""
    _, z, kernels = _arrange(tasks, geometry, rng)
    d = len(geometry.lengthscales)
    guesses = z.new_tensor(TUNED.pilot_variances)
    centre = torch.cat([geometry.lengthscales, guesses]).log()
    std = torch.ones_like(centre)
    for column in geometry.embeddings:
        centre[column].clamp_(min=math.log(TUNED.embedded_lengthscale))
        std[column] = _EMBEDDED_STD
    logs = centre.clone()
    if start is not None:
        logs[:d] = start.log()
    logs, information = _climb(kernels, z, logs, centre, std)

    fitted = Covariance(kernels, logs[None])
    only_noise = torch.cat([logs[:d], z.new_tensor([-math.inf, -math.inf, 0.0])])
    log_ratio = Covariance(kernels, only_noise[None]).loss(z).sum() - fitted.loss(z).sum()
    same_task = kernels.masks[..., 1]
    contrast = ((1 - fitted.correlation[:, 0]) * same_task).sum() / same_task.sum()
    shared, own, noise = logs[d:].exp().tolist()
    return Pilot(
        lengthscales=logs[:d].exp(),
        shared=shared,
        own=own,
        noise=noise + MIN_NOISE,
        contrast=float(contrast),
        log_ratio=float(log_ratio),
        complexity=float(occam_penalty(logs, information, centre, std)),
        rows=int(kernels.constant_shapes.sum()),
    )


def refit_pilot(
    pilot: Pilot,
    tasks: Tasks,
    geometry: Geometry,
    gram: Callable[[Tensor], Tensor],
    rng: np.random.Generator,
) -> Pilot:
    """The pilot with the variances that another kernel, of about unit variance, calls for."""
    X, z, matern = _arrange(tasks, geometry, rng)
    correlation = gram(X)
    kernels = Kernels(
        squared_distances=matern.masks[..., :0],
        masks=matern.masks[..., :0],
        constant_shapes=torch.cat(
            [correlation[..., None] * matern.masks, matern.constant_shapes], dim=-1
        ),
        fixed=matern.fixed,
    )
    centre = z.new_tensor(TUNED.pilot_variances).log()
    logs, _ = _climb(kernels, z, centre, centre, torch.ones_like(centre))
    shared, own, noise = logs.exp().tolist()
    same_task = matern.masks[..., 1]
    diagonal = correlation.diagonal(dim1=-2, dim2=-1)[..., None]
    contrast = float(((diagonal - correlation) * same_task).sum() / same_task.sum())
    return replace(pilot, shared=shared, own=own, noise=noise + MIN_NOISE, contrast=contrast)
