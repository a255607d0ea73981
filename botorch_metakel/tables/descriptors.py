"""Tables that describe labels or tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from botorch_metakel.notes import warn
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import MAX_LABELS, label_key, listing
from botorch_metakel.tables import cells, numbers
from botorch_metakel.tables.exports import is_bookkeeping
from botorch_metakel.tables.layout import Known
from botorch_metakel.tables.sources import Opener, Source
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.tasks import TASK, describe_left_out


def read_descriptors(source: Source, key: str, opener: Opener) -> pd.DataFrame:
    """A table of numbers and classes, indexed by what it describes.

    The index is the column called `key`, or else a DataFrame's own, or else the first column.
    """
    table = opener.one(source, f"the descriptors of {key}")
    column = table.find(key)
    if column is None and not isinstance(source, pd.DataFrame):
        column = next(iter(table.cells))
    items = table.rows if column is None else np.asarray(cells.labels(table, column), object)
    rest = [name for name in table.cells if name != column]
    if remarks := [name for name in rest if is_bookkeeping(name)]:
        table.notes.append(f"not descriptors: {listing(remarks)}")
    found = {name: _column(table, name) for name in rest if name not in remarks}
    table.check()
    if names := [name for name, values in found.items() if values is None]:
        table.notes.append(f"not descriptors, since most of their texts differ: {listing(names)}")
    table.notes += [f"left out {line}" for line in describe_left_out(table.left_out)]
    columns = {name: values for name, values in found.items() if values is not None}
    if not columns:
        raise ValueError(f"There are no numbers in {table.where}. Give each descriptor a column.")
    return _without_repeats(pd.DataFrame(columns, index=pd.Index(items, dtype=object)), table)


def read_one_task(source: Source, encoding: str | None, decimal: str | None) -> dict[str, Any]:
    """The descriptors of a new task, from a table with one row."""
    table = Opener(Known(), (), encoding, decimal).one(source, "the descriptors")
    if len(table) != 1:
        raise ValueError(f"{table.where} must hold one row: the descriptors of the new task.")
    parsed = {name: numbers.parse_checked(table, name) for name in table.cells}
    table.check()
    return {k: table.cells[k][0] if v.words[0] else v.values[0] for k, v in parsed.items()}


def _column(table: Table, name: str) -> np.ndarray | None:
    """Numbers, or classes such as Cl, Br and I; or None for names, which describe nothing."""
    parsed = numbers.parse(table, name)
    if parsed.words.sum() <= np.isfinite(parsed.values).sum():
        numbers.parse_checked(table, name)
        wrong = parsed.words | np.isinf(parsed.values)
        table.complain(wrong, name, "that is no number. Correct or empty it.")
        return parsed.values
    classes = pd.Series(cells.labels(table, name), dtype=object).map(label_key, na_action="ignore")
    return classes.to_numpy(object) if classes.nunique() <= len(classes) / 2 else None


def _without_repeats(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    if frame.index.hasnans:
        row = table.rows[frame.index.isna().argmax()]
        raise ValueError(f"In {table.where}, row {row} does not say what it describes. Name it.")
    keys = frame.index.map(label_key)
    frame = frame[~frame.set_axis(keys).reset_index().duplicated().to_numpy()]
    if (twice := frame.index.map(label_key).duplicated()).any():
        raise ValueError(
            f"In {table.where}, {frame.index[twice][0]!r} has two rows that differ. Keep one."
        )
    return frame


def attach(
    given: Mapping[str, Source],
    space: Space,
    task: str | None,
    notes: list[str],
    encoding: str | None,
    decimal: str | None,
) -> dict[str, pd.DataFrame]:
    """Read each table, under the name of its parameter or under `TASK`, and add to the notes."""
    if not isinstance(given, Mapping):
        raise TypeError('descriptors must be a dict, such as {"ligand": table, "task": table}.')
    described = [parameter.name for parameter in space if parameter.is_label]
    tables = {}
    for key, source in given.items():
        matches = match_name(key, described)
        if not matches and match_name(key, [TASK, task or TASK]):
            matches = [TASK]
        if len(matches) != 1:
            raise ValueError(
                f"There are descriptors for {key!r}, which is neither the task nor one of the "
                f"categorical parameters {described}."
            )
        column = task if matches == [TASK] and task else key
        opener = Opener(Known.of([column]), [column], encoding, decimal)
        tables[matches[0]] = read_descriptors(source, column, opener)
        notes += opener.notes
    return tables


def with_described_labels(
    space: Space, tables: Mapping[str, pd.DataFrame], notes: list[str]
) -> Space:
    """The space with the labels that have descriptors and that no past task tried."""
    for name, table in tables.items():
        if name != TASK:
            if len(table) > MAX_LABELS:
                raise ValueError(
                    f"There are descriptors for {len(table):,} labels of {name}; the limit is "
                    f"{MAX_LABELS:,}. Drop some rows, or list your choices in a space."
                )
            tried = len(space[name].choices)
            # A row without any descriptor is as likely a footnote as a label.
            space = space.widened(table.dropna(how="all").index.to_frame(name=name))
            if further := listing(space[name].choices[tried:]):
                notes.append(f"{name} may also be {further}, which only the descriptors have")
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
        warn(
            f"No descriptors for the {key} {listing([repr(item) for item in missing])}, so nothing "
            "is inferred from what is alike. Check the spelling, or add the rows."
        )
