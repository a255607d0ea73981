"""Optuna's distributions as parameters, and its trials as points."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from botorch_metakel.space import Space
from botorch_metakel.space.parameter import Parameter, is_number
from botorch_metakel.trials.guessing import condition_of, covering, is_logarithmic

# This many numbers among the choices, and nothing else, are taken to have an order.
_ORDERED_CHOICES = 3


class Record(NamedTuple):
    """What a trial has asked for, in its order.

    Attributes:
        study: A number that tells the trial's study from others.
        completed: Whether the objective ran to its end, so that a missing parameter was not needed.
    """

    values: Mapping[str, Any]
    distributions: Mapping[str, BaseDistribution]
    study: int
    completed: bool


def record(trial: FrozenTrial, study: int = 0) -> Record:
    return Record(trial.params, trial.distributions, study, trial.state == TrialState.COMPLETE)


def label_of(choice: Any) -> Any:
    """A choice in a form that can be saved. Optuna allows any object in a study in memory."""
    plain = choice is None or isinstance(choice, str | bool) or is_number(choice)
    return choice if plain else str(choice)


def declared(name: str, distribution: Any) -> Parameter:
    """One distribution as a parameter."""
    if isinstance(distribution, CategoricalDistribution):
        choices = tuple(dict.fromkeys(map(label_of, distribution.choices)))
        if len(choices) < _ORDERED_CHOICES or not all(map(is_number, choices)):
            return Parameter(name, "categorical", choices=choices)
        kind = "int" if all(isinstance(choice, int) for choice in choices) else "float"
        return Parameter(name, kind, log=is_logarithmic(choices), values=choices)
    kind = "int" if isinstance(distribution, IntDistribution) else "float"
    if distribution.single():
        return Parameter(name, kind, values=(distribution.low,))
    step = None if kind == "int" and distribution.step == 1 else distribution.step
    return Parameter(name, kind, (distribution.low, distribution.high), distribution.log, step=step)


def parameter_of(name: str, distributions: Sequence[Any]) -> Parameter:
    """The least parameter that has the values of all these distributions."""
    # Most trials repeat the distribution of the one before.
    parameter = covering(
        [declared(name, distribution) for distribution, _ in groupby(distributions)]
    )
    if not parameter.is_label or len(parameter.choices) < _ORDERED_CHOICES:
        return parameter
    if any(isinstance(distribution, CategoricalDistribution) for distribution in distributions):
        return declared(name, CategoricalDistribution(parameter.choices))
    # Each trial's range was one value, which followed from its other parameters.
    return Parameter(name, "float", (min(parameter.choices), max(parameter.choices)))


def number(parameter: Parameter, value: Any) -> float:
    """What a value is in tensors, or NaN if it is none of the parameter's kind."""
    if parameter.is_label:
        label = label_of(value)
        return parameter.choices.index(label) if label in parameter.choices else np.nan
    return float(value) if is_number(value) and (value > 0 or not parameter.log) else np.nan


def columns(parameters: Sequence[Parameter], rows: Sequence[Mapping[str, Any]]) -> Tensor:
    """`n x d` points, with NaN where a row lacks a value."""
    table = [
        [number(p, row[p.name]) if p.name in row else np.nan for p in parameters] for row in rows
    ]
    return torch.tensor(table, dtype=torch.float64).reshape(len(rows), len(parameters))


def with_placeholders(space: Space, X: Tensor) -> tuple[Tensor, Tensor]:
    """Such points with defaults or placeholders for NaN, and which entries are unknown."""
    X = X.where(~X.isnan(), X.new_tensor([p.absent for p in space]))
    active = space.active(X)
    unknown = X.isnan() & active
    return X.where(active & ~unknown, space.placeholder), unknown


def seen_parameters(records: Sequence[Record]) -> list[Parameter]:
    """Every parameter that the trials asked for, in their order, and as yet without conditions."""
    distributions: dict[str, list[BaseDistribution]] = defaultdict(list)
    for record in records:
        for name, distribution in record.distributions.items():
            distributions[name].append(distribution)
    return [parameter_of(name, asked) for name, asked in distributions.items()]


def with_condition(
    child: Parameter, parameters: Sequence[Parameter], X: Tensor, records: Sequence[Record]
) -> Parameter:
    """A parameter with the condition under which the trials asked for it.

    If no one parameter explains that, it is taken to have a middling default where it is missing.
    If only whole studies lack it, it is left as it is.

    Args:
        child: One of the parameters.
        parameters: The d that may be its parent, unless they depend on it.
        X: The records' `n x d` columns.
        records: The trials.
    """
    asked = np.array([child.name in record.values for record in records])
    telling = asked | np.array([record.completed for record in records])
    studies = np.array([record.study for record in records])
    recording = telling & np.isin(studies, studies[asked])
    if asked[recording].all():
        return child
    # The objective can branch only on what it has asked for already.
    order = list(records[int(asked.argmax())].values)
    earlier = set(order[: order.index(child.name)])
    parents = [(p, X[recording, j].numpy()) for j, p in enumerate(parameters) if p.name in earlier]
    if when := condition_of(asked[recording], parents):
        return replace(child, active_when=when)
    return replace(child, default=child.value_at(child.middle))


def space_with(parameters: Sequence[Parameter]) -> Space:
    """A space of these parameters, less any condition that does not fit it."""
    try:
        return Space(parameters)
    except ValueError:
        settled = [replace(p, active_when={}) for p in parameters]
    for index, parameter in enumerate(parameters):
        trial = [*settled[:index], parameter, *settled[index + 1 :]]
        with suppress(ValueError):
            settled = list(Space(trial))
    return Space(settled)
