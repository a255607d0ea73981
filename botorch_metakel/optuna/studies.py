"""Past Optuna studies as `Trials`, and so as tasks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from optuna.study import Study

from botorch_metakel.notes import entry_point, warn
from botorch_metakel.optuna import selection, spaces, storages
from botorch_metakel.optuna.internals import constraints_of, has_bad_cost, state_of, trial_costs
from botorch_metakel.optuna.storages import PastStudy, Storage
from botorch_metakel.space import Space
from botorch_metakel.space.matching import new_names
from botorch_metakel.space.parameter import Parameter, is_number, listing
from botorch_metakel.tables.points import outside
from botorch_metakel.trials.guessing import is_range
from botorch_metakel.trials.history import learned_from, to_tasks
from botorch_metakel.trials.states import DONE, PRUNED, STOPPED, check_states
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import UNRANKED_QUANTILE, Trials

# What becomes of a trial with a value that is of another kind than its parameter, or off its scale.
_UNFIT = "with a value that the space cannot hold"


@entry_point
def read_studies(
    source: Study | Sequence[Study] | Storage,
    studies: str | Sequence[str] | None = None,
    *,
    space: Space | None = None,
    count_as_bad: Collection[str] = STOPPED,
    cost: str | None = None,
    maximize: bool | None = None,
    rename: Mapping[str, str] | None = None,
) -> Tasks | list[Tasks]:
    """One task for each past study. Nothing is written to the storage, however old it is.

    The space is the least that covers all of theirs, with their scales, steps and choices. A
    parameter that trials ask for only under some values of another is inactive elsewhere, and one
    that a study never asks for is unknown there. Three or more choices that are all numbers keep
    their order. Where studies disagree, the majority decides, and the others are carried over or
    left out, with a warning. Settings that failed or broke a constraint teach where not to go.
    A study's time is the start of its first trial.

    Args:
        source: Studies, a storage, its URL, or the path of an SQLite or journal file.
        studies: The names of those to read, or patterns such as `"gb-*"`. The default is all.
        space: The parameters, in place of the studies' own.
        count_as_bad: Which trials without a result are learned from, as for `read_tasks`.
        cost: "duration" for each trial's seconds, or the user attribute that holds what it spent.
        maximize: The history's direction, if it is to join another. Studies with the opposite one
            are negated. The default is the majority's.
        rename: By a parameter's old name, its new one. A space's `aliases` count too.

    Returns:
        The history, or one for each objective if the studies have several. `meta_learn` takes
        either, and `MetaSampler` takes what that gives.

    Example:
        >>> import optuna
        >>> study = optuna.create_study()
        >>> study.optimize(lambda trial: trial.suggest_float("lr", 1e-4, 1, log=True), n_trials=5)
        >>> read_studies([study])
        1 task of 5 rows, minimising value
          lr: float in [0.0001, 1], log
    """
    everything = storages.load(source, [studies] if isinstance(studies, str) else studies)
    asked = {name for study in everything for name in study.parameter_names}
    if unseen := sorted(set(rename or {}) - asked):
        warn(f"rename names {listing(unseen)}, which no study has.")
    everything = [study.renamed(new_names(rename, space)) for study in everything]
    histories = histories_of(everything, space, check_states(count_as_bad), cost)
    if cost and not histories[0].costs:
        raise ValueError(
            f"No trial has a cost {cost!r} above zero. Name a user attribute, or 'duration'."
        )
    histories = [_directed(tasks, maximize) for tasks in histories]
    return histories if histories[1:] else histories[0]


def _directed(tasks: Tasks, maximize: bool | None) -> Tasks:
    if maximize in (None, tasks.maximize):
        return tasks
    return replace(tasks, pairs=[(X, -Y) for X, Y in tasks], maximize=not tasks.maximize)


def histories_of(
    everything: Sequence[PastStudy],
    space: Space | None,
    bad_states: Collection[str],
    cost: str | None,
) -> list[Tasks]:
    """`read_studies`, for studies that have been loaded."""
    past, notes = selection.usable(list(filter(selection.has_result, everything)))
    if not past:
        names = listing([study.name for study in everything]) or "none"
        raise ValueError(
            f"No study has a complete trial with parameters. The studies are: {names}."
        )
    if len(groups := selection.families(past)) > 1:
        named = "; ".join(listing([study.name for study in group]) for group in groups)
        notes.append(
            f"these groups of studies have few parameters in common, or none: {named}. Name those "
            "that belong together, with studies="
        )
    own_space = _space_of(past, notes) if space is None else _with_past_labels(space, past, notes)
    owners = np.repeat(range(len(past)), [len(study.trials) for study in past])
    objectives = _objectives(past, own_space, notes)
    trials = _trials(past, owners, own_space, list(objectives.values()), notes)
    if cost:
        costs = [amount for study in past for amount in trial_costs(study.trials, cost)]
        trials = replace(trials, costs=trials.X.new_tensor(costs))
        if odd := [s.name for s in past if any(has_bad_cost(t, cost) for t in s.trials)]:
            notes.append(f"some {cost} of {listing(odd)} is negative or no number, and is not used")
    for note in notes:
        warn(f"In this history, {note}.")
    # A storage nearly always has a study that has just begun, so that is no cause for a warning.
    if empty := [study.name for study in everything if not selection.has_result(study)]:
        notes.append(f"left out, for want of a complete trial: {listing(empty)}")
    wanted = None if space in (None, own_space) else space
    fields: dict[str, Any] = {"notes": notes, "wanted": wanted, "cost": cost or Tasks.cost}
    fields["times"] = [study.start for study in past]
    kept = learned_from(trials, owners, bad_states)
    tasks = [study.name for study in past]
    return [
        to_tasks(trials, owners, tasks, kept, j, own_space, name, maximize=maximize, **fields)
        for j, (name, maximize) in enumerate(objectives.items())
    ]


def _space_of(past: Sequence[PastStudy], notes: list[str]) -> Space:
    versions: dict[str, list[tuple[str, object]]] = defaultdict(list)
    for study in past:
        asked = (pair for trial in study.trials for pair in trial.distributions.items())
        for name, distribution in {(n, repr(d)): (n, d) for n, d in asked}.values():
            versions[name].append((study.name, distribution))
    parameters = [_agreed(name, declared, notes) for name, declared in versions.items()]
    notes += _perhaps_renamed(parameters, past)
    records = [spaces.record(t, index) for index, study in enumerate(past) for t in study.trials]
    X = spaces.columns(parameters, [record.values for record in records])
    return spaces.space_with([spaces.with_condition(p, parameters, X, records) for p in parameters])


def _perhaps_renamed(parameters: Sequence[Parameter], past: Sequence[PastStudy]) -> Iterator[str]:
    """A remark on each pair that differs only in name, and of which every study has just one."""
    asked = {study.parameter_names for study in past}
    partial = [p for p in parameters if not all(p.name in names for names in asked)]
    pairs = [
        (old.name, new.name)
        for old, new in combinations(partial, 2)
        if all((old.name in names) != (new.name in names) for names in asked)
        and replace(old, name=new.name) == new
    ]
    partners = Counter(name for pair in pairs for name in pair)
    for old, new in pairs:
        if partners[old] == partners[new] == 1:  # Otherwise any pairing would be a guess.
            yield (
                f"{old} and {new} have the same range, and no study has both. If they are one "
                f"parameter, pass rename={ {old: new} }"
            )


def _agreed(name: str, versions: list[tuple[str, object]], notes: list[str]) -> Parameter:
    """The parameter that covers the studies' distributions, or those of the majority's kind."""
    declared = [spaces.declared(name, distribution) for _, distribution in versions]
    ranges = np.array([is_range(p) for p in declared])
    words = np.array([not all(map(is_number, p.choices)) for p in declared])
    studies = np.array([study for study, _ in versions])
    odd = words if len(set(studies[ranges])) >= len(set(studies[words])) else ranges
    parameter = spaces.parameter_of(
        name, [d for (_, d), o in zip(versions, odd, strict=True) if not o]
    )
    odd |= ranges & np.array([p.log != parameter.log for p in declared])
    if odd.any():
        notes.append(
            f"{listing(list(dict.fromkeys(studies[odd])))} had another kind or scale of {name}, "
            f"and is carried over to {parameter}"
        )
    return parameter


def _with_past_labels(space: Space, past: Sequence[PastStudy], notes: list[str]) -> Space:
    """A given space, with the further labels that past trials used."""
    parameters = []
    for parameter in space:
        trials = (trial for study in past for trial in study.trials)
        used = [
            spaces.label_of(t.params[parameter.name]) for t in trials if parameter.name in t.params
        ]
        if parameter.is_label:
            parameter = replace(
                parameter, choices=tuple(dict.fromkeys([*parameter.choices, *used]))
            )
        parameters.append(parameter)
    if unused := {name for study in past for name in study.parameter_names} - set(space.names):
        notes.append(f"the space lacks {listing(sorted(unused))}, whose effects count as noise")
    return Space(parameters, space.rules)


def _trials(
    past: Sequence[PastStudy],
    owners: np.ndarray,
    space: Space,
    maximize: list[bool],
    notes: list[str],
) -> Trials:
    """All studies' trials, with their results negated where a study's direction is the other."""
    trials = [trial for study in past for trial in study.trials]
    states = np.array([state_of(trial) for trial in trials], dtype=object)
    raw = spaces.columns(space.parameters, [trial.params for trial in trials])
    X, missing = spaces.with_placeholders(space, raw)
    # A study in which no value of a parameter fits still says something of the others.
    fitting = np.zeros((len(past), len(space)), dtype=bool)
    np.logical_or.at(fitting, owners, ~raw.isnan().numpy())
    asked = np.array([[name in trial.params for name in space.names] for trial in trials])
    states[(raw.isnan().numpy() & asked & fitting[owners]).any(-1)] = _UNFIT

    if unfit := int((states == _UNFIT).sum()):
        notes.append(f"{unfit} trial(s) are left out, {_UNFIT}, such as zero on a log scale")
    if stray := outside(space, X):
        notes.append(f"a trial of {past[owners[stray[0]]].name} {stray[1]}, and is used as it is")

    nothing = [np.nan] * len(maximize)
    values = [t.values if s == DONE else nothing for t, s in zip(trials, states, strict=True)]
    signs = np.where(np.array([study.maximize for study in past]) == maximize, 1.0, -1.0)
    return Trials.of(
        X.masked_fill(missing, torch.nan),
        signs[owners] * values,
        states,
        feasible=[max(constraints_of(t).values(), default=0) <= 0 for t in trials],
        quantiles=np.concatenate([_quantiles(study) for study in past]),
    )


def _objectives(past: Sequence[PastStudy], space: Space, notes: list[str]) -> dict[str, bool]:
    """By each objective's name, whether most studies maximise it."""
    objectives = {}
    for j, name in enumerate(_objective_names(past, space)):
        maximize = Counter(study.maximize[j] for study in past).most_common(1)[0][0]
        if turned := [study.name for study in past if study.maximize[j] != maximize]:
            notes.append(f"{name} is negated in {listing(turned)}, whose direction is the opposite")
        objectives[name] = maximize
    return objectives


def _objective_names(past: Sequence[PastStudy], space: Space) -> list[str]:
    count = len(past[0].maximize)
    unnamed = [f"values_{index}" for index in range(count)] if count > 1 else ["value"]
    named = {tuple(study.metrics) for study in past if study.metrics}
    names = named.pop() if len(named) == 1 else unnamed
    return [f"{name} (objective)" if name in space.names else name for name in names]


def _quantiles(study: PastStudy) -> list[float]:
    """For each pruned trial, the share of finished ones that it led at the step where it stopped.

    It is at most one half, since a pruned trial did not look good to its pruner.
    """
    sign = 1 if study.maximize[0] else -1
    finished = defaultdict(list)
    for trial in study.trials:
        if state_of(trial) == DONE:
            for reported, value in trial.intermediate_values.items():
                finished[reported].append(sign * value)
    rivals = {step: np.array(values) for step, values in finished.items()}
    quantiles = []
    for trial in study.trials:
        step = trial.last_step
        if state_of(trial) != PRUNED or step is None or step not in finished:
            quantiles.append(UNRANKED_QUANTILE)
            continue
        last = sign * trial.intermediate_values[step]
        beaten = (rivals[step] < last).mean() + (rivals[step] == last).mean() / 2
        quantiles.append(min(float(beaten), 0.5))
    return quantiles
