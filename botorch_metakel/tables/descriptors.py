"""Tables that describe labels or tasks."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.space import MAX_LABELS, Space, label_key
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import cells
from botorch_metakel.tables.sources import Source, open_tables
from botorch_metakel.tables.table import Table
from botorch_metakel.tasks import TASK


def read_descriptors(
    source: Source, key: str, encoding: str | None = None, decimal: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """A table of numbers and classes, indexed by what it describes, and notes on the reading.

    The index is a DataFrame's own, or else the column called `key`, or else the first column.
    """
    called = f"the descriptors of {key}"
    table, *others = open_tables(source, [key], encoding, decimal, called)
    if others:
        raise ValueError(f"Expected one table for {called}, but there is {others[0].where} too.")
    column = table.find(key)
    if column is None and not isinstance(source, pd.DataFrame) and len(table.frame.columns):
        column = table.frame.columns[0]
    items = table.frame.index if column is None else cells.labels(table, column)
    found = {name: _column(table, name) for name in table.frame.columns if name != column}
    if names := [name for name, values in found.items() if values is None]:
        table.notes.append(f"not descriptors, since most of their texts differ: {listing(names)}")
    columns = {name: values for name, values in found.items() if values is not None}
    if not columns:
        raise ValueError(f"There are no numbers in {table.where}. Give each descriptor a column.")
    frame = pd.DataFrame(columns, index=pd.Index(list(items), dtype=object))
    return _without_repeats(frame, table), table.notes


def read_one_task(source: Source, **reading: str | None) -> dict[str, Any]:
    """The descriptors of a new task, from a table with one row."""
    table, *others = open_tables(source, [], **reading, called="the descriptors")
    if others or len(table.frame) != 1:
        raise ValueError(f"{table.where} must hold one row: the descriptors of the new task.")
    given = {}
    for name in table.frame.columns:
        values, words = cells.parse_numbers(table, name)
        given[name] = table.frame[name].iloc[0] if words[0] else values[0]
    return given


def _column(table: Table, name: str) -> np.ndarray | None:
    """Numbers, or classes such as Cl, Br and I; or None for names, which describe nothing."""
    values, words = cells.parse_numbers(table, name)
    if words.sum() <= np.isfinite(values).sum():
        if (wrong := words | np.isinf(values)).any():
            raise table.error(int(wrong.argmax()), name, "that is no number. Correct or empty it.")
        return values
    classes = cells.labels(table, name).map(label_key, na_action="ignore")
    return classes.to_numpy(object) if classes.nunique() <= len(classes) / 2 else None


def _without_repeats(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    if frame.index.hasnans:
        row = table.frame.index[frame.index.isna().argmax()]
        raise ValueError(f"In {table.where}, row {row} does not say what it describes. Name it.")
    keys = frame.index.map(label_key)
    frame = frame[~frame.set_axis(keys).reset_index().duplicated().to_numpy()]
    if (twice := frame.index.map(label_key).duplicated()).any():
        raise ValueError(
            f"In {table.where}, {frame.index[twice][0]!r} has two rows that differ. Keep one."
        )
    return frame


def attach(
    given: Mapping[str, Source], space: Space, task: str | None, **reading: str | None
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Read each table, under the name of its parameter or under `TASK`."""
    if not isinstance(given, Mapping):
        raise TypeError('descriptors must be a dict, such as {"ligand": table, "task": table}.')
    described = [parameter.name for parameter in space if parameter.is_label]
    tables = {}
    notes = []
    for key, source in given.items():
        found = match_name(key, described) or [TASK] * bool(match_name(key, [TASK, task or TASK]))
        if len(found) != 1:
            raise ValueError(
                f"There are descriptors for {key!r}, which is neither the task nor one of the "
                f"categorical parameters {described}."
            )
        column = task if found == [TASK] and task else key
        tables[found[0]], read = read_descriptors(source, column, **reading)
        notes += read
    return tables, notes


def with_described_labels(space: Space, tables: Mapping[str, pd.DataFrame]) -> Space:
    """The space with the labels that have descriptors and that no past task tried."""
    for name, table in tables.items():
        if name != TASK:
            if len(table) > MAX_LABELS:
                raise ValueError(
                    f"There are descriptors for {len(table):,} labels of {name}; the limit is "
                    f"{MAX_LABELS:,}. Drop some rows, or list your choices in a space."
                )
            space = space.widened(table.index.to_frame(name=name))
    return space


def check_coverage(key: str, table: pd.DataFrame, items: Sequence[Any]) -> None:
    """Say which of the labels or tasks have no descriptors."""
    described = set(map(label_key, table.dropna(how="all").index))
    missing = [item for item in items if label_key(item) not in described]
    if len(missing) == len(items):
        raise ValueError(
            f"The descriptors of {key} are for {listing(list(table.index[:5]))}, and for none of "
            f"{listing(items[:5])}. Put those names in the index, or in the first column."
        )
    if missing:
        warnings.warn(
            f"No descriptors for the {key} {listing([repr(item) for item in missing])}, so nothing "
            "is inferred from what is alike. Check the spelling, or add the rows.",
            MetaKeLWarning,
            stacklevel=4,
        )
