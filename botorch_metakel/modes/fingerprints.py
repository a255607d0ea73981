"""Digests of past tasks' results, by which one is known if it comes back as the new task."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from torch import Tensor

# With fewer distinct results than this, two tasks may agree by chance, as yields of zero do.
_LEAST_DISTINCT = 3
# So few digits tell tasks apart, and give little of their results away.
_DIGITS = 6


def _digest(y: Tensor) -> str:
    """The same for the same results, in any order."""
    ordered = np.sort(y.detach().cpu().numpy().astype("<f8"))
    return hashlib.sha256(ordered.tobytes()).hexdigest()[:_DIGITS]


def fingerprints_of(results: Iterable[Tensor]) -> dict[str, int]:
    """For each task's `n` results, their digest and n."""
    return {_digest(y): len(y) for y in results if len(y.unique()) >= _LEAST_DISTINCT}


def learned_from(fingerprints: Mapping[str, int], y: Tensor) -> int:
    """How many of the first of `n` results make up a whole past task, or 0."""
    counts = {count for count in fingerprints.values() if count <= len(y)}
    known = [count for count in counts if fingerprints.get(_digest(y[:count])) == count]
    return max(known, default=0)
