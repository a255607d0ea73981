"""From a new task's tables to the tensors of its campaign."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import as_priors, costs_of
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import budgets, layout
from botorch_metakel.tables.points import outside
from botorch_metakel.tables.rows import Rows, read_rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.trials.guessing import likely_meant
from botorch_metakel.trials.penalties import REMEDY
from botorch_metakel.trials.states import DONE, FAILED
from botorch_metakel.trials.tasks import describe_left_out
from botorch_metakel.trials.trials import Trials

# Rows that are left out for these reasons are no cause for a warning.
_ORDINARY = (layout.ABOVE, layout.HEADER, layout.UNITS, layout.UNUSED, budgets.LATER_STEP)


def on_one_space(prior: MetaPrior | Sequence[MetaPrior]) -> list[MetaPrior]:
    """The priors, all on the first one's parameters. Each keeps its own rules."""
    first, *others = as_priors(prior)
    priors = [first]
    for other in others:
        if set(other.space.names) != set(first.space.names):
            raise ValueError(
                f"The prior for {other.objective} has the parameters {other.space.names}, but that "
                f"for {first.objective} has {first.space.names}. Read both with the same "
                "parameters=, or carry them to one space with prior.over(space)."
            )
        priors.append(other.over(Space(first.space.parameters, other.space.rules)))
    return priors


def _new_label(label: object, choices: Sequence[object]) -> str:
    meant = likely_meant(label, choices)
    return repr(label) if meant is None else f"{label!r} (for {meant!r}?)"


class TaskReader:
    """Reads one new task's tables. A label that the prior lacks keeps its number across them.

    Attributes:
        priors: One for each outcome, on the same parameters.
        space: Theirs, with the further labels that have been read.
        cost: The name of the column of costs, if the priors know of one.
    """

    def __init__(self, prior: MetaPrior | Sequence[MetaPrior]) -> None:
        self.priors = on_one_space(prior)
        self.outcomes = [outcome_prior.objective for outcome_prior in self.priors]
        self.space = self.priors[0].space
        costs = costs_of(self.priors)
        self.cost = None if costs is None else costs.name

    def columns(self, names: str | Sequence[str]) -> tuple[int, ...]:
        """The positions of the parameters that a user names."""
        positions = []
        for name in [names] if isinstance(names, str) else names:
            if len(matches := match_name(name, self.space.names)) != 1:
                raise ValueError(
                    f"{name!r} is no parameter. They are: {listing(self.space.names)}."
                )
            positions.append(self.space.names.index(matches[0]))
        return tuple(dict.fromkeys(positions))

    def rows(
        self, source: Source | Rows, called: str, with_results: bool = False, **reading: Any
    ) -> Rows:
        """Read a table, and warn of whatever in it is not used. `reading` is for `read_rows`."""
        if isinstance(source, Rows):
            return source
        outcomes = self.outcomes if with_results else None
        provenance = self.priors[0].provenance
        history: dict[str, Any] = {
            "task": provenance.task,
            "units": provenance.units,
            "answers": provenance.answers,
            "sems": [prior.provenance.sem for prior in self.priors],
            "cost": self.cost,
            "limits": [prior.limits for prior in self.priors],
        }
        rows = read_rows(
            source, self.priors[0].space, outcomes, called=called, **history, **reading
        )
        for line in describe_left_out(
            [row for row in rows.left_out if row.reason not in _ORDINARY]
        ):
            warn(f"Left out {line}.")
        for note in rows.notes:
            warn(f"While reading {called}: {note}.")
        return rows

    def points(self, rows: Rows, strict: bool = False) -> Tensor:
        """Labels and numbers beyond the prior's space are unexplored, or errors if `strict`."""
        known = self.space
        try:
            X = known.encode(rows.parameters, rows.where)
        except ValueError:
            if strict:
                raise
            self.space = known.widened(rows.parameters)
            X = self.space.encode(rows.parameters, rows.where)
        stray = outside(self.space, X)
        place = stray and f"row {rows.parameters.index[stray[0]]} {stray[1]}"
        if place and strict:
            raise ValueError(
                f"In {rows.where}, {place}. Drop the row, or widen the space with prior.over."
            )
        unexplored = [place] if place else []
        new_labels = [
            _new_label(label, old.choices)
            for parameter, old in zip(self.space, known, strict=True)
            for label in parameter.choices[len(old.choices) :]
        ]
        lack = "nothing there"
        if new_labels:
            unexplored.append(f"the labels [{', '.join(new_labels)}] are new")
            if self.priors[0].inference.learned_geometry.embeddings:
                lack = "nothing there, and the prior has no descriptors for it"
        if unexplored:
            warn(
                f"In {rows.where}, {', and '.join(unexplored)}. The history says {lack}, so it "
                "counts as unexplored. If that is a typing error, correct it, or the history may "
                "seem not to fit."
            )
        return X.to(self.priors[0].eta.device)

    def results(self, results: Source | Rows | None) -> Rows:
        if results is None or (isinstance(results, pd.DataFrame) and len(results) == 0):
            results = pd.DataFrame(columns=[*self.space.names, *self.outcomes], dtype=float)
        rows = self.rows(results, "the results", with_results=True)
        states = rows.states.copy()
        for j, prior in enumerate(self.priors):
            y = np.where(states == DONE, rows.outcomes[:, j], np.nan)
            sems = None if rows.sems is None else torch.tensor(rows.sems[:, j])
            for row in np.flatnonzero(prior.penalties(torch.from_numpy(y), sems)):
                states[row] = FAILED
                warn(
                    f"In {rows.where}, the {prior.objective} of {y[row]:.10g} in row "
                    f"{rows.parameters.index[row]} counts as a failed trial. {REMEDY}"
                )
        return replace(rows, states=states)

    def trials(self, results: Source | Rows | None) -> Trials:
        rows = self.results(results)
        X = self.points(rows)
        return Trials.of(X, rows.outcomes, rows.states, sems=rows.sems, costs=rows.costs)
