"""An experiment's trials as a table, which is read like any other."""

from __future__ import annotations

from math import nan
from typing import Any

import pandas as pd
from ax.core.experiment import Experiment
from ax.core.types import ComparisonOp

from botorch_metakel.space.names import is_duration
from botorch_metakel.trials.states import without_downtime

# The suffix of a column of standard errors.
SEM = " standard error"
STATUS = "trial_status"


def table_of(experiment: Experiment, cost: str | None = None) -> pd.DataFrame:
    """A row for each arm of each trial, in raw units even where there is a status quo.

    Its columns are those of Ax's own summary, so a running trial's partial data is no result. A
    `cost` that means seconds and is no metric is the time for which each trial ran.
    """
    results: dict[tuple[int, str], dict[str, float]] = {}
    for row in experiment.lookup_data().df.itertuples():
        own = results.setdefault((row.trial_index, row.arm_name), {})
        own[row.metric_name] = row.mean
        own[row.metric_name + SEM] = row.sem
    rows = []
    backfill = experiment.search_space.backfill_values()
    for index, trial in experiment.trials.items():
        for arm in trial.arms:
            own = results.get((index, arm.name), {})
            status = "ABANDONED" if arm in trial.abandoned_arms else trial.status.name
            if status == "COMPLETED" and not _has_objective(experiment, own):
                status = "FAILED"
            bookkeeping = {"trial_index": index, "arm_name": arm.name, STATUS: status}
            feasible = not _breaks(experiment, own)
            given = {name: value for name, value in arm.parameters.items() if value is not None}
            rows.append({**bookkeeping, **backfill, **given, **own, "is_feasible": feasible})
    metrics = [*experiment.metrics, *(name + SEM for name in experiment.metrics)]
    columns = ["trial_index", "arm_name", STATUS, *experiment.parameters, *metrics, "is_feasible"]
    table = pd.DataFrame(rows, columns=columns)
    if cost and cost not in table and is_duration(cost):
        trials = [experiment.trials[index] for index in table["trial_index"]]
        unwitnessed = [not (t.status.is_completed or t.status.is_early_stopped) for t in trials]
        table[cost] = without_downtime(list(map(_seconds, trials)), unwitnessed)
    return table


def _seconds(trial: Any) -> float:
    if trial.time_run_started is None or trial.time_completed is None:
        return nan
    return max((trial.time_completed - trial.time_run_started).total_seconds(), 0) or nan


def _has_objective(experiment: Experiment, means: dict[str, float]) -> bool:
    goal = experiment.optimization_config
    names = [] if goal is None else goal.objective.metric_names
    return not names or any(pd.notna(means.get(name, nan)) for name in names)


def _breaks(experiment: Experiment, means: dict[str, float]) -> bool:
    """Whether an arm's means break an outcome constraint that is not relative to a status quo."""
    goal = experiment.optimization_config
    for constraint in [] if goal is None else goal.outcome_constraints:
        total = sum(weight * means.get(name, nan) for name, weight in constraint.metric_weights)
        if not constraint.relative and side_of(constraint) * (total - constraint.bound) > 0:
            return True
    return False


def side_of(constraint: Any) -> int:
    """1 for an upper bound, and -1 for a lower one."""
    return 1 if constraint.op == ComparisonOp.LEQ else -1
