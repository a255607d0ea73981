"""The commands that work on a new task."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from botorch_metakel.cli.console import check_output, say
from botorch_metakel.prior import MetaPrior, load_priors
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.front import front
from botorch_metakel.search.reading import on_one_space
from botorch_metakel.search.stopping import StoppingRule
from botorch_metakel.search.suggesting import suggest
from botorch_metakel.space import Region
from botorch_metakel.space.rounding import to_dial
from botorch_metakel.tables import read_rows, read_space, to_csv
from botorch_metakel.tables.descriptors import read_one_task
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.writing import worksheet


def _reading(args: Namespace) -> dict[str, Any]:
    return {"encoding": args.encoding, "decimal": args.decimal}


def _priors(args: Namespace) -> list[MetaPrior]:
    """The saved priors, on today's space and for today's task."""
    priors = load_priors(args.prior)
    if args.space:
        space = read_space(args.space)
        before = priors[0].notes
        priors = [prior.over(space) for prior in priors]
        for note in priors[0].notes:
            if note not in before:
                say(note)
    given: dict[str, Any] = {}
    for text in args.given:
        name, _, value = text.partition("=")
        is_pair = value and not Path(text).exists()
        given |= {name.strip(): value.strip()} if is_pair else read_one_task(text, **_reading(args))
    return on_one_space([prior.given(given) for prior in priors] if args.given else priors)


def _results(args: Namespace, priors: list[MetaPrior]) -> Rows | None:
    if not args.results:
        return None
    outcomes = [prior.objective for prior in priors]
    results = read_rows(args.results, priors[0].space, outcomes, **_reading(args))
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


def run_suggest(args: Namespace) -> None:
    priors = _priors(args)
    space = priors[0].space
    results = _results(args, priors)
    candidates = read_rows(args.candidates, space, **_reading(args)) if args.candidates else None
    if len(priors) == 1 and priors[0].stopping is not None:
        say(_stopping_advice(priors[0], results, candidates))
    rows = suggest(
        priors,
        results,
        args.n,
        candidates,
        args.seed,
        where=args.where,
        weights=dict(args.weight) or None,
        targets=dict(args.target),
        explore=args.explore,
        replicates=args.replicates,
        repeats=args.repeats,
    )
    if candidates is None:
        rows = to_dial(rows, Region(space, Aims.of(priors, args.where).rules))
    sys.stdout.write(to_csv(worksheet(rows, space, [prior.objective for prior in priors])))


def run_front(args: Namespace) -> None:
    check_output(args.plot, [args.prior, args.results])
    priors = _priors(args)
    results = _results(args, priors)
    assert results is not None
    aims = {"where": args.where, "targets": dict(args.target)}
    best = front(priors, results, **aims)
    sys.stdout.write(to_csv(best))
    if args.plot:
        from botorch_metakel import plots

        plots.save(args.plot, lambda ax: plots.plot_front(priors, results, ax=ax, **aims))
        say(f"Saved the plot as {args.plot}")
