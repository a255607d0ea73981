"""Past Ax experiments as tasks."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from ax.core.types import ComparisonOp
from ax.exceptions.core import AxError
from ax.service.ax_client import AxClient
from ax.storage.json_store.decoder import object_from_json
from torch import Tensor

from botorch_metakel.ax.internals import experiment_of
from botorch_metakel.space import Parameter, Space
from botorch_metakel.space.geometry import SAME, Geometry
from botorch_metakel.tables import read_tasks
from botorch_metakel.tables.files import read_text
from botorch_metakel.tables.unfinished import STOPPED
from botorch_metakel.tasks import Tasks

Past: TypeAlias = Client | AxClient | Experiment | pd.DataFrame | str | os.PathLike[str]

# The columns that an experiment's table gets besides its own: a suffix, and a name.
_SEM = " standard error"
_BROKEN = "breaks a constraint"


def read_experiments(
    sources: Sequence[Past] | Past,
    *,
    objective: str | None = None,
    maximize: bool | None = None,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    count_as_bad: Collection[str] = STOPPED,
) -> Tasks:
    """One task for each past Client, AxClient, Experiment, saved JSON file or `summarize()` table.

    The space is the smallest that covers all of theirs, and the objective and direction are
    theirs. An ordered choice of numbers becomes their range, so that a new Client may use others.
    Summaries record none of these, so if there is nothing else, give `objective`,
    `maximize`, and `parameters` or `space`. Trials that were stopped early count as "pruned", and
    those that failed or were abandoned as "failed"; see `read_tasks` for `count_as_bad`.
    Standard errors are read, and so is which trials broke an outcome constraint.
    """
    listed = (
        [sources]
        if isinstance(sources, Client | AxClient | Experiment | pd.DataFrame | str | os.PathLike)
        else sources
    )
    opened = [_open(source) for source in listed]
    experiments = [item for item in opened if isinstance(item, Experiment)]
    goals = {
        (name, weight > 0)
        for experiment in experiments
        if experiment.optimization_config is not None
        for name, weight in experiment.optimization_config.objective.metric_weights
        if objective in (None, name)
    }
    if objective is None or maximize is None:
        if len(goals) != 1:
            metrics = sorted({name for experiment in experiments for name in experiment.metrics})
            raise ValueError(
                f"The sources give {len(goals)} objectives and directions where one is needed. "
                + ("Pass maximize=True or False" if objective else "Pass objective= and maximize=")
                + (f"; objective is a plain name among {metrics}." if metrics else ".")
            )
        objective, larger = goals.pop()
        maximize = larger if maximize is None else maximize
    tables = {}
    for index, item in enumerate(opened):
        name = item.name if isinstance(item, Experiment) and item.has_name else str(index)
        tables[f"{name} ({index})" if name in tables else name] = (
            _table(item) if isinstance(item, Experiment) else item
        )
    if space is None and experiments:
        found = parameters_of([experiment.search_space for experiment in experiments])
        kept = {p.name for p in found if parameters is None or p.name in parameters}
        conditions = [{k: v for k, v in p.active_when.items() if k in kept} for p in found]
        pairs = zip(found, conditions, strict=True)
        space = Space([replace(p, active_when=when) for p, when in pairs if p.name in kept])
    sem = f"{objective}{_SEM}"
    tasks = read_tasks(
        tables,
        objective=objective,
        maximize=maximize,
        space=space,
        parameters=parameters,
        count_as_bad=count_as_bad,
        sem=sem if any(sem in table for table in tables.values()) else None,
    )
    feasible = [_feasible(tasks, s, tables.get(name)) for s, name in enumerate(tasks.names)]
    return replace(tasks, feasible=feasible, sem=None)


def _feasible(tasks: Tasks, index: int, table: pd.DataFrame | None) -> Tensor:
    """Which of a task's results lie at points that broke no outcome constraint."""
    if table is None or _BROKEN not in table or tasks.space is None:
        return tasks.feasible_rows(index)
    broken, _ = tasks.space.read(table[table[_BROKEN]].reindex(columns=tasks.space.names))
    return Geometry(tasks.space).distance(tasks[index][0], broken) >= SAME


def _breaks(experiment: Experiment, means: dict[str, Any]) -> bool:
    """Whether an arm's means break an outcome constraint that is not relative to a status quo."""
    goal = experiment.optimization_config
    for constraint in [] if goal is None else goal.outcome_constraints:
        total = sum(weight * means.get(name, nan) for name, weight in constraint.metric_weights)
        side = 1 if constraint.op == ComparisonOp.LEQ else -1
        if not constraint.relative and side * (total - constraint.bound) > 0:
            return True
    return False


def _open(source: Past) -> Experiment | pd.DataFrame:
    if isinstance(source, Experiment | pd.DataFrame):
        return source
    if isinstance(source, Client):
        return experiment_of(source)
    if isinstance(source, AxClient):
        return source.experiment
    text = read_text(Path(source))
    try:
        experiment = object_from_json(json.loads(text)["experiment"])
    except (ValueError, LookupError, TypeError, AxError) as error:
        raise ValueError(
            f"{source} is not a saved Ax Client ({type(error).__name__}: {error})."
        ) from None
    if not isinstance(experiment, Experiment):
        raise ValueError(f"{source} is not a saved Ax Client: it holds no experiment.")
    return experiment


def _table(experiment: Experiment) -> pd.DataFrame:
    """A row for each arm of each trial, in raw units even where there is a status quo."""
    results: dict[tuple[int, str], dict[str, float]] = {}
    for row in experiment.lookup_data().df.itertuples():
        own = results.setdefault((row.trial_index, row.arm_name), {})
        own[row.metric_name] = row.mean
        if row.sem > 0:
            own[row.metric_name + _SEM] = row.sem
    blank = dict.fromkeys(experiment.metrics, nan)
    rows = [
        {
            **arm.parameters,
            **blank,
            **results.get((index, arm.name), {}),
            "trial_status": trial.status.name,
        }
        for index, trial in experiment.trials.items()
        for arm in trial.arms
    ]
    sems = sorted({name for row in rows for name in row if name.endswith(_SEM)})
    table = pd.DataFrame(rows, columns=[*experiment.parameters, *blank, *sems, "trial_status"])
    broken = [_breaks(experiment, row) for row in rows]
    return table.assign(**{_BROKEN: broken}) if any(broken) else table


def parameters_of(spaces: Sequence[SearchSpace]) -> list[Parameter]:
    """The least parameters that cover those that vary in some search spaces."""
    versions: dict[str, list[Any]] = defaultdict(list)
    for space in spaces:
        for name, p in space.parameters.items():
            if isinstance(p, RangeParameter | ChoiceParameter | FixedParameter):
                versions[name].append(p)
    covering = {name: _covering(name, found) for name, found in versions.items()}
    varying = {name: p for name, p in covering.items() if len(p.choices) != 1}
    conditions: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in varying:
        for parent in versions[name]:
            hierarchy = parent.dependents if getattr(parent, "is_hierarchical", False) else {}
            for label, children in hierarchy.items():
                for child in children:
                    if label not in conditions[child][name]:
                        conditions[child][name].append(label)
    return [replace(p, active_when=dict(conditions[name])) for name, p in varying.items()]


def _covering(name: str, versions: list[Any]) -> Parameter:
    values = list(dict.fromkeys(value for p in versions for value in values_of(p)))
    choices = [p for p in versions if isinstance(p, ChoiceParameter)]
    unordered = any(p.is_hierarchical or not p.is_ordered for p in choices)
    if unordered or len(values) == 1 or not all(p.is_numeric for p in versions):
        return Parameter(name, "categorical", choices=tuple(values))
    whole = all(p.parameter_type == ParameterType.INT for p in versions)
    log = min(values) > 0 and any(getattr(p, "log_scale", False) for p in versions)
    return Parameter(name, "int" if whole else "float", (min(values), max(values)), log)


def values_of(parameter: Any) -> list[Any]:
    """The ends of a range, or the values of a choice or a fixed parameter."""
    if isinstance(parameter, RangeParameter):
        return [parameter.lower, parameter.upper]
    return parameter.values if isinstance(parameter, ChoiceParameter) else [parameter.value]
