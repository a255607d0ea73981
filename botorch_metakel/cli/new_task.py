"""The commands that work on a new task."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from botorch_metakel.cli.console import check_output, say
from botorch_metakel.notes import about, collected
from botorch_metakel.prior import MetaPrior, load_priors
from botorch_metakel.search.aims import Request
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.tables import read_space, to_csv
from botorch_metakel.tables.appending import locked
from botorch_metakel.tables.descriptors import read_one_task
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.writing import with_integers
from botorch_metakel.trials.states import DONE
from botorch_metakel.workflows.explanations import describe_fit, format_table, legible
from botorch_metakel.workflows.front import front
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.status import best_so_far, best_under, status
from botorch_metakel.workflows.stopping import StoppingRule
from botorch_metakel.workflows.suggesting import plan, predict
from botorch_metakel.workflows.worksheets import Worksheet


def _reading(args: Namespace) -> dict[str, Any]:
    return {"encoding": args.encoding, "decimal": args.decimal}


def _pair(text: str) -> dict[str, str] | None:
    """NAME=VALUE as a dict, unless it is the name of a file."""
    name, _, value = text.partition("=")
    return {name.strip(): value.strip()} if value and not Path(text).exists() else None


def _reader(args: Namespace) -> TaskReader:
    """A reader for the saved priors, on today's space and for today's task."""
    priors = load_priors(args.prior)
    if args.space:
        space = read_space(args.space)
        priors = [prior.over(space) for prior in priors]
        for note in about(priors[0].notes, "carried"):
            say(note)
    given: dict[str, Any] = {}
    for text in args.given:
        given |= _pair(text) or read_one_task(text, **_reading(args))
    return TaskReader([prior.given(given) for prior in priors] if args.given else priors)


def _results(args: Namespace, reader: TaskReader) -> Rows | None:
    if not args.results:
        return None
    read = reader.rows(args.results, "the results", with_results=True, **_reading(args))
    results = reader.results(read)
    counts = [f"{count} {state}" for state, count in Counter(results.states).items()]
    say(f"Results: {', '.join(counts) or 'none'}")
    return results


def _stopping_advice(prior: MetaPrior, results: Rows | None, candidates: Rows | None) -> str:
    if candidates is None:
        return "The stopping rule needs --candidates."
    try:
        return StoppingRule(prior).advice(results, candidates)
    except ValueError as error:  # the suggestions are still of use
        return f"The stopping rule does not apply. {error}"


def _tell_progress(reader: TaskReader, campaign: Campaign, results: Rows) -> None:
    if DONE in results.states:
        with collected():  # Planning has given them all.
            lines = best_so_far(best_under(campaign, reader, results), len(reader.priors))
            lines += map(describe_fit, campaign.responses)
        say("\n".join(lines))


def _candidates(args: Namespace, reader: TaskReader) -> Rows | None:
    if not args.candidates:
        return None
    return reader.rows(args.candidates, "the candidates", **_reading(args))


def run_suggest(args: Namespace) -> None:
    reader = _reader(args)
    if not args.append:
        if args.annotate:
            raise ValueError("--annotate writes into the results file, so it needs --append.")
        sys.stdout.write(to_csv(_worksheet(args, reader).rows))
        return
    if not args.results:
        raise ValueError("--append needs the file to add to, as --results.")
    target = Path(args.results)
    with locked(target):
        if not target.exists():
            say(f"There is no {target} yet, so these are the first experiments.")
            args.results = None
        sheet = _worksheet(args, reader)
        sheet.append(target, reader, args.annotate, **_reading(args))
    say(f"Added {len(sheet.rows)} row(s) to {target}")


def _worksheet(args: Namespace, reader: TaskReader) -> Worksheet:
    """Plan the next rows, and tell of them and of the results so far."""
    priors = reader.priors
    results = _results(args, reader)
    candidates = _candidates(args, reader)
    if len(priors) == 1 and priors[0].stopping is not None:
        say(_stopping_advice(priors[0], results, candidates))
    aims = {
        "where": args.where,
        "weights": dict(args.weight) or None,
        "targets": dict(args.target),
        "optimize": args.optimize,
    }
    request = Request(args.n, args.explore, args.repeats, budget=args.budget)
    planned = plan(
        reader, results, candidates, request, args.replicates, args.seed, args.same, **aims
    )
    if results is not None:
        _tell_progress(reader, planned.campaign, results)
    sheet = Worksheet.of(planned, reader, args.explore)
    settings = sheet.rows[planned.campaign.space.names].reset_index(drop=True)
    title = "Next, with 90% intervals:" if sheet.reasons.columns[0] != "role" else "Next:"
    say(format_table(title, pd.concat([settings, legible(sheet.reasons, 5)], axis=1)))
    return sheet


def run_status(args: Namespace) -> None:
    check_output(args.report, "report", [args.prior, args.results, args.candidates], args.force)
    if args.report:
        from botorch_metakel.report import write_report  # first, since its extra may be missing
    reader = _reader(args)
    results = reader.rows(args.results, "the results", with_results=True, **_reading(args))
    gains = {
        name: gain
        for outcome, gain in args.gain
        for name in ([outcome] if outcome else reader.outcomes)
    }
    candidates = _candidates(args, reader)
    options = {"where": args.where, "optimize": args.optimize, "seed": args.seed}
    found = status(reader.priors, results, gains, args.n, candidates, **options)
    print(found)
    if args.report:
        write_report(found, args.report)
        say(f"Saved the report as {args.report}")


def run_predict(args: Namespace) -> None:
    reader = _reader(args)
    pairs = [_pair(text) for text in args.settings]
    source = args.settings[0]
    if all(pairs):
        source = pd.DataFrame(
            [{name: value for pair in pairs for name, value in (pair or {}).items()}]
        )
    elif pairs[1:]:
        raise ValueError("Give one file of settings, or else NAME=VALUE for each parameter.")
    rows = reader.rows(source, "the settings", **_reading(args))
    priors = reader.priors
    results = _results(args, reader)
    predicted = predict(
        priors if priors[1:] else priors[0], results, rows, args.delta, where=args.where
    )
    settings = with_integers(rows.parameters, reader.space)
    sys.stdout.write(to_csv(pd.concat([settings, legible(predicted, 6)], axis=1)))


def run_front(args: Namespace) -> None:
    check_output(args.plot, "plot", [args.prior, args.results], args.force)
    reader = _reader(args)
    results = _results(args, reader)
    assert results is not None
    aims = {"where": args.where, "targets": dict(args.target)}
    sys.stdout.write(to_csv(front(reader.priors, results, **aims)))
    if args.plot:
        from botorch_metakel import plots

        plots.save(args.plot, lambda ax: plots.plot_front(reader.priors, results, ax=ax, **aims))
        say(f"Saved the plot as {args.plot}")
