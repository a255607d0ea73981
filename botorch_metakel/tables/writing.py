"""Suggestions as CSV, and spaces as files that users can edit."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from botorch_metakel.files import existing, write_atomically
from botorch_metakel.space import Space
from botorch_metakel.tables.cells import status_column
from botorch_metakel.tables.files import decode
from botorch_metakel.tables.frames import from_frame
from botorch_metakel.tables.table import Table

# By a row's number and a column's position from 0, what to write there.
Edits: TypeAlias = dict[int, dict[int, Any]]


class Quantity(NamedTuple):
    """A number, and the unit that its column's cells are written with, such as " M"."""

    number: float
    unit: str


def as_text(cell: Any) -> str:
    """A cell as text. What a spreadsheet would run gets an apostrophe, which reading removes."""
    if not isinstance(cell, str):
        return "" if pd.isna(cell) is True else str(cell)
    return f"'{cell.lstrip()}" if cell.lstrip().lstrip("'").startswith(tuple("=+-@")) else cell


def to_lines(rows: Iterable[Iterable[str]], delimiter: str = ",", ending: str = "\n") -> str:
    """Rows of texts, quoted wherever they hold the delimiter, a quote or any line end."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer quotes only those line ends that it would write itself.
        csv.writer(line, delimiter=delimiter, lineterminator="\r\n").writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + ending)
    return "".join(lines)


def to_csv(rows: pd.DataFrame, delimiter: str = ",") -> str:
    """A table as CSV, without its index, in which users' texts stay texts."""
    cells = [list(rows.columns), *rows.astype(object).to_numpy().tolist()]
    return to_lines((map(as_text, row) for row in cells), delimiter)


def with_integers(rows: pd.DataFrame, space: Space) -> pd.DataFrame:
    """The rows, with plain labels, and with integers that are not the floats they were read as."""
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))
    for p in space:
        if p.type == "int" and (rows[p.name].dropna() % 1 == 0).all():
            rows[p.name] = rows[p.name].astype("Int64")
    return rows


def worksheet(rows: pd.DataFrame, space: Space, objectives: Sequence[str]) -> pd.DataFrame:
    """Rows to be run, with an empty column for each result."""
    rows = with_integers(rows, space)
    table = Table.of([from_frame(rows, "the suggestions", "")], None, [])
    stale = [column for column in (*map(table.find, objectives), status_column(table)) if column]
    return rows.drop(columns=stale).assign(**dict.fromkeys(objectives, ""))


def write_space(space: Space, path: str | os.PathLike[str]) -> None:
    """Save a space as JSON, with a line for each parameter and each rule."""
    lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in space.to_dicts())
    write_atomically(path, f"[\n{lines}\n]\n")


def read_space(path: str | os.PathLike[str]) -> Space:
    """Load a space saved by `write_space`, or written by hand like it."""
    text = decode(existing(path)).text
    try:
        entries = json.loads(text)
        if not isinstance(entries, list):
            raise ValueError("it must be a list with one object for each parameter.")
        return Space.from_dicts(entries)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid space: {error}") from None
