"""The next experiments, and predictions, in the user's own tables."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.confidence import Confidence
from botorch_metakel.errors import MetaKeLWarning, check_count, check_positive
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.campaign import Campaign, Request, Trials
from botorch_metakel.tables import cells
from botorch_metakel.tables.reading import Rows, outside, read_rows
from botorch_metakel.tables.sources import Source

MAX_BATCH = 1000


class _Tables:
    """Reads one new task's tables. A label that the prior lacks keeps its number across them."""

    def __init__(self, prior: MetaPrior) -> None:
        self.prior = prior
        self.space = prior.space

    def rows(self, source: Source | Rows, called: str, objective: str | None = None) -> Rows:
        if isinstance(source, Rows):
            return source
        return read_rows(source, self.prior.space, objective, called=called)

    def points(self, rows: Rows, strict: bool = False) -> Tensor:
        """Labels and numbers beyond the prior's space are unexplored, or errors if `strict`."""
        known = self.space
        if not strict:
            self.space = known.widened(rows.parameters)
        X = self.space.encode(rows.parameters, rows.where)
        place = outside(self.space, X, rows.parameters.index)
        if place and strict:
            raise ValueError(
                f"In {rows.where}, {place}. Drop the row, or learn with a wider space."
            )
        new_labels = [
            label
            for parameter, old in zip(self.space, known, strict=True)
            for label in parameter.choices[len(old.choices) :]
        ]
        if place or new_labels:
            warnings.warn(
                f"In {rows.where}, {place or f'the labels {new_labels} are new'}. The history "
                "says nothing there, so it counts as unexplored.",
                MetaKeLWarning,
                stacklevel=4,
            )
        return X.to(self.prior.eta.device)

    def trials(self, results: Source | Rows | None) -> Trials:
        objective = self.prior.objective
        if results is None or (isinstance(results, pd.DataFrame) and len(results) == 0):
            results = pd.DataFrame(columns=[*self.space.names, objective], dtype=float)
        rows = self.rows(results, "the results", objective)
        X = self.points(rows)
        y = torch.tensor(rows.values).to(X)
        done = torch.from_numpy(rows.states == cells.DONE)
        pending = torch.from_numpy(rows.states == cells.PENDING)
        return Trials(X[done], y[done], pending=X[pending], failed=X[~done & ~pending])


def suggest(
    prior: MetaPrior,
    results: Source | Rows | None = None,
    q: int = 1,
    candidates: Source | Rows | None = None,
    seed: int = 0,
    *,
    confidence: Confidence | None = None,
    explore: float = 1.0,
    replicates: int = 1,
    repeats: bool = False,
) -> pd.DataFrame:
    """The next q experiments for a new task: valid, distinct, and not tried before.

    Args:
        prior: From `meta_learn`.
        results: The new task so far, as a DataFrame or a file, with the parameters' columns and
            the objective's. A row without a result is pending. One whose result is "failed" or
            infinite, or whose `status` says so, is steered away from.
        q: How many.
        candidates: Rows to choose from, in place of the whole space. They keep their index. One
            that has a result already is chosen only when no other is left.
        seed: For the search of the space.
        confidence: The band to be optimistic in, if not the prior's own.
        explore: How far to explore. 0 gives the best bets only, 1 mixes them with rows that teach
            something, and 2 or more gives mostly the latter.
        replicates: How many times to list each of the q experiments.
        repeats: Whether an experiment that has a result may be suggested again.

    Returns:
        `q * replicates` rows with the parameters' columns, or as many rows of `candidates`.

    Example:
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, -s * (X - 0.3) ** 2) for s in (1, 2, 3)])
        >>> suggest(prior, candidates=pd.DataFrame({"x0": [0.0, 0.3, 0.9]}))
            x0
        1  0.3
    """
    size = check_count("q", q) * check_count("replicates", replicates)
    if size > MAX_BATCH:
        raise ValueError(
            f"{size} rows are above the limit of {MAX_BATCH}. Ask for fewer at a time."
        )
    request = Request(q, check_positive("explore", explore, or_zero=True), repeats, confidence)
    seed = check_count("seed", seed, 0)
    tables = _Tables(prior)
    campaign = Campaign(prior, tables.trials(results))
    if candidates is None:
        return prior.space.decode(campaign.propose(request, seed).repeat_interleave(replicates, 0))

    listed = tables.rows(candidates, "the candidates")
    if len(listed.parameters) < q:
        raise ValueError(
            f"Asked for {q} suggestions, but {listed.where} has {len(listed.parameters)} rows."
        )
    pool = tables.points(listed, strict=not prior.settings.get("inferred"))
    return listed.source.iloc[np.repeat(campaign.choose(pool, request), replicates)]


def predict(
    prior: MetaPrior, results: Source | Rows | None, rows: Source | Rows, delta: float = 0.1
) -> pd.DataFrame:
    """Predict a new task at some rows, in the objective's own units.

    Args:
        prior: From `meta_learn`.
        results: The new task so far, as for `suggest`.
        rows: Where to predict.
        delta: As for `prior.confidence`, whose `guarantee` says what the intervals mean.

    Returns:
        The columns `prediction` (a median), `lower` and `upper`, with the index of `rows`.
    """
    tables = _Tables(prior)
    campaign = Campaign(prior, tables.trials(results))
    if prior.is_cold and len(campaign.trials.y.unique()) < 2:
        raise ValueError(
            "This prior has no history, so it cannot predict until two results differ. Run the "
            "first suggestions, and pass their results."
        )
    listed = tables.rows(rows, "the rows")
    found = campaign.predict(tables.points(listed), delta)
    values = torch.stack(list(found), dim=-1).cpu().numpy()
    return pd.DataFrame(values, index=listed.source.index, columns=["prediction", "lower", "upper"])
