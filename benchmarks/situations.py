"""The histories that people have, made from a table of related tasks.

An episode holds one task out, and turns each other task into a past one. Results are signed so
that more is better.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr

from botorch_metakel import Tasks
from botorch_metakel.search.table_searches import one_hot
from botorch_metakel.trials.trials import UNRANKED_QUANTILE

CANDIDATES = 1000
# The tuner's trials, how many of them are random, and the bandwidth of its densities.
TUNED = 30
RANDOM_START = 8
BANDWIDTH = 0.25


class Past(NamedTuple):
    """One past task, as positions among its table's rows."""

    finished: np.ndarray
    pruned: np.ndarray = np.zeros(0, dtype=int)


def random_rows(count):
    return lambda unit, y, order: Past(order[:count])


def tuned(prune):
    """A Parzen-window tuner. If it prunes, it stops each trial below the median so far."""

    def log(unit, y, order):
        pool = order[:CANDIDATES]
        near = torch.exp(-torch.cdist(unit[pool], unit[pool]).square() / (2 * BANDWIDTH**2)).numpy()
        values = y[pool].numpy()
        tried = list(range(RANDOM_START))
        stopped = []
        while len(tried) < min(TUNED, len(pool) // 2):
            ranked = sorted(tried, key=lambda row: -values[row])
            good, poor = np.split(ranked, [len(ranked) // 4])
            promise = near[good].mean(0) / (near[poor].mean(0) + near.mean())
            promise[tried] = -1
            pick = int(promise.argmax())
            if prune and values[pick] < np.median(values[np.setdiff1d(tried, stopped)]):
                stopped.append(pick)
            tried.append(pick)
        return Past(pool[[row for row in tried if row not in stopped]], pool[stopped])

    return log


def two_seasons(tasks, target, others, rng):
    """Up to eight tasks that are least like the new one, and then the three most like it."""
    X, Y = tasks[target]
    points = one_hot(tasks.space, X)

    def likeness(s):
        nearest = torch.cdist(points, one_hot(tasks.space, tasks[s][0])).argmin(-1)
        return np.nan_to_num(spearmanr(tasks[s][1][nearest, 0], Y[:, 0]).statistic)

    ranked = sorted(others, key=likeness)
    return [*rng.permutation(ranked[:-3][:8]), *rng.permutation(ranked[-3:])]


class Situation(NamedTuple):
    gather: Callable
    tasks: int | None = None  # how many past tasks are kept, if not all
    q: int = 1
    spoil: Callable = lambda y, rng: y
    in_time: Callable | None = None  # puts some past tasks in the order of their dates


SITUATIONS = {
    "random": Situation(random_rows(50)),
    "plates": Situation(random_rows(50), q=5),
    "logs": Situation(tuned(prune=True)),
    "one": Situation(tuned(prune=False), tasks=1),
    "short": Situation(random_rows(10)),
    "unrelated": Situation(random_rows(50), spoil=lambda y, rng: y[rng.permutation(len(y))]),
    "reversed": Situation(random_rows(50), spoil=lambda y, rng: -y),
    "seasons": Situation(tuned(prune=False), in_time=two_seasons),
    "steady": Situation(
        tuned(prune=False), in_time=lambda tasks, target, others, rng: rng.permutation(others)[:11]
    ),
}


class Episode(NamedTuple):
    history: Tasks
    X: torch.Tensor
    y: torch.Tensor
    seed: int


def episodes(tasks, count, situation):
    sign = 1 if tasks.maximize else -1
    targets = [s for s in np.random.default_rng(0).permutation(len(tasks)) if tasks[s][1].std() > 0]
    for seed in range(count):
        lap, position = divmod(seed, len(targets))
        target = targets[position]
        rng = np.random.default_rng(lap)
        orders = [rng.permutation(len(X)) for X, _ in tasks]
        others = np.setdiff1d(range(len(tasks)), target)
        if situation.tasks:
            others = np.random.default_rng(seed).choice(others, situation.tasks, replace=False)
        if situation.in_time:
            others = situation.in_time(tasks, target, others, np.random.default_rng(seed))
        pairs = []
        bad = []
        for s in others:
            X, Y = tasks[s]
            y = sign * Y[:, 0]
            past = situation.gather(one_hot(tasks.space, X), y, orders[s])
            results = situation.spoil(y[past.finished], np.random.default_rng([seed, s]))
            pairs.append((X[past.finished], results))
            bad.append(X[past.pruned])
        pruned = [[UNRANKED_QUANTILE] * len(points) for points in bad]
        history = replace(tasks, pairs=pairs, bad=bad, pruned=pruned, names=(), maximize=True)
        if situation.in_time:
            history = replace(history, times=list(range(len(others))))
        X, Y = tasks[target]
        rows = orders[target][:CANDIDATES]
        yield Episode(history, X[rows], sign * Y[rows, 0], seed)
