"""The commands' arguments. Nothing here loads torch."""

from __future__ import annotations

import argparse
import csv
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from botorch_metakel.passwords import shown
from botorch_metakel.version import __version__

_EXAMPLES = """examples:
  metakel demo
  metakel backtest logs/ --maximize accuracy --report report.html
  metakel learn past.db --studies "gb-*" -o prior.json
  metakel learn runs.csv --task substrate --maximize yield --minimize cost -o prior.json
  metakel suggest prior.json --results new.csv -n 4 --where "cost <= 5"
  metakel suggest prior.json --results new.xlsx -n 4 --append
  metakel status prior.json --results new.xlsx --gain 5 --report status.html
  metakel suggest @campaign.txt -n 4     (a file of arguments, with one option on each line)
  metakel predict prior.json temp=80 solvent=THF --results new.csv
  metakel front prior.json --results new.csv --plot front.png

Data goes to standard output, and progress to standard error. The exit status is 0 for success,
1 for bad input, 2 for bad arguments and 130 if interrupted."""

_SOURCES = "folders, or .csv, .tsv, .txt, .xlsx, .parquet, .jsonl, .gz or .zip files"
_SOURCES += "; or an Optuna database, journal or URL; or Ax's saved Clients"
_OPTUNA_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".log", ".journal")
_SEARCHED_BYTES = 4096
DEMO_PLOT = "metakel_demo.png"
BAD_STATES = {"both": ["pruned", "failed"], "pruned": ["pruned"], "failed": ["failed"], "none": []}

Add = Callable[..., Any]


class Goal(NamedTuple):
    """A column of results, and its direction."""

    column: str
    maximize: bool


def host_of(source: str) -> str | None:
    """The tool whose own storage a history is, or None if it is a table."""
    path = Path(source)
    if "://" in source or path.suffix.lower() in _OPTUNA_SUFFIXES:
        return "Optuna"
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    with path.open("rb") as stream:  # Ax names the class of each object that it saves.
        return "Ax" if re.search(rb'"__?type"', stream.read(_SEARCHED_BYTES)) else None


def _whole(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return whole_number


def _names(text: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]


def _limits(text: str) -> tuple[str, tuple[float | None, ...]]:
    column, _, span = text.rpartition("=")
    ends = span.split(":")
    if len(ends) != 2:
        raise argparse.ArgumentTypeError("must be LOW:HIGH, such as 0:100, or 0: for one end")
    return column, tuple(float(end) if end.strip() else None for end in ends)


def _tolerance(text: str) -> dict[str, float]:
    if text.endswith("%"):
        return {"top": float(text.removesuffix("%")) / 100}
    return {"tolerance": float(text)}


def _named(kind: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    def name_and_value(text: str) -> tuple[str, Any]:
        name, _, value = text.partition("=")
        if not value:
            raise argparse.ArgumentTypeError("must be a column's name, then =, then the value")
        return name.strip(), kind(value.strip())

    return name_and_value


def _repeated(add: Add, flag: str, metavar: str, text: str, **options: Any) -> None:
    add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable", **options)


def _add_reading(add: Add) -> None:
    add("--encoding", help="of text files, such as cp932 (default: Unicode or Western)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)")


def _add_history(add: Add) -> None:
    add("--task", metavar="COLUMN", help="the tasks' names (default: a task a file or sheet)")
    for flag, better in [("--maximize", "more"), ("--minimize", "less")]:
        _repeated(
            add,
            flag,
            "COLUMN",
            f"results, where {better} is better",
            dest="goals",
            type=lambda column, better=better: Goal(column, better == "more"),
        )
    _repeated(add, "--studies", "PATTERN", 'the studies of an Optuna storage, such as "gb-*"')
    add("--parameters", type=_names, metavar="A,B", help="their columns, where that is unclear")
    either = argparse.BooleanOptionalAction
    add("--join-plates", action=either, help="whether 'Plate 1' and 'Plate 2' are one task")
    add("--merge-spellings", action=either, help="whether 'DMF' and 'dmf' are one label or task")
    add("--space", metavar="FILE", help="the parameters' types and ranges (default: inferred)")
    add("--save-space", metavar="FILE", help="write the space here, to edit and pass as --space")
    text = "a table that describes a column's labels, or the tasks"
    _repeated(add, "--descriptors", "COLUMN=FILE", text, type=_named(str))
    text = "the values that a result can take, such as 0:100; predictions stay within them"
    _repeated(add, "--limits", "[COLUMN=]LOW:HIGH", text, type=_limits)
    text = "the column of a result's standard errors"
    _repeated(add, "--sem", "[COLUMN=]COLUMN", text, type=lambda text: text.rpartition("=")[::2])
    add("--cost", metavar="COLUMN", help="what each trial spent; in Optuna and Ax also: duration")
    add("--time", metavar="COLUMN", help="when each task ran, so that newer ones may count more")
    _repeated(add, "--rename", "OLD=NEW", "a parameter that had another name", type=_named(str))
    add(
        "--no-notice",
        action="store_true",
        help="do not keep to what every past row obeys, such as shares that sum to 100",
    )
    add(
        "--count-as-bad",
        choices=list(BAD_STATES),
        default="both",
        help="which past trials without a result mark bad settings (default: both)",
    )
    add(
        "--budget-column",
        default="auto",
        metavar="COLUMN",
        help="how long each trial ran, or none; shorter runs count as pruned (default: auto)",
    )
    _add_force(add)
    _add_reading(add)


def _add_force(add: Add) -> None:
    add("--force", action="store_true", help="replace an output file whatever it holds")


def _add_where(add: Add) -> None:
    _repeated(add, "--where", "RULE", 'a rule that every row obeys, such as "a + b <= 100"')


def _add_campaign(add: Add, needs_results: bool = False) -> None:
    add("prior", metavar="PRIOR", help="a file from `metakel learn`")
    add(
        "--results",
        metavar="FILE",
        required=needs_results,
        help="the new task so far; leave a result empty if pending, or write 'failed' or 'lost'",
    )
    add("--space", metavar="FILE", help="today's parameters, if they differ from the prior's")
    text = "a descriptor of the new task, or a file with one row of them"
    _repeated(add, "--given", "NAME=VALUE|FILE", text)
    _add_reading(add)


def _add_candidates(add: Add) -> None:
    add("--candidates", metavar="FILE", help="rows to choose from (default: the whole space)")


def _add_optimize(add: Add) -> None:
    _repeated(add, "--optimize", "COLUMN", "a result to optimise although --where limits it")


def _add_aims(add: Add) -> None:
    _add_where(add)
    _repeated(add, "--target", "COLUMN=X", "a value for a result to hit", type=_named(float))


def _demo(add: Add) -> None:
    """Learn from shipped real data, and compare with a cold start."""
    add("--family", choices=["glmnet", "tree"], default="tree", help="the tasks (default: tree)")
    add("--held-out", type=_whole(2), default=10, metavar="N", help="tasks to search (default: 10)")
    add("--plot", default=DEMO_PLOT, metavar="FILE", help="(default: %(default)s)")
    _add_force(add)


def _learn(add: Add) -> None:
    """Learn a prior from past tasks, and save it."""
    add("history", nargs="*", metavar="HISTORY", help=f"{_SOURCES}; or none, with --space")
    add("-o", "--output", required=True, metavar="FILE", help="the prior, as JSON")
    add("--report", metavar="FILE", help="also write what the history teaches, as an HTML page")
    add("--details", action="store_true", help="also print the base kernels and their weights")
    _add_history(add)
    add(
        "--stop-within",
        type=_tolerance,
        metavar="X|X%",
        help="also certify when to stop: within X of the best candidate, or among the best X%%",
    )
    add("--delta", type=float, default=0.1, help="the chance of a wrong stop (default: 0.1)")
    add("-n", type=_whole(1), default=1, metavar="Q", help="that rule's batch size (default: 1)")
    add("--pool", type=_whole(1), metavar="N", help="its number of candidates (default: a table's)")


def _suggest(add: Add) -> None:
    """Print the next experiments for a new task, as CSV."""
    _add_campaign(add)
    add("--append", action="store_true", help="add the rows to --results, and do not print them")
    add("--annotate", action="store_true", help="also add their plate, prediction and role there")
    _add_candidates(add)
    add("-n", type=_whole(1), default=1, metavar="Q", help="how many (default: 1)")
    _add_aims(add)
    _add_optimize(add)
    text = "how much a result counts, to seek their sum and not the trade-offs"
    _repeated(add, "--weight", "COLUMN=X", text, type=_named(float))
    add(
        "--explore",
        type=float,
        default=1.0,
        metavar="X",
        help="0 for the best bets only, 2 for mostly rows that teach something (default: 1)",
    )
    add("--replicates", type=_whole(1), default=1, metavar="N", help="list each row N times")
    add("--budget", type=float, metavar="X", help="what is left to spend, in the units of --cost")
    _repeated(add, "--same", "COLUMN", "a parameter that has one value in the whole batch")
    add("--repeats", action="store_true", help="allow rows that have a result already")


def _gain(text: str) -> tuple[str, float]:
    column, _, amount = text.rpartition("=")
    return column.strip(), float(amount)


def _status(add: Add) -> None:
    """Say whether a campaign is done: its best, its surprises, and what a plate may gain."""
    _add_campaign(add, needs_results=True)
    text = "what would be worth another plate (default: a fifth of the results' spread)"
    _repeated(add, "--gain", "[COLUMN=]X", text, type=_gain)
    _add_optimize(add)
    add("-n", type=_whole(1), default=4, metavar="Q", help="the next plate's size (default: 4)")
    _add_candidates(add)
    _add_where(add)
    add("--report", metavar="FILE", help="also write the campaign so far, as an HTML page")
    _add_force(add)


def _front(add: Add) -> None:
    """Print the results that no other beats in every outcome, as CSV."""
    _add_campaign(add, needs_results=True)
    _add_aims(add)
    add("--plot", metavar="FILE", help="also draw them, as .png, .svg or .pdf")
    _add_force(add)


def _predict(add: Add) -> None:
    """Print predictions and their intervals at some settings, as CSV."""
    _add_campaign(add)
    add("settings", nargs="+", metavar="FILE|NAME=VALUE", help="a table, or one row's values")
    _repeated(
        add, "--where", "LIMIT", 'also give the chance of meeting a limit, such as "cost <= 5"'
    )
    add("--delta", type=float, default=0.1, help="the share outside an interval (default: 0.1)")


def _backtest(add: Add) -> None:
    """Measure what a history would have saved on its own tasks."""
    add("history", nargs="+", metavar="HISTORY", help=_SOURCES)
    _add_history(add)
    _add_where(add)
    add("-n", type=_whole(1), default=1, metavar="Q", help="trials in a batch (default: 1)")
    add("--report", metavar="FILE", help="also write a self-contained HTML page")
    add("--budget", type=_whole(1), default=20, metavar="N", help="trials a search (default: 20)")
    add("--held-out", type=_whole(1), default=12, metavar="N", help="tasks to search (default: 12)")
    add("--jobs", type=_whole(1), default=1, metavar="N", help="parallel processes (default: 1)")


class _Parser(argparse.ArgumentParser):
    """Repeats no argument that may be a storage's URL."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given = sys.argv[1:] if args is None else list(args)
        return super().parse_known_args(args, namespace)

    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        """A line of an @file is one argument, or an option with its value as a shell takes it."""
        line = arg_line.removeprefix("\ufeff").strip()
        arguments = [] if line[:1] in ("", "#") else [line]
        if re.match(r"""-[\w-]+(\s|=["'])""", line):
            words = shlex.shlex(line, posix=True)
            words.whitespace_split = True
            words.escape = words.commenters = ""  # A path may have backslashes.
            arguments = list(words)
        self.given += arguments
        return arguments

    def error(self, message: str) -> NoReturn:
        for argument in self.given:
            if "/" in argument or "@" in argument:
                # An argument may be quoted with escapes, and an option's value alone.
                for text in (argument, repr(argument)[1:-1], argument.partition("=")[2]):
                    message = message.replace(text, shown(text))
        super().error(message)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments, with the command's name as `command`. Bad ones exit with status 2."""
    parser = _Parser(
        prog="metakel",
        description="Learn from past experiments, so that the next one needs fewer trials.",
        epilog=_EXAMPLES,
        fromfile_prefix_chars="@",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for declare in (_demo, _learn, _suggest, _status, _predict, _front, _backtest):
        text = declare.__doc__
        add = commands.add_parser(declare.__name__[1:], help=text, description=text).add_argument
        declare(add)
        add("--seed", type=_whole(0), default=0, help="for all random choices (default: 0)")
    try:
        args = parser.parse_args(argv)
    except ValueError as error:
        parser.error(f"cannot read an @file ({error}). Close its quotes, and save it as UTF-8")
    if args.command in ("learn", "backtest") and not (
        args.goals or any(map(host_of, args.history))
    ):
        commands.choices[args.command].error("name the results with --maximize or --minimize")
    return args
