"""Which of a table's columns are parameters."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.space.names import name_key
from botorch_metakel.tables.cells import labels, parse_numbers, status_column
from botorch_metakel.tables.table import PREFIX, Table

# The objective that an exporter implies, if the user names none.
DEFAULT_OBJECTIVES = ["y", "value", "mean_test_score"]
_BOOKKEEPING = re.compile(
    r"unnamed: \d+|index level \d+|#|id|index|row|no\.?|number|name|(run|trial|exp|"
    r"experiment|entry)"
    r"( (id|no\.?|number|index|name|#))?|arm name|generation (method|node)|(fail|status) reason|"
    r"date|datetime.*|timestamp|created|updated|notes?|comments?|remarks?|user|operator|tags|sweep"
)
# Words of numbers that are more often measured than set.
_MEASURED = re.compile(
    r"\b(loss|acc|accuracy|auc|score|error|err|rmse|mse|mae|r2|f1|recall|yield|conversion|ee|"
    r"selectivity|purity|reward|runtime|duration|elapsed|wall|cost|latency|std|sem|stderr|pred|"
    r"metric|objective|result|area|val|valid|test|seed|id|fold|replicate|(fit|train|"
    r"training) time)\b"
)


def prepare(table: Table) -> None:
    """Undo what exporters do to rows."""
    frame = table.frame
    if {"trial_id", "training_iteration"} <= set(frame.columns):  # Ray Tune logs every iteration
        steps = parse_numbers(table, "training_iteration")[0]
        order = np.argsort(steps, kind="stable")
        earlier = frame["trial_id"].iloc[order].duplicated(keep="last").to_numpy()
        if earlier.any():
            table.notes.append(f"only each trial's last iteration in {table.where} was used")
            table.frame = frame.iloc[np.sort(order[~earlier])]
    elif "params" in frame.columns:  # scikit-learn writes None as it writes an inactive parameter
        for column in [c for c in frame.columns if c.startswith("param_")]:
            unset = frame["params"].astype(str).str.contains(f"'{column[6:]}': None", regex=False)
            if unset.any():
                table.frame = table.frame.assign(
                    **{column: frame[column].astype(object).mask(unset, "None")}
                )


def parameter_names(
    tables: Sequence[Table], task: str | None, objectives: Sequence[str]
) -> list[str]:
    """The parameters' names, or an error that lists the candidates if there is any doubt."""
    names: dict[str, str] = {}
    doubts: dict[str, str] = {}
    for table in tables:
        taken = {*map(table.find, objectives), task and table.find(task), status_column(table)}
        certain = _declared(table)
        rest = [column for column in table.frame.columns if column not in taken]
        columns = [c for c in rest if c in certain] or [
            c for c in rest if not _BOOKKEEPING.fullmatch(name_key(c))
        ]
        if ignored := [column for column in rest if column not in columns]:
            table.notes.append(f"not parameters: {', '.join(ignored)}")
        known = {table.find(name) for name in names.values()}
        for column in columns:
            if table.require(column, "parameter") not in known:
                names.setdefault(column, PREFIX.sub("", column) if certain else column)
        if not certain:
            doubts |= _doubts(table, columns, table.find(objectives[0]), task and table.find(task))
    if doubts or not names:
        reasons = "".join(f" {name!r} {reason}." for name, reason in list(doubts.items())[:5])
        raise ValueError(
            f"It is unclear which columns of {tables[0].where} are parameters.{reasons} "
            "Name them with --parameters (in Python, parameters=). "
            f"The candidates are: {','.join(names.values())}"
        )
    return list(names.values())


def _declared(table: Table) -> list[str]:
    """The columns that an exporter marks as parameters."""
    columns = list(table.frame.columns)
    keys = [name_key(column) for column in columns]
    prefixed = [column for column in columns if PREFIX.match(column)]
    signs = {"number", "state", "params", "mean test score", "mean fit time", "trial id"}
    if prefixed and (
        signs & set(keys) or any(c.lower().startswith(("config", "params_")) for c in prefixed)
    ):
        return prefixed
    if "arm name" in keys and "trial status" in keys:  # older Ax puts them between these two
        between = columns[keys.index("arm name") + 1 : keys.index("trial status")]
        if keys[keys.index("trial status") + 1 :][:1] == ["generation method"]:
            return between
    return []


def _doubts(
    table: Table, columns: list[str], objective: str | None, task: str | None
) -> dict[str, str]:
    keys = {name_key(column) for column in table.frame.columns}
    if {"arm name", "trial index"} <= keys or {"name", "state"} <= keys:
        return (
            {columns[0]: "is from an export that does not tell parameters from metrics"}
            if columns
            else {}
        )
    sample = Table(table.frame.head(2000), table.where, table.name, table.decimal)
    results = pd.Series(parse_numbers(sample, objective)[0] if objective else np.nan)
    owners = labels(sample, task).astype(str).to_numpy() if task else np.zeros(len(sample.frame))
    doubts = {}
    for column in columns:
        values = pd.Series(parse_numbers(sample, column)[0])
        cells = labels(sample, column).astype(str)
        distinct, numeric = cells.nunique(), values.notna().mean() > 0.5
        if distinct < 2:
            continue
        if numeric and _MEASURED.search(re.sub(r"\W", " ", name_key(column))):
            doubts[column] = "may be a measurement"
        elif len(values) > 4 and (values.groupby(owners).diff().dropna() == 1).mean() > 0.9:
            doubts[column] = "counts the rows"
        elif not numeric and distinct > max(10, 0.8 * len(cells)):
            doubts[column] = "differs in almost every row"
        elif cells.groupby(owners).nunique().max() == 1:
            doubts[column] = "never varies within a task"
        elif (
            numeric
            and distinct > 10
            and len(columns) > 1
            and results.nunique() > 1
            and abs(values.corr(results, "spearman")) > 0.98
        ):
            doubts[column] = "follows the objective like another metric"
    return doubts
