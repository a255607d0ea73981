"""The commands that read past tasks."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from botorch_metakel import demo
from botorch_metakel.cli.arguments import BAD_STATES, DEMO_PLOT, Goal, host_of
from botorch_metakel.cli.console import check_output, say
from botorch_metakel.prior import MetaPrior, meta_learn, save_priors
from botorch_metakel.prior.summary import summarize_all
from botorch_metakel.progress import is_watched
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import read_space, read_tasks, write_space
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.workflows.backtesting import backtest
from botorch_metakel.workflows.lessons import lessons
from botorch_metakel.workflows.stopping import certify_stopping


def _histories(args: Namespace, output: str | None, kind: str) -> list[Tasks]:
    """One history for each outcome."""
    inputs = [*args.history, *(path for _, path in args.descriptors)]
    check_output(output, kind, [*inputs, args.space, args.save_space], args.force)
    check_output(args.save_space, "space", inputs, overwrite=True)
    space = read_space(args.space) if args.space else None
    histories = read_from_host(args, space) or _read_tables(args, space)
    args.goals = args.goals or [Goal(tasks.objective, tasks.maximize) for tasks in histories]
    first, *others = histories
    headline, *details = repr(first).splitlines()
    column = f", by the column {first.task!r}" if first.task else ""
    headlines = [headline, *(repr(other).splitlines()[0] for other in others)]
    say("\n".join([*headlines, f"  tasks{column}: {listing(first.names)}", *details]))
    if args.save_space and (space := first.wanted or first.space):
        _save_space(space, args.save_space, args.force)
    return histories


def _read_tables(args: Namespace, space: Space | None) -> list[Tasks]:
    if args.studies:
        raise ValueError("--studies is for a storage of Optuna's. Leave it out.")
    return read_tasks(
        args.history,
        task=args.task,
        objective=[goal.column for goal in args.goals],
        maximize=[goal.maximize for goal in args.goals],
        space=space,
        parameters=args.parameters,
        descriptors=dict(args.descriptors),
        encoding=args.encoding,
        decimal=args.decimal,
        count_as_bad=BAD_STATES[args.count_as_bad],
        budget=None if args.budget_column == "none" else args.budget_column,
        sem=_by_outcome(args, "--sem", args.sem, "its_error"),
        limits=_limits(args),
        cost=args.cost,
        time=args.time,
        rename=dict(args.rename),
        join_plates=args.join_plates,
        merge_spellings=args.merge_spellings,
    )


def _save_space(space: Space, path: str, force: bool) -> None:
    """A space file is meant to be edited, so only one that says the same counts as ours."""
    with suppress(ValueError, OSError):
        if read_space(path) == space:
            return
    check_output(path, "space", [], force)
    write_space(space, path)


def _by_outcome(
    args: Namespace, flag: str, given: list[tuple[str, Any]], example: str
) -> list[Any]:
    """A repeatable flag's value for each outcome, or None. With one outcome it needs no name."""
    columns = [goal.column for goal in args.goals]
    values = dict.fromkeys(columns)
    for name, value in given:
        matches = match_name(name, columns) if name else columns
        if len(matches) != 1:
            raise ValueError(f"{flag} must name one of {columns}, as in {columns[0]}={example}.")
        values[matches[0]] = value
    return [values[column] for column in columns]


def _limits(args: Namespace) -> list[Any]:
    return _by_outcome(args, "--limits", args.limits, "0:100")


def _options(args: Namespace) -> list[dict[str, Any]]:
    """`meta_learn`'s options for each outcome."""
    common = {"notice": not args.no_notice, "seed": args.seed}
    return [{"limits": limits, **common} for limits in _limits(args)]


def _cold_priors(args: Namespace) -> list[MetaPrior]:
    if args.stop_within or args.descriptors or args.cost or args.report:
        raise ValueError(
            "A stopping rule, descriptors, costs and a report need past tasks. Name their files."
        )
    if not args.space:
        raise ValueError("Name the files of past tasks, or give --space to start without any.")
    check_output(args.output, "prior", [args.space], args.force)
    space = read_space(args.space)
    pairs = zip(args.goals, _limits(args), strict=True)
    return [
        MetaPrior.from_space(space, goal.column, goal.maximize, limits) for goal, limits in pairs
    ]


def _learned_priors(args: Namespace, histories: list[Tasks]) -> list[MetaPrior]:
    options = _options(args)
    if args.stop_within and len(options) > 1:
        raise ValueError("A stopping rule is for one outcome. Give one --maximize or --minimize.")
    if args.stop_within is None:
        return [
            meta_learn(tasks, **learning)
            for tasks, learning in zip(histories, options, strict=True)
        ]
    rule = {"delta": args.delta, "q": args.n, "pool": args.pool, **args.stop_within}
    return [certify_stopping(histories[0], progress=is_watched(), **rule, **options[0]).prior]


def run_learn(args: Namespace) -> None:
    check_output(args.report, "report", [*args.history, args.space, args.output], args.force)
    if args.report:
        from botorch_metakel.report import write_report  # first, since its extra may be missing
    histories = _histories(args, args.output, "prior") if args.history else []
    priors = _learned_priors(args, histories) if histories else _cold_priors(args)
    save_priors(priors, args.output)
    told = [hint for tasks in histories[:1] for hint in tasks.hints()]
    print(summarize_all(priors, args.details, told))
    say(f"Saved the prior as {args.output}")
    if args.report:
        write_report(list(map(lessons, priors, histories)), args.report)
        say(f"Saved the report as {args.report}")


def run_backtest(args: Namespace) -> None:
    histories = _histories(args, args.report, "report")
    options = _options(args)
    if args.report:
        from botorch_metakel.report import write_report  # first, since its extra may be missing
    for number, (tasks, learning) in enumerate(zip(histories, options, strict=True), 1):
        result = backtest(
            tasks,
            budget=args.budget,
            q=args.n,
            where=args.where,
            max_tasks=args.held_out,
            n_jobs=args.jobs,
            progress=is_watched(),
            **learning,
        )
        print(f"For {tasks.objective} alone: {result}" if len(histories) > 1 else result)
        if args.report:
            path = Path(args.report)
            if number > 1:
                path = path.with_stem(f"{path.stem}-{number}")
                check_output(str(path), "report", [], args.force)
            write_report(result, path)
            say(f"Saved the report as {path}")


def run_demo(args: Namespace) -> None:
    check_output(args.plot, "plot", [], args.force or args.plot == DEMO_PLOT)
    demo.run_demo(args.family, args.held_out, args.plot, args.seed)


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
        ("--time", args.time),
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
            rename=dict(args.rename),
        )
    from botorch_metakel.optuna import read_studies

    if args.parameters:
        raise ValueError("--parameters is for tables and for Ax. Give a --space instead.")
    found = read_studies(
        args.history[0],
        args.studies or None,
        space=space,
        count_as_bad=bad,
        cost=args.cost,
        rename=dict(args.rename),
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
