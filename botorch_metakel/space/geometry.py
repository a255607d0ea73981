"""Distances between the points of a space."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.features.anova import to_scale
from botorch_metakel.space.space import Space

# Points this close, as a fraction of the box, are the same experiment.
SAME = 1e-4
# Distances are taken from this many points at a time, which bounds the memory.
_CHUNK = 4096
# The lengthscale that a cold start assumes in one dimension, for a number and for a label.
_NUMBER_LENGTHSCALE = 0.3
_LABEL_LENGTHSCALE = 1.0
# A point this far outside the box, as a share of its side, is wholly new.
_NEW_BEYOND = 0.25


class Geometry:
    """Distances in a space: numbers on their scale, in a unit box, and labels equal or not.

    Attributes:
        labels: `d`, which parameters are labels.
        top: `d`, each unit coordinate's largest value in the space.
        lengthscales: `d`, what a cold start assumes. Like BoTorch's, they grow with d.
    """

    def __init__(self, space: Space, device: torch.device | None = None) -> None:
        self.log = torch.tensor([p.log for p in space], device=device)
        self.labels = torch.tensor([p.is_label for p in space], device=device)
        self.low, high = to_scale(space.bounds.to(device), self.log)
        self.width = (high - self.low).masked_fill(self.labels, 1.0)
        self.top = self.low.new_tensor([len(p.choices) - 1 if p.is_label else 1 for p in space])
        self._largest_gap = torch.full_like(self.top, math.inf).masked_fill(self.labels, 1.0)
        single = torch.full_like(self.top, _NUMBER_LENGTHSCALE)
        self.lengthscales = single.masked_fill(self.labels, _LABEL_LENGTHSCALE) * len(space) ** 0.5

    def to_unit(self, X: Tensor) -> Tensor:
        """Map `batch x d` points to the unit box. Labels stay whole numbers."""
        return (to_scale(X, self.log) - self.low.to(X)) / self.width.to(X)

    def square_gaps(self, left: Tensor, right: Tensor) -> Tensor:
        """`batch x n x n' x d` squared distances between unit points, parameter by parameter."""
        gaps = left[..., :, None, :] - right[..., None, :, :]
        return gaps.square().clamp_max(self._largest_gap.to(gaps))

    def distance(self, X: Tensor, others: Tensor) -> Tensor:
        """Each of n points' distance from the nearest other, in the parameter that differs most."""
        if not len(others):
            return torch.full_like(X[:, 0], math.inf)
        known = self.to_unit(others)
        parts = self.to_unit(X).split(_CHUNK)
        return torch.cat([torch.cdist(part, known, p=math.inf).amin(-1) for part in parts])

    def distinct(self, X: Tensor) -> np.ndarray:
        """Among `n x d` points, the position of the first of each set that is one experiment."""
        cells = (self.to_unit(X) / SAME).round().cpu().numpy()
        return np.sort(np.unique(cells, axis=0, return_index=True)[1])

    def novelty(self, unit: Tensor) -> Tensor:
        """For `batch x d` unit points: 0 in the space, and 1 at a new label or well beyond it."""
        beyond = torch.maximum(-unit, unit - self.top).amax(-1)
        return (beyond / _NEW_BEYOND).clamp(0, 1)
