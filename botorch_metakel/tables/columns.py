"""Which of a table's columns are parameters, where the user does not say."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.parameters.names import name_key
from botorch_metakel.parameters.parameter import listing
from botorch_metakel.tables import cells, numbers
from botorch_metakel.tables.exports import BOOKKEEPING
from botorch_metakel.tables.points import task_codes
from botorch_metakel.tables.table import Table

# Words of numbers that are more often measured than set.
_MEASURED = re.compile(
    r"\b(loss|acc|accuracy|auc|score|error|err|rmse|mse|mae|r2|f1|recall|yield|conversion|ee|"
    r"selectivity|purity|reward|runtime|duration|elapsed|wall|cost|latency|pred|"
    r"metric|objective|result|area|val|valid|test|seed|id|fold|replicate|(fit|train|"
    r"training) time)\b"
)
# Words of numbers that say how precise a result is. "Se" alone is selenium.
_SPREAD = re.compile(
    r"\b(sd|(?<=\w )se|std|stdev|stddev|sem|stderr|deviation|variance|uncertainty)\b"
)
# Columns are judged by about this many rows, from the start of some tasks.
_JUDGED_ROWS = 2000
_JUDGED_TASKS = 20
_SHOWN_DOUBTS = 5
# A column counts the rows if it has this many, and rises by one in over this share of them.
_LEAST_COUNTED = 5
_COUNTING_SHARE = 0.9
# A column with more distinct values than this may be a name or a metric.
_MANY_VALUES = 10
# Words are taken for names of rows if over this share of them differ.
_NAMING_SHARE = 0.8
# Numbers are taken for a metric above this rank correlation with the objective.
_METRIC_CORRELATION = 0.98


def parameter_names(table: Table, task: str | None, others: Sequence[str | None]) -> list[str]:
    """The parameters' columns, or an error that lists the candidates if there is any doubt.

    Args:
        table: The finished trials.
        task: The name of the tasks' column.
        others: The columns that have another role, with the objective's first.
    """
    blocks = table.blocks
    rest = [name for name in table.cells if name not in others]

    def is_parameter(name: str, index: int, spelling: str) -> bool:
        block = blocks[index]
        if block.declared:
            return spelling in block.declared
        exported = block.export is not None and re.fullmatch(block.export.bookkeeping, spelling)
        return not (exported or BOOKKEEPING.fullmatch(name_key(name)))

    names = [n for n in rest if any(is_parameter(n, *pair) for pair in table.spellings[n].items())]
    declared = {name for block in blocks for name in block.declared}
    unsure = [table.require(name, "parameter") for name in names if name not in declared]
    vague = [block.export for block in blocks if block.export and not block.declared]
    if vague and unsure and not vague[0].parameters:
        doubts = {
            unsure[0]: f"is from {vague[0].tool}, which does not tell parameters from metrics"
        }
    else:
        doubts = _doubts(table, unsure, others[0], task) if unsure else {}
    if doubts or not names:
        shown = list(doubts.items())[:_SHOWN_DOUBTS]
        reasons = "".join(f" {name!r} {reason}." for name, reason in shown)
        raise ValueError(
            f"It is unclear which columns of {table.where} are parameters.{reasons} Name them with "
            f"--parameters (in Python, parameters=). The candidates are: {','.join(names)}"
        )
    return names


def note_unused(table: Table, used: Sequence[str | None]) -> None:
    """Say which columns play no part."""
    if unused := [name for name in table.cells if name not in used]:
        table.notes.append(f"not parameters: {listing(unused)}")


def _sample(table: Table, task: str | None) -> tuple[Table, np.ndarray]:
    owners = task_codes(table, task)[0]
    kept = owners < _JUDGED_TASKS
    each = _JUDGED_ROWS // min(owners.max() + 1, _JUDGED_TASKS)
    kept[kept] = pd.Series(owners[kept]).groupby(owners[kept]).cumcount() < each
    return table.select(kept), owners[kept]


def _doubts(
    table: Table, columns: list[str], objective: str | None, task: str | None
) -> dict[str, str]:
    sample, owners = _sample(table, task)
    results = pd.Series(numbers.parse(sample, objective).values if objective else np.nan)
    order = np.argsort(owners, kind="stable")
    same_task = np.diff(owners[order]) == 0
    doubts = {}
    for column in columns:
        values = numbers.parse(sample, column).values
        codes = pd.factorize(cells.labels(sample, column), use_na_sentinel=False)[0]
        distinct = codes.max() + 1
        numeric = np.isfinite(values).mean() > 0.5
        if distinct < 2:
            continue
        words = re.sub(r"\W", " ", name_key(column))
        if numeric and (_SPREAD.search(words) or column == "SE"):
            doubts[column] = "may be a measurement's standard error, which --sem (sem=) takes"
        elif numeric and _MEASURED.search(words):
            doubts[column] = "may be a measurement"
        elif len(values) >= _LEAST_COUNTED and _counts(np.diff(values[order])[same_task]):
            doubts[column] = "counts the rows"
        elif not numeric and distinct > max(_MANY_VALUES, _NAMING_SHARE * len(codes)):
            doubts[column] = "differs in almost every row"
        elif not np.diff(codes[order])[same_task].any():
            doubts[column] = "never varies within a task"
        elif numeric and distinct > _MANY_VALUES and len(columns) > 1 and _follows(values, results):
            doubts[column] = "follows the objective like another metric"
    return doubts


def _counts(steps: np.ndarray) -> bool:
    return bool((steps == 1).sum() > _COUNTING_SHARE * len(steps))


def _follows(values: np.ndarray, results: pd.Series) -> bool:
    ranks = pd.DataFrame({"values": values, "results": results}).corr("spearman")
    return bool(abs(ranks.iloc[0, 1]) > _METRIC_CORRELATION)
