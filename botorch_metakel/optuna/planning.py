"""A study as a `Campaign`, and the whole point that one of its trials should take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from optuna import TrialPruned
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.optuna import internals, ranges, spaces
from botorch_metakel.optuna.internals import state_of
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import costs_of
from botorch_metakel.search.aims import OutcomeConstraint, fixing
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.hosts import HostedSearch, prior_for
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import Parameter, is_number
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import Among, Linear, Rule
from botorch_metakel.trials.guessing import covering, is_range
from botorch_metakel.trials.states import DONE, FAILED
from botorch_metakel.trials.trials import Trials

# The outcomes are renamed, so that no parameter of a study can have the name of one.
_OUTCOME = "\0outcome "
# A range of one value is taken for a constant once this many trials have had it.
_CONSTANT_AFTER = 3


def study_space(expected: Space | None, records: Sequence[Record]) -> Space:
    """The space of a new study, as far as its trials show it, and otherwise as expected.

    An expected parameter is dropped once a whole trial has done without it where it should exist.
    """
    seen = spaces.seen_parameters(records)
    names = {p.name for p in seen}
    parameters = {p.name: p for p in expected or [] if names.isdisjoint(p.aliases)}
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
        self.priors = [
            prior_for(prior, space, f"{_OUTCOME}{j}", larger, metric)
            for j, (prior, larger, metric) in enumerate(zip_longest(priors, maximize, metrics))
        ]

    @cached_property
    def _cold(self) -> MetaPrior:
        """The prior of a constraint."""
        return prior_for(None, self.space, _OUTCOME, False, None)

    def point(self, trial: FrozenTrial) -> Tensor | None:
        """A trial's `d` point, with its plan for what it has yet to ask; or None if it has none."""
        values = trial.params
        if trial.state != TrialState.COMPLETE:
            values = {**internals.plan_of(trial), **internals.enqueued(trial), **values}
        X = spaces.columns(self.space.parameters, [values])
        X, unknown = spaces.with_placeholders(self.space, X)
        # A complete trial lacks a parameter if it ran before the objective had that one.
        known = trial.state == TrialState.COMPLETE or not unknown.any()
        return X[0] if known and values else None

    def _trials(self, others: Sequence[FrozenTrial], constraints: list[str]) -> Trials:
        points = {t.number: point for t in others if (point := self.point(t)) is not None}
        trials = [trial for trial in others if trial.number in points]
        X = torch.zeros(len(trials), len(self.space), dtype=torch.float64)
        Y = X.new_full((len(trials), len(self.priors) + len(constraints)), torch.nan)
        for row, trial in enumerate(trials):
            X[row] = points[trial.number]
            if state_of(trial) == DONE:
                measured = internals.constraints_of(trial)
                Y[row] = Y.new_tensor(
                    [*trial.values, *(measured.get(c, np.nan) for c in constraints)]
                )
        costs = costs_of(self.priors)
        return Trials.of(
            X.to(self.priors[0].eta.device),
            _without_infinities(Y),
            [state_of(trial) for trial in trials],
            costs=costs and internals.trial_costs(trials, costs.name),
        )

    def fits(self, trials: Sequence[FrozenTrial]) -> list[dict[str, Any]]:
        """For each objective that has a history, whether these trials' results follow it."""
        own = self._trials(trials, [])
        campaign = Campaign(self.priors, own)
        fits = []
        for j, response in enumerate(campaign.responses):
            if response.prior.has_history:
                task = response.model.task
                is_refuted = response.prior.is_cold or response.refutes_certificate
                follows = task.follows_history and not (task.conflict or is_refuted)
                fits.append({"objective": j, "results": len(response.y), "fits": follows})
        return fits

    def _refused(self, others: Sequence[FrozenTrial], rules: list[Rule]) -> Tensor:
        """The planned points that their trials' ranges lacked, and that no rule accounts for."""
        plans = []
        for trial in others:
            plan = internals.plan_of(trial, internals.FIRST_PLAN)
            asked = trial.distributions.items()
            if any(not d.single() and _refuses(d, plan.get(name)) for name, d in asked):
                plans.append(plan)
        X, unknown = spaces.with_placeholders(
            self.space, spaces.columns(self.space.parameters, plans)
        )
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
        learned = ranges.learned_rules(self.space, [spaces.record(t) for t in others if t.params])
        trials = self._trials(others, constraints)
        refused = self._refused(others, learned).to(trials.X)
        nothing = trials.Y.new_full((len(refused), trials.Y.shape[1]), torch.nan)
        search = HostedSearch(
            [*self.priors, *(replace(self._cold, objective=f"{_OUTCOME}{j}") for j in limited)],
            Trials.joined([trials, Trials.of(refused, nothing, FAILED)]),
            objectives=count,
            limits=[OutcomeConstraint(Linear((j,), (1.0,), "<=", 0.0)) for j in limited],
            given=[*fixing(self.space, fixed), *(r for p in within for r in self._narrowing(p))],
            inferred=learned,
            budget=self.budget,
        )
        try:
            return self.space.settings_at(
                search.insist(place + 1, seed, dictated and bool(fixed))[-1]
            )
        except NothingLeftError as problem:
            if (dictated and fixed) or not any(prior.space.rules for prior in self.priors):
                return {}
            if fixed:
                raise TrialPruned(f"This trial's values so far {problem}.") from None
            message = f"The study's ranges {problem}. Change them, or the prior's space."
            raise ValueError(message) from None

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
