"""A Matern kernel between a point and some fixed anchors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.features.anova import matern, to_scale
from botorch_metakel.features.base import Columns, Features
from botorch_metakel.features.embeddings import distance_table, label_distances

NAME = "shape of the shared mean"


class SectionFeatures(Features):
    """One group, whose feature i is the Matern-5/2 correlation of x with anchor i.

    Any Gaussian process mean under that kernel is a sum of such features, so they keep detail
    near the anchors that a truncated expansion would smooth away.

    Args:
        bounds: `2 x k`.
        log: For each column, whether it is on a log scale.
        labels: For each column, whether its values are only equal or unequal.
        lengthscales: For each column, as a share of the box, or of the gap between two labels.
        anchors: `a x k` points in natural units.
        layouts: For each column, the embedding of its labels, or None. See `embeddings.py`.
    """

    log: Tensor
    labels: Tensor
    lengthscales: Tensor
    anchors: Tensor

    def __init__(
        self,
        bounds: Tensor,
        log: Sequence[bool],
        labels: Sequence[bool],
        lengthscales: Tensor | Sequence[float],
        anchors: Tensor,
        layouts: Sequence[Tensor | None] = (),
    ) -> None:
        super().__init__([len(anchors)], [NAME], bounds)
        self.register_buffer("log", torch.tensor(list(log)))
        self.register_buffer("labels", torch.tensor(list(labels)))
        self.register_buffer("lengthscales", torch.as_tensor(lengthscales, dtype=torch.float64))
        self.register_buffer("anchors", torch.as_tensor(anchors, dtype=torch.float64))
        self._layouts = list(layouts)
        self._embedded = [
            column for column, embedding in enumerate(layouts) if embedding is not None
        ]
        for column in self._embedded:
            embedding = torch.as_tensor(layouts[column], dtype=torch.float64)
            self.register_buffer(f"gaps_{column}", distance_table(embedding))

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        # Weights on nearby anchors cancel, by more than float32 can bear.
        points = X.double().flatten(0, -2)
        anchors = self.anchors.to(points)[columns]
        log = self.log.to(X.device)
        labels = self.labels.to(X.device)
        lengthscales = self.lengthscales.to(points)
        low, high = to_scale(self._check_width(points), log)
        slopes = ~labels / ((high - low) * lengthscales)
        left = (to_scale(points, log) - low) * slopes
        right = (to_scale(anchors, log) - low) * slopes
        squares = torch.addmm(right.square().sum(-1), left, right.T, alpha=-2)
        squares = squares + left.square().sum(-1, keepdim=True)
        plain = labels.clone()
        for column in self._embedded:
            plain[column] = False
            table = self.get_buffer(f"gaps_{column}").to(points)
            gaps = label_distances(table, points[:, column], anchors[:, column])
            squares = squares + gaps / lengthscales[column] ** 2
        if plain.any():
            squares = squares + _label_squares(
                points[:, plain], anchors[:, plain], lengthscales[plain].pow(-2)
            )
        return matern(squares.clamp_min(0)).reshape(*X.shape[:-1], len(anchors)).to(X)

    def arguments(self) -> dict[str, Any]:
        return {
            "bounds": self.bounds,
            "log": self.log,
            "labels": self.labels,
            "lengthscales": self.lengthscales,
            "anchors": self.anchors,
            "layouts": self._layouts,
        }


def _label_squares(points: Tensor, anchors: Tensor, precisions: Tensor) -> Tensor:
    """`n x a` sums of the precisions of the columns in which two points' labels differ.

    It is one product of tables that say how much of each label a point has. A value between two
    labels has some of both, so that optimisers which relax labels see a continuous function.

    Args:
        points: `n x k` labels.
        anchors: `a x k` labels.
        precisions: `k` inverse squared lengthscales.
    """
    # Only the labels that some anchor has can agree, and there may be a thousand others.
    present = anchors.new_zeros(anchors.shape[1], int(anchors.max()) + 1, dtype=torch.bool)
    column, label = present.scatter(1, anchors.T.long(), True).nonzero().T
    left, right = ((1 - (X[:, column] - label).abs()).clamp_min(0) for X in (points, anchors))
    return precisions.sum() - left @ (right * precisions[column]).T
