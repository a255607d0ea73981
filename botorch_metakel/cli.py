"""The `metakel` command. Heavy imports wait until the arguments are known to be good."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botorch_metakel.version import __version__

if TYPE_CHECKING:
    from botorch_metakel.prior import MetaPrior
    from botorch_metakel.tables.reading import Rows
    from botorch_metakel.tasks import Tasks

_EXAMPLES = """examples:
  metakel demo
  metakel backtest logs/ --maximize accuracy --report report.html
  metakel learn runs.csv --task substrate --maximize yield -o prior.json
  metakel suggest prior.json --results new.csv -n 4

Data goes to standard output, and progress to standard error. The exit status is 0 for success,
1 for bad input, 2 for bad arguments and 130 if interrupted."""

_SOURCES = "folders, or .csv, .tsv, .txt, .xlsx, .parquet or .jsonl files"
_BAD_STATES = {"both": ["pruned", "failed"], "pruned": ["pruned"], "failed": ["failed"], "none": []}


def _whole(least: int) -> Any:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return whole_number


def _limits(text: str) -> tuple[float | None, ...]:
    ends = text.split(":")
    if len(ends) != 2:
        raise argparse.ArgumentTypeError("must be LOW:HIGH, such as 0:100, or 0: for one end")
    return tuple(float(end) if end.strip() else None for end in ends)


def _tolerance(text: str) -> dict[str, float]:
    if text.endswith("%"):
        return {"top": float(text.removesuffix("%")) / 100}
    return {"tolerance": float(text)}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="metakel",
        description="Learn from past experiments, so that the next one needs fewer trials.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    seed = argparse.ArgumentParser(add_help=False)
    seed.add_argument(
        "--seed", type=_whole(0), default=0, help="for all random choices (default: 0)"
    )
    files = argparse.ArgumentParser(add_help=False)
    files.add_argument("--encoding", help="of text files, such as cp1252 (default: detected)")
    files.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)"
    )
    history = argparse.ArgumentParser(add_help=False)
    add = history.add_argument
    add(
        "--task",
        metavar="COLUMN",
        help="the column of task names (default: a task for each file or sheet)",
    )
    goal = history.add_mutually_exclusive_group(required=True)
    goal.add_argument("--maximize", metavar="COLUMN", help="the results, where more is better")
    goal.add_argument("--minimize", metavar="COLUMN", help="the results, where less is better")
    add("--parameters", metavar="A,B", help="the parameters' columns, where that is unclear")
    add("--space", metavar="FILE", help="the parameters' types and ranges (default: inferred)")
    add("--save-space", metavar="FILE", help="write the space here, to edit and pass as --space")

    add(
        "--limits",
        type=_limits,
        metavar="LOW:HIGH",
        help="the values that a result can take, such as 0:100; predictions stay within them",
    )
    add(
        "--count-as-bad",
        choices=list(_BAD_STATES),
        default="both",
        help="which past trials without a result mark bad settings (default: both)",
    )
    add(
        "--budget-column",
        default="auto",
        metavar="COLUMN",
        help="how long each trial ran, or none; shorter runs count as pruned (default: auto)",
    )

    def command(run: Any, text: str, *parents: argparse.ArgumentParser) -> Any:
        sub = commands.add_parser(
            run.__name__[1:], help=text, description=text, parents=[*parents, seed]
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(_demo, "Learn from shipped real data, and compare with a cold start.")
    add("--family", choices=["glmnet", "tree"], default="tree", help="the tasks (default: tree)")
    add("--held-out", type=_whole(2), default=4, metavar="N", help="tasks to search (default: 4)")
    add("--plot", default="metakel_demo.png", metavar="FILE", help="(default: %(default)s)")
    add = command(_learn, "Learn a prior from past tasks, and save it.", history, files)
    add("history", nargs="*", metavar="HISTORY", help=f"{_SOURCES}; or none, with --space")
    add(
        "--stop-within",
        type=_tolerance,
        metavar="X|X%",
        help="also certify when to stop: within X of the best candidate, or among the best X%%",
    )
    add("--delta", type=float, default=0.1, help="the chance of a wrong stop (default: 0.1)")
    add("-n", type=_whole(1), default=1, metavar="Q", help="that rule's batch size (default: 1)")
    add("--pool", type=_whole(1), metavar="N", help="its number of candidates (default: a table's)")
    add("-o", "--output", required=True, metavar="FILE", help="the prior, as JSON")
    add = command(_suggest, "Print the next experiments for a new task, as CSV.", files)
    add("prior", metavar="PRIOR", help="a file from `metakel learn`")
    add(
        "--results",
        metavar="FILE",
        help="the new task so far; leave a result empty if pending, or write 'failed'",
    )
    add("--candidates", metavar="FILE", help="rows to choose from (default: the whole space)")
    add("-n", type=_whole(1), default=1, metavar="Q", help="how many (default: 1)")
    add(
        "--explore",
        type=float,
        default=1.0,
        metavar="X",
        help="0 for the best bets only, 2 for mostly rows that teach something (default: 1)",
    )
    add("--replicates", type=_whole(1), default=1, metavar="N", help="list each row N times")
    add("--repeats", action="store_true", help="allow rows that have a result already")
    add = command(
        _backtest, "Measure what a history would have saved on its own tasks.", history, files
    )
    add("history", nargs="+", metavar="HISTORY", help=_SOURCES)
    add("-n", type=_whole(1), default=1, metavar="Q", help="trials in a batch (default: 1)")
    add("--report", metavar="FILE", help="also write a self-contained HTML page")
    add(
        "--budget", type=_whole(1), default=20, metavar="N", help="trials in a search (default: 20)"
    )
    add("--held-out", type=_whole(1), default=12, metavar="N", help="tasks to search (default: 12)")
    add("--jobs", type=_whole(1), default=1, metavar="N", help="parallel processes (default: 1)")
    return parser


def _say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def _check_output(path: str | None, inputs: Sequence[str | None]) -> None:
    """Fail before the work, and never write over what is being read."""
    if path is None:
        return
    if not Path(path).resolve().parent.is_dir() or Path(path).is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    read = [file for name in inputs if name for file in [Path(name), *Path(name).glob("*")]]
    tables = [
        file
        for file in read
        if file.suffix.lower() not in (".json", ".html") or str(file) in inputs
    ]
    if Path(path).resolve() in {file.resolve() for file in tables}:
        raise ValueError(f"{path} is one of the inputs. Choose another name for the output.")


def _history(args: argparse.Namespace, output: str | None) -> Tasks:
    _check_output(output, [*args.history, args.space, args.save_space])
    _check_output(args.save_space, args.history)
    from botorch_metakel.tables import read_space, read_tasks, write_space

    tasks = read_tasks(
        args.history,
        task=args.task,
        objective=args.maximize or args.minimize,
        maximize=args.maximize is not None,
        space=read_space(args.space) if args.space else None,
        parameters=[name.strip() for name in args.parameters.split(",")]
        if args.parameters
        else None,
        encoding=args.encoding,
        decimal=args.decimal,
        count_as_bad=_BAD_STATES[args.count_as_bad],
        budget=None if args.budget_column == "none" else args.budget_column,
    )
    _say(tasks)
    if args.save_space and tasks.space:
        write_space(tasks.space, args.save_space)
    return tasks


def _demo(args: argparse.Namespace) -> None:
    _check_output(args.plot, [])
    from botorch_metakel.demo import run_demo

    run_demo(args.family, args.held_out, args.plot, args.seed)


def _cold_prior(args: argparse.Namespace) -> MetaPrior:
    if args.stop_within:
        raise ValueError("A stopping rule is certified on past tasks. Name their files.")
    if not args.space:
        raise ValueError("Name the files of past tasks, or give --space to start without any.")
    _check_output(args.output, [args.space])
    from botorch_metakel.prior import MetaPrior
    from botorch_metakel.tables import read_space

    objective = args.maximize or args.minimize
    maximize = args.maximize is not None
    return MetaPrior.from_space(read_space(args.space), objective, maximize, args.limits)


def _learned_prior(args: argparse.Namespace) -> MetaPrior:
    tasks = _history(args, args.output)
    from botorch_metakel.prior import meta_learn
    from botorch_metakel.search.stopping import certify_stopping

    options = {"limits": args.limits, "seed": args.seed}
    if args.stop_within is None:
        return meta_learn(tasks, **options)
    rule = {"delta": args.delta, "q": args.n, "pool": args.pool, **args.stop_within}
    return certify_stopping(tasks, progress=True, **rule, **options).prior


def _stopping_advice(prior: MetaPrior, results: Rows | None, candidates: Rows | None) -> str:
    from botorch_metakel.search.stopping import StoppingRule

    if candidates is None:
        return "The stopping rule needs --candidates."
    try:
        return StoppingRule(prior).advice(results, candidates)
    except ValueError as error:  # the suggestions are still of use
        return f"The stopping rule does not apply. {error}"


def _learn(args: argparse.Namespace) -> None:
    prior = _learned_prior(args) if args.history else _cold_prior(args)
    prior.save(args.output)
    print(prior)
    _say(f"Saved the prior as {args.output}")


def _suggest(args: argparse.Namespace) -> None:
    from botorch_metakel.prior import MetaPrior
    from botorch_metakel.search.suggesting import suggest
    from botorch_metakel.tables import read_rows
    from botorch_metakel.tables.writing import worksheet

    prior = MetaPrior.load(args.prior)
    reading = {"encoding": args.encoding, "decimal": args.decimal}
    results = args.results and read_rows(args.results, prior.space, prior.objective, **reading)
    candidates = args.candidates and read_rows(args.candidates, prior.space, **reading)
    if results:
        states = Counter(results.states)
        _say(
            "Results: "
            + (", ".join(f"{count} {state}" for state, count in states.items()) or "none")
        )
    if prior.stopping is not None:
        _say(_stopping_advice(prior, results, candidates))
    batch = {"explore": args.explore, "replicates": args.replicates, "repeats": args.repeats}
    rows = suggest(prior, results, args.n, candidates, args.seed, **batch)
    sys.stdout.write(worksheet(rows, prior.space, prior.objective, rounded=not candidates))


def _backtest(args: argparse.Namespace) -> None:
    tasks = _history(args, args.report)
    from botorch_metakel.search.backtesting import backtest

    if args.report:
        from botorch_metakel.report import write_report
    result = backtest(
        tasks,
        budget=args.budget,
        q=args.n,
        limits=args.limits,
        max_tasks=args.held_out,
        n_jobs=args.jobs,
        seed=args.seed,
        progress=True,
    )
    print(result)
    if args.report:
        write_report(result, args.report)
        _say(f"Saved the report as {args.report}")


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, labels must survive
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: _say(f"metakel: warning: {message}")
        try:
            args.run(args)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has gone, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (ValueError, OSError, ImportError) as error:
            _say(f"metakel: error: {error}")
            return 1
        except KeyboardInterrupt:
            _say("metakel: interrupted")
            return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
