"""Suggestions as CSV, and spaces as files that users can edit."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from botorch_metakel.files import write_atomically
from botorch_metakel.space import Space
from botorch_metakel.tables.cells import status_column
from botorch_metakel.tables.files import read_text
from botorch_metakel.tables.table import Table


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run. The readers remove it."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{str(cell).lstrip()}" if risky else cell


def to_csv(rows: pd.DataFrame) -> str:
    safe = rows.astype(object).map(_inert).where(rows.notna(), "")
    for position, (_, column) in enumerate(rows.items()):
        if pd.api.types.is_integer_dtype(column):  # `map` makes floats of those with gaps
            safe.isetitem(position, column.astype("string").fillna(""))
    return safe.rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def with_integers(rows: pd.DataFrame, space: Space) -> pd.DataFrame:
    """The rows, with the space's integers as such and not as the floats that they were read as."""
    rows = rows.copy()
    for p in space:
        if p.type == "int" and (rows[p.name].dropna() % 1 == 0).all():
            rows[p.name] = rows[p.name].astype("Int64")
    return rows


def worksheet(rows: pd.DataFrame, space: Space, objectives: Sequence[str]) -> pd.DataFrame:
    """Rows to be run, with an empty column for each result."""
    rows = with_integers(rows, space)
    table = Table(rows, "the suggestions", "")
    stale = [column for column in (*map(table.find, objectives), status_column(table)) if column]
    return rows.drop(columns=stale).assign(**dict.fromkeys(objectives, ""))


def write_space(space: Space, path: str | os.PathLike[str]) -> None:
    """Save a space as JSON, with a line for each parameter and each rule."""
    lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in space.to_dicts())
    write_atomically(path, f"[\n{lines}\n]\n")


def read_space(path: str | os.PathLike[str]) -> Space:
    """Load a space saved by `write_space`, or written by hand like it."""
    text = read_text(Path(path))
    try:
        entries = json.loads(text)
        if not isinstance(entries, list):
            raise ValueError("it must be a list with one object for each parameter.")
        return Space.from_dicts(entries)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid space: {error}") from None
