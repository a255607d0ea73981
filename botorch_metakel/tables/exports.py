"""What each tool's export looks like. Patterns are matched against whole column names."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from botorch_metakel.space.names import name_key

# The names of the package's own columns start with this.
OWN = "metakel "
# The keys of columns that are never parameters, in any table.
BOOKKEEPING = re.compile(
    r"unnamed: \d+|index level \d+|#|id|index|row|no\.?|number|name"
    r"|(run|trial|exp|experiment|entry|well|vial|plate)( (id|no\.?|number|index|name|#))?"
    r"|date|datetime.*|timestamp|created|updated|notes?|comments?|remarks?|user|operator|tags|sweep"
    rf"|(std|standard|run) ?order|center ?pt|pt ?type|metadata/.*|{OWN}.*"
)
# Summit starts its second row with this, and then says which columns are data.
TYPE_ROW = "TYPE"


@dataclass(frozen=True)
class Export:
    """One tool's table.

    Attributes:
        tool: Its name.
        signs: A table is this export if each pattern matches one of its columns.
        parameters: The prefix of the parameters' columns. Without one, the export does not tell
            parameters from metrics, and the user must.
        outcomes: The prefix of the metrics' columns, if they have one.
        objective: The result that is meant if the user names none.
        status: The column that says what became of each trial.
        bookkeeping: The columns that are neither parameters nor metrics.
        budget: The column that says how long each trial ran.
        trial: If a trial has a row for each step, the column that names it.
        blank_is_none: Whether None among the choices is written as a blank.
        settings: A column that repeats each row's parameters as a dict, where None can be told
            from a parameter that is absent.
        in_lists: Whether each parameter's value is in a list of one, or of none if it is absent.
        between: Two columns that enclose the parameters, and the column that must then come next.
        feasible: The column that says whether each trial met its constraints.
        minimizes: Whether the tool always minimises its objective.
        nameless: The objectives whose names say nothing, and that may have had either direction.
        all_ended: Whether no trial can still be running, so that one without a result has failed.
        others: How many columns it may have besides its signs' and its bookkeeping, if that is
            what tells it from a plain table.
    """

    tool: str
    signs: tuple[str, ...]
    parameters: str | None = None
    outcomes: str | None = None
    objective: str | None = None
    status: str | None = None
    bookkeeping: str = ""
    budget: str | None = None
    trial: str | None = None
    blank_is_none: bool = False
    settings: str | None = None
    in_lists: bool = False
    between: tuple[str, str, str] | None = None
    feasible: str | None = None
    minimizes: bool = False
    nameless: str | None = None
    all_ended: bool = False
    others: float = math.inf


_OPTUNA = Export(
    "Optuna",
    signs=("params_.+", "number|datetime_start", "state"),
    parameters="params_",
    objective="value",
    status="state",
    bookkeeping="number|state|values?(_.+)?|datetime_.+|duration|(user|system)_attrs_.+",
    blank_is_none=True,
    nameless=r"values?(_\d+)?",
)
# Each comment names the function that writes the table.
EXPORTS = [
    # Study.trials_dataframe, whole or with some of its attrs and a column of tasks
    _OPTUNA,
    replace(_OPTUNA, signs=("params_.+",), others=1),
    # The CSV download in optuna_dashboard._app
    Export(
        "Optuna Dashboard",
        signs=("Number", "State", "Param .+"),
        parameters="Param ",
        objective="Value",
        nameless=r"value|objective \d+",
        status="State",
        blank_is_none=True,
    ),
    # HalvingGridSearchCV.cv_results_
    Export(
        "scikit-learn's successive halving",
        signs=("param_.+", "iter", "n_resources"),
        parameters="param_",
        objective="mean_test_score",
        budget="n_resources",
        settings="params",
        all_ended=True,
    ),
    # GridSearchCV.cv_results_
    Export(
        "scikit-learn",
        signs=("param_.+", "params|mean_test_.+|mean_fit_time"),
        parameters="param_",
        objective="mean_test_score",
        settings="params",
        all_ended=True,
    ),
    # ResultGrid.get_dataframe, and each trial's result.json
    Export(
        "Ray Tune",
        signs=("trial_id", "training_iteration"),
        parameters="config[/.]",
        budget="training_iteration",
        trial="trial_id",
    ),
    # mlflow.search_runs
    Export(
        "MLflow",
        signs=(r"params\..+",),
        parameters=r"params\.",
        outcomes=r"metrics\.",
        status="status",
    ),
    # The CSV download of MLflow's table of runs
    Export(
        "MLflow's page",
        signs=("Run ID", "Source Type"),
        status="Status",
        bookkeeping="Start Time|Duration|Run ID|Name|Source Type|Source Name|User",
    ),
    # Trials.trials, with its dicts flattened
    Export(
        "hyperopt",
        signs=("misc[/.]vals[/.].+",),
        parameters="misc[/.]vals[/.]",
        outcomes="result[/.]",
        objective="loss",
        status="status",
        in_lists=True,
        minimizes=True,
    ),
    # The runs of wandb.Api, and any other log that keeps the settings in one dict
    Export(
        "Weights & Biases",
        signs=("(config|params)[/.].+",),
        parameters="(config|params)[/.]",
        outcomes="summary[/.]",
        status="state",
    ),
    # The CSV download of a table of runs
    Export(
        "Weights & Biases' page",
        signs=("Name", "State"),
        status="State",
        bookkeeping="Name|Notes|User|Tags|Created|Runtime|Sweep|ID|Group|Job Type",
    ),
    # Client.summarize and exp_to_df
    Export(
        "Ax",
        signs=("trial_index", "arm_name"),
        status="trial_status",
        feasible="is_feasible",
        bookkeeping="trial_index|arm_name|generation_(method|node)|(fail_|status_)?reason|is_feasible",
        between=("arm_name", "trial_status", "generation_method"),  # This held before version 1.
    ),
]

_PREFIX = re.compile(
    "(" + "|".join(p for e in EXPORTS for p in (e.parameters, e.outcomes) if p) + ")(?=.)"
)


def bare(name: str) -> str:
    """A column's name without any exporter's prefix."""
    prefix = _PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def is_bookkeeping(name: str) -> bool:
    return bool(BOOKKEEPING.fullmatch(name_key(name)))


def typed(name: str, kind: str) -> str:
    """A column's name, marked as bookkeeping if its cell in a `TYPE_ROW` says so."""
    return f"metadata/{name}" if kind == "METADATA" else name


def export_of(columns: Sequence[str]) -> Export | None:
    """The first export whose signs a table has."""
    for export in EXPORTS:
        if all(any(re.fullmatch(sign, name) for name in columns) for sign in export.signs):
            pattern = "|".join(
                [*export.signs, export.bookkeeping, BOOKKEEPING.pattern, "(?i:task)"]
            )
            if sum(not re.fullmatch(pattern, name) for name in columns) <= export.others:
                return export
    return None


def declared(export: Export, columns: Sequence[str]) -> list[str]:
    """The columns that an export marks as parameters."""
    if export.parameters:
        return [name for name in columns if re.match(f"(?:{export.parameters}).", name)]
    if export.between:
        first, last, following = export.between
        if (last, following) in pairwise(columns):
            return list(columns[columns.index(first) + 1 : columns.index(last)])
    return []
