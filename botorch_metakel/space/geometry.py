"""Distances between the points of a space."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.features.anova import to_scale
from botorch_metakel.features.embeddings import distance_table, label_distances
from botorch_metakel.space.matching import NEW_BEYOND, Matching
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.space import Space

# Points this close, as a fraction of the box, are the same experiment.
SAME = 1e-4
# Floats cannot tell points apart more finely than about this.
_FINEST = 1e-15
# Distances are taken from this many points at a time, which bounds the memory.
_CHUNK = 4096
# The lengthscale that a cold start assumes in one dimension, for a number and for a label.
_NUMBER_LENGTHSCALE = 0.3
_LABEL_LENGTHSCALE = 1.0


@dataclass(frozen=True)
class LearnedGeometry:
    """What a history adds to the geometry of a space.

    Attributes:
        embeddings: By parameter, where its labels lie. `features/embeddings.py` has the form.
        explored: The space that the history covers, if it is another.
    """

    embeddings: dict[str, Tensor] = field(default_factory=dict)
    explored: Space | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> LearnedGeometry:
        return self  # it is frozen, and every new model would copy it

    def to_dict(self) -> dict[str, Any]:
        explored = None if self.explored is None else self.explored.to_dicts()
        return {"embeddings": self.embeddings, "explored": explored}

    @classmethod
    def from_dict(cls, entry: dict[str, Any], space: Space) -> LearnedGeometry:
        embeddings = {
            name: torch.tensor(rows, dtype=torch.float64).reshape(len(space[name].choices), -1)
            for name, rows in entry["embeddings"].items()
        }
        explored = entry["explored"]
        return cls(embeddings, None if explored is None else Space.from_dicts(explored))


UNLEARNED = LearnedGeometry()


def _resolution(parameter: Parameter) -> float:
    """How close two values are on the unit scale if they are the same. Two steps never are."""
    if parameter.is_label or not parameter.is_discrete:
        return SAME
    # The last step is the shortest on a log scale.
    last = parameter.nearest(torch.tensor(parameter.bounds[1], dtype=torch.float64))
    levels = parameter.values or (float(parameter.nearest(last, -1)), float(last))
    scale = np.log if parameter.log else np.array
    gap = np.diff(scale(levels)).min() / np.ptp(scale(parameter.bounds))
    return min(SAME, max(gap / 2, _FINEST))


class Geometry:
    """Distances in a space: numbers on their scale, in a unit box, and labels equal or not.

    Attributes:
        embeddings: By column, the embeddings of the labels that the history places.
        labels: `d`, which parameters are labels.
        top: `d`, each unit coordinate's largest value in the space.
        lengthscales: `d`, what a cold start assumes. Like BoTorch's, they grow with d. A wide space
            has only one, which all of its parameters share.
    """

    def __init__(
        self,
        space: Space,
        device: torch.device | None = None,
        learned_geometry: LearnedGeometry = UNLEARNED,
    ) -> None:
        self.space = space
        self.learned_geometry = learned_geometry
        self.embeddings = {
            space.names.index(k): v.to(device) for k, v in learned_geometry.embeddings.items()
        }
        self._distance_tables = {
            column: distance_table(embedding) for column, embedding in self.embeddings.items()
        }
        self._explored = (
            None
            if learned_geometry.explored is None
            else Matching(learned_geometry.explored, space)
        )
        self.log = torch.tensor([p.log for p in space], device=device)
        self.labels = torch.tensor([p.is_label for p in space], device=device)
        self.low, high = to_scale(space.bounds.to(device), self.log)
        self.width = (high - self.low).masked_fill(self.labels, 1.0)
        self.top = self.low.new_tensor([len(p.choices) - 1 if p.is_label else 1 for p in space])
        self._largest_gap = torch.full_like(self.top, math.inf).masked_fill(self.labels, 1.0)
        single = torch.full_like(self.top, _NUMBER_LENGTHSCALE)
        self.lengthscales = single.masked_fill(self.labels, _LABEL_LENGTHSCALE) * len(space) ** 0.5
        if space.is_wide:
            self.lengthscales = self.lengthscales[:1]

    def coordinates(self, X: Tensor) -> Tensor:
        """The metric's coordinates of `batch x d` points: numbers in [0, 1], and whole labels.

        `Space.to_unit` scales labels too, as an optimiser needs.
        """
        return (to_scale(X, self.log) - self.low.to(X)) / self.width.to(X)

    def squared_distances(self, left: Tensor, right: Tensor) -> Tensor:
        """The `batch x n x n' x d` squared distances, parameter by parameter, or their sum if wide.

        Args:
            left: `batch x n x d` coordinates.
            right: `batch x n' x d` coordinates.
        """
        if self.space.is_wide:
            norms = left.square().sum(-1)[..., :, None] + right.square().sum(-1)[..., None, :]
            return (norms - 2 * left @ right.mT).clamp_min(0)[..., None]
        gaps = left[..., :, None, :] - right[..., None, :, :]
        squares = gaps.square().clamp_max(self._largest_gap.to(gaps))
        for column, table in self._distance_tables.items():
            squares[..., column] = label_distances(table, left[..., column], right[..., column])
        return squares

    def distance(self, X: Tensor, others: Tensor) -> Tensor:
        """Each point's distance from the nearest other, in the parameter that differs most.

        Args:
            X: `n x d` points.
            others: `n' x d` points.
        """
        if not len(others):
            return torch.full_like(X[:, 0], math.inf)
        known = self.coordinates(others)
        parts = self.coordinates(X).split(_CHUNK)
        return torch.cat([torch.cdist(part, known, p=math.inf).amin(-1) for part in parts])

    def is_among(self, X: Tensor, others: Tensor) -> Tensor:
        """Which points are the same experiment as one of some others.

        Args:
            X: `n x d` points.
            others: `n' x d` points.
        """
        if not len(others):
            return torch.zeros_like(X[:, 0], dtype=torch.bool)
        known = self._in_cells(others)
        parts = self._in_cells(X).split(_CHUNK)
        return torch.cat([torch.cdist(part, known, p=math.inf).amin(-1) < 1 for part in parts])

    def without(self, X: Tensor, others: Tensor) -> Tensor:
        """The points that are not among some others.

        Args:
            X: `n x d` points.
            others: `n' x d` points.
        """
        return X[~self.is_among(X, others)]

    @cached_property
    def _cell_sizes(self) -> Tensor:
        """`d` distances below which two values are one. Few models need them, so they wait."""
        return self.low.new_tensor([_resolution(p) for p in self.space])

    def _in_cells(self, X: Tensor) -> Tensor:
        return self.coordinates(X.double()) / self._cell_sizes.to(X.device)

    def distinct(self, X: Tensor) -> np.ndarray:
        """Among `n x d` points, the position of the first of each set that is one experiment."""
        cells = self._in_cells(X).round().cpu().numpy()
        return np.sort(np.unique(cells, axis=0, return_index=True)[1])

    def novelty(self, X: Tensor) -> Tensor:
        """For `batch x d` points: 0 where the history lies, 1 at a new label or well beyond it."""
        unit = self.coordinates(X)
        beyond = torch.maximum(-unit, unit - self.top).amax(-1)
        novelty = (beyond / NEW_BEYOND).clamp(0, 1)
        return novelty if self._explored is None else novelty.maximum(self._explored.novelty(X))
