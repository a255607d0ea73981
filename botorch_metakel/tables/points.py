"""From cells to points, where past tasks may lack a parameter or have further labels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.space import Space
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.tables import cells, numbers
from botorch_metakel.tables.exports import is_bookkeeping
from botorch_metakel.tables.layout import column_key
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.guessing import likely_meant, without_remark


def parameter_cells(table: Table, space: Space, strict: bool = True) -> pd.DataFrame:
    """The parameters' columns as numbers and labels, under the space's names.

    A missing column holds its default, or blanks. So does an unreadable cell, which is complained
    of if `strict`.
    """
    columns = {}
    for parameter in space:
        column = table.find(parameter.name)
        if column is None:
            values = pd.Series(np.full(len(table), np.nan))
        elif parameter.is_label:
            values = pd.Series(cells.labels(table, column))
            if table.answers.merge_spellings:
                values = values.map(partial(without_remark, choices=parameter.choices), "ignore")
        elif strict:
            values = pd.Series(cells.numbers(table, column), copy=False)
        else:
            values = pd.Series(numbers.parse(table, column).values, copy=False)
        if parameter.has_default:
            values = _filled(values, parameter, _absent(table, parameter.name), parameter.default)
        columns[parameter.name] = values
    for child in space:
        for name, values in child.active_when.items():
            # A source from before a choice was made shows it by the parameter that depends on it.
            implied = columns[child.name].notna().to_numpy() & _absent(table, name)
            if space[name].has_default or not implied.any():
                continue
            if len(values) > 1:
                remedy = f"Add the column {name!r}, or give that parameter a default."
                table.complain(implied, child.name, f"it depends on {name}, which lacks. {remedy}")
            columns[name] = _filled(columns[name], space[name], implied, values[0])
    return pd.DataFrame(columns, copy=False)


def _absent(table: Table, name: str) -> np.ndarray:
    """Which rows are from a source that lacks a column."""
    column = table.find(name)
    return np.ones(len(table), dtype=bool) if column is None else ~table.has(column)


def check_renamed(table: Table, space: Space, used: Sequence[str | None]) -> None:
    """Refuse to assume a parameter's value where a column of no known role may hold it."""
    ignored = {column_key(name) for name in [*table.answers.ignored, *space.names]}
    strangers = [
        name
        for name in table.cells
        if name not in used and column_key(name) not in ignored and not is_bookkeeping(name)
    ]
    for parameter, name in product(space, strangers):
        absent = _absent(table, parameter.name)
        if not absent[table.has(name)].all():
            continue
        if parameter.is_label:
            fits = parameter.positions(pd.Series(cells.labels(table, name))) >= 0
        else:
            values = numbers.parse(table, name).values
            fits = (parameter.bounds[0] <= values) & (values <= parameter.bounds[1])
        if fits.any() and 2 * fits.sum() >= cells.labels(table, name).notna().sum():
            raise ValueError(
                f"{table.blocks[table.origin[fits.argmax()]].where} has no column "
                f"{parameter.name!r}, but has {name!r}, which may hold it. Rename that column if "
                f"it does. If not, add a column {parameter.name!r}."
            )


def _filled(values: pd.Series, parameter: Parameter, rows: np.ndarray, value: object) -> pd.Series:
    kind = object if parameter.is_label else float
    return pd.Series(np.where(rows, np.array(value, dtype=kind), values.to_numpy(kind)), dtype=kind)


def encode(table: Table, frame: pd.DataFrame, space: Space) -> Tensor:
    """The points of `parameter_cells`. One error lists all of the table's bad cells."""
    X, invalid = space.read(frame)
    for parameter, rows in zip(space, invalid.T.numpy(), strict=True):
        if rows.any():
            remedy = "Correct the cell, drop the row, or change the space."
            column = table.find(parameter.name) or parameter.name
            table.complain(rows, column, f"the parameter is {parameter}. {remedy}")
    table.check()
    return X


def outside(space: Space, X: Tensor) -> tuple[int, str] | None:
    """The first row with a number outside the space's bounds, if any, and what it has."""
    low, high = space.bounds
    slack = 1e-6 * (high - low)
    numeric = torch.tensor([not p.is_label for p in space])
    beyond = numeric & ((low - slack > X) | (high + slack < X))
    if not beyond.any():
        return None
    row, column = beyond.nonzero()[0].tolist()
    return row, f"has {X[row, column].item():.6g}, outside {space.parameters[column]}"


def with_retired_labels(space: Space, frame: pd.DataFrame) -> Space:
    """The space with the further labels that past tasks used.

    A label that occurs once, or looks like one of the choices, is more likely a slip. It is left
    out, so that encoding points at it.
    """
    for parameter in space.parameters:
        if parameter.is_label:
            labels = frame[parameter.name]
            counts = labels[parameter.positions(labels) < 0].value_counts(sort=False)
            retired = [
                k
                for k, count in counts.items()
                if count > 1 and likely_meant(k, parameter.choices) is None
            ]
            if retired:
                space = space.widened(pd.DataFrame({parameter.name: retired}, dtype=object))
    return space


def lacking(table: Table, frame: pd.DataFrame, space: Space, owners: np.ndarray) -> np.ndarray:
    """`tasks x d`: whether a task has no value for a parameter in any row, nor a default."""
    gaps = np.zeros((owners.max(initial=0) + 2, len(space)), dtype=bool)
    for index, parameter in enumerate(space):
        column = table.find(parameter.name)
        if column is None and not (parameter.active_when or parameter.has_default):
            try:
                table.require(parameter.name, "parameter")
            except ValueError as error:
                remedy = "If it is new, give it a default, or learn without it and use prior.over."
                raise ValueError(f"{error} {remedy}") from None
        filled = frame[parameter.name].notna().to_numpy()
        if column is not None and None in parameter.choices:
            filled = table.has(column)
        if not parameter.has_default and not filled.all():
            gaps[:-1, index] = True
            gaps[owners[filled], index] = False
    return gaps


def with_placeholders(frame: pd.DataFrame, space: Space, unknown: np.ndarray) -> pd.DataFrame:
    """The cells, with a valid value wherever the `n x d` mask says that one is unknown."""
    for parameter, rows in zip(space, unknown.T, strict=True):
        if rows.any():
            placeholder = parameter.choices[0] if parameter.is_label else parameter.middle
            frame = frame.assign(
                **{parameter.name: _filled(frame[parameter.name], parameter, rows, placeholder)}
            )
    return frame
