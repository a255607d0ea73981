"""The next experiments, and predictions, in the user's own tables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from botorch_metakel.confidence import Confidence
from botorch_metakel.errors import AssumptionWarning, check_count, check_positive
from botorch_metakel.notes import entry_point, warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search import sharing
from botorch_metakel.search.aims import Aims, ByOutcome, Request, Where
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.tables.appending import locked
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.trials.states import DONE
from botorch_metakel.workflows.explanations import predictions
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.surprises import remarks
from botorch_metakel.workflows.worksheets import Plan, Worksheet

MAX_BATCH = 1000


@entry_point
def suggest(
    prior: MetaPrior | Sequence[MetaPrior],
    results: Source | Rows | None = None,
    q: int = 1,
    candidates: Source | Rows | None = None,
    seed: int = 0,
    *,
    where: Where = None,
    weights: ByOutcome = None,
    targets: ByOutcome = None,
    optimize: str | Sequence[str] = (),
    confidence: Confidence | None = None,
    explore: float = 1.0,
    replicates: int = 1,
    repeats: bool = False,
    budget: float | None = None,
    same: str | Sequence[str] = (),
    append: bool = False,
    annotate: bool = False,
) -> pd.DataFrame:
    """The next q experiments for a new task: valid, distinct, and not tried before.

    Args:
        prior: From `meta_learn`. With a list, one for each outcome, the suggestions seek the front
            of the best trade-offs.
        results: The new task so far, as a DataFrame or a file, with the parameters' columns and
            the objective's. A row without a result is pending. One whose result is "failed" or
            infinite, or whose `status` says so, lowers the chance of a result near it. One that is
            "lost" or "cancelled" is ignored, and a penalty such as 1e9 or -999 has failed. With
            several outcomes, a row may lack some of them.
            Standard errors go in the column that the history's were in, and so do costs. With a
            prior that knows the costs, the suggestions promise the most gain for theirs.
        q: How many.
        candidates: Rows to choose from, in place of the whole space. They keep their index. One
            that has a result already is chosen only when no other is left.
        seed: For the search of the space.
        where: A rule or a list of rules that every suggestion obeys, such as "a + b <= 100",
            "solvent != 'THF' or temperature <= 66" or "pressure == 2". One on an outcome, such as
            "cost <= 5", holds by probability; `predict` gives each row's chance. That outcome is
            then only a limit, and is not optimised as well.
        weights: By outcome, how much a typical change in it counts. Their sum is then sought, and
            not the front. An outcome that is left out counts only for its limits.
        targets: By outcome, a value to hit, in place of the most or the least.
        optimize: Outcomes that are to be traded off against the others although they have a limit.
        confidence: The band to be optimistic in, if not the prior's own.
        explore: How far to explore. 0 gives the best bets only, 1 mixes them with rows that teach
            something, and 2 or more gives mostly the latter.
        replicates: How many times to list each of the q experiments.
        repeats: Whether an experiment that has a result may be suggested again.
        budget: What is left to spend, running trials included, if the prior knows the costs. Only
            rows that are likely to fit are suggested, so there may be fewer than q, with a warning.
            If none fits, that is a `ValueError`.
        same: Parameters that have one value in all q rows, such as a plate's temperature.
        append: Whether to add the rows to the file of results, which is made if need be. Their
            floats are then rounded, as on the command line.
        annotate: Whether to add each row's plate, prediction, interval and role there too.

    Returns:
        `q * replicates` rows with the parameters' columns, or as many rows of `candidates`.

    Example:
        >>> import torch
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, -s * (X - 0.3) ** 2) for s in (1, 2, 3)])
        >>> suggest(prior, candidates=pd.DataFrame({"x0": [0.0, 0.3, 0.9]}))
            x0
        1  0.3
    """
    reader = TaskReader(prior)
    request = Request(q, explore, repeats, confidence, budget=budget)
    aims: dict[str, Any] = {
        "where": where,
        "weights": weights,
        "targets": targets,
        "optimize": optimize,
    }
    if not (append or annotate):
        return plan(reader, results, candidates, request, replicates, seed, same, **aims).rows
    if not (append and isinstance(results, str | os.PathLike)):
        raise ValueError("To write rows into a file, give its path as results, and append=True.")
    path = Path(results)
    with locked(path):
        so_far = path if path.exists() else None
        planned = plan(reader, so_far, candidates, request, replicates, seed, same, **aims)
        sheet = Worksheet.of(planned, reader, explore)
        sheet.append(path, reader, annotate)
    return sheet.rows.filter(planned.rows.columns)


def plan(
    reader: TaskReader,
    results: Source | Rows | None,
    candidates: Source | Rows | None,
    request: Request,
    replicates: int,
    seed: int,
    same: str | Sequence[str] = (),
    **aims: Any,
) -> Plan:
    """What `suggest` does, with what it takes to explain the rows. `aims` are for `Aims.of`."""
    check_batch(request.q, replicates)
    request = replace(request, explore=check_positive("explore", request.explore, or_zero=True))
    if request.budget is not None:
        budget = check_positive("budget", request.budget, or_zero=True)
        request = replace(request, budget=budget / replicates)
    seed = check_count("seed", seed, 0)
    shared = reader.columns(same)
    read = reader.results(results)
    listed = None if candidates is None else reader.rows(candidates, "the candidates")
    campaign, pool = campaign_of(reader, read, listed, **aims)
    _point_out(campaign, read)
    if listed is None or pool is None:
        batch = sharing.propose(campaign, request, shared, seed).repeat_interleave(replicates, 0)
        return Plan(campaign.space.decode(batch), batch, campaign, None)

    if len(listed.parameters) < request.q:
        raise ValueError(
            f"Asked for {request.q} suggestions, but {listed.where} has "
            f"{len(listed.parameters)} rows."
        )
    picks = np.repeat(sharing.choose(campaign, pool, request, shared), replicates)
    return Plan(listed.source.iloc[picks], pool[picks], campaign, pool)


def check_batch(q: int, replicates: int = 1) -> None:
    size = check_count("q", q) * check_count("replicates", replicates)
    if size > MAX_BATCH:
        raise ValueError(
            f"{size} rows are above the limit of {MAX_BATCH}. Ask for fewer at a time."
        )


def campaign_of(
    reader: TaskReader, results: Rows, candidates: Rows | None, **aims: Any
) -> tuple[Campaign, Tensor | None]:
    """A new task's campaign, and the `n x d` points of any candidates."""
    trials = reader.trials(results)
    if candidates is None:
        return Campaign(reader.priors, trials, Aims.of(reader.priors, **aims)), None
    pool = reader.points(candidates, strict=not reader.priors[0].provenance.inferred)
    # A rule may name a label that only the candidates have.
    return Campaign(reader.priors, trials, Aims.of(reader.priors, **aims, space=reader.space)), pool


def results_to_check(campaign: Campaign, results: Rows) -> list[str]:
    """A sentence for each result that a person should check, in any outcome."""
    done = results.states == DONE
    sentences = []
    for response, y in zip(campaign.responses, results.outcomes[done].T, strict=True):
        sentences += remarks(response, results.parameters.index[done][~np.isnan(y)])
    return sentences


def _point_out(campaign: Campaign, results: Rows) -> None:
    for remark in results_to_check(campaign, results):
        warn(remark, AssumptionWarning)


@entry_point
def predict(
    prior: MetaPrior | Sequence[MetaPrior],
    results: Source | Rows | None,
    rows: Source | Rows,
    delta: float = 0.1,
    *,
    where: Where = None,
) -> pd.DataFrame:
    """Predict a new task at some rows, in the objective's own units.

    Args:
        prior: From `meta_learn`, or a list with one for each outcome.
        results: The new task so far, as for `suggest`.
        rows: Where to predict.
        delta: As for `prior.confidence`, whose `guarantee` says what the intervals mean.
        where: Limits on outcomes, as for `suggest`. Rules on parameters play no part.

    Returns:
        The columns `prediction` (a median), `lower` and `upper`, with the index of `rows`. For a
        list of priors there are three for each, such as `yield prediction`. With limits, `chance`
        is the probability that a new result meets them all. With costs there is their median, such
        as `predicted seconds`.
    """
    reader = TaskReader(prior)
    read = reader.results(results)
    aims = Aims(limits=Aims.of(reader.priors, where, optimize=reader.outcomes).limits)
    campaign = Campaign(reader.priors, reader.trials(read), aims)
    _point_out(campaign, read)
    for response in campaign.responses:
        if response.refutes_certificate:
            raise ValueError(
                f"The results for {response.prior.objective} contradict its certified prior, so "
                "its intervals would be wrong. Check them, or learn with mode='adaptive'."
            )
    listed = reader.rows(rows, "the rows")
    columns = predictions(campaign, reader.points(listed), delta, not isinstance(prior, MetaPrior))
    return pd.DataFrame(columns, index=listed.source.index)
