"""The sampler.

Optuna asks for one parameter at a time, and only then says what its range is. A relative search
space that came from the prior would raise an error wherever the objective had changed. So the
sampler declares none. At a trial's first question it plans a whole point, on the space that it
expects, and it plans again whenever a later question does not fit that plan.
"""

from __future__ import annotations

import hashlib
import logging
import math
import os
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

import numpy as np
import torch
from optuna import TrialPruned
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.storages import BaseStorage
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from botorch_metakel.errors import (
    MetaKeLWarning,
    OverBudgetError,
    check_count,
    check_positive,
)
from botorch_metakel.notes import collected, entry_point, warn
from botorch_metakel.optuna import internals, spaces
from botorch_metakel.optuna.internals import state_of
from botorch_metakel.optuna.planning import Planner, held_values, study_space
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.optuna.storages import Storage
from botorch_metakel.optuna.stored_history import StoredHistory
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import as_priors, costs_of
from botorch_metakel.search.hosts import applies
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.matching import Match, Matching
from botorch_metakel.space.names import is_duration, match_name
from botorch_metakel.space.parameter import Parameter, listing
from botorch_metakel.trials.states import DONE

# Without a history, this many results are gathered at random before a model is used.
_RANDOM_STARTS = 4
# Two processes that plan at once have the same point if they are this close in every parameter.
_CLASH = 0.02
# A process plans at most this often to get away from such a point.
_TRIES = 5
# Stands for no value, since None can be a choice.
_NONE = object()
# A changed space is ordinary in Optuna, so it is logged, as Optuna's own samplers do.
_LOGGER = logging.getLogger(__name__)
# Threads take turns to plan, so each sees the plans of the others.
_PLANNING = threading.RLock()


class MetaSampler(BaseSampler):
    """An Optuna sampler that uses a history from the first trial on.

    The objective may add, drop or change parameters. Pruned trials count as no better than the
    worst result, failed ones lower the chance of a result near them, and running ones are kept away
    from, also in other processes. With several objectives it seeks their front. Constraints, which
    are met at or below zero, are modelled from the study's own trials, and it starts where past
    studies met theirs. Where the prior does not apply, the search starts cold.

    With a prior that knows the costs, it seeks the most gain for the cost. A trial's cost is its
    user attribute of the cost's name, or else, if that name means seconds, its duration less the
    sampler's own time.

    A pickle of the sampler holds no server's URL, and so no password. It goes on with the study
    that it has begun, and with any study in that same database.

    Args:
        prior: From `meta_learn`: one, or a list with one for each objective. They are matched to
            the study's objectives by their names, or else in order. In place of it, a storage as
            for `read_studies`: the sampler then learns at its first trial from the other studies
            there that are like this one, and starts cold if there are none. It must exist by then.
        seed: Repeats a run of one process, resumed or not.
        constraints_func: Gives a finished trial's constraints, unless it uses `set_constraint`.
        studies: With a storage, the names of the studies to learn from, or patterns like `"gb-*"`.
            Once the storage has other studies, each must match one.
        cost: With a storage, as for `read_studies`.
        budget: What all of the study's trials may cost, under a prior that knows the costs. Once no
            trial is likely to fit, the one that asks is pruned, and the study is stopped.
        rename: With a storage, as for `read_studies`.

    Example:
        >>> import optuna
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 21).double()[:, None]
        >>> prior = meta_learn([(X, s * (X - 0.3) ** 2) for s in (1, 2, 3)], maximize=False)
        >>> study = optuna.create_study(sampler=MetaSampler(prior, seed=0))
        >>> round(study.ask().suggest_float("x0", 0, 1), 1)
        0.3
    """

    def __init__(
        self,
        prior: MetaPrior | Sequence[MetaPrior] | Storage,
        seed: int | None = None,
        *,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        studies: str | Sequence[str] | None = None,
        cost: str | None = None,
        budget: float | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        self._stored = None
        self._priors: list[MetaPrior] = []
        if isinstance(prior, BaseStorage | str | os.PathLike):
            patterns = [studies] if isinstance(studies, str) else studies
            self._stored = StoredHistory(prior, patterns, cost, rename)
        elif studies is not None or cost is not None or rename is not None:
            raise ValueError(
                "studies=, cost= and rename= are for reading a storage, but a prior was given."
            )
        else:
            self._priors = as_priors(prior)
        if budget is not None and not (cost or costs_of(self._priors)):
            raise ValueError("A budget needs costs. Read the history with cost=.")
        self._cost = cost
        self._budget = None if budget is None else check_positive("budget", budget)
        self._recorded: tuple[str | None, object] = (None, None)
        self._held: tuple[object, dict[str, Any]] = (None, {})
        self._seed = secrets.randbits(30) if seed is None else check_count("seed", seed, 0)
        self._constraints_func = constraints_func
        self._warned: set[str] = set()
        self._logged: set[str] = set()
        self._planner: tuple[object, Planner] | None = None
        # By the study and the number of each running trial, the seconds that sampling has taken.
        self._sampling: dict[tuple[str, int], float] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_planner": None, "_recorded": (None, None), "_sampling": {}}

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._sample(study, trial, search_space) if search_space else {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._sample(study, trial, {param_name: param_distribution})[param_name]

    @entry_point
    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        key = (study.study_name, trial.number)
        began_here = key in self._sampling
        if began_here and state == TrialState.COMPLETE:
            with self._timed(study, trial):
                self._record_fit(study, trial, values)
        self._sampling.pop(key, None)
        if began_here and state == TrialState.FAIL:
            internals.save_attribute(study, trial, internals.WITNESSED, True)
        if state != TrialState.COMPLETE:
            return
        if self._constraints_func is not None:
            constraints = [float(value) for value in self._constraints_func(trial)]
            if any(map(math.isnan, constraints)):
                raise ValueError(f"constraints_func gave {constraints}. Give numbers, and no NaN.")
            internals.save_attribute(study, trial, "constraints", constraints)
        costs = costs_of(self._priors)
        if (
            costs
            and not is_duration(costs.name)
            and math.isnan(internals.cost_of(trial, costs.name))
        ):
            self._warn_once(
                f"A trial has no user attribute {costs.name!r} that is a cost, so its predicted "
                "cost stands in. Report it with trial.set_user_attr."
            )
        # Only a whole trial shows which parameters the study has.
        if self._stored is not None and began_here and not self._priors:
            self._log_once("The storage has no past study like this one, so it starts cold.")
        known = {name for prior in self._priors for name in prior.space.names}
        aliases = [alias for prior in self._priors for p in prior.space for alias in p.aliases]
        is_known = any(match_name(name, [*known, *aliases]) for name in trial.params)
        if known and trial.params and not is_known:
            self._warn_once(
                f"The study has none of the prior's parameters, {listing(sorted(known))}, so the "
                "search is cold."
            )
        with suppress(ValueError):  # planning has warned of a space that cannot be modelled
            self._log_changes(Space(spaces.seen_parameters([spaces.record(trial)])))

    def _record_fit(self, study: Study, trial: FrozenTrial, values: Sequence[float] | None) -> None:
        """Note among the study's attributes whether its results, with this one, fit the history."""
        finished = copy(trial)
        finished.state = TrialState.COMPLETE
        finished.values = None if values is None else list(values)
        others = [other for other in internals.all_trials(study) if other.number != trial.number]
        # The next plan gives any warning, and raises any error, that these results call for.
        with _PLANNING, collected(), suppress(ValueError):
            if self._planner is not None and self._recorded[0] == study.study_name:
                internals.save_record(
                    study, internals.FIT, self._planner[1].fits([*others, finished])
                )

    def _log_changes(self, space: Space) -> None:
        """Name each parameter once that the history lacks, wholly or in part."""
        for prior in self._priors:
            if not applies(prior, space):
                continue
            for name, change in Matching(prior.space, space).unexplored().items():
                self._log_once(f"The study's space is not the prior's: {change}.", name)

    def _log_once(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self._logged:
            self._logged.add(topic or message)
            _LOGGER.warning(message)

    def _warn_once(self, message: str, category: type[MetaKeLWarning] = MetaKeLWarning) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message, category)

    @contextmanager
    def _timed(self, study: Study, trial: FrozenTrial) -> Iterator[None]:
        """Record the time that sampling takes, which Optuna counts into the trial's duration."""
        start = time.perf_counter()
        try:
            yield
        finally:
            key = (study.study_name, trial.number)
            self._sampling[key] = self._sampling.get(key, 0.0) + time.perf_counter() - start
            internals.save_attribute(study, trial, internals.SAMPLING, self._sampling[key])

    @entry_point
    def _sample(
        self, study: Study, trial: FrozenTrial, asked: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._timed(study, trial), _PLANNING, collected() as remarks:
            try:
                plan = self._plan(study, trial, asked)
            except OverBudgetError as error:
                with suppress(RuntimeError):  # A loop of ask and tell is the user's to end.
                    study.stop()
                raise TrialPruned(str(error)) from None
        for remark in remarks:
            self._warn_once(*remark)
        values = {}
        for name, distribution in asked.items():
            values[name] = _within(distribution, plan[name]) if name in plan else _NONE
            if values[name] is _NONE:
                seed = zlib.crc32(f"{self._seed} {trial.number} {name}".encode())
                values[name] = RandomSampler(seed).sample_independent(
                    study, trial, name, distribution
                )
        return values

    def _plan(
        self, study: Study, trial: FrozenTrial, asked: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """The trial's values. Any that are missing are left to chance."""
        trials = internals.all_trials(study)
        stored = next(other for other in trials if other.number == trial.number)
        others = [other for other in trials if other.number != trial.number]
        if self._stored is not None:
            names = {*asked, *(name for other in trials for name in other.params)}
            self._priors = self._stored.priors(study, trials[0], names)
        self._check_budget(others)
        priors = self._matched(study)
        self._record(study, priors)
        known = [prior for prior in priors if prior and (prior.space.rules or prior.has_history)]
        expected = known[0].space if known else None
        if self._held[0] != (key := (study.study_name, trial.number, trial.datetime_start)):
            self._held = (key, held_values(others))
        held = self._held[1]
        # A question for such a value shows that nothing else sets it any more.
        released = held.keys() & asked.keys()
        fixed = {name: value for name, value in held.items() if name not in released}
        fixed |= _plain({**internals.enqueued(stored), **trial.params})
        plan = internals.plan_of(stored)
        if overruled := {name: plan[name] for name, v in fixed.items() if plan.get(name, v) != v}:
            overruled |= internals.plan_of(stored, internals.OVERRULED)
            internals.save_plan(study, stored, overruled, internals.OVERRULED)
        try:
            within = [
                spaces.parameter_of(name, [distribution]) for name, distribution in asked.items()
            ]
            if not (overruled or released) and all(
                _plan_covers(plan, p, expected, others) for p in within
            ):
                return plan
            records = [spaces.record(other) for other in others if other.params]
            # The values asked for now are unknown, but their parameters exist here.
            values = {**trial.params, **dict.fromkeys(asked, _NONE)}
            records.append(Record(values, {**trial.distributions, **asked}, 0, completed=False))
            space = study_space(expected, records)
        except ValueError as error:
            message = f"The trials are sampled at random. {error}"
            warn(message)
            return {}

        results = sum(state_of(other) == DONE for other in others)
        guided = any(prior and applies(prior, Space(within)) for prior in priors)
        warm = any(prior and applies(prior, space) for prior in priors)
        ruled = any(prior.space.rules for prior in known)
        if not (guided or ruled) and results < (1 if warm else _RANDOM_STARTS):
            return {}
        planner = self._planner_on(space, priors, study)
        is_first = not plan
        plan = self._plan_apart(planner, study, stored, others, fixed, within)
        if is_first:
            internals.save_plan(study, stored, plan, internals.FIRST_PLAN)
        return plan

    def _check_budget(self, others: list[FrozenTrial]) -> None:
        """Even a search that starts cold, and so predicts no cost, ends with its budget."""
        costs = costs_of(self._priors)
        name = costs.name if costs else self._cost
        if self._budget is not None and name is not None:
            amounts = internals.trial_costs(others, name)
            spent = np.nansum(amounts)
            if not costs and np.isnan(amounts).all() and DONE in map(state_of, others):
                raise ValueError(
                    f"No trial has a cost {name!r}, so the budget cannot be kept. Report it with "
                    "trial.set_user_attr, or give cost='duration'."
                )
            if spent >= self._budget:
                raise OverBudgetError(f"The trials have spent {spent:.3g} of {self._budget:.3g}.")

    def _record(self, study: Study, priors: list[MetaPrior | None]) -> None:
        """Note among the study's attributes which priors it uses."""
        if self._recorded != (study.study_name, priors):
            self._recorded = (study.study_name, priors)
            identities = [_identity(prior) for prior in priors if prior]
            internals.save_record(study, internals.PRIOR, identities)

    def _plan_apart(
        self,
        planner: Planner,
        study: Study,
        trial: FrozenTrial,
        others: list[FrozenTrial],
        fixed: dict[str, Any],
        within: list[Parameter],
    ) -> dict[str, Any]:
        """Plan, publish, and look for a process that has meanwhile planned the same.

        Of two that clash, at least the later to publish sees the other. If both do, their numbers
        tell them which places in the next batch to take.
        """
        place = 0
        dictated = bool(internals.enqueued(trial) or self._held[1])
        for _ in range(_TRIES):
            seen = {other.number: internals.plan_of(other) for other in others}
            plan = planner.plan(others, fixed, within, self._seed + trial.number, place, dictated)
            internals.save_plan(study, trial, plan)
            trials = internals.all_trials(study)
            point = planner.point(next(other for other in trials if other.number == trial.number))
            others = [other for other in trials if other.number != trial.number]
            clashing = [
                other.number
                for other in others
                if internals.plan_of(other) != seen.get(other.number, {})
                and _clash(planner.space, point, planner.point(other))
            ]
            if not clashing:
                break
            place = sum(number < trial.number for number in clashing)
        return plan

    def _matched(self, study: Study) -> list[MetaPrior | None]:
        """A prior, or None, for each of the study's objectives."""
        count = len(study.directions)
        by_name = {prior.objective: prior for prior in self._priors}
        names = internals.metric_names(study)
        matched: list[MetaPrior | None] = [by_name.get(name) for name in names]
        if not any(matched):
            matched = [*self._priors, *[None] * count][:count]
            if self._priors and len(self._priors) != count:
                warn(
                    f"The study has {count} objective(s), and there are {len(self._priors)} "
                    "prior(s). They are matched in order, and any objective without one is cold. "
                    "To match them by name, use study.set_metric_names."
                )
        return matched

    def _planner_on(self, space: Space, priors: list[MetaPrior | None], study: Study) -> Planner:
        maximize = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
        metrics = internals.metric_names(study)
        key = (space, priors, maximize, metrics)
        if self._planner is None or self._planner[0] != key:
            self._planner = (key, Planner(priors, maximize, metrics, space, self._budget))
        return self._planner[1]


def _identity(prior: MetaPrior) -> dict[str, Any]:
    """What a prior saw, whether it starts cold, and its file's SHA-256 if it can be saved."""
    digest = None
    with suppress(ValueError):
        digest = hashlib.sha256(prior.to_json().encode()).hexdigest()
    provenance = prior.provenance
    return {
        "objective": prior.objective,
        "tasks": provenance.tasks,
        "trials": provenance.trials or provenance.points,
        "cold": provenance.cold,
        "sha256": digest,
    }


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: spaces.label_of(value) for name, value in values.items()}


def _plan_covers(
    plan: dict[str, Any], asked: Parameter, expected: Space | None, others: list[FrozenTrial]
) -> bool:
    """Whether a plan has a value for a question, and was made with its whole range in view."""
    if asked.name not in plan:
        return False
    x = torch.tensor(spaces.number(asked, plan[asked.name]), dtype=torch.float64)
    if x.isnan() or not torch.isclose(asked.nearest(x), x, rtol=1e-9, atol=0):
        return False
    known = [other.distributions[asked.name] for other in others if asked.name in other.params]
    if known:
        return not Match(spaces.parameter_of(asked.name, known), asked).widens
    if expected is None or asked.name not in expected.names:
        return False
    return not Match(expected[asked.name], asked).widens


def _clash(space: Space, point: torch.Tensor | None, other: torch.Tensor | None) -> bool:
    if point is None or other is None:
        return False
    return bool(Geometry(space).distance(point[None], other[None]) < _CLASH)


def _within(distribution: Any, value: Any) -> Any:
    """The nearest value that a distribution has, in Optuna's own type, or `_NONE`."""
    if isinstance(distribution, CategoricalDistribution):
        same = (choice for choice in distribution.choices if spaces.label_of(choice) == value)
        return next(same, _NONE)
    parameter = spaces.parameter_of("asked", [distribution])
    x = torch.tensor(spaces.number(parameter, value), dtype=torch.float64)
    return _NONE if x.isnan() else parameter.value_at(float(parameter.nearest(x)))
