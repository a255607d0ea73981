"""Measure an adaptive prior's errors by treating past tasks as new ones.

A replay reveals some of a task's rows, and compares its other rows with the predictions. The task
meets the mean and the patterns of the other folds. The group weights, lengthscales and noise have
seen it, but they are few. Half of the replays reveal rows at random, and half lean towards
promising rows, as an optimiser does. `calibration.py` defines the terms.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.assembly import Fitted
from botorch_metakel.modes.adaptive.calibration import (
    COUNTS,
    LEVELS,
    UNMEASURED_RATIO,
    Calibration,
    gaussian_multiplier,
)
from botorch_metakel.modes.adaptive.task import AdaptiveTask, Setting
from botorch_metakel.modes.basis import Terms
from botorch_metakel.space import Geometry
from botorch_metakel.tasks import Tasks
from botorch_metakel.warp import Warp

# Each of at most this many tasks is replayed, and there are this many replays if tasks are fewer.
_REPLAYS = 24
# No task is replayed more often than this.
_REPEATS = 4
# A replay uses at most this many of a task's rows, and needs this many to be left untried.
_ROWS = 64
_LEAST_UNTRIED = 2
# One task in this many sets no width, and is kept to measure the coverage.
_CHECKED_EVERY = 4
# The coverage is that of intervals at this level, after this many results or more.
_CHECKED_LEVEL = 0.9
_CHECKED_FROM = 5
# The head start is that of this many rows.
_FAVOURED = 3
# It may be luck unless it beats random rows by this many standard errors: a one-sided test at 5%.
_BEYOND_LUCK = 1.645
# Few tasks are weak evidence, so this many pseudo-tasks have the ratio and slope assumed.
_PSEUDO_COUNT = 2
# The slope is measured after this many results or more, and is at most this.
_SLOPE_FROM = 3
_MOST_SLOPE = 2.0
# Replays lean far less than a search does, and flatter slopes than these cover too little after
# one. Raw results need the steeper, since no warp draws in the bad ones that a search avoids.
_LEAST_RAW_SLOPE = 0.7
_LEAST_WARPED_SLOPE = 0.2


class _Replays(NamedTuple):
    """b tasks' rows in the order of their reveal, padded to n."""

    X: Tensor  # `b x n x d`
    y: Tensor  # `b x n`
    lengths: Tensor  # `b`
    terms: Terms

    def first_terms(self, X: Tensor) -> Terms:
        """The model is only ever asked about each task's first rows, so they are looked up."""
        return Terms(*(part[:, : X.shape[-2]] for part in self.terms))


@dataclass(frozen=True)
class _Errors:
    """b replays after `count` results.

    Attributes:
        raw: `b x n` errors at the untried rows in standard deviations, and NaN at other rows.
        warped: The same for a model of warped results.
        lean: `b`.
    """

    count: int
    raw: np.ndarray
    warped: np.ndarray
    lean: np.ndarray

    def of(self, chosen: np.ndarray) -> _Errors:
        return _Errors(self.count, self.raw[chosen], self.warped[chosen], self.lean[chosen])


def replay(
    tasks: Tasks,
    fitted: Fitted,
    adaptation: Adaptation,
    geometry: Geometry,
    rng: np.random.Generator,
) -> tuple[Calibration, dict[str, float] | None]:
    """Set the widths on some tasks, measure their coverage on others, and find the head start.

    Args:
        tasks: In their own units, and in the order that the folds refer to.
        fitted: The model of their scores.
        adaptation: What to expect of a new task.
        geometry: The space's distances.
        rng: For the order of the rows.
    """
    count = min(len(tasks), _REPLAYS)
    owners = np.arange(min(_REPLAYS, _REPEATS * count)) % count
    replays = _arrange(tasks, owners, fitted, rng)
    setting = Setting(replays.first_terms, 1.0, geometry, adaptation)
    longest = int(replays.lengths.max())
    counts = [t for t in COUNTS if t == 0 or t + _LEAST_UNTRIED <= longest]
    errors = [_errors(setting, replays, t, tasks.maximize) for t in counts]

    checked = owners % _CHECKED_EVERY == _CHECKED_EVERY - 1
    calibration = _calibrate([step.of(~checked) for step in errors], owners[~checked])
    calibration = _check(calibration, [step.of(checked) for step in errors], owners[checked])
    return calibration, _head_start(replays, owners, tasks.maximize) if len(tasks) > 1 else None


def _head_start(replays: _Replays, owners: np.ndarray, maximize: bool) -> dict[str, float] | None:
    """How many random rows of a task are worth the few that the other tasks' mean favours.

    The quantile of the best of k random rows has the law Beta(k, 1), whose mean is k / (k + 1).
    """
    sign = 1 if maximize else -1
    quantiles = []
    tasks = set()
    for owner, y, mean, length in zip(
        owners, replays.y, replays.terms.mean, replays.lengths.tolist(), strict=True
    ):
        if length >= 2 * _FAVOURED and mean.min() < mean.max():
            gains = sign * y[:length]
            best = gains[(sign * mean[:length]).topk(_FAVOURED).indices].max()
            rank = (gains < best).sum() + ((gains == best).sum() + 1) / 2
            quantiles.append(float(rank) / (length + 1))
            tasks.add(owner)
    if not quantiles:
        return None
    usual = float(np.mean(quantiles))
    random = beta(_FAVOURED, 1)
    luck = random.mean() + _BEYOND_LUCK * random.std() / len(tasks) ** 0.5
    return {"picks": _FAVOURED, "worth": usual / (1 - usual), "doubtful": bool(usual < luck)}


def _arrange(
    tasks: Tasks,
    owners: np.ndarray,
    fitted: Fitted,
    rng: np.random.Generator,
) -> _Replays:
    points = []
    results = []
    for task in owners:
        X, Y = tasks[task]
        rows = rng.permutation(len(X))[:_ROWS]
        points.append(X[rows].double())
        results.append(Y[rows, 0].double())
    X = pad_sequence(points, batch_first=True)
    y = pad_sequence(results, batch_first=True)
    lengths = torch.tensor([len(values) for values in results], device=X.device)
    real = torch.arange(X.shape[1], device=X.device) < lengths[:, None]
    X = X.where(real[..., None], X[:, :1])

    terms = fitted.held_out_terms(X, real, owners)

    leaning = rng.permutation(len(owners)) % 2 * (1 if tasks.maximize else -1)
    lateness = y.new_tensor(rng.normal(size=y.shape)) - y.new_tensor(leaning)[:, None] * terms.mean
    order = lateness.masked_fill(~real, torch.inf).argsort(-1)
    each = torch.arange(len(X), device=X.device)[:, None]
    terms = Terms(*(part[each, order] for part in terms))
    return _Replays(X[each, order], y[each, order], lengths, terms)


def _errors(setting: Setting, replays: _Replays, t: int, maximize: bool) -> _Errors:
    """Run the model of a task on the first t rows, both raw and warped."""
    margin = float(setting.adaptation.warp_margin)
    warped = torch.stack([Warp.fit(row[:t], maximize, margin)(row) for row in replays.y])
    y = torch.stack([replays.y, warped])
    task = AdaptiveTask(setting, replays.X[:, :t], y[..., :t], None)
    mean, state = task.process.embed(replays.X)
    errors = (y - mean).abs() / (task.process.variance(state) + task.noise()).sqrt()

    lengths = replays.lengths[:, None]
    position = torch.arange(y.shape[-1], device=y.device)
    untried = (position >= t) & (position < lengths) & (lengths >= t + _LEAST_UNTRIED)
    raw_errors, warped_errors = errors.masked_fill(~untried, torch.nan).cpu().numpy()
    lean = (1 if maximize else -1) * task.lean.cpu().numpy()
    return _Errors(t, raw_errors, warped_errors, lean)


def _calibrate(errors: list[_Errors], owners: np.ndarray) -> Calibration:
    late = [step for step in errors if step.count >= _SLOPE_FROM]
    return Calibration(
        counts=[step.count for step in errors],
        raw=[_ratios(step.raw, owners) for step in errors],
        warped=[_ratios(step.warped, owners) for step in errors],
        leans=[float(step.lean.mean()) for step in errors],
        slopes=[
            _slope([(step.raw, step.lean) for step in late], _LEAST_RAW_SLOPE),
            _slope([(step.warped, step.lean) for step in late], _LEAST_WARPED_SLOPE),
        ],
        tasks=len(set(owners)),
    )


def _ratios(errors: np.ndarray, owners: np.ndarray) -> list[float]:
    """The errors' quantiles at `LEVELS`, over a Gaussian's."""
    known = np.isfinite(errors)
    tasks = len(set(owners[known.any(1)]))
    if not tasks:
        return [UNMEASURED_RATIO] * len(LEVELS)
    measured = np.quantile(errors[known], LEVELS) / gaussian_multiplier(np.array(LEVELS))
    total = tasks * measured + _PSEUDO_COUNT * UNMEASURED_RATIO
    return (total / (tasks + _PSEUDO_COUNT)).tolist()


def _slope(steps: list[tuple[np.ndarray, np.ndarray]], least: float) -> float:
    """The regression, over replays, of the log of their large errors on their lean."""
    covariance = least * _PSEUDO_COUNT
    variance = float(_PSEUDO_COUNT)
    for errors, lean in steps:
        known = np.isfinite(errors).any(1)
        if known.any():
            large = torch.from_numpy(errors[known]).nanquantile(0.9, dim=1).numpy()
            centred = lean[known] - lean[known].mean()
            covariance += centred @ np.log(large.clip(0.1, 1e3))
            variance += centred @ centred
    return float(np.clip(covariance / variance, least, _MOST_SLOPE))


def _check(calibration: Calibration, errors: list[_Errors], owners: np.ndarray) -> Calibration:
    """Add the coverage of `predict`'s intervals on replays that had no say in their widths."""
    hits = []
    tasks = set()
    for step in errors:
        if step.count >= _CHECKED_FROM:
            ratio = calibration.ratio(_CHECKED_LEVEL, step.count, warped=True)
            widening = calibration.widening(step.count, torch.from_numpy(step.lean), warped=True)
            limit = gaussian_multiplier(_CHECKED_LEVEL) * ratio * widening.numpy()[:, None]
            known = np.isfinite(step.warped)
            hits += (step.warped <= limit)[known].tolist()
            tasks |= set(owners[known.any(1)])
    if not hits:
        return calibration
    return replace(calibration, coverage=float(np.mean(hits)), checked=len(tasks))
