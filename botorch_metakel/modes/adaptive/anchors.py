"""Features for the shared mean: the pilot's kernel, as seen from some of the history's points."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.features import Features, SectionFeatures
from botorch_metakel.features.base import Columns
from botorch_metakel.space import Geometry
from botorch_metakel.tasks import Tasks

# With this many of the history's points, the mean searched as well as an exact one.
_PAST_ANCHORS = 224
# These are spread over the space, so that the mean's error can be large where the history is not.
_SPREAD_ANCHORS = 32
# Anchors may nearly coincide, and this keeps the weights on them moderate.
_JITTER = 1e-6


class Whitened(Features):
    """Combinations of sections whose products add up to about the kernel, by Nystrom's method.

    They are used in learning only. A prior holds the sections themselves, which are cheaper.

    Attributes:
        sections: The a sections.
        mixing: `a x a`. Weights w on these features equal `mixing @ w` on the sections.
    """

    mixing: Tensor

    def __init__(self, sections: SectionFeatures) -> None:
        super().__init__(sections.group_sizes, sections.group_names, sections.bounds)
        self.sections = sections
        gram = sections(sections.anchors)
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        root = torch.linalg.cholesky(gram + _JITTER * identity)
        self.register_buffer("mixing", torch.linalg.solve_triangular(root.T, identity, upper=True))

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return self.sections(X) @ self.mixing[:, columns]


def sections_at(anchors: Tensor, geometry: Geometry, lengthscales: Tensor) -> SectionFeatures:
    """The Matern correlation with `a x d` points, as a dictionary."""
    space = geometry.space
    sections = SectionFeatures(
        bounds=space.bounds,
        log=[parameter.log for parameter in space],
        labels=[parameter.is_label for parameter in space],
        lengthscales=lengthscales,
        anchors=anchors,
        layouts=[geometry.terrain.layouts.get(name) for name in space.names],
    )
    return sections.to(lengthscales.device)


def anchored(
    tasks: Tasks, geometry: Geometry, lengthscales: Tensor, rng: np.random.Generator
) -> Whitened:
    """Anchor the kernel at the scored tasks' points: the best of them first, then at random."""
    X = torch.cat([X for X, _ in tasks]).cpu().numpy()
    gains = torch.cat([Y[:, 0] for _, Y in tasks]).cpu().numpy() * (1 if tasks.maximize else -1)
    best = np.argsort(-gains, kind="stable")[: _PAST_ANCHORS // 4]
    order = np.concatenate([best, rng.permutation(len(X))[: 8 * _PAST_ANCHORS]])
    firsts = np.sort(np.unique(X[order], axis=0, return_index=True)[1])
    past = X[order[firsts[:_PAST_ANCHORS]]]
    spread = geometry.space.sample(_SPREAD_ANCHORS).numpy()
    anchors = np.unique(np.concatenate([past, spread]), axis=0)
    return Whitened(sections_at(torch.from_numpy(anchors), geometry, lengthscales))
