"""What a campaign is after: its rules, what it wants of each outcome, and of its next batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.confidence import Confidence
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.carrying import rules_that_fit
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import is_number
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import (
    Among,
    Linear,
    Points,
    Rule,
    columns_of,
    conjuncts,
)
from botorch_metakel.space.rules.parsing import parse_rules

Where = str | Sequence[str] | None
ByOutcome = Mapping[str, float] | Sequence[float] | None


class OutcomeConstraint(NamedTuple):
    """An inequality whose columns are the outcomes, and the user's words for it, if any."""

    linear: Linear
    text: str = ""


@dataclass(frozen=True)
class Aims:
    """The rules and wishes of a campaign with m outcomes.

    Attributes:
        rules: On the parameters: the space's, those noticed in the history, and today's.
        limits: On the outcomes.
        weights: `m`, if the outcomes are to be added up and not traded off.
        targets: By outcome, a value to hit in place of its direction.
        only_limited: The outcomes that count for their limits alone.
        breaking_fails: Whether a trial that breaks a limit has failed, as it has in the history of
            a host with constraints.
        in_own_units: Whether the weights are for the outcomes as they are, not for their
            deviations.
    """

    rules: list[Rule] = field(default_factory=list)
    limits: list[OutcomeConstraint] = field(default_factory=list)
    weights: list[float] | None = None
    targets: dict[int, float] = field(default_factory=dict)
    only_limited: frozenset[int] = frozenset()
    breaking_fails: bool = False
    in_own_units: bool = False

    @classmethod
    def of(
        cls,
        priors: Sequence[MetaPrior],
        where: Where = None,
        weights: ByOutcome = None,
        targets: ByOutcome = None,
        optimize: str | Sequence[str] = (),
        space: Space | None = None,
    ) -> Aims:
        """Parse what `suggest` takes. The space may have labels that the priors' lacks."""
        space = space or priors[0].space
        outcomes = [prior.objective for prior in priors]
        stated = [rule for prior in priors for rule in prior.space.rules]
        noticed = [remembered for prior in priors for remembered in prior.noticed]
        rules = parse_rules(list(dict.fromkeys(stated)), space.parameters)
        rules += [remembered.rule(space.parameters) for remembered in dict.fromkeys(noticed)]
        wanted = by_outcome("targets", targets, outcomes)
        limits = []
        for rule in parse_rules(where, space.parameters, outcomes):
            for part in conjuncts(rule.condition):
                if max(columns_of(part)) < len(space):
                    rules.append(rule._replace(condition=part))
                    continue
                limit = _on_outcomes(rule._replace(condition=part), len(space))
                if limit.relation == "==":
                    wanted[limit.columns[0]] = limit.bound / limit.weights[0]
                else:
                    limits.append(OutcomeConstraint(limit, rule.text))
        names = [optimize] if isinstance(optimize, str) else optimize
        asked = {*wanted, *by_outcome("optimize", dict.fromkeys(names, 1), outcomes)}
        only_limited = {j for limit in limits for j in limit.linear.columns} - asked
        if weights is not None and names:
            raise ValueError("weights say which outcomes are optimised, so leave out optimize.")
        if weights is not None or len(outcomes) == 1:
            only_limited = set()
        if len(only_limited) == len(outcomes):
            raise ValueError(
                f"Each of {outcomes} has a limit, and an outcome with a limit is only a limit. "
                "Name those to optimise as well, with optimize= (--optimize)."
            )
        return cls(
            Region(space, rules).without_overruled().rules,
            limits,
            _weights(weights, outcomes),
            wanted,
            frozenset(only_limited),
        )

    def within_limits(self, Y: Tensor) -> Tensor:
        """Which rows of `n x m` outcomes meet every limit."""
        points = Points(Y, torch.ones_like(Y, dtype=torch.bool))
        met = points.active.all(-1)
        for limit in self.limits:
            met = met & limit.linear.holds(points)
        return met

    def objectives(
        self, Y: Tensor, signs: Sequence[int], outcome_stds: Tensor | float = 1.0
    ) -> Tensor:
        """`batch x m` outcomes as what is sought, in units of their deviations: more is better."""
        columns = [
            -(y - self.targets[j]).abs() if j in self.targets else sign * y
            for j, (y, sign) in enumerate(zip(Y.unbind(-1), signs, strict=True))
        ]
        objectives = torch.stack(columns, dim=-1) / outcome_stds
        if self.weights is None:
            return objectives[..., [j for j in range(len(columns)) if j not in self.only_limited]]
        weights = Y.new_tensor(self.weights) * (outcome_stds if self.in_own_units else 1.0)
        return objectives @ weights[:, None] / weights.sum()


@dataclass(frozen=True)
class Request:
    """What kind of batch is wanted.

    Attributes:
        q: How many different experiments.
        explore: A factor on the optimism. 0 gives the best bets only.
        repeats: Whether an experiment that has a result may be suggested again.
        confidence: The band to be optimistic in, if not the prior's own.
        progress: Whether to show progress, or None for only in long work.
        budget: What the batch and the running trials may cost together.
        is_whole_budget: Whether the trials that have ended count against it too.
    """

    q: int = 1
    explore: float = 1.0
    repeats: bool = False
    confidence: Confidence | None = None
    progress: bool | None = None
    budget: float | None = None
    is_whole_budget: bool = False


def kept_rules(priors: Sequence[MetaPrior], space: Space) -> list[Rule]:
    """The rules of the priors' spaces, as far as they can be said of a host's space."""
    texts = dict.fromkeys(rule for prior in priors for rule in prior.space.rules)
    return rules_that_fit(list(texts), space)


def fixing(space: Space, values: Mapping[str, Any]) -> list[Rule]:
    """Rules that hold some parameters at the nearest values that they can have."""
    rules = []
    for column, parameter in enumerate(space):
        value = values.get(parameter.name)
        if parameter.is_label and parameter.name in values and parameter.position(value) >= 0:
            among = Among((column,), ((float(parameter.position(value)),),))
            rules.append(Rule(parameter.name, among))
        elif not parameter.is_label and is_number(value):
            x = float(parameter.nearest(torch.tensor(value, dtype=torch.float64)))
            rules.append(Rule(parameter.name, Linear((column,), (1.0,), "==", x)))
    return rules


def _on_outcomes(rule: Rule, first: int) -> Linear:
    """A limit or a target, with the outcomes numbered from zero and not from `first`."""
    limit = rule.condition
    if (
        not isinstance(limit, Linear)
        or min(limit.columns) < first
        or (limit.relation == "==" and len(limit.columns) > 1)
    ):
        raise ValueError(
            f'The rule "{rule.text}" names an outcome, which is not known before the trial. Such a '
            "rule may only limit outcomes, as in 'cost <= 5', without parameters, 'or' or '!='."
        )
    return replace(limit, columns=tuple(column - first for column in limit.columns))


def by_outcome(option: str, given: ByOutcome, outcomes: list[str]) -> dict[int, float]:
    """An option's numbers, by the positions of the outcomes that it names."""
    if given is None:
        return {}
    if isinstance(given, list | tuple) and len(given) == len(outcomes):
        given = dict(zip(outcomes, given, strict=True))
    if not isinstance(given, Mapping) or not all(map(is_number, given.values())):
        raise ValueError(f"{option} must map some of {outcomes} to numbers, got {given!r}.")
    by_position = {}
    for name, value in given.items():
        matches = match_name(name, outcomes)
        if len(matches) != 1:
            raise ValueError(f"{option} names {name!r}, but the outcomes are {outcomes}.")
        by_position[outcomes.index(matches[0])] = float(value)
    return by_position


def _weights(given: ByOutcome, outcomes: list[str]) -> list[float] | None:
    if given is None:
        return None
    by_position = by_outcome("weights", given, outcomes)
    weights = [by_position.get(j, 0.0) for j in range(len(outcomes))]
    if min(weights) < 0 or not any(weights):
        raise ValueError(
            f"weights must be at least zero, and not all zero, got {given!r}. Each outcome's "
            "direction comes from its prior."
        )
    return weights
