"""An experiment as a `Campaign`, and its next arms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from ax.core.experiment import Experiment
from ax.core.parameter import ChoiceParameter, DerivedParameter
from ax.core.search_space import SearchSpace
from ax.exceptions.core import SearchSpaceExhausted

from botorch_metakel.ax import spaces
from botorch_metakel.ax.trials import SEM, STATUS, side_of, table_of
from botorch_metakel.errors import NothingLeftError, OverBudgetError
from botorch_metakel.notes import collected
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import costs_of
from botorch_metakel.search.aims import OutcomeConstraint, Request, fixing, kept_rules
from botorch_metakel.search.hosts import HostedSearch, prior_for
from botorch_metakel.space import Space
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import Linear, Rule
from botorch_metakel.space.rules.parsing import parse_rules
from botorch_metakel.workflows.reader import TaskReader

Settings = dict[str, Any]


def to_space(theirs: SearchSpace, priors: Sequence[MetaPrior]) -> Space:
    """Ax's own space, with the derived parameters that some prior knows."""
    parameters = spaces.parameters_of([theirs], fixed=True)
    rules = spaces.rules_of(theirs, [p.name for p in parameters])
    for name, parameter in theirs.parameters.items():
        if isinstance(parameter, DerivedParameter) and any(name in p.space.names for p in priors):
            derived, rule = spaces.derived(parameter, theirs)
            parameters.append(derived)
            rules += [rule] if rule else []
    return Space(parameters, rules)


def _own_rules(space: Space, theirs: SearchSpace) -> list[Rule]:
    """Ax's constraints, and the values of its disabled parameters."""
    disabled = spaces.disabled_values(theirs)
    return [*parse_rules(space.rules, space.parameters), *fixing(space, disabled)]


def plan(
    experiment: Experiment,
    priors: Mapping[str, MetaPrior],
    pending: Sequence[Settings],
    fixed: Settings,
    request: Request,
) -> list[Settings]:
    """The next arms' parameters.

    Args:
        experiment: With one objective, which may be a weighted sum.
        priors: By the name of a metric. Others start cold.
        pending: Points that are about to run, besides the experiment's running trials.
        fixed: Values that every arm must have.
        request: How many arms, how far to explore, and what all of the trials may cost.
    """
    goal: Any = experiment.optimization_config
    weights = dict(goal.objective.metric_weights)
    limited = [name for constraint in goal.outcome_constraints for name in constraint.metric_names]
    metrics = list(dict.fromkeys([*weights, *limited]))
    space = to_space(experiment.search_space, list(priors.values()))
    costs = costs_of(list(priors.values()))
    table = table_of(experiment, None if costs is None else costs.name)
    waiting = [point for point in pending if not _is_among(point, table)]
    running = pd.DataFrame(waiting).assign(**{STATUS: "RUNNING"})
    # pandas 2 warns if it must find the type of a column that is empty in one of them.
    table = pd.concat([table.astype(object), running.astype(object)])

    with collected():  # The model's fit has told of a changed space, and of penalties.
        reader = TaskReader([_prior(priors.get(name), name, space, weights) for name in metrics])
        trials = reader.trials(table.reset_index(drop=True))
    search = HostedSearch(
        reader.priors,
        trials,
        objectives=len(weights),
        limits=[_limit(limit, metrics, experiment, table) for limit in goal.outcome_constraints],
        weights=[abs(weight) for weight in weights.values()] if len(weights) > 1 else None,
        given=fixing(space, spaces.disabled_values(experiment.search_space) | fixed),
        budget=request.budget,
        explore=request.explore,
    )
    try:
        batch = search.propose(request.q, seed=len(experiment.trials))
    except (NothingLeftError, OverBudgetError) as error:
        # Ax asks for one arm at a time, and an error makes it drop the earlier ones.
        fewer = f"Only {len(waiting)} more trial(s) can be run, so ask for that many."
        raise SearchSpaceExhausted(fewer if waiting else str(error)) from None
    return [_in_ax(space.settings_at(x), experiment.search_space) for x in batch]


def _is_among(point: Settings, table: pd.DataFrame) -> bool:
    """Whether a trial of the table has this point already."""
    return bool((table[list(point)] == pd.Series(point, dtype=object)).all(axis=1).any())


def _prior(
    prior: MetaPrior | None, metric: str, space: Space, weights: Mapping[str, float]
) -> MetaPrior:
    maximize = weights[metric] > 0 if metric in weights else None
    prior = prior_for(prior, space, metric, maximize, metric)
    provenance = replace(prior.provenance, sem=metric + SEM, task=None, units=None)
    return replace(prior, provenance=provenance)


def _limit(
    constraint: Any, metrics: list[str], experiment: Experiment, table: pd.DataFrame
) -> OutcomeConstraint:
    names, weights = zip(*constraint.metric_weights, strict=True)
    bound = constraint.bound
    if constraint.relative:
        usual: Any = experiment.status_quo
        rows = table[table["arm_name"] == getattr(usual, "name", None)]
        level = float(rows[list(names)].astype(float).mean() @ np.array(weights))
        if np.isnan(level):
            raise ValueError(
                f"The constraint {constraint.expression} is relative to the status quo, which has "
                "no result yet. Attach it as a baseline, and complete it first."
            )
        bound = level + abs(level) * bound / 100
    side = side_of(constraint)
    columns = tuple(map(metrics.index, names))
    return OutcomeConstraint(
        Linear(columns, tuple(side * weight for weight in weights), "<=", side * bound)
    )


def _in_ax(settings: Settings, space: SearchSpace) -> Settings:
    """Settings in Ax's own values, with its derived parameters."""
    values = {}
    for name, value in settings.items():
        theirs: Any = space[name]
        if isinstance(theirs, ChoiceParameter) and theirs.is_numeric:
            value = min(theirs.values, key=lambda level, value=value: abs(level - value))  # type: ignore[misc]
        values[name] = theirs.cast(value)
    for name, theirs in space.parameters.items():
        if isinstance(theirs, DerivedParameter):
            values[name] = theirs.compute(values)
    return values


def obeying(
    arms: Sequence[Settings], theirs: SearchSpace, priors: Sequence[MetaPrior]
) -> list[Settings]:
    """Arms that one of Ax's own acquisition functions chose, moved into the priors' rules."""
    space = to_space(theirs, priors)
    stated: list[Rule] = kept_rules(priors, space)
    if not stated:
        return list(arms)
    region = Region(space, [*_own_rules(space, theirs), *stated])
    X = space.encode(pd.DataFrame(arms).reindex(columns=space.names))
    moved = region.repair(X)
    allowed = region.sample(len(X))
    moved = moved.where(region.holds(moved)[:, None], allowed)
    return [
        arm if holds else _in_ax(space.settings_at(x), theirs)
        for arm, holds, x in zip(arms, region.holds(X), moved, strict=True)
    ]
