"""Past Ax experiments as tasks."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import Any, TypeAlias, overload

import pandas as pd
from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.exceptions.core import AxError
from ax.service.ax_client import AxClient
from ax.storage.json_store.decoder import object_from_json

from botorch_metakel.ax.internals import experiment_of
from botorch_metakel.ax.spaces import parameters_of, rules_of
from botorch_metakel.ax.trials import SEM, table_of
from botorch_metakel.files import existing
from botorch_metakel.notes import entry_point
from botorch_metakel.space import Space
from botorch_metakel.space.matching import new_names
from botorch_metakel.tables import read_tasks
from botorch_metakel.tables.files import decode
from botorch_metakel.trials.states import STOPPED
from botorch_metakel.trials.tasks import Tasks

Past: TypeAlias = Client | AxClient | Experiment | pd.DataFrame | str | os.PathLike[str]
Pasts: TypeAlias = Past | Sequence[Past]


@overload
def read_experiments(sources: Pasts, *, objective: str | None = None, **options: Any) -> Tasks: ...
@overload
def read_experiments(sources: Pasts, *, objective: list[str], **options: Any) -> list[Tasks]: ...
@entry_point  # type: ignore[misc]
def read_experiments(
    sources: Pasts,
    *,
    objective: str | list[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    count_as_bad: Collection[str] = STOPPED,
    cost: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> Tasks | list[Tasks]:
    """One task for each past Client, AxClient, Experiment, saved JSON file or `summarize()` table.

    A folder stands for its JSON files.
    The space is the smallest that covers all of theirs, and the objective and direction are
    theirs. Steps are kept, and so are the parameter constraints that all of them have. Any other
    ordered choice of numbers becomes their range, so that a new Client may use others.
    Summaries record none of these, so if there is nothing else, give `objective`,
    `maximize`, and `parameters` or `space`. Trials that were stopped early count as "pruned", and
    those that failed or were abandoned as "failed"; see `read_tasks` for `count_as_bad`.
    Standard errors are read, and so is which trials broke an outcome constraint. `cost` names
    the metric that holds what each trial spent, or is "duration" for the seconds that it ran.
    `rename` gives new names by old ones. An experiment's time is that of its first trial.

    Returns:
        The tasks; or, for a list of objectives, a list with such a history for each.
    """
    if isinstance(sources, Client | AxClient | Experiment | pd.DataFrame | str | os.PathLike):
        sources = [sources]
    opened = [_open(item) for source in sources for item in _expanded(source)]
    experiments = [item for item in opened if isinstance(item, Experiment)]
    several = isinstance(objective, list | tuple)
    objectives = [objective] if isinstance(objective, str) else list(objective or [])
    objectives = objectives or [_goal(experiments, None)[0]]
    if maximize is None:
        maximize = [_goal(experiments, name)[1] for name in objectives]

    tables: dict[str, Any] = {}
    starts = {}
    for index, item in enumerate(opened):
        name = item.name if isinstance(item, Experiment) and item.has_name else str(index)
        name = f"{name} ({index})" if name in tables else name
        tables[name] = item
        if isinstance(item, Experiment):
            tables[name] = table_of(item, cost)
            starts[name] = min(
                (t.time_created.timestamp() for t in item.trials.values()), default=nan
            )
    columns = {name for table in tables.values() for name in table}
    if space is None and experiments:
        space = _space_of(experiments, parameters, new_names(rename, None))
    histories = read_tasks(
        tables,
        objective=objectives,
        maximize=maximize,
        space=space,
        parameters=parameters,
        count_as_bad=count_as_bad,
        cost=cost,
        rename=rename,
        sem=[sem if (sem := f"{name}{SEM}") in columns else None for name in objectives],
    )
    histories = [
        replace(tasks, sem=None, times=[starts.get(name, nan) for name in tasks.names])
        for tasks in histories
    ]
    return histories if several else histories[0]


def _goal(experiments: list[Experiment], objective: str | None) -> tuple[str, bool]:
    """An objective's name and whether it is maximised, as the experiments have them."""
    goals = {
        (name, weight > 0)
        for experiment in experiments
        if experiment.optimization_config is not None
        for name, weight in experiment.optimization_config.objective.metric_weights
        if objective in (None, name)
    }
    if len(goals) == 1:
        return goals.pop()
    metrics = sorted({name for experiment in experiments for name in experiment.metrics})
    remedy = "Pass maximize=True or False" if objective else "Pass objective= and maximize="
    if len(names := sorted({name for name, _ in goals})) > 1:
        remedy = f"Pass objective={names} for a history of each, or pass one name"
    among = f"; an objective is a plain name among {metrics}" if metrics else ""
    raise ValueError(
        f"The sources give {len(goals)} objectives and directions where one is needed. "
        f"{remedy}{among}."
    )


def _space_of(
    experiments: list[Experiment], names: Sequence[str] | None, rename: Mapping[str, str]
) -> Space:
    """The space that covers the experiments', with these parameters or all."""
    found = parameters_of([experiment.search_space for experiment in experiments], rename=rename)
    kept = [p.name for p in found if names is None or p.name in names]
    parameters = [
        # A list of numbers becomes their range, so that a new Client may use others.
        replace(p, values=(), active_when={k: v for k, v in p.active_when.items() if k in kept})
        for p in found
        if p.name in kept
    ]
    first, *others = [rules_of(experiment.search_space, kept, rename) for experiment in experiments]
    return Space(parameters, [rule for rule in first if all(rule in other for other in others)])


def _expanded(source: Past) -> Sequence[Past]:
    """A folder's JSON files, or any other source alone."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return [source]
    if files := sorted(Path(source).glob("*.json")):
        return files
    raise ValueError(f"The folder {source} has no .json file. Save each Client there.")


def _open(source: Past) -> Experiment | pd.DataFrame:
    if isinstance(source, Experiment | pd.DataFrame):
        return source
    if isinstance(source, Client):
        return experiment_of(source)
    if isinstance(source, AxClient):
        return source.experiment
    text = decode(existing(source)).text
    try:
        experiment = object_from_json(json.loads(text)["experiment"])
    except (ValueError, LookupError, TypeError, AxError) as error:
        raise ValueError(
            f"{source} is not a saved Ax Client ({type(error).__name__}: {error})."
        ) from None
    if not isinstance(experiment, Experiment):
        raise ValueError(f"{source} is not a saved Ax Client: it holds no experiment.")
    return experiment
