"""Measure an adaptive prior's errors by treating past tasks as new ones."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from botorch_metakel.features import Features
from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.calibration import (
    COUNTS,
    LEVELS,
    Calibration,
    gaussian_multiplier,
)
from botorch_metakel.modes.adaptive.pooling import Folds
from botorch_metakel.modes.adaptive.task import AdaptiveTask, Setting
from botorch_metakel.modes.basis import Terms
from botorch_metakel.numerics.regression import compress
from botorch_metakel.space import Geometry
from botorch_metakel.tasks import Tasks
from botorch_metakel.warp import Warp

_REPLAYS, _ROWS, _LEAST_UNTRIED = 32, 64, 2
# Few tasks are weak evidence: this many imaginary ones err by this multiple of a Gaussian's.
_IMAGINARY_TASKS, _IMAGINARY_RATIO, _IMAGINARY_SLOPE = 2, 1.2, 0.7


def replay(
    tasks: Tasks,
    features: Features,
    variances: Tensor,
    folds: Folds,
    adaptation: Adaptation,
    geometry: Geometry,
    rng: np.random.Generator,
) -> Calibration:
    """Reveal some of each task's rows, and compare its other rows with the predictions.

    A task meets the mean and the patterns of the other folds. The group weights, lengthscales and
    noise have seen it, but they are few. Half of the replays reveal rows at random, and half lean
    towards promising rows, as an optimiser does.
    """
    count = min(len(tasks), _REPLAYS)
    parts: list[list[Tensor]] = []
    for index in range(_REPLAYS):
        task = index % count
        fold, rows = task % len(folds.means), rng.permutation(len(tasks[task][0]))[:_ROWS]
        X, y = tasks[task][0][rows].double(), tasks[task][1][rows, 0].double()
        with torch.no_grad():
            values = features(X)
        mean = values @ folds.means[fold]
        lean = (index + index // count * (1 - count % 2)) % 2 * (1 if tasks.maximize else -1)
        order = (mean.new_tensor(rng.normal(size=len(X))) - lean * mean).argsort()
        own = torch.cat([values, values @ folds.others[fold]], -1) * variances.sqrt()
        root = torch.cat([own, values @ folds.roots[fold]], -1)
        parts.append([part[order] for part in (X, y, mean, root)])
    lengths = torch.tensor([len(part[0]) for part in parts], device=variances.device)
    X, y, mean, root = (
        pad_sequence(list(part), batch_first=True) for part in zip(*parts, strict=True)
    )
    root = compress(root.mT).mT  # the same covariance, in no more columns than rows
    real = torch.arange(X.shape[1], device=X.device) < lengths[:, None]
    X = X.where(real[..., None], X[:, :1])

    def terms(points: Tensor) -> Terms:
        # The model is only ever asked about each task's first rows, so they are looked up.
        first = points.shape[-2]
        return Terms(mean[:, :first], root[:, :first], root[:, :first, :0])

    setting = Setting(terms, 1.0, geometry, adaptation)
    counts = [t for t in COUNTS if t == 0 or (lengths >= t + _LEAST_UNTRIED).any()]
    owners = np.arange(_REPLAYS) % count
    raw, warped = [], []
    for t in counts:
        untried = (real & (lengths >= t + _LEAST_UNTRIED)[:, None])[:, t:]
        bent = torch.stack([Warp.fit(row[:t], tasks.maximize)(row) for row in y])
        raw.append(_errors(setting, t, X, y).masked_fill(~untried, torch.nan).cpu().numpy())
        errors = _errors(setting, t, X, bent).masked_fill(~untried, torch.nan)
        warped.append(errors.cpu().numpy())
    tables = [[_ratios(errors, owners).tolist() for errors in table] for table in (raw, warped)]
    late = [errors for t, errors in zip(counts, raw, strict=True) if t >= 5]
    sign = 1 if tasks.maximize else -1
    leans = np.stack([(sign * mean[:, :t].sum(-1) / max(t, 1)).cpu().numpy() for t in counts])
    slopes = [_slope(table[COUNTS.index(3) :], leans[COUNTS.index(3) :]) for table in (raw, warped)]
    raw_table, warped_table = tables
    coverage = _coverage(late, owners)
    return Calibration(
        counts, raw_table, warped_table, leans.mean(1).tolist(), slopes, coverage, count
    )


def _errors(setting: Setting, t: int, X: Tensor, y: Tensor) -> Tensor:
    """The untried rows' errors in predictive standard deviations, given the first t rows."""
    task = AdaptiveTask(setting, X[:, :t], y[:, :t], None)
    mean, state = task.process.embed(X)
    variance = task.process.variance(state) + task.noise()
    return ((y - mean).abs() / variance.sqrt())[:, t:]


def _ratios(errors: np.ndarray, owners: np.ndarray) -> np.ndarray:
    known = np.isfinite(errors)
    tasks = len(set(owners[known.any(1)]))
    if not tasks:
        return np.full(len(LEVELS), _IMAGINARY_RATIO)
    measured = np.quantile(errors[known], LEVELS) / gaussian_multiplier(np.array(LEVELS))
    return (tasks * measured + _IMAGINARY_TASKS * _IMAGINARY_RATIO) / (tasks + _IMAGINARY_TASKS)


def _slope(tables: list[np.ndarray], leans: np.ndarray) -> float:
    """The regression, over replays, of the log of their large errors on their lean."""
    covariance, variance = _IMAGINARY_SLOPE * _IMAGINARY_TASKS, float(_IMAGINARY_TASKS)
    for errors, lean in zip(tables, leans, strict=True):
        known = np.isfinite(errors).any(1)
        size = np.log(np.nanquantile(errors[known], 0.9, axis=1).clip(0.1, 1e3))
        centred = lean[known] - lean[known].mean()
        covariance, variance = covariance + centred @ size, variance + centred @ centred
    # Replays lean far less than a search does, and a flatter slope under-covered after one.
    return float(np.clip(covariance / variance, _IMAGINARY_SLOPE, 2.0))


def _coverage(tables: list[np.ndarray], owners: np.ndarray) -> float | None:
    """The share of errors within 90% intervals that were set without their own task."""
    groups, hits = owners % 8, []
    for errors in tables if len(set(owners)) > 1 else []:
        for group in set(groups):
            own, others = errors[groups == group], groups != group
            ratio = _ratios(errors[others], owners[others])[LEVELS.index(0.9)]
            hits.append(own[np.isfinite(own)] <= ratio * gaussian_multiplier(0.9))
    return float(np.concatenate(hits).mean()) if hits else None
