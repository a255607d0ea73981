"""The next experiments, and predictions, in the user's own tables."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from botorch.models.utils.assorted import fantasize
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB
from botorch_metakel.confidence import Confidence
from botorch_metakel.errors import MetaKeLWarning, check_count
from botorch_metakel.model import MetaGP
from botorch_metakel.optimize import evaluate, search
from botorch_metakel.prior import MetaPrior
from botorch_metakel.space import Space
from botorch_metakel.tables import cells
from botorch_metakel.tables.reading import Rows, outside, read_rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.warp import Warp

MAX_BATCH = 1000
# Points this close, as a fraction of the box, are the same experiment.
_SAME = 1e-4


@dataclass
class _Progress:
    """A new task so far. Tensors are `n x d` points."""

    model: MetaGP
    warp: Warp
    space: Space  # the prior's, with any new labels
    finished: Tensor
    pending: Tensor
    failed: Tensor


def _rows(source: Source | Rows, prior: MetaPrior, objective: str | None, called: str) -> Rows:
    return (
        source
        if isinstance(source, Rows)
        else read_rows(source, prior.space, objective, called=called)
    )


def _encode(rows: Rows, space: Space, prior: MetaPrior, strict: bool) -> tuple[Space, Tensor]:
    """Labels and numbers beyond the prior's space are unexplored, or errors if `strict`."""
    wider = space if strict else space.widened(rows.parameters)
    X = wider.encode(rows.parameters, rows.where)
    new = [c for p, old in zip(wider, space, strict=True) for c in p.choices[len(old.choices) :]]
    place = outside(wider, X, rows.parameters.index)
    if place and strict:
        raise ValueError(f"In {rows.where}, {place}. Drop the row, or learn with a wider space.")
    if place or new:
        warnings.warn(
            f"In {rows.where}, {place or f'the labels {new} are new'}. The history says nothing "
            "there, so it counts as unexplored.",
            MetaKeLWarning,
            stacklevel=4,
        )
    return wider, X.to(prior.eta.device)


def _progress(prior: MetaPrior, results: Source | Rows | None) -> _Progress:
    if results is None or (isinstance(results, pd.DataFrame) and len(results) == 0):
        results = pd.DataFrame(columns=[*prior.space.names, prior.objective], dtype=float)
    rows = _rows(results, prior, prior.objective, "the results")
    space, X = _encode(rows, prior.space, prior, strict=False)
    done, pending = (
        torch.from_numpy(rows.states == state) for state in (cells.DONE, cells.PENDING)
    )
    y, failed = torch.tensor(rows.values).to(X)[done], X[~done & ~pending]
    model, warp = warped_model(prior, X[done], y)
    if prior.mode == "adaptive" and len(y) and len(failed):
        # A failure is taken to be as bad as the worst result. That is a guess, so like a fantasy it
        # has no say in the scale or in whether the history misleads, and a proof allows none.
        sign = 1 if prior.maximize else -1
        guess = sign * (sign * model.marginals(failed)[0]).clamp_max((sign * warp(y)).min())
        with fantasize():
            model = model.condition_on_observations(failed, guess[:, None])
    return _Progress(model, warp, space, X[done], X[pending], failed)


def warped_model(prior: MetaPrior, X: Tensor, y: Tensor) -> tuple[MetaGP, Warp]:
    """A model of `n` results after their warp, which is the identity under a certified prior."""
    warp = Warp.fit(y, prior.maximize) if prior.mode == "adaptive" else Warp()
    return MetaGP(X, warp(y)[:, None], prior), warp


def suggest(
    prior: MetaPrior,
    results: Source | Rows | None = None,
    q: int = 1,
    candidates: Source | Rows | None = None,
    seed: int = 0,
    *,
    confidence: Confidence | None = None,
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

    Example:
        >>> suggest(prior, results, q=4)  # doctest: +SKIP
    """
    if check_count("q", q) > MAX_BATCH:
        raise ValueError(f"q={q} is above the limit of {MAX_BATCH}. Ask for fewer at a time.")
    state = _progress(prior, results)
    acquisition = MetaUCB(state.model, confidence)
    seed, busy = check_count("seed", seed, 0), torch.cat([state.pending, state.failed])
    if candidates is None:
        for index in range(q):
            acquisition.set_X_pending(busy)
            pool = search(acquisition, prior.space, seed + index, busy)
            allowed = ~_among(pool, torch.cat([busy, state.finished]), state.space)
            busy = torch.cat([busy, pool[_best(acquisition, pool, allowed, q, index), None]])
        return prior.space.decode(busy[-q:])

    listed = _rows(candidates, prior, None, "the candidates")
    if len(listed.parameters) < q:
        raise ValueError(
            f"Asked for {q} suggestions, but {listed.where} has {len(listed.parameters)} rows."
        )
    space, pool = _encode(listed, state.space, prior, strict=not prior.settings.get("inferred"))
    free, untried = (~_among(pool, points, space) for points in (busy, state.finished))
    picks = []
    for index in range(q):
        acquisition.set_X_pending(busy)
        allowed = free & untried if (free & untried).any() else free
        picks.append(_best(acquisition, pool, allowed, q, index))
        busy = torch.cat([busy, pool[picks[-1], None]])
        free &= ~_among(pool, busy[-1:], space)
    return listed.source.iloc[picks]


def _best(acquisition: MetaUCB, pool: Tensor, allowed: Tensor, q: int, found: int) -> int:
    if not allowed.any():
        raise ValueError(
            f"Asked for {q}, but only {found} points are left that are neither tried, pending "
            "nor failed. To repeat a finished experiment, pass it in candidates."
        )
    return int(evaluate(acquisition, pool).masked_fill(~allowed, -torch.inf).argmax())


def _among(points: Tensor, others: Tensor, space: Space) -> Tensor:
    unit, known = space.to_unit(points), space.to_unit(others)
    return torch.cat(
        [(torch.cdist(part, known, p=np.inf) < _SAME).any(-1) for part in unit.split(4096)]
    )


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
    state, listed = _progress(prior, results), _rows(rows, prior, None, "the rows")
    X = _encode(listed, state.space, prior, strict=False)[1]
    intervals = prior.confidence(delta, warped=prior.mode == "adaptive").bind(state.model)
    with torch.no_grad():
        parts = [
            torch.stack([state.model.marginals(x)[0], *intervals(x)], -1) for x in X.split(4096)
        ]
    values = state.warp.inverse(torch.cat(parts)).cpu().numpy()
    return pd.DataFrame(values, index=listed.source.index, columns=["prediction", "lower", "upper"])
