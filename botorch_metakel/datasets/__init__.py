"""Real families of tuning tasks. CREDITS.md, beside this file, says where they are from."""

from __future__ import annotations

from dataclasses import replace
from importlib.resources import files

import pandas as pd

from botorch_metakel.space import Space
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.tables import read_tasks
from botorch_metakel.trials.tasks import TASK, Tasks

_SPACES = {
    "glmnet": [
        Parameter("alpha", "float", (0, 1)),
        Parameter("lambda", "float", (2.44e-4, 4), log=True),
    ],
    "tree": [
        Parameter("criterion", "categorical", choices=("entropy", "gini")),
        Parameter("splitter", "categorical", choices=("best", "random")),
        Parameter("max_depth", "int", (1, 16)),
        Parameter("min_samples_leaf", "int", (1, 100), log=True),
        Parameter("max_features", "float", (0.05, 1)),
        Parameter("ccp_alpha", "float", (1e-5, 0.1), log=True),
    ],
    # A search that leaves a parameter out has LightGBM's default, or the nearest value here.
    "lightgbm": [
        Parameter("n_estimators", "int", (10, 2000), log=True, default=100),
        Parameter("learning_rate", "float", (3e-3, 0.5), log=True, default=0.1),
        Parameter("num_leaves", "int", (2, 256), log=True, default=31),
        Parameter("max_depth", "int", (2, 16), default=16),
        Parameter("min_child_samples", "int", (1, 200), log=True, default=20),
        Parameter("subsample", "float", (0.4, 1), default=1.0),
        Parameter("colsample_bytree", "float", (0.2, 1), default=1.0),
        Parameter("reg_alpha", "float", (1e-3, 10), log=True, default=1e-3),
        Parameter("reg_lambda", "float", (1e-3, 100), log=True, default=1e-3),
    ],
}
# LightGBM's own other names for those parameters.
_ALIASES = {
    "n_estimators": "num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds "
    "nrounds num_boost_round max_iter",
    "learning_rate": "shrinkage_rate eta",
    "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
    "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "subsample": "bagging_fraction sub_row bagging",
    "colsample_bytree": "feature_fraction sub_feature",
    "reg_alpha": "lambda_l1 l1_regularization",
    "reg_lambda": "lambda_l2 lambda l2_regularization",
}
FAMILIES = (*_SPACES, "gcc")
# These columns of the LightGBM table describe its data sets.
_SIZES = ["rows", "columns"]
# Its history is of the data sets with at least so many rows. Smaller ones call for much smaller
# trees, and LightGBM is seldom used on them.
_LEAST_ROWS = 1000


def load_space(family: str) -> Space:
    """A family's parameters."""
    if family not in _SPACES:
        flags = load_table(family).columns.drop([TASK, "bytes"])
        return Space([Parameter(flag, "categorical", choices=(0, 1)) for flag in flags])
    aliases = _ALIASES if family == "lightgbm" else {}
    return Space(
        [replace(p, aliases=tuple(aliases.get(p.name, "").split())) for p in _SPACES[family]]
    )


def load_table(family: str) -> pd.DataFrame:
    """A family as a table, with the columns `task`, the parameters and the results."""
    if family not in FAMILIES:
        raise ValueError(f"There is no family {family!r}. Choose one of {list(FAMILIES)}.")
    with files(__name__).joinpath(f"{family}.csv").open() as stream:
        return pd.read_csv(stream)


def load_tasks(family: str, *, costs: bool = True) -> Tasks:
    """Real results at random settings, on each of some related tasks.

    Args:
        family: `"glmnet"`, elastic-net logistic regression, or `"tree"`, a decision tree: the AUC
            of 200 settings on 36 data sets. Or `"lightgbm"`: the loss of 64 settings on 35, with
            the descriptors `rows` and `columns`. Or `"gcc"`: the `bytes` of machine code for 150
            settings of 60 compiler flags, on 10 source files.
        costs: Whether LightGBM's history has each run's CPU `seconds`. Leave them out if you
            count trials and not time, since a search with costs starts with cheap trials.
    """
    table = load_table(family)
    space = load_space(family)
    if family == "gcc":
        return read_tasks(table, objective="bytes", maximize=False, space=space)
    if family != "lightgbm":
        return read_tasks(table, objective="auc", space=space)
    table = table[table["rows"] >= _LEAST_ROWS]
    return read_tasks(
        table.drop(columns=_SIZES if costs else [*_SIZES, "seconds"]),
        objective="loss",
        maximize=False,
        space=space,
        cost="seconds" if costs else None,
        descriptors={TASK: table.groupby(TASK)[_SIZES].first()},
    )
