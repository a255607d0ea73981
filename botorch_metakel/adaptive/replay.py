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

from botorch_metakel.adaptive.assembly import Fitted
from botorch_metakel.adaptive.calibration import (
    COUNTS,
    LEVELS,
    UNMEASURED_RATIO,
    Calibration,
    gaussian_multiplier,
)
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.adaptive.task import AdaptiveTask
from botorch_metakel.adaptive.units import learn_units
from botorch_metakel.link import Link
from botorch_metakel.modes.base import Terms
from botorch_metakel.modes.provenance import HeadStart
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.space import Geometry
from botorch_metakel.space.stationary import MaternProcess
from botorch_metakel.trials.tasks import Tasks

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
# Few tasks are weak evidence, so this many pseudo-tasks have the model's own ratio, of one.
_PSEUDO_COUNT = 2
# A covariance can be inverted with this much noise.
_LEAST_NOISE = 1e-6


class Replays(NamedTuple):
    """b tasks' rows in the order of their reveal, padded to n. A task may come several times."""

    X: Tensor  # `b x n x d`
    y: Tensor  # `b x n`
    lengths: Tensor  # `b`
    terms: Terms
    owners: np.ndarray  # `b` positions in the history
    geometry: Geometry

    def first_terms(self, X: Tensor) -> Terms:
        """The model is only ever asked about each task's first rows, so they are looked up."""
        return Terms(*(part[:, : X.shape[-2]] for part in self.terms))


@dataclass(frozen=True)
class _Errors:
    """b replays after `count` results.

    Attributes:
        raw: `b x n` errors at the untried rows in standard deviations, and NaN at other rows.
        warped: The same for a model of warped results.
        selection_bias: `b`.
    """

    count: int
    raw: np.ndarray
    warped: np.ndarray
    selection_bias: np.ndarray

    def of(self, chosen: np.ndarray) -> _Errors:
        return _Errors(
            self.count, self.raw[chosen], self.warped[chosen], self.selection_bias[chosen]
        )


def learn_scale(replays: Replays, link: Link, mode: Adaptive) -> OutcomeScale:
    """How the offset and the scale vary between these tasks, under a link."""
    first = slice(len(set(replays.owners)))
    X = replays.X[first]
    root = torch.cat([replays.terms.root[first], replays.terms.mean_root[first]], dim=-1)
    variance = X.new_tensor(float(mode.residual))
    residual = MaternProcess(replays.geometry, mode.lengthscales, variance, X.new_zeros(()))
    _, state = residual.embed(X)
    noise = max(float(mode.noise), _LEAST_NOISE) * torch.eye(X.shape[1]).to(X)
    covariance = root @ root.mT + residual.covariance(state, state) + noise
    real = torch.arange(X.shape[1], device=X.device) < replays.lengths[first, None]
    units = learn_units(link(replays.y[first]), replays.terms.mean[first], covariance, real)
    return replace(units, link=link)


def calibrate(replays: Replays, mode: Adaptive, maximize: bool) -> Calibration:
    """Set the widths on some tasks, and measure their coverage on others."""
    longest = int(replays.lengths.max())
    sign = 1 if maximize else -1
    errors = []
    for t in [t for t in COUNTS if t == 0 or t + _LEAST_UNTRIED <= longest]:
        warped = torch.stack([mode.scale_for(y[:t], maximize)(y) for y in replays.y])
        errors.append(
            _Errors(
                count=t,
                raw=_errors(replays, mode, t),
                warped=_errors(replays._replace(y=warped), mode.on(mode.linked), t),
                selection_bias=sign * replays.terms.mean[:, :t].sum(-1).cpu().numpy() / max(t, 1),
            )
        )
    owners = replays.owners
    checked = owners % _CHECKED_EVERY == _CHECKED_EVERY - 1
    calibration = _calibrate([step.of(~checked) for step in errors], owners[~checked])
    return _check(calibration, [step.of(checked) for step in errors], owners[checked])


def head_start(replays: Replays, maximize: bool) -> HeadStart | None:
    """How many random rows of a task are worth the few that the other tasks' mean favours.

    The quantile of the best of k random rows has the law Beta(k, 1), whose mean is k / (k + 1).
    """
    sign = 1 if maximize else -1
    quantiles = []
    tasks = set()
    for owner, y, mean, length in zip(
        replays.owners, replays.y, replays.terms.mean, replays.lengths.tolist(), strict=True
    ):
        if length >= 2 * _FAVOURED and mean.min() < mean.max():
            rewards = sign * y[:length]
            best = rewards[(sign * mean[:length]).topk(_FAVOURED).indices].max()
            rank = (rewards < best).sum() + ((rewards == best).sum() + 1) / 2
            quantiles.append(float(rank) / (length + 1))
            tasks.add(owner)
    if not quantiles:
        return None
    usual = float(np.mean(quantiles))
    random = beta(_FAVOURED, 1)
    luck = random.mean() + _BEYOND_LUCK * random.std() / len(tasks) ** 0.5
    return HeadStart(_FAVOURED, worth=usual / (1 - usual), doubtful=bool(usual < luck))


def arrange(tasks: Tasks, fitted: Fitted, geometry: Geometry, rng: np.random.Generator) -> Replays:
    """Choose the replays' rows, and their order.

    Args:
        tasks: In their own units, and in the order that the folds refer to.
        fitted: The model of their scores.
        geometry: The space's distances.
        rng: For the order of the rows.
    """
    count = min(len(tasks), _REPLAYS)
    owners = np.arange(min(_REPLAYS, _REPEATS * count)) % count
    points = []
    results = []
    for task in owners.tolist():
        X, Y = tasks[task]
        rows = rng.permutation(len(X))[:_ROWS]
        points.append(X[rows].double())
        results.append(Y[rows, 0].double())
    X = pad_sequence(points, batch_first=True)
    y = pad_sequence(results, batch_first=True)
    lengths = torch.tensor([len(values) for values in results], device=X.device)
    real = torch.arange(X.shape[1], device=X.device) < lengths[:, None]
    y = y.where(real, y[:, :1])
    X = X.where(real[..., None], X[:, :1])

    terms = fitted.held_out_terms(X, real, owners)

    leaning = rng.permutation(len(owners)) % 2 * (1 if tasks.maximize else -1)
    lateness = y.new_tensor(rng.normal(size=y.shape)) - y.new_tensor(leaning)[:, None] * terms.mean
    order = lateness.masked_fill(~real, torch.inf).argsort(-1)
    each = torch.arange(len(X), device=X.device)[:, None]
    terms = Terms(*(part[each, order] for part in terms))
    return Replays(X[each, order], y[each, order], lengths, terms, owners, geometry)


def _errors(replays: Replays, mode: Adaptive, t: int) -> np.ndarray:
    """`b x n` errors of the model of each task's first t rows, as in `_Errors`."""
    prior = mode.task_prior(replays.first_terms, 1.0, replays.geometry)
    task = AdaptiveTask(prior, replays.X[:, :t], replays.y[:, :t], None)
    mean, state = task.process.embed(replays.X)
    errors = (replays.y - mean).abs() / (task.process.variance(state) + task.noise()).sqrt()

    lengths = replays.lengths[:, None]
    position = torch.arange(errors.shape[-1], device=errors.device)
    untried = (position >= t) & (position < lengths) & (lengths >= t + _LEAST_UNTRIED)
    return errors.masked_fill(~untried, torch.nan).cpu().numpy()


def _calibrate(errors: list[_Errors], owners: np.ndarray) -> Calibration:
    return Calibration(
        counts=[step.count for step in errors],
        raw=[_ratios(step.raw, owners) for step in errors],
        warped=[_ratios(step.warped, owners) for step in errors],
        selection_biases=[float(step.selection_bias.mean()) for step in errors],
        tasks=len(set(owners)),
    )


def _ratios(errors: np.ndarray, owners: np.ndarray) -> list[float]:
    """The errors' quantiles at `LEVELS`, over a Gaussian's."""
    known = np.isfinite(errors)
    tasks = len(set(owners[known.any(1)]))
    if not tasks:
        return [UNMEASURED_RATIO] * len(LEVELS)
    measured = np.quantile(errors[known], LEVELS) / gaussian_multiplier(np.array(LEVELS))
    total = tasks * measured + _PSEUDO_COUNT
    return (total / (tasks + _PSEUDO_COUNT)).tolist()


def _check(calibration: Calibration, errors: list[_Errors], owners: np.ndarray) -> Calibration:
    """Add the coverage of `predict`'s intervals on replays that had no say in their widths."""
    hits = []
    tasks = set()
    for step in errors:
        if step.count >= _CHECKED_FROM:
            multiplier = calibration.multiplier(_CHECKED_LEVEL, step.count, warped=True)
            widening = calibration.widening(
                step.count, torch.from_numpy(step.selection_bias), warped=True
            )
            limit = multiplier * widening.numpy()[:, None]
            known = np.isfinite(step.warped)
            hits += (step.warped <= limit)[known].tolist()
            tasks |= set(owners[known.any(1)])
    if not hits:
        return calibration
    return replace(calibration, coverage=float(np.mean(hits)), checked=len(tasks))
