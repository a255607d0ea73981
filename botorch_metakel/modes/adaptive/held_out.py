"""The shared mean without each fold of the history, for a campaign that is in that history.

Its results would otherwise count twice: once in the mean, and once as results. A past task is known
by a digest of its settings, so nothing here says what its results were. If a new task merely
repeats a past one's settings, it loses that fold, whose rows it then has itself.
"""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.space import Space
from botorch_metakel.tasks import Tasks

# Two tasks may have fewer settings than this in common by chance.
_LEAST_ROWS = 4
# Among more tasks than this, one has little say in the mean and the patterns.
_MOST_TASKS = 64


def _digests(space: Space, X: Tensor, counts: set[int]) -> dict[int, str]:
    """For each count, a digest of that many first points. No order of rows or labels matters."""
    columns = {}
    for parameter, values in zip(space, X.detach().cpu().numpy().T, strict=True):
        if parameter.is_label:
            codes = [zlib.crc32(str(label).encode()) for label in parameter.choices]
            values = np.take(codes, values.astype(int), mode="clip")
        if len(parameter.choices) != 1:  # A host may add a fixed one.
            columns[parameter.name] = values
    # Single precision forgives the rounding of a file, or of a log scale.
    rows = np.array([columns[name] for name in sorted(columns)], dtype="<f4").T
    return {
        count: f"{count}:{zlib.crc32(np.unique(rows[:count], axis=0).tobytes()):08x}"
        for count in counts
    }


@dataclass(frozen=True)
class HeldOut:
    """The history's k folds.

    Attributes:
        folds: By the digest of a past task's settings, its fold.
        mean_weights: `k x d`, those of the mean without each fold.
    """

    folds: dict[str, int]
    mean_weights: Tensor

    def __deepcopy__(self, memo: dict[int, Any]) -> HeldOut:
        return self  # it is frozen, and every new model would copy it

    @classmethod
    def of(cls, tasks: Tasks, space: Space, mean_weights: Tensor) -> HeldOut | None:
        """The record of tasks that are in the order of the folds, if any can be told apart."""
        if len(tasks) > _MOST_TASKS:
            return None
        digests = [_digests(space, X, {len(X)})[len(X)] for X, _ in tasks]
        # Settings that several tasks share are a standard design, and point to none of them.
        uses = Counter(digests)
        folds = {
            digest: s % len(mean_weights)
            for s, digest in enumerate(digests)
            if uses[digest] == 1 and len(tasks[s][0]) >= _LEAST_ROWS
        }
        return cls(folds, mean_weights.cpu()) if folds else None

    def mean_without(self, space: Space, X: Tensor) -> Tensor | None:
        """The mean's `d` weights for a task whose first `n x d` points make up a past one."""
        counts = {int(digest.partition(":")[0]) for digest in self.folds}
        if counts := {count for count in counts if count <= len(X)}:
            for digest in _digests(space, X, counts).values():
                if digest in self.folds:
                    return self.mean_weights[self.folds[digest]]
        return None

    def to_dict(self) -> dict[str, Any]:
        return {"folds": self.folds, "mean_weights": self.mean_weights}

    @classmethod
    def from_dict(cls, entry: dict[str, Any], features: int) -> HeldOut:
        weights = torch.tensor(entry["mean_weights"], dtype=torch.float64)
        folds = dict(entry["folds"])
        is_sound = all(
            digest.partition(":")[0].isdecimal() and fold in range(len(weights))
            for digest, fold in folds.items()
        )
        if weights.shape[1:] != (features,) or not is_sound:
            raise ValueError("its folds do not fit its mean")
        return cls(folds, weights)
