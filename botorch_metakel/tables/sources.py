"""Whatever the user points at, as a list of tables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from botorch_metakel.tables.files import SUFFIXES, check_size, read_file
from botorch_metakel.tables.table import Table, from_grid

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source]


def open_tables(
    sources: Sources, wanted: Sequence[str], encoding: str | None, decimal: str | None, called: str
) -> list[Table]:
    """One table for each DataFrame, file and sheet. `wanted` names help to find their headers."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if isinstance(sources, pd.DataFrame):
        tables = [_from_frame(sources, called, "0")]
    else:
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources
        tables = []
        for key, source in listed.items() if isinstance(listed, Mapping) else enumerate(listed):
            if isinstance(source, pd.DataFrame):
                opened = [_from_frame(source, f"table {key}", str(key))]
            elif isinstance(source, str | os.PathLike):
                opened = _from_path(Path(source), wanted, encoding)
            else:
                raise TypeError(f"Expected a DataFrame or a path, got a {type(source).__name__}.")
            if isinstance(key, str) and len(opened) == 1:
                opened[0].name = key
            tables += opened
    if not tables:
        raise ValueError("There are no tables. Give at least one file or DataFrame.")
    names, places = [table.name for table in tables], [table.where for table in tables]
    for table in tables:
        if places.count(table.where) > 1:
            raise ValueError(f"{table.where} is given twice. Leave one out.")
        table.name = table.name if names.count(table.name) == 1 else table.where
        table.decimal = decimal
    return tables


def _from_frame(frame: pd.DataFrame, where: str, name: str) -> Table:
    check_size(where, *frame.shape)
    if isinstance(frame.columns, pd.MultiIndex):  # as from Optuna's multi_index=True
        return Table(
            frame.set_axis(["_".join(filter(None, map(str, c))) for c in frame], axis=1),
            where,
            name,
        )
    return Table(frame.set_axis([str(column).strip() for column in frame], axis=1), where, name)


def _from_path(path: Path, wanted: Sequence[str], encoding: str | None) -> list[Table]:
    if path.is_dir():
        entries = [
            entry for entry in sorted(path.iterdir()) if not entry.name.startswith((".", "~$"))
        ]
        files = [entry for entry in entries if entry.suffix.lower() in SUFFIXES and entry.is_file()]
        if not files:
            raise ValueError(f"The folder {path} has no file ending in {', '.join(SUFFIXES)}.")
        tables = [table for file in files for table in _from_path(file, wanted, encoding)]
        if others := [entry.name for entry in entries if entry not in files]:
            tables[0].notes.append(f"not tables, so not read: {', '.join(others[:10])}")
        return tables
    found = []
    for sheet, (cells, is_grid) in read_file(path, encoding).items():
        where, name = (f"sheet {sheet!r} of {path}", sheet) if sheet else (str(path), path.stem)
        found.append(
            from_grid(cells, wanted, where, name)
            if is_grid
            else (_from_frame(cells, where, name), True)
        )
    tables = [table for table, fits in found if fits] or [found[0][0]]
    if len(tables) < len(found):
        skipped = ", ".join(table.where for table, fits in found if not fits)
        tables[0].notes.append(f"not read, for want of the columns: {skipped}")
    if len(tables) == 1:
        tables[0].name = path.stem
    return tables
