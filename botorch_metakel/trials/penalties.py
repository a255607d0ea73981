"""Numbers that stand in for a failed trial, such as 1e9, 2147483647 or -999.

Size alone cannot tell one from a run that diverged, or from a heavy tail. But a person chose it, so
it is a number that a measurement would hardly hit, and it also lies apart from the real results.

Terms:
    marker: A row of nines, or the largest number of some type.
    round number: 99, or one with a single significant digit, from 100 on.
    huge number: One from a million on, with few digits, or a power of two, or that comes twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from botorch_metakel.notes import warn
from botorch_metakel.space.parameter import listing
from botorch_metakel.trials.tasks import Tasks

# More nines than these cannot be told from a round number.
_NINES = [999, 9999, 99999, 999999, 999.9, 999.99, 999.999, 9999.9, 9999.99, 99999.9]
_LARGEST = [2.0**bits - 1 for bits in (15, 16, 31, 32, 63, 64)]
_LARGEST += [float(np.finfo(kind).max) for kind in (np.float16, np.float32, np.float64)]
_MARKERS = np.array([*_NINES, *_LARGEST])
# These are markers only where nothing else is negative.
_SMALL_MARKERS = [-1, -99, -99.9]
# A number may have passed through float32.
_ROUNDING = 2e-7
_LEAST_HUGE = 1e6
_HUGE_DIGITS = 3
# How many times the size of the real results each kind must be. A round number is compared with the
# history's too, and the others with their own task's.
_MARKER_FACTOR = 3
_ROUND_FACTOR = 50
_HUGE_FACTOR = 1e4
# Without a history, it takes this many real results to judge a round number.
_LEAST_KNOWN = 3
REMEDY = "If such a value is real, give limits= (--limits) whose two ends enclose it."


class _Kinds(NamedTuple):
    """Which of `n` numbers are of each kind."""

    small_marker: np.ndarray
    marker: np.ndarray
    round: np.ndarray
    huge: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> _Kinds:
        sizes = np.abs(y).clip(min=1)
        digits = sizes / 10 ** np.floor(np.log10(sizes))
        _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
        is_short = _close(digits, digits.round(_HUGE_DIGITS - 1)) | (np.frexp(sizes)[0] == 0.5)
        return cls(
            small_marker=_among(y, _SMALL_MARKERS),
            marker=_among(sizes, _MARKERS),
            round=(sizes == 99) | ((sizes >= 100) & _close(digits, digits.round())),
            huge=(sizes >= _LEAST_HUGE) & (is_short | (counts[places] > 1)),
        )


def _close(values: np.ndarray, others: Any) -> np.ndarray:
    return np.isclose(values, others, rtol=_ROUNDING, atol=0)


def _among(values: np.ndarray, listed: Iterable[float]) -> np.ndarray:
    return np.logical_or.reduce([_close(values, other) for other in listed])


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
        >>> find_penalties(np.array([0.31, 1e9, 4.7, -999]), False, (-np.inf, np.inf)).tolist()
        [False, True, False, True]
    """
    finite = np.isfinite(y)
    y = np.where(finite, y, 0.0).astype(float)
    low, high = limits
    admitted = np.where(y < 0, np.isfinite(low) & (y >= low), np.isfinite(high) & (y <= high))
    kinds = _Kinds.of(y)
    suspect = np.any(kinds, axis=0) & ~admitted
    real = finite & ~suspect
    # A suspect that proves real is a yardstick for the larger ones.
    for value in sorted(set(y[suspect].tolist()), key=abs):
        rows = y == value
        own_kinds = _Kinds(*(kind[rows].any() for kind in kinds))
        if not _is_apart(value, own_kinds, y[real], list(usual or []), maximize):
            real |= rows
    return suspect & ~real


def _is_apart(
    value: float, kinds: _Kinds, own: np.ndarray, usual: list[float], maximize: bool
) -> bool:
    """Whether a suspect lies apart from its task's `own` real results, and the `usual` ones."""
    known = np.concatenate([own, usual])
    if not known.any():
        return False
    size = abs(value)
    own_size = np.abs(own if own.any() else known).max()
    has_other_sign = bool((np.sign(value) * known <= 0).all())
    is_best = (value > 0) == maximize and not has_other_sign
    if is_best and usual and usual[0] <= value <= usual[1]:
        return False
    is_judged = bool(usual) or len(own) >= _LEAST_KNOWN
    # Among small whole numbers, -1 is just the next one.
    is_next = value == -1 and not (known % 1).any() and known.min() <= 1
    return bool(
        (kinds.small_marker and has_other_sign and is_judged and not is_next)
        or (kinds.marker and (has_other_sign or size / _MARKER_FACTOR > own_size))
        or (kinds.round and is_judged and not is_best and size / _ROUND_FACTOR > abs(known).max())
        or (kinds.huge and size / _HUGE_FACTOR > own_size)
    )


def without_penalties(tasks: Tasks, limits: tuple[float, float]) -> Tasks:
    """The tasks, with each penalty as a failed trial. A task of nothing else is left out."""
    results = [Y[:, 0].double().cpu().numpy() for _, Y in tasks]
    pooled = np.concatenate(results)
    # The whole history shows repeats and judges a task of penalties alone. Each task is then judged
    # by itself, since their sizes may differ.
    anywhere = find_penalties(pooled, tasks.maximize, limits)
    usual = [pooled[~anywhere].min(), pooled[~anywhere].max()]
    found = [
        np.isin(y, pooled[anywhere]) | find_penalties(y, tasks.maximize, limits, usual)
        for y in results
    ]
    values = np.concatenate([y[rows] for y, rows in zip(results, found, strict=True)])
    if not len(values):
        return tasks
    shown = listing([f"{value:.10g}" for value in np.unique(values)])
    warn(f"{len(values)} past {tasks.objective} of {shown} count as failed trials. {REMEDY}")

    kept = [s for s, rows in enumerate(found) if not rows.all()]
    failing = []
    for s in kept:
        trials = tasks.trials(s)
        rows = np.pad(found[s], (0, len(trials) - len(found[s])))
        failing.append(trials.failing(torch.from_numpy(rows)))
    return tasks.select(kept).with_trials(failing)
