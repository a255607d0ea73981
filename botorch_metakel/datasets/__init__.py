"""Two real families of tuning tasks. CREDITS.md, beside this file, says where they are from."""

from __future__ import annotations

from importlib.resources import files
from typing import Any

import pandas as pd

from botorch_metakel.space import Space
from botorch_metakel.tables import read_tasks
from botorch_metakel.tasks import Tasks

_SPACES: dict[str, list[dict[str, Any]]] = {
    "glmnet": [
        {"name": "alpha", "type": "float", "bounds": [0, 1]},
        {"name": "lambda", "type": "float", "bounds": [2.44e-4, 4], "log": True},
    ],
    "tree": [
        {"name": "criterion", "type": "categorical", "choices": ["entropy", "gini"]},
        {"name": "splitter", "type": "categorical", "choices": ["best", "random"]},
        {"name": "max_depth", "type": "int", "bounds": [1, 16]},
        {"name": "min_samples_leaf", "type": "int", "bounds": [1, 100], "log": True},
        {"name": "max_features", "type": "float", "bounds": [0.05, 1]},
        {"name": "ccp_alpha", "type": "float", "bounds": [1e-5, 0.1], "log": True},
    ],
}
FAMILIES = tuple(_SPACES)


def load_table(family: str) -> pd.DataFrame:
    """A family as a table, with the columns `task`, the parameters and `auc`."""
    if family not in FAMILIES:
        raise ValueError(f"There is no family {family!r}. Choose one of {list(FAMILIES)}.")
    with files(__name__).joinpath(f"{family}.csv").open() as stream:
        return pd.read_csv(stream)


def load_tasks(family: str) -> Tasks:
    """Cross-validated AUC at 200 random settings of a learner, on each of 36 public data sets.

    Args:
        family: `"glmnet"`, elastic-net logistic regression, or `"tree"`, a decision tree.
    """
    table = load_table(family)
    return read_tasks(table, objective="auc", space=Space.from_dicts(_SPACES[family]))
