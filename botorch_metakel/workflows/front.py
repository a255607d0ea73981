"""The best trade-offs among a task's results."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import torch
from botorch.utils.multi_objective import is_non_dominated

from botorch_metakel.notes import entry_point
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.aims import Aims, ByOutcome, Where
from botorch_metakel.space.region import Region
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.tables.writing import with_integers
from botorch_metakel.trials.states import DONE
from botorch_metakel.workflows.reader import TaskReader


@entry_point
def front(
    prior: MetaPrior | Sequence[MetaPrior],
    results: Source | Rows,
    *,
    where: Where = None,
    targets: ByOutcome = None,
) -> pd.DataFrame:
    """The results that no other one beats in every outcome. With one outcome, the best.

    Args:
        prior: One prior for each outcome. Only their names, directions and rules are used.
        results: As for `suggest`. A row that lacks an outcome cannot be placed, and is left out.
        where: Rules and limits that a row must meet, as for `suggest`.
        targets: Values to hit, as for `suggest`.

    Returns:
        The parameters and the outcomes of those rows, with their index, from the best in the first
        outcome to the worst.
    """
    reader = TaskReader(prior)
    rows = reader.results(results)
    reader.points(rows)  # A rule may name a label that only the results have.
    aims = Aims.of(reader.priors, where, None, targets, reader.outcomes, reader.space)
    return best_rows(reader, rows, aims)


def best_rows(reader: TaskReader, rows: Rows, aims: Aims) -> pd.DataFrame:
    """`front`, for results that have been read."""
    X = reader.space.encode(rows.parameters, rows.where)
    Y = torch.tensor(rows.outcomes)
    stated = Region(reader.space, aims.rules).stated()
    whole = torch.from_numpy(rows.states == DONE) & Y.isfinite().all(-1)
    kept = (whole & aims.within_limits(Y) & stated.holds(X)).nonzero()[:, 0]
    objectives = aims.objectives(Y[kept], [1 if prior.maximize else -1 for prior in reader.priors])
    best = is_non_dominated(objectives, deduplicate=False)
    order = kept[best][objectives[best, 0].argsort(descending=True, stable=True)].tolist()
    outcomes = dict(zip(reader.outcomes, Y.T.numpy(), strict=True))
    return with_integers(rows.parameters, reader.space).assign(**outcomes).iloc[order]
