"""Suggestions as CSV, and spaces as files that users can edit."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pandas as pd

from botorch_metakel.files import write_atomically
from botorch_metakel.space import Space
from botorch_metakel.tables.files import read_text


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


def write_space(space: Space, path: str | os.PathLike[str]) -> None:
    """Save a space as JSON, one parameter on a line."""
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
