"""Numbers that stand in for a failed trial, such as 1e9, 2147483647 or -999.

Size alone cannot tell one from a run that diverged, or from a heavy tail. But a person chose it, so
it is a number that a measurement would hardly hit, and it also lies apart from the real results.

Terms:
    marker: A row of nines, or the largest number of some type.
    round number: One with a single significant digit, from 100 on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from botorch_metakel.notes import warn
from botorch_metakel.parameters.parameter import listing
from botorch_metakel.tasks import Spent, Tasks

# More nines than these cannot be told from a round number.
_NINES = [999, 9999, 99999, 999999, 999.9, 999.99, 999.999, 9999.9, 9999.99, 99999.9]
_LARGEST = [2.0**bits - 1 for bits in (15, 16, 31, 32, 63, 64)]
_LARGEST += [float(np.finfo(kind).max) for kind in (np.float16, np.float32, np.float64)]
_MARKERS = np.array([*_NINES, *_LARGEST])
# A number may have passed through float32.
_ROUNDING = 2e-7
_LEAST_ROUND = 100
# A marker is a penalty if it is this many times the size of its task's real results.
_MARKER_FACTOR = 3
# A round number is one at this many times the size of all real results, or if it is the best, at
# the second factor.
_ROUND_FACTOR = 50
_ROUND_FACTOR_IF_BEST = 1e4
REMEDY = "If such a value is real, give limits= (--limits) that include it."


def _are_markers(sizes: np.ndarray) -> np.ndarray:
    return np.isclose(sizes[:, None], _MARKERS, rtol=_ROUNDING, atol=0).any(-1)


def _are_round(sizes: np.ndarray) -> np.ndarray:
    sizes = sizes.clip(min=1)
    digits = sizes / 10 ** np.floor(np.log10(sizes))
    return (sizes >= _LEAST_ROUND) & np.isclose(digits, digits.round(), rtol=_ROUNDING, atol=0)


def find_penalties(
    y: np.ndarray,
    maximize: bool,
    limits: tuple[float, float],
    usual: Sequence[float] | None = None,
) -> np.ndarray:
    """Which of one task's `n` results are penalties. NaN is none.

    Args:
        y: The results.
        maximize: Whether larger ones are better.
        limits: The outcome's ends. A value that a finite one admits is real.
        usual: The least and the greatest real result of the history.

    Example:
        >>> y = np.array([0.31, 1e9, 4.7e8 + 1, -999])
        >>> find_penalties(y, False, (-np.inf, np.inf)).tolist()
        [False, False, False, True]
    """
    finite = np.isfinite(y)
    sizes = np.abs(np.where(finite, y, 0.0), dtype=float)
    low, high = limits
    admitted = np.where(y < 0, np.isfinite(low) & (y >= low), np.isfinite(high) & (y <= high))
    markers = _are_markers(sizes)
    suspect = (markers | _are_round(sizes) | (y == -1)) & ~admitted
    real = finite & ~suspect
    # A suspect that proves real is a yardstick for the larger ones.
    for value in sorted(set(y[suspect].tolist()), key=abs):
        rows = y == value
        known = np.concatenate([y[real], usual or []])
        if not _is_apart(value, markers[rows].any(), y[real], known, maximize):
            real |= rows
    return suspect & ~real


def _is_apart(
    value: float, is_marker: bool, own: np.ndarray, known: np.ndarray, maximize: bool
) -> bool:
    """Whether a suspect lies apart from its task's `own` real results, and from all `known`."""
    if not known.any():
        return False
    has_other_sign = bool((np.sign(value) * known <= 0).all())
    if value == -1:  # Among small whole numbers it is just the next one.
        is_next = not (known % 1).any() and known.min() <= 1
        return has_other_sign and not is_next and len(known) > len(own)
    if is_marker:
        size = np.abs(own if own.any() else known).max()
        return has_other_sign or abs(value) / _MARKER_FACTOR > size
    is_best = (value > 0) == maximize and not has_other_sign
    return abs(value) / (_ROUND_FACTOR_IF_BEST if is_best else _ROUND_FACTOR) > np.abs(known).max()


def without_penalties(tasks: Tasks, limits: tuple[float, float]) -> Tasks:
    """The tasks, with each penalty as a failed trial. A task of nothing else is left out."""
    results = [Y[:, 0].double().cpu().numpy() for _, Y in tasks]
    pooled = np.concatenate(results)
    pooled = pooled[pooled != -1]  # It is judged by the others.
    real = pooled[~find_penalties(pooled, tasks.maximize, limits)]
    usual = [real.min(), real.max()] if len(real) else None
    found = [find_penalties(y, tasks.maximize, limits, usual) for y in results]
    values = np.concatenate([y[rows] for y, rows in zip(results, found, strict=True)])
    if not len(values):
        return tasks
    shown = listing([f"{value:.10g}" for value in np.unique(values)])
    warn(f"{len(values)} past {tasks.objective} of {shown} count as failed trials. {REMEDY}")

    kept = [s for s, rows in enumerate(found) if not rows.all()]
    tasks = tasks.select(kept)
    failed = [torch.from_numpy(found[s]).to(tasks[0][0].device) for s in kept]
    points = [X[rows] for (X, _), rows in zip(tasks, failed, strict=True)]
    return replace(
        tasks,
        pairs=[(X[~rows], Y[~rows]) for (X, Y), rows in zip(tasks, failed, strict=True)],
        bad=[torch.cat([tasks.bad_points(s), X]) for s, X in enumerate(points)],
        sems=[sems[~rows] for sems, rows in zip(tasks.sems, failed, strict=False)],
        feasible=[met[~rows] for met, rows in zip(tasks.feasible, failed, strict=False)],
        costs=list(map(Spent.stopped_at, tasks.costs, points)),
    )
