"""A `Space` from the values in tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from botorch_metakel.space import MAX_LABELS, Parameter, Space, label_key
from botorch_metakel.space.activation import activating
from botorch_metakel.tables.cells import labels, numbers, parse_numbers
from botorch_metakel.tables.points import task_keys
from botorch_metakel.tables.table import Table

# Words among at most this many numbers make a column of labels, like max_depth in 3, 5, None.
_FEW_NUMBERS = 12
# An integer can explain blank cells if its values are used this often on average.
_USES_OF_A_PARENT = 2


def infer_space(
    tables: Sequence[Table], names: Sequence[str], task: str | None, keep_constants: bool
) -> Space:
    """Bounds are the range seen.

    Blank cells mean an inactive parameter if they follow from another one in their rows, and an
    unknown one if they fill whole tasks. Among labels, any other blank is the label None.
    """
    parameters = []
    columns = {}
    owners = pd.factorize(np.concatenate([task_keys(table, task) for table in tables]))[0]
    for name in names:
        values = _values(tables, name)
        if values.isna().all():
            if keep_constants:
                raise ValueError(f"Column {name!r} of {tables[0].where} is empty. Leave it out.")
            tables[0].notes.append(f"not a parameter, since it is empty: {name}")
            continue
        parameter = (
            _label(name, values, tables[0]) if values.dtype == object else _number(name, values)
        )
        if len(parameter.choices) == 1 and not keep_constants and not _flags(values, owners):
            tables[0].notes.append(f"not a parameter, since it never varies: {name}")
            continue
        parameters.append(parameter)
        columns[name] = values
    if not parameters:
        raise ValueError(
            f"No column of {tables[0].where} varies, so there is no parameter to tune."
        )
    explained = [_with_blanks(p, parameters, columns, owners) for p in parameters]
    for old, new in zip(parameters, explained, strict=True):
        if new.choices != old.choices:
            tables[0].notes.append(f"blank cells of {new.name} are read as the label None")
    return Space(explained)


def _flags(values: pd.Series, owners: np.ndarray) -> bool:
    """Whether a column of one word is sometimes blank within a task, so that it has two labels."""
    filled = values.notna().to_numpy()
    return values.dtype == object and bool((~filled & np.isin(owners, owners[filled])).any())


def _values(tables: Sequence[Table], name: str) -> pd.Series:
    """One parameter over all tables: floats, or else objects."""
    found = [(table, table.find(name)) for table in tables]
    present = [(table, column) for table, column in found if column is not None]
    if not present:
        tables[0].require(name, "parameter")
    parsed = [parse_numbers(table, column) for table, column in present]
    values, bad = (np.concatenate(part) for part in zip(*parsed, strict=True))
    as_labels = not np.isfinite(values).any()
    if bad.any() and not as_labels:
        words = pd.concat([labels(t, c)[b] for (t, c), (_, b) in zip(present, parsed, strict=True)])
        typos = words.astype(str).str.contains(r"\d|^#|^\W+$").any()
        few = len(np.unique(values[~bad])) <= _FEW_NUMBERS
        as_labels = bad.mean() > 0.5 or (few and not typos and len(words) > 1)
    read = labels if as_labels else numbers
    parts = [
        np.full(len(t.frame), np.nan) if c is None else np.asarray(read(t, c)) for t, c in found
    ]
    return pd.Series(np.concatenate(parts), dtype=object if as_labels else float)


def _label(name: str, values: pd.Series, table: Table) -> Parameter:
    spellings: dict[str, list[object]] = {}
    for label in values.value_counts().index:  # the commonest spelling comes first
        spellings.setdefault(label_key(label), []).append(label)
    if len(spellings) > MAX_LABELS:
        raise ValueError(
            f"Column {name!r} of {table.where} has {len(spellings):,} labels; the limit is "
            f"{MAX_LABELS:,}. Leave it out of --parameters."
        )
    table.notes += [
        f"read as one label of {name}: {same}" for same in spellings.values() if len(same) > 1
    ]
    chosen = [spellings[key][0] for key in sorted(spellings)]
    choices = [
        c if isinstance(c, int | float | np.number | np.bool_) else " ".join(str(c).split())
        for c in chosen
    ]
    return Parameter(name, "categorical", choices=tuple(choices))


def _number(name: str, values: pd.Series) -> Parameter:
    distinct = np.unique(values[np.isfinite(values)])
    low, high, whole = float(distinct[0]), float(distinct[-1]), bool((distinct % 1 == 0).all())
    if low == high:
        return Parameter(name, "categorical", choices=(int(low) if whole else low,))
    log = False
    if low > 0 and high / low >= 20:  # on which scale do the values lie more evenly?
        even = np.linspace(0, 1, len(distinct))
        linear = (distinct - low) / (high - low)
        logarithmic = np.log(distinct / low) / np.log(high / low)
        log = bool(np.abs(logarithmic - even).mean() < np.abs(linear - even).mean())
    return Parameter(name, "int" if whole else "float", (low, high), log)


def _with_blanks(
    child: Parameter, parameters: list[Parameter], columns: dict[str, pd.Series], owners: np.ndarray
) -> Parameter:
    """A parameter with the condition or the label that explains its blank cells, if one does."""
    filled = columns[child.name].notna().to_numpy()
    if filled.all():
        return child
    recording = np.isin(owners, owners[filled])
    # Labels are the likelier parents, and then the integers with the fewest values.
    parents = [p for p in parameters if p.type != "float" and p is not child]
    parents.sort(key=lambda p: 0 if p.is_label else columns[p.name].nunique())
    for rows in (np.ones_like(filled), recording):
        if filled[rows].all():
            return child
        for parent in parents:
            if when := _activating(parent, columns[parent.name][rows], filled[rows], owners[rows]):
                return replace(child, active_when={parent.name: when})
    if child.is_label and isinstance(child.choices[0], str) and child.position(None) < 0:
        return replace(child, choices=(*child.choices, None))
    if child.is_label and child.position(None) >= 0:
        choices = list(child.choices)
        choices[child.position(None)] = None
        return replace(child, choices=tuple(choices))
    return child  # encoding will name the first blank cell


def _activating(
    parent: Parameter, values: pd.Series, filled: np.ndarray, owners: np.ndarray
) -> list[Any]:
    """The parent's values in the filled rows, if it has them in no other row."""
    x = parent.positions(values) if parent.is_label else values.to_numpy(float)
    if not parent.is_label:
        # Otherwise chance would do, or two tasks with other ranges of which one lacks the child.
        few = values.nunique() <= min(_FEW_NUMBERS, len(x) / _USES_OF_A_PARENT)
        if not few or not (~filled & np.isin(owners, owners[filled])).any():
            return []
    return activating(parent, x, filled)
