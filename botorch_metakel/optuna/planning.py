"""A study as a `Campaign`, and the whole point that one of its trials should take."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from botorch_metakel.errors import MetaKeLWarning, NothingLeftError
from botorch_metakel.optuna import internals, spaces
from botorch_metakel.optuna.history import state_of
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.limits import UNLIMITED
from botorch_metakel.search.aims import Aims, Limit
from botorch_metakel.search.campaign import Campaign, Request, Trials
from botorch_metakel.space import Parameter, Space
from botorch_metakel.space.conditions import Among, Linear, Rule
from botorch_metakel.space.matching import counterpart
from botorch_metakel.space.parsing import parse_rules
from botorch_metakel.tables.states import DONE, FAILED, PENDING, PRUNED

# The outcomes are renamed, so that no parameter of a study can have the name of one.
_OUTCOME = "\0outcome "


def study_space(expected: Space | None, records: Sequence[Record]) -> Space:
    """The space of a new study, as far as its trials show it, and otherwise as expected.

    An expected parameter is dropped once a whole trial has done without it where it should exist.
    """
    seen = spaces.seen_parameters(records)
    parameters = {p.name: p for p in expected or []}
    for parameter in seen:
        old = parameters.get(parameter.name, parameter)
        parameters[parameter.name] = replace(parameter, active_when=old.active_when)
    tentative = spaces.space_with(list(parameters.values()))
    X = spaces.columns(tentative.parameters, [record.values for record in records])
    active = tentative.active(X).numpy()
    whole = np.array([record.whole for record in records], dtype=bool)
    kept = []
    for column, parameter in enumerate(tentative):
        asked = np.array([parameter.name in record.values for record in records], dtype=bool)
        as_expected = np.array_equal(active[whole | asked, column], asked[whole | asked])
        if as_expected:
            kept.append(parameter)
        elif asked.any():
            free = replace(parameter, active_when={})
            kept.append(spaces.with_condition(free, tentative.parameters, X, records))
    # A child goes with its parent, unless some trial has asked for it all the same.
    names = {p.name for p in seen}
    for _ in kept:
        present = {p.name for p in kept}
        kept = [p for p in kept if p.name in names or present >= set(p.active_when)]
    return spaces.space_with(kept)


def applies(prior: MetaPrior, space: Space) -> bool:
    """Whether a prior has a history, and shares a parameter with a space."""
    return prior.has_history and any(counterpart(p, space) is not None for p in prior.space)


def _stated_rules(priors: Sequence[MetaPrior | None], space: Space) -> list[Rule]:
    """The rules of the priors' spaces, as far as they can be said of a study's."""
    rules = []
    for text in dict.fromkeys(rule for prior in priors if prior for rule in prior.space.rules):
        try:
            rules += parse_rules(text, space.parameters)
        except ValueError as error:
            message = (
                f"A rule of the prior's space does not fit the study, so it is not kept. {error}"
            )
            warnings.warn(message, MetaKeLWarning, stacklevel=2)
    return rules


class Planner:
    """The priors of a study's objectives, on one space.

    Args:
        priors: For each objective its prior, or None if it has none.
        maximize: For each objective, whether the study seeks large values.
        space: The study's space.
    """

    def __init__(
        self, priors: Sequence[MetaPrior | None], maximize: Sequence[bool], space: Space
    ) -> None:
        self.space = space
        self.stated = _stated_rules(priors, space)
        self.cold = MetaPrior.from_space(space, objective=_OUTCOME, maximize=False)
        self.priors: list[MetaPrior] = []
        self.signs = []
        for prior, larger in zip(priors, maximize, strict=True):
            if prior is None or not applies(prior, space):
                prior = self.cold
            own = replace(prior, objective=f"{_OUTCOME}{len(self.priors)}", stopping=None)
            if larger != prior.maximize:
                own = replace(own, limits=UNLIMITED)
            self.priors.append(own.over(space))
            self.signs.append(1 if larger == prior.maximize else -1)

    def point(self, trial: FrozenTrial) -> Tensor | None:
        """A trial's `d` point, with its plan for what it has yet to ask; or None if it has none."""
        values = trial.params
        if trial.state != TrialState.COMPLETE:
            values = {**internals.plan_of(trial), **internals.enqueued(trial), **values}
        X = spaces.columns(self.space.parameters, [values])
        X, unknown = spaces.at_rest(self.space, X)
        # A complete trial lacks a parameter if it ran before the objective had that one.
        known = trial.state == TrialState.COMPLETE or not unknown.any()
        return X[0] if known and values else None

    def _trials(self, others: Sequence[FrozenTrial], constraints: list[str]) -> Trials:
        points: dict[str, list[Tensor]] = {DONE: [], PENDING: [], FAILED: [], PRUNED: []}
        results = []
        for trial in others:
            state = state_of(trial)
            if (point := self.point(trial)) is None:
                continue
            points[state].append(point)
            if state == DONE:
                found = trial.constraints
                values = [
                    sign * value for sign, value in zip(self.signs, trial.values, strict=True)
                ]
                results.append([*values, *(found.get(key, np.nan) for key in constraints)])
        empty = torch.zeros(0, len(self.space), dtype=torch.float64)
        X, pending, failed, pruned = (
            torch.stack(part) if part else empty for part in points.values()
        )
        Y = X.new_tensor(results).reshape(len(X), len(self.signs) + len(constraints))
        parts = [X, _without_infinities(Y), pending, failed, pruned]
        return Trials(*(part.to(self.priors[0].eta.device) for part in parts))

    def plan(
        self,
        others: Sequence[FrozenTrial],
        fixed: Mapping[str, Any],
        within: Sequence[Parameter],
        seed: int,
        place: int = 0,
    ) -> dict[str, Any]:
        """The values of the parameters that exist at the next point.

        Args:
            others: The study's other trials.
            fixed: The values that this trial already has.
            within: The ranges that it asks for now, which may be narrower than the space's.
            seed: For the search.
            place: Which point of a batch to take, if other processes take the earlier ones.
        """
        done = [trial for trial in others if state_of(trial) == DONE]
        constraints = sorted({key for trial in done for key in trial.constraints})
        count = len(self.priors)
        limited = range(count, count + len(constraints))
        priors = [*self.priors, *(replace(self.cold, objective=f"{_OUTCOME}{j}") for j in limited)]
        trials = self._trials(others, constraints)
        given = [*self._fixing(fixed), *(rule for p in within for rule in self._narrowing(p))]
        aims = Aims(
            limits=[Limit(Linear((j,), (1.0,), "<=", 0.0)) for j in limited],
            only_limited=len(limited),
        )

        def find(rules: list[Rule], repeats: bool) -> dict[str, Any]:
            campaign = Campaign(priors, trials, replace(aims, rules=[*given, *rules]))
            try:
                point = campaign.propose(Request(place + 1, repeats=repeats), seed)[-1]
            except NothingLeftError:
                return {}
            return self.space.settings_at(point)

        # What the history suggests gives way first, then novelty, and the stated rules last.
        noticed = Aims.of(self.priors).rules
        if noticed and (plan := find([*self.stated, *noticed], repeats=False)):
            return plan
        plan = find(self.stated, repeats=False) or find(self.stated, repeats=True)
        if plan or not self.stated:
            return plan
        warnings.warn(
            "A trial's fixed values or ranges leave no free point that obeys the rules of the "
            "prior's space, so that trial may break them.",
            MetaKeLWarning,
            stacklevel=2,
        )
        return find([], repeats=False) or find([], repeats=True)

    def _fixing(self, values: Mapping[str, Any]) -> list[Rule]:
        rules = []
        for column, x in enumerate(spaces.columns(self.space.parameters, [values])[0]):
            parameter = self.space.parameters[column]
            if not x.isnan():
                value = float(parameter.nearest(x))
                condition = Among((column,), ((value,),))
                equality = Linear((column,), (1.0,), "==", value)
                rules.append(Rule(parameter.name, condition if parameter.is_label else equality))
        return rules

    def _narrowing(self, asked: Parameter) -> list[Rule]:
        column = self.space.names.index(asked.name)
        own = self.space.parameters[column]
        if asked.is_label or asked.values:
            rows = tuple((spaces.number(own, value),) for value in asked.choices or asked.values)
            same = len(rows) == len(own.choices or own.values)
            return [] if same else [Rule(asked.name, Among((column,), rows))]
        low, high = asked.bounds
        ends = [Linear((column,), (1.0,), "<=", high), Linear((column,), (-1.0,), "<=", -low)]
        return [] if asked.bounds == own.bounds else [Rule(asked.name, end) for end in ends]


def _without_infinities(Y: Tensor) -> Tensor:
    """An infinite constraint stands for a clear miss or a clear pass, of the usual size."""
    if not Y.isinf().any():
        return Y
    size = Y.nan_to_num(0, 0, 0).abs().amax(0).clamp_min(1e-6)
    return (2 * size * Y.sign()).where(Y.isinf(), Y)
