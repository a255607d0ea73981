"""The values at which past tasks held the parameters that they did not record.

The other tasks say what the shared function looks like at each value. A task's scores then make
some values likelier than others. If they do not, the choice does not matter either.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.modes.adaptive.anchors import sections_at
from botorch_metakel.modes.adaptive.pilot import Pilot
from botorch_metakel.space import Geometry
from botorch_metakel.space.matching import guesses
from botorch_metakel.tasks import Tasks

# The shared function is read from this many rows, and a task is judged by this many of its own.
_REFERENCE_ROWS = 384
_JUDGED_ROWS = 48


class _Reference:
    """The pilot's shared process, given some rows of the tasks that recorded every parameter."""

    def __init__(
        self, complete: Tasks, geometry: Geometry, pilot: Pilot, rng: np.random.Generator
    ) -> None:
        self.geometry = geometry
        self.pilot = pilot
        owners = torch.cat([torch.full_like(Y[:, 0], s) for s, (_, Y) in enumerate(complete)])
        rows = rng.permutation(len(owners))[:_REFERENCE_ROWS]
        X, Y = (torch.cat(parts)[rows] for parts in zip(*complete, strict=True))
        self.sections = sections_at(X, geometry, pilot.lengthscales)
        correlation = self.sections(X)
        same_task = owners[rows, None] == owners[rows]
        covariance = pilot.shared * correlation + same_task * (pilot.own * correlation + 1)
        covariance.diagonal().add_(pilot.noise)
        self.root = torch.linalg.cholesky(covariance)
        self.white = torch.linalg.solve_triangular(self.root, Y, upper=False)

    def chances(self, X: Tensor, y: Tensor) -> Tensor:
        """The probabilities of k guesses, from a task's `k x n x d` points and `n` scores."""
        pilot = self.pilot
        across = pilot.shared * self.sections(X)
        known = torch.linalg.solve_triangular(self.root.T, across, upper=True, left=False)
        # A value that is constant within the task does not change its points' distances.
        within = sections_at(X[0], self.geometry, pilot.lengthscales)(X[0])
        covariance = (pilot.shared + pilot.own) * within + 1 - known @ known.mT
        covariance.diagonal(dim1=-2, dim2=-1).add_(pilot.noise)
        root = torch.linalg.cholesky(covariance)
        errors = torch.linalg.solve_triangular(root, y[:, None] - known @ self.white, upper=False)
        loss = errors.square().sum((-2, -1)) / 2 + root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return (-loss).softmax(0)


def estimate_unknown(
    scores: Tasks, geometry: Geometry, pilot: Pilot, rng: np.random.Generator
) -> dict[int, Tensor]:
    """For each task that lacks some parameters, a `d` point that has their likeliest values."""
    complete = [s for s in range(len(scores)) if not scores.unknown_in(s)]
    if len(complete) in (0, len(scores)):
        return {}
    space = geometry.space
    reference = _Reference(scores.select(complete), geometry, pilot, rng)
    guessed = guesses(space).to(pilot.lengthscales)
    estimates = {}
    for s, (X, Y) in enumerate(scores):
        if names := scores.unknown_in(s):
            rows = rng.permutation(len(X))[:_JUDGED_ROWS]
            points = _filled(X[rows], guessed[:, None], names, geometry)
            chances = reference.chances(points, Y[rows, 0])
            numbers = space.from_unit(chances @ space.to_unit(guessed))
            estimates[s] = guessed[chances.argmax()].where(geometry.labels, numbers)
    return estimates


def _filled(X: Tensor, values: Tensor, names: list[str], geometry: Geometry) -> Tensor:
    space = geometry.space
    unknown = torch.tensor([name in names for name in space.names], device=X.device)
    return values.to(X).where(unknown & space.active(X), X)


def with_estimates(tasks: Tasks, estimates: dict[int, Tensor], geometry: Geometry) -> Tasks:
    """The tasks, with the estimates in place of what they did not record."""
    pairs = list(tasks)
    for s, values in estimates.items():
        X, Y = pairs[s]
        pairs[s] = (_filled(X, values, tasks.unknown_in(s), geometry), Y)
    return replace(tasks, pairs=pairs) if estimates else tasks
