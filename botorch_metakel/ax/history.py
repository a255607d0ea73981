"""Past Ax experiments as tasks."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType, RangeParameter
from ax.exceptions.core import AxError
from ax.storage.json_store.decoder import object_from_json

from botorch_metakel.ax.internals import experiment_of
from botorch_metakel.space import Space
from botorch_metakel.tables import read_tasks
from botorch_metakel.tables.files import read_text
from botorch_metakel.tables.unfinished import STOPPED
from botorch_metakel.tasks import Tasks

Past: TypeAlias = Client | Experiment | pd.DataFrame | str | os.PathLike[str]


def read_experiments(
    sources: Sequence[Past] | Past,
    *,
    objective: str | None = None,
    maximize: bool | None = None,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    count_as_bad: Collection[str] = STOPPED,
) -> Tasks:
    """One task for each past Client, Experiment, saved JSON file or `summarize()` table.

    The space is the smallest that covers all of theirs, and the objective and direction are
    theirs. An ordered choice of numbers becomes their range, so that a new Client may use others.
    Summaries record none of these, so if there is nothing else, give `objective`,
    `maximize`, and `parameters` or `space`. Trials that were stopped early count as "pruned", and
    those that failed or were abandoned as "failed"; see `read_tasks` for `count_as_bad`.
    """
    listed = (
        [sources]
        if isinstance(sources, Client | Experiment | pd.DataFrame | str | os.PathLike)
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
        space = _space(experiments, parameters)
    return read_tasks(
        tables,
        objective=objective,
        maximize=maximize,
        space=space,
        parameters=parameters,
        count_as_bad=count_as_bad,
    )


def _open(source: Past) -> Experiment | pd.DataFrame:
    if isinstance(source, Experiment | pd.DataFrame):
        return source
    if isinstance(source, Client):
        return experiment_of(source)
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
        results.setdefault((row.trial_index, row.arm_name), {})[row.metric_name] = row.mean
    blank = dict.fromkeys(experiment.metrics, float("nan"))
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
    return pd.DataFrame(rows, columns=[*experiment.parameters, *blank, "trial_status"])


def _space(experiments: list[Experiment], only: Sequence[str] | None) -> Space:
    versions: dict[str, list[Any]] = {}
    for experiment in experiments:
        for name, p in experiment.parameters.items():
            if isinstance(p, RangeParameter | ChoiceParameter | FixedParameter) and name in (
                only or [name]
            ):
                versions.setdefault(name, []).append(p)
    entries: dict[str, dict[str, Any]] = {}
    for name, found in versions.items():
        values = list(dict.fromkeys(value for p in found for value in values_of(p)))
        if len(values) < 2:
            continue
        labels = any(
            isinstance(p, ChoiceParameter) and (p.is_hierarchical or not p.is_ordered)
            for p in found
        )
        if labels or not all(p.is_numeric for p in found):
            entries[name] = {"name": name, "type": "categorical", "choices": values}
        else:
            whole = all(p.parameter_type == ParameterType.INT for p in found)
            log = min(values) > 0 and any(getattr(p, "log_scale", False) for p in found)
            bounds = [min(values), max(values)]
            entries[name] = {
                "name": name,
                "type": "int" if whole else "float",
                "bounds": bounds,
                "log": log,
            }
    for name in entries:
        for p in versions[name]:
            for label, children in (
                p.dependents.items() if getattr(p, "is_hierarchical", False) else []
            ):
                for child in set(children) & set(entries):
                    allowed = entries[child].setdefault("active_when", {}).setdefault(name, [])
                    allowed += [label] * (label not in allowed)
    return Space.from_dicts(list(entries.values()))


def values_of(parameter: Any) -> list[Any]:
    """The ends of a range, or the values of a choice or a fixed parameter."""
    if isinstance(parameter, RangeParameter):
        return [parameter.lower, parameter.upper]
    return parameter.values if isinstance(parameter, ChoiceParameter) else [parameter.value]
