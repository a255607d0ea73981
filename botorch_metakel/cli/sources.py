"""Histories that know their own objectives: Optuna's storages, and Ax's saved Clients."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from botorch_metakel.cli.arguments import BAD_STATES, Goal, host_of
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.trials.tasks import Tasks


def read_from_host(args: Namespace, space: Space | None) -> list[Tasks] | None:
    """One history for each objective, or None if the sources are tables."""
    hosts = set(map(host_of, args.history))
    if hosts == {None}:
        return None
    if len(hosts) > 1 or (hosts == {"Optuna"} and args.history[1:]):
        raise ValueError(
            "Give tables, or Ax's saved Clients, or one storage of Optuna's, and no mix of them."
        )
    for flag, given in [
        ("--task", args.task),
        ("--descriptors", args.descriptors),
        ("--sem", args.sem),
    ]:
        if given:
            raise ValueError(f"{flag} is for tables. Leave it out.")
    bad = BAD_STATES[args.count_as_bad]
    if hosts == {"Ax"}:
        from botorch_metakel.ax import read_experiments

        paths = list(map(Path, args.history))
        return read_experiments(
            paths,
            objective=[goal.column for goal in args.goals],
            maximize=[goal.maximize for goal in args.goals] or None,
            space=space,
            parameters=args.parameters,
            count_as_bad=bad,
            cost=args.cost,
        )
    from botorch_metakel.optuna import read_studies

    if args.parameters:
        raise ValueError("--parameters is for tables and for Ax. Give a --space instead.")
    found = read_studies(
        args.history[0], args.studies or None, space=space, count_as_bad=bad, cost=args.cost
    )
    histories = found if isinstance(found, list) else [found]
    return [_for_goal(histories, goal) for goal in args.goals] or histories


def _for_goal(histories: Sequence[Tasks], goal: Goal) -> Tasks:
    """The history that a user names. A lone objective may be given any name."""
    names = [tasks.objective for tasks in histories]
    matches = match_name(goal.column, names) if names[1:] else names
    if len(matches) != 1:
        raise ValueError(f"The studies have the objectives {names}, and not {goal.column!r}.")
    tasks = histories[names.index(matches[0])]
    if tasks.maximize != goal.maximize:
        raise ValueError(
            f"The studies {'maximize' if tasks.maximize else 'minimize'} {tasks.objective}. Say "
            "that, or leave out --maximize and --minimize."
        )
    return replace(tasks, objective=goal.column)
