"""Whether past tables and a new pool of candidates are alike enough for a stopping rule.

The rule's proof needs them to be exchangeable. No test can show that they are, but these catch the
usual ways in which they are not.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from botorch_metakel.prior.threshold import PoolProfile
from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.states import PRUNED
from botorch_metakel.trials.tasks import Tasks

# A pool may be this much larger than the usual table, or smaller than the smallest.
_SIZE_SLACK = 1.15
# A parameter's mean or deviation on the unit cube may differ by this, plus this many errors.
_PROFILE_SLACK = 0.03
_PROFILE_ERRORS = 4.0
# A log is looked for in this many rows of each of this many tasks.
_TESTED_ROWS = 500
_TESTED_TASKS = 60
# Two tables are one grid if they share this much of their points.
_SAME_GRID = 0.8
# A point's crowding is the distance to this many neighbours.
_NEIGHBOURS = 3
# A log shows as a mean correlation above this, and as many standard errors above zero.
_LOG_CORRELATION = 0.1
_LOG_ERRORS = 3.5

_FULL_TABLES = (
    "A stop can be certified only on tables that hold a whole grid, or a random pool like the new "
    "candidates. Without such tables, use meta_learn and a budget of your own."
)


def describe(space: Space, tables: list[Tensor]) -> PoolProfile:
    """Summarise the points of the tables that were replayed."""
    sizes = [len(X) for X in tables]
    unit = space.to_unit(torch.cat(tables))
    return PoolProfile(
        min(sizes), int(np.median(sizes)), unit.mean(0).tolist(), unit.std(0).tolist()
    )


def check_pool(profile: PoolProfile, space: Space, pool: Tensor) -> None:
    """Refuse `n x d` candidates that are unlike the replayed tables."""
    size = len(pool)
    if size > _SIZE_SLACK * profile.usual:
        raise ValueError(
            f"There are {size} candidates, but the past tables have about {profile.usual} rows, "
            f"and a larger pool can hide better ones. Draw {profile.usual} of them at random, or "
            f"certify on tables of {size} rows."
        )
    if size < profile.least / _SIZE_SLACK:
        raise ValueError(
            f"There are {size} candidates, but the rule was certified on {profile.least} or more. "
            f"Pass all of them, or certify it with --pool {size} (pool={size})."
        )
    unit = space.to_unit(pool)
    means = unit.new_tensor(profile.means)
    stds = unit.new_tensor(profile.stds)
    gaps = (unit.mean(0) - means).abs().maximum((unit.std(0) - stds).abs())
    unlike = gaps > _PROFILE_SLACK + _PROFILE_ERRORS * stds / size**0.5
    if unlike.any():
        name = space.names[int(unlike.nonzero()[0])]
        raise ValueError(
            f"The candidates' {name} is not spread as in the past tables. Use the same grid, or "
            "draw the candidates as those tables' rows were drawn."
        )


def check_whole(tasks: Tasks) -> None:
    """Refuse tables that are not of the space that a new task will search."""
    if any(tasks.unknown) or tasks.wanted is not None:
        raise ValueError(
            f"Some past tasks lack a parameter, or have labels outside the space. {_FULL_TABLES}"
        )


def check_not_logs(tasks: Tasks, space: Space) -> None:
    """Refuse tables whose rows were chosen, or cut short, in view of their results."""
    if tasks.bad or PRUNED in tasks.skipped:
        raise ValueError(f"The past tasks have pruned or failed trials. {_FULL_TABLES}")
    if sign := sign_of_a_log(tasks, space):
        raise ValueError(f"The past tables look like an optimiser's logs: {sign}. {_FULL_TABLES}")


def sign_of_a_log(tasks: Tasks, space: Space) -> str | None:
    """What shows that an optimiser chose the tasks' rows, if anything does."""
    if PRUNED in tasks.skipped or tasks.pruned:
        return "some of their trials were pruned"
    geometry = Geometry(space)
    sign = 1 if tasks.maximize else -1
    tested = tasks.pairs[:_TESTED_TASKS]
    points = [geometry.coordinates(X[:_TESTED_ROWS].double().cpu()) for X, _ in tested]
    trends = []
    crowdings = []
    for s, (_, Y) in enumerate(tested):
        task_points = points[s]
        gains = sign * Y[:_TESTED_ROWS, 0].cpu().numpy()
        to_other = torch.cdist(task_points, points[s - 1], p=1)
        if (to_other.amin(-1) < 1e-9).double().mean() > _SAME_GRID:
            continue
        # Some regions are dense in every table, so another task's table is the reference.
        crowded = _correlation(gains, -_spacing(torch.cdist(task_points, task_points, p=1)))
        crowdings.append(crowded - _correlation(gains, -_spacing(to_other)))
        if not any(map(_is_sorted, [gains, *task_points.T.numpy()])):
            trends.append(_correlation(np.arange(len(gains)), gains))
    signs = {"their results improve down the rows": trends, "their best rows crowd": crowdings}
    return next(
        (text for text, shown_by in signs.items() if _clearly_positive(np.array(shown_by))), None
    )


def _is_sorted(column: np.ndarray) -> bool:
    """Whether the rows were sorted by this column, so that their order is not that of time."""
    steps = np.diff(column)
    values = len(np.unique(column))
    monotone = (steps >= 0).all() or (steps <= 0).all()
    # Labels may be sorted in any order, but each then forms one run.
    in_runs = np.count_nonzero(steps) == values - 1 and values <= len(column) / 2
    return bool(values > 1 and (monotone or in_runs))


def _spacing(distances: Tensor) -> np.ndarray:
    """Each row's total distance to its nearest points other than itself."""
    apart = distances.masked_fill(distances < 1e-9, torch.inf)
    return apart.sort().values[:, :_NEIGHBOURS].sum(-1).numpy()


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, and zero if either is constant."""
    a, b = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300))


def _clearly_positive(values: np.ndarray) -> bool:
    if len(values) < 3:
        return False
    error = values.std(ddof=1) / len(values) ** 0.5
    return bool(values.mean() > max(_LOG_CORRELATION, _LOG_ERRORS * error))
