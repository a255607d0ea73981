"""Each column's role. Where the user has not said, and the data leave a doubt, it is asked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.errors import Question
from botorch_metakel.space.names import name_key
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import budgets, cells, exports, numbers
from botorch_metakel.tables.owners import owners_of
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.tasks import TASK

# The objective of a table that is no export, if the user names none.
DEFAULT_OBJECTIVES = ["y", "value", "mean_test_score"]
# Words of numbers that are more often measured than set.
_MEASURED = re.compile(
    r"\b(loss|acc|accuracy|auc|score|error|err|rmse|mse|mae|r2|f1|recall|yield|conversion|ee|"
    r"selectivity|purity|reward|runtime|duration|elapsed|wall|cost|latency|pred|"
    r"metric|objective|result|area|val|valid|test|seed|id|fold|replicate|(fit|train|"
    r"training) time)\b"
)
# Words of numbers that are set in some tables, and measured in others.
_SPENT = re.compile(r"\b(time|seconds|secs?|minutes|hours|ms|memory|mem)\b")
# Words of numbers that say how precise a result is. "Se" alone is selenium.
_SPREAD = re.compile(
    r"\b(sd|(?<=\w )se|std|stdev|stddev|sem|stderr|deviation|variance|uncertainty)\b"
)
# Columns are judged by about this many rows, and by at least this many of each task.
_JUDGED_ROWS = 2000
_LEAST_JUDGED = 20
# A column counts the rows if it has this many, and rises by one in over this share of them.
_LEAST_COUNTED = 5
_COUNTING_SHARE = 0.9
# A column with more distinct values than this may be a name or a metric.
_MANY_VALUES = 10
# A number that some tasks lack is a setting if it has at most this many.
_FEW_LEVELS = 5
# Words are taken for names of rows if over this share of them differ.
_NAMING_SHARE = 0.8
# Numbers are taken for a metric above this rank correlation with the objective.
_METRIC_CORRELATION = 0.98
# Above this one, they may be the objective's replicate, or a time that follows from the settings.
_RELATED = 0.5


class Roles(NamedTuple):
    """The columns' names by their roles. There are no `parameters` until they are decided."""

    objectives: list[str]
    task: str | None
    parameters: list[str]
    sems: list[str | None]
    cost: str | None
    time: str | None = None

    def with_defaults(self, table: Table) -> Roles:
        """The roles with an export's own objective and a column "task", each column in one."""
        declared = {name for block in table.blocks for name in block.declared}
        implied = [block.export.objective for block in table.blocks if block.export]
        usual = [name for name in [*implied, *DEFAULT_OBJECTIVES] if name and name not in declared]
        objectives = self.objectives or [next(filter(table.find, usual), DEFAULT_OBJECTIVES[0])]
        has_task = TASK not in [*self.parameters, *objectives, *declared] and table.find(TASK)
        roles = self._replace(objectives=objectives, task=self.task or (TASK if has_task else None))
        roles._check(table)
        return roles

    def _check(self, table: Table) -> None:
        named: dict[str, Sequence[str | None]] = {
            "a parameter": self.parameters,
            "an objective": self.objectives,
            "the task": [self.task],
            "a standard error": list(set(self.sems)),
        }
        seen: dict[str, str] = {}
        for role, names in named.items():
            for name in filter(None, names):
                column = table.find(name) or name
                if column in seen:
                    raise ValueError(f"{column!r} is {role} and {seen[column]}. Give it one role.")
                seen[column] = role
        # The cost may be an objective too, and the time may name the task.
        for role, given in [("the cost", self.cost), ("the time", self.time)]:
            if given and seen.get(table.find(given) or "") == "a parameter":
                raise ValueError(f"{given!r} is {role} and a parameter. Give it one role.")

    def columns(self, table: Table) -> list[str | None]:
        """The columns that have a role, with the objective's first."""
        names = [*self.objectives, self.task, *self.parameters, *self.sems, self.cost, self.time]
        return [
            *(name and table.find(name) for name in names),
            cells.status_column(table),
            cells.feasibility_column(table),
            budgets.column_of(table, self.parameters),
        ]

    def with_parameters(self, table: Table) -> Roles:
        """Take the finished trials' other columns for parameters, and ask about doubtful ones."""
        if self.parameters:
            return self
        taken = self.columns(table)
        names = [name for name in table.cells if name not in taken and _may_be_set(table, name)]
        if not names:
            raise ValueError(
                f"No column of {table.where} is left for a parameter. Name them with --parameters "
                f"(parameters=). Its columns are: {listing(list(table.cells))}."
            )
        declared = {name for block in table.blocks for name in block.declared}
        unsure = [table.require(name, "parameter") for name in names if name not in declared]
        doubts = _Sample(table, self.task, taken[0], unsure).doubts() if unsure else {}
        lines = [f"{name!r} may be no parameter: it {doubt}." for name, doubt in doubts.items()]
        vague = [block.export for block in table.blocks if block.export and not block.declared]
        if unsure and vague and not vague[0].parameters:
            lines.append(f"An export of {vague[0].tool} does not tell parameters from metrics.")
        likely = [name for name in names if name not in doubts] or names
        table.questions.extend(Question(line, "parameters", likely) for line in lines)
        return self._replace(parameters=likely)

    def unused(self, table: Table) -> list[str]:
        """The columns that play no part. Notes say why."""
        used = self.columns(table)
        unused = [name for name in table.cells if name not in used]
        for is_set, reason in [(False, "they only keep the books"), (True, "they were not named")]:
            if names := [name for name in unused if _may_be_set(table, name) == is_set]:
                table.notes.append(f"not parameters, since {reason}: {listing(names)}")
        return unused


def _may_be_set(table: Table, name: str) -> bool:
    """Whether a column is neither bookkeeping, nor something else by its exporter's word."""
    for index, spelling in table.spellings[name].items():
        block = table.blocks[index]
        exported = block.export is not None and re.fullmatch(block.export.bookkeeping, spelling)
        is_plain = not (block.declared or exported or exports.is_bookkeeping(name))
        if is_plain or spelling in block.declared:
            return True
    return False


class _Sample:
    """Some finished trials, by which the `columns` that may be parameters are judged."""

    def __init__(
        self, table: Table, task: str | None, objective: str | None, columns: list[str]
    ) -> None:
        owners = owners_of(table, task).codes
        each = max(_JUDGED_ROWS // (owners.max() + 1), _LEAST_JUDGED)
        kept = (pd.Series(owners).groupby(owners).cumcount() < each).to_numpy()
        self.table = table.select(kept)
        self.owners = owners[kept]
        self.columns = columns
        self.objective = objective or columns[0]
        names = dict.fromkeys([*columns, self.objective])
        self.numbers = pd.DataFrame({n: numbers.parse(self.table, n).values for n in names})
        self.numeric = [n for n in columns if self.numbers[n].count() > self.table.has(n).sum() / 2]

    def doubts(self) -> dict[str, str]:
        """By column, why it may be no parameter."""
        doubts = {}
        for name in self.columns:
            labels = pd.Series(cells.labels(self.table, name))
            if labels.nunique(dropna=False) < 2:
                continue
            doubt = self._of_number(name) if name in self.numeric else _of_label(name, labels)
            if not doubt and labels.groupby(self.owners).nunique(dropna=False).max() < 2:
                doubt = "never varies within a task"
            if not doubt and any(self._replaces(name, other) for other in self.columns):
                doubt = "is in only some sources, where another column lacks"
            if doubt:
                doubts[name] = doubt
        return doubts

    def _replaces(self, name: str, other: str) -> bool:
        return self.table.spellings[name].keys().isdisjoint(self.table.spellings[other])

    def _of_number(self, name: str) -> str | None:
        words = re.sub(r"\W", " ", name_key(name))
        values = self.numbers[name].dropna()
        if _SPREAD.search(words) or name == "SE":
            return "may be a standard error, which --sem (sem=) takes"
        if _MEASURED.search(words):
            return "is named like a measurement"
        if len(self.columns) == 1:
            return None
        if budgets.may_count_steps(self.table, name):
            return "may count the steps of runs, of which the last is then the result"
        owners = self.owners[values.index]
        if _counts(values, owners) or _counts(values, np.zeros_like(owners)):
            return "counts the rows"
        if values.nunique() > _FEW_LEVELS and not np.isin(self.owners, owners).all():
            return "is in only some tasks, as a later measurement would be"
        if values.nunique() <= min(_MANY_VALUES, _NAMING_SHARE * len(values)):
            return None
        others = [other for other in self.numeric if other != name]
        is_namesake = _without_number(name) == _without_number(self.objective)
        if is_namesake and self._follows(name, [self.objective], _RELATED, _LEAST_COUNTED):
            return "may be a replicate of the objective"
        if self._follows(name, [self.objective], _METRIC_CORRELATION):
            return "follows the objective like another metric"
        if _SPENT.search(words) and others and values.nunique() > _NAMING_SHARE * len(values):
            on_levels = (self.numbers[others].nunique() <= _MANY_VALUES).all()
            has_all_digits = (values.round(2) != values).mean() > _NAMING_SHARE
            if (on_levels and has_all_digits) or self._follows(name, others, _RELATED):
                return "may be what a trial spent, which --cost (cost=) takes"
        return None

    def _follows(
        self, name: str, others: list[str], least: float, rows: int = _MANY_VALUES + 1
    ) -> bool:
        """Whether a column's rank correlation with another is high, in enough rows to tell."""
        ranks = self.numbers[[name, *others]].corr("spearman", min_periods=rows)
        return bool((ranks.iloc[0, 1:].abs() > least).any())


def _of_label(name: str, labels: pd.Series) -> str | None:
    if labels.nunique() > max(_MANY_VALUES, _NAMING_SHARE * len(labels)):
        return "differs in almost every row"
    if name_key(name) == "pattern" and labels.astype(str).str.fullmatch(r"[-+−\daA]+").all():
        return "spells out the other columns"
    return None


def _without_number(name: str) -> str:
    return re.sub(r"\W*\d+|\W[a-z]$", "", name_key(name))


def _counts(values: pd.Series, groups: np.ndarray) -> bool:
    """Whether the numbers of each group rise by one. If they are many, their order may be any."""
    ordered = values.sort_values() if values.nunique() > _MANY_VALUES else values
    steps = ordered.groupby(pd.Series(groups, values.index)).diff().dropna()
    return len(steps) >= _LEAST_COUNTED - 1 and (steps == 1).mean() > _COUNTING_SHARE
