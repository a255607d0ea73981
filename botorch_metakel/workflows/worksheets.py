"""A plan as rows for a lab: rounded, explained, and added to its results file."""

from __future__ import annotations

import math
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from botorch_metakel.notes import collected
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.space.rounding import round_rows
from botorch_metakel.tables import appending
from botorch_metakel.tables.exports import OWN
from botorch_metakel.tables.layout import column_key
from botorch_metakel.tables.rows import open_rows, read_rows
from botorch_metakel.tables.table import is_blank
from botorch_metakel.tables.writing import worksheet
from botorch_metakel.trials.tasks import TASK
from botorch_metakel.workflows.explanations import explain, legible
from botorch_metakel.workflows.reader import TaskReader

# The keys of columns that say what a campaign is about. Only these are repeated in a new row.
_SUBJECT = re.compile(
    r"(task|campaign|project|study|problem|system|substrate|reaction|electrophile|nucleophile|"
    r"compound|molecule|material|target|cell line|strain|data ?set|workload|benchmark)( id| name)?"
)


class Plan(NamedTuple):
    """Suggested rows, their points, the campaign that chose them, and the candidates, if any."""

    rows: pd.DataFrame
    points: Tensor
    campaign: Campaign
    pool: Tensor | None


class Worksheet(NamedTuple):
    """Rows to run, with room for their results; and for each, its predictions and its role."""

    rows: pd.DataFrame
    reasons: pd.DataFrame

    @classmethod
    def of(cls, plan: Plan, reader: TaskReader, explore: float) -> Worksheet:
        rows, X, campaign, pool = plan
        with collected():  # Planning has given them all.
            if pool is None:
                rows = round_rows(rows, campaign.region)
                X = reader.space.encode(rows).to(campaign.trials.X)
            reasons = explain(campaign, X, pool, explore)
        if "chance" in reasons:
            # Rounding down never promises more than there is.
            reasons["chance"] = [f"{math.floor(100 * chance)}%" for chance in reasons["chance"]]
        further = [*(prior.provenance.sem for prior in reader.priors), reader.cost]
        return cls(
            worksheet(rows, campaign.space, [*reader.outcomes, *filter(None, further)]), reasons
        )

    def append(
        self,
        path: Path,
        reader: TaskReader,
        annotate: bool,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        """Add the rows to a results file, or start one. The caller holds its lock."""
        if not path.exists():
            appending.start_file(path, self._annotated(1) if annotate else self.rows)
            return
        space = reader.priors[0].space
        provenance = reader.priors[0].provenance
        answers = provenance.answers
        table = open_rows(path, space, reader.outcomes, str(path), encoding, decimal, answers)
        rows = self._annotated(appending.next_plate(table)) if annotate else self.rows
        used = [table.find(str(name)) for name in self.rows]
        task = table.find(provenance.task or TASK)
        for column, cells in table.cells.items():
            is_subject = _SUBJECT.fullmatch(column_key(column)) and len(set(cells)) == 1
            if column not in used and (column == task or is_subject):
                names = [cell for cell in cells if not is_blank(cell)]
                rows = rows.assign(**{column: names[-1] if names else ""})
        limits = [prior.limits for prior in reader.priors]
        read = partial(
            read_rows,
            space=space,
            objective=reader.outcomes,
            encoding=encoding,
            decimal=decimal,
            limits=limits,
            answers=answers,
        )
        appending.append_rows(path, table, rows, space, read, encoding)

    def _annotated(self, plate: int) -> pd.DataFrame:
        reasons = legible(self.reasons, 4)
        annotations = {OWN + name: values.to_numpy() for name, values in reasons.items()}
        return self.rows.assign(**{appending.PLATE: plate}, **annotations)
