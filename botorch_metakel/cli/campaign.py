"""The commands that work on a new task."""

from __future__ import annotations

import math
import sys
import warnings
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from botorch_metakel.cli.console import check_output, say
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.notes import about
from botorch_metakel.prior import MetaPrior, load_priors
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.explaining import explain, standing
from botorch_metakel.search.front import best_rows, front
from botorch_metakel.search.reading import TaskReader
from botorch_metakel.search.requests import Request
from botorch_metakel.search.stopping import StoppingRule
from botorch_metakel.search.suggesting import plan, predict
from botorch_metakel.space.rounding import to_dial
from botorch_metakel.states import DONE
from botorch_metakel.tables import read_space, to_csv
from botorch_metakel.tables.appending import append_rows, check_appendable
from botorch_metakel.tables.descriptors import read_one_task
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.writing import with_integers, worksheet

# The best results so far are listed up to this many.
_SHOWN_BEST = 10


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
    results = reader.rows(args.results, "the results", with_results=True, **_reading(args))
    counts = [f"{count} {state}" for state, count in Counter(results.states).items()]
    say(f"Results: {', '.join(counts) or 'none'}")
    return results


def _show(title: str, rows: pd.DataFrame) -> None:
    text = rows.astype(object).map(lambda c: f"{c:.5g}" if isinstance(c, float) else str(c))
    say(f"{title}\n{text.where(rows.notna(), '').to_string(index=False)}\n")


def _stopping_advice(prior: MetaPrior, results: Rows | None, candidates: Rows | None) -> str:
    if candidates is None:
        return "The stopping rule needs --candidates."
    try:
        return StoppingRule(prior).advice(results, candidates)
    except ValueError as error:  # the suggestions are still of use
        return f"The stopping rule does not apply. {error}"


def _tell_progress(reader: TaskReader, campaign: Campaign, results: Rows) -> None:
    if DONE not in results.states:
        return
    # Today's rules on the parameters say what to run next, and take no result away.
    rules = Aims.of(reader.priors, space=reader.space).rules
    best = best_rows(reader, results, replace(campaign.aims, rules=rules, weights=None))
    if len(best):
        title = "Best trade-offs so far:" if reader.priors[1:] else "Best so far:"
        _show(title, best.head(_SHOWN_BEST).rename_axis("row").reset_index(allow_duplicates=True))
    for response in campaign.responses:
        say(standing(response))


def run_suggest(args: Namespace) -> None:
    target = args.results
    if args.append:
        if not target:
            raise ValueError("--append needs the file to add to, as --results.")
        check_appendable(Path(target))
        if not Path(target).exists():
            say(f"There is no {target} yet, so these are the first experiments.")
            args.results = None
    reader = _reader(args)
    priors = reader.priors
    results = _results(args, reader)
    candidates = args.candidates and reader.rows(
        args.candidates, "the candidates", **_reading(args)
    )
    if len(priors) == 1 and priors[0].stopping is not None:
        say(_stopping_advice(priors[0], results, candidates))
    aims = {"where": args.where, "weights": dict(args.weight) or None, "targets": dict(args.target)}
    request = Request(args.n, args.explore, args.repeats, budget=args.budget)
    rows, campaign, pool = plan(
        reader, results, candidates, request, args.replicates, args.seed, **aims
    )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MetaKeLWarning)  # Planning has given them all.
        if candidates is None:
            rows = to_dial(rows, campaign.region)
        if results is not None:
            _tell_progress(reader, campaign, results)
        X = reader.space.encode(rows).to(campaign.trials.X)
        reasons = explain(campaign, X, pool, args.explore)
    if "chance" in reasons:
        # Rounding down never promises more than there is.
        reasons["chance"] = [f"{math.floor(100 * chance)}%" for chance in reasons["chance"]]
    sheet = worksheet(rows, campaign.space, [*reader.outcomes, *filter(None, [reader.cost])])
    if results is None:  # a new sheet also gets room for the standard errors
        sheet = sheet.assign(**{sem: "" for prior in priors if (sem := prior.settings.get("sem"))})
    shown = pd.concat([sheet[campaign.space.names].reset_index(drop=True), reasons], axis=1)
    _show("Next, with 90% intervals:" if reasons.columns[0] != "role" else "Next:", shown)
    if args.append:
        append_rows(target, sheet, campaign.space, reader.outcomes, **_reading(args))
        say(f"Added {len(sheet)} row(s) to {target}")
    else:
        sys.stdout.write(to_csv(sheet))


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
    found = predict(
        priors if priors[1:] else priors[0], results, rows, args.delta, where=args.where
    )
    settings = with_integers(rows.parameters, reader.space)
    sys.stdout.write(
        to_csv(pd.concat([settings, found.map("{:.6g}".format).astype(float)], axis=1))
    )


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
