"""A study as a `Campaign`, and the whole point that one of its trials should take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, cast

import numpy as np
import torch
from optuna import TrialPruned
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.notes import warn
from botorch_metakel.optuna import internals, ranges, spaces
from botorch_metakel.optuna.internals import state_of
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import costs_of
from botorch_metakel.search.aims import Aims, OutcomeConstraint, fixing, kept_rules
from botorch_metakel.search.directions import directed
from botorch_metakel.search.relaxing import propose_relaxing
from botorch_metakel.search.requests import Request, Trials
from botorch_metakel.space import Space
from botorch_metakel.space.matching import counterpart
from botorch_metakel.space.parameter import Parameter, is_number, listing
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import Among, Linear, Rule
from botorch_metakel.trials.covering import covering, is_range
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.tasks import Spent

# The outcomes are renamed, so that no parameter of a study can have the name of one.
_OUTCOME = "\0outcome "
# A range of one value is taken for a constant once this many trials have had it.
_CONSTANT_AFTER = 3


def study_space(expected: Space | None, records: Sequence[Record]) -> Space:
    """The space of a new study, as far as its trials show it, and otherwise as expected.

    An expected parameter is dropped once a whole trial has done without it where it should exist.
    """
    seen = spaces.seen_parameters(records)
    parameters = {p.name: p for p in expected or []}
    for parameter in seen:
        old = parameters.get(parameter.name, parameter)
        if is_range(old) and _may_move(parameter, records):
            parameter = covering([old, parameter])
        parameters[parameter.name] = replace(parameter, active_when=old.active_when)
    tentative = spaces.space_with(list(parameters.values()))
    X = spaces.columns(tentative.parameters, [record.values for record in records])
    active = tentative.active(X).numpy()
    completed = np.array([record.completed for record in records], dtype=bool)
    kept = []
    for column, parameter in enumerate(tentative):
        asked = np.array([parameter.name in record.values for record in records], dtype=bool)
        as_expected = np.array_equal(active[completed | asked, column], asked[completed | asked])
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


def _may_move(seen: Parameter, records: Sequence[Record]) -> bool:
    """Whether a number's range may depend on other values, so that the trials show only a part."""
    asked = [record.distributions[seen.name] for record in records if seen.name in record.values]
    if isinstance(asked[-1], CategoricalDistribution):
        return False
    if len(seen.choices) == 1:
        return len(asked) < _CONSTANT_AFTER
    return is_range(seen) and ranges.is_dependent(seen.name, records)


def held_values(others: Sequence[FrozenTrial]) -> dict[str, Any]:
    """The values that another sampler has lately put in place of the planned ones.

    `PartialFixedSampler` does so, and only the trials that it has run show it.
    """
    held: dict[str, Any] = {}
    for trial in others:
        planned = internals.plan_of(trial) | internals.plan_of(trial, internals.OVERRULED)
        for name, value in trial.params.items():
            label = spaces.label_of(value)
            if held.get(name, label) != label:
                del held[name]
            replaced = planned.get(name, label) != label and name not in internals.enqueued(trial)
            if replaced and not _refuses(trial.distributions[name], planned[name]):
                held[name] = label
    return held


def _refuses(distribution: Any, value: Any) -> bool:
    """Whether a range lacks a planned number, which lies beyond an end or between its steps."""
    if isinstance(distribution, CategoricalDistribution) or not is_number(value):
        return False
    x = torch.tensor(value, dtype=torch.float64)
    return not torch.isclose(
        spaces.declared("asked", distribution).nearest(x), x, rtol=1e-9, atol=0
    )


def applies(prior: MetaPrior, space: Space) -> bool:
    """Whether a prior has a history, and shares a parameter with a space."""
    return prior.has_history and any(counterpart(p, space) is not None for p in prior.space)


class Planner:
    """The priors of a study's objectives, on one space.

    Args:
        priors: For each objective its prior, or None if it has none.
        maximize: For each objective, whether the study seeks large values.
        metrics: The objectives' names, if the study has any.
        space: The study's space.
        budget: What all of the study's trials may cost.
    """

    def __init__(
        self,
        priors: Sequence[MetaPrior | None],
        maximize: Sequence[bool],
        metrics: Sequence[str],
        space: Space,
        budget: float | None,
    ) -> None:
        self.space = space
        self.budget = budget
        self.stated = kept_rules([prior for prior in priors if prior], space)
        self.cold = MetaPrior.from_space(space, objective=_OUTCOME, maximize=False)
        self.priors: list[MetaPrior] = []
        for prior, larger, metric in zip_longest(priors, maximize, metrics):
            if prior is None or not applies(prior, space):
                prior = self.cold
            prior = directed(prior, larger, metric)
            prior = replace(prior, objective=f"{_OUTCOME}{len(self.priors)}", stopping=None)
            self.priors.append(prior.over(space))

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
                measured = internals.constraints_of(trial)
                results.append([*trial.values, *(measured.get(key, np.nan) for key in constraints)])
        empty = torch.zeros(0, len(self.space), dtype=torch.float64)
        X, pending, failed, pruned = (
            torch.stack(part) if part else empty for part in points.values()
        )
        Y = X.new_tensor(results).reshape(len(X), len(self.priors) + len(constraints))
        device = self.priors[0].eta.device
        X, Y, pending, failed, pruned = (
            part.to(device) for part in (X, _without_infinities(Y), pending, failed, pruned)
        )
        return Trials(X, Y, pending, failed, pruned, spent=self._spent(others, X[:0]))

    def _spent(self, others: Sequence[FrozenTrial], empty: Tensor) -> Spent | None:
        if (costs := costs_of(self.priors)) is None:
            return None
        ended = [t for t in others if t.state.is_finished() and self.point(t) is not None]
        X = torch.cat([empty, *(cast(Tensor, self.point(t))[None].to(empty) for t in ended)])
        amounts = internals.trial_costs(ended, costs.name)
        return Spent.of(X, amounts, np.array([state_of(t) != DONE for t in ended], dtype=bool))

    def _refused(self, others: Sequence[FrozenTrial], rules: list[Rule]) -> Tensor:
        """The planned points that their trials' ranges lacked, and that no rule accounts for."""
        plans = []
        for trial in others:
            plan = internals.plan_of(trial, internals.FIRST_PLAN)
            asked = trial.distributions.items()
            if any(not d.single() and _refuses(d, plan.get(name)) for name, d in asked):
                plans.append(plan)
        X, unknown = spaces.at_rest(self.space, spaces.columns(self.space.parameters, plans))
        inside = torch.isclose(self.space.snap(X), X).all(-1) & ~unknown.any(-1)
        return X[inside & Region(self.space, rules).holds(X)]

    def plan(
        self,
        others: Sequence[FrozenTrial],
        fixed: Mapping[str, Any],
        within: Sequence[Parameter],
        seed: int,
        place: int = 0,
        dictated: bool = False,
    ) -> dict[str, Any]:
        """The values of the parameters that exist at the next point.

        Args:
            others: The study's other trials.
            fixed: The values that this trial already has.
            within: The ranges that it asks for now, which may be narrower than the space's.
            seed: For the search.
            place: Which point of a batch to take, if other processes take the earlier ones.
            dictated: Whether the user has chosen some of the fixed values.
        """
        done = [trial for trial in others if state_of(trial) == DONE]
        constraints = sorted({key for trial in done for key in internals.constraints_of(trial)})
        count = len(self.priors)
        limited = range(count, count + len(constraints))
        priors = [*self.priors, *(replace(self.cold, objective=f"{_OUTCOME}{j}") for j in limited)]
        learned = ranges.learned_rules(self.space, [spaces.record(t) for t in others if t.params])
        trials = self._trials(others, constraints)
        refused = self._refused(others, learned).to(trials.X)
        trials = replace(trials, failed=torch.cat([trials.failed, refused]))
        given = [*fixing(self.space, fixed), *(rule for p in within for rule in self._narrowing(p))]
        aims = Aims(
            limits=[OutcomeConstraint(Linear((j,), (1.0,), "<=", 0.0)) for j in limited],
            only_limited=frozenset(limited),
            breaking_fails=bool(limited),
        )

        budget = self.budget if costs_of(priors) else None

        def find(rules: list[Rule], repeats: bool) -> dict[str, Any]:
            ruled = replace(aims, rules=[*given, *rules])
            request = Request(
                place + 1, repeats=repeats, progress=False, budget=budget, is_whole_budget=True
            )
            try:
                point = propose_relaxing(priors, trials, ruled, request, seed, learned)[-1]
            except NothingLeftError:
                return {}
            return self.space.settings_at(point)

        # A trial must get some values, so novelty gives way next. The stated rules give way only to
        # the user's own values.
        plan = find(self.stated, repeats=False) or find(self.stated, repeats=True)
        if plan or not self.stated:
            return plan
        problem = f"leave no point that obeys {listing([rule.text for rule in self.stated])}"
        if not fixed:
            raise ValueError(f"The study's ranges {problem}. Change them, or the prior's space.")
        if not dictated:
            raise TrialPruned(f"This trial's values so far {problem}.")
        warn(f"A trial's fixed values {problem}, so that trial breaks the rules.")
        return find([], repeats=False) or find([], repeats=True)

    def _narrowing(self, asked: Parameter) -> list[Rule]:
        column = self.space.names.index(asked.name)
        whole_range = self.space.parameters[column]
        if asked.is_label or asked.values:
            rows = tuple(
                (spaces.number(whole_range, value),) for value in asked.choices or asked.values
            )
            same = len(rows) == len(whole_range.choices or whole_range.values)
            return [] if same else [Rule(asked.name, Among((column,), rows))]
        low, high = asked.bounds
        ends = [Linear((column,), (1.0,), "<=", high), Linear((column,), (-1.0,), "<=", -low)]
        return [] if asked.bounds == whole_range.bounds else [Rule(asked.name, end) for end in ends]


def _without_infinities(Y: Tensor) -> Tensor:
    """An infinite constraint stands for a clear miss or a clear pass, of the usual size."""
    if not Y.isinf().any():
        return Y
    size = Y.nan_to_num(0, 0, 0).abs().amax(0).clamp_min(1e-6)
    return (2 * size * Y.sign()).where(Y.isinf(), Y)
