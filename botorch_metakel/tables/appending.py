"""Add rows to a results file, and change nothing else in it."""

from __future__ import annotations

import logging
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import SoftFileLock, Timeout

from botorch_metakel.files import write_atomically
from botorch_metakel.passwords import shown
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import is_number
from botorch_metakel.tables import files, layout, numbers
from botorch_metakel.tables.exports import OWN
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.table import Block, Table, is_blank
from botorch_metakel.tables.text_editing import edited_text
from botorch_metakel.tables.writing import Edits, Quantity, to_csv

PLATE = OWN + "plate"
# One command waits for another until that has had the lock for this many seconds. It says so after
# the second number.
_PATIENCE = 600
_QUIET_WAIT = 1
_LOGGER = logging.getLogger(__name__)
_UNIT = re.compile(r"[-+]?[\d.,]+(?:e[-+]?\d+)?(\s*[^\d\s.,].*)")


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Have a results file alone, from reading it to adding to it."""
    target = Path(path).resolve()
    if target.suffix.lower() not in (*files.TEXT, ".xlsx"):
        raise ValueError(f"Cannot append to {shown(path)}. Use a .csv, .tsv, .txt or .xlsx file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {shown(path)}: there is no such folder.")
    _check_writable(Path(path))
    lock = target.with_name(f".{target.name}.lock")
    # A lock that is only a file works on shared drives too, and leaves nothing behind.
    turn = SoftFileLock(lock)
    try:
        turn.acquire(timeout=_QUIET_WAIT)
    except Timeout:
        _wait_for(turn, path)
    try:
        yield
    finally:
        turn.release()


def _wait_for(turn: SoftFileLock, path: str | os.PathLike[str]) -> None:
    """Say which lock is in the way, and take it unless it grows older than any command would."""
    age = 0.0
    with suppress(FileNotFoundError):
        age = max(time.time() - os.path.getmtime(turn.lock_file), 0.0)
    problem = f"Another command is adding to {path}. If none is, delete its lock, {turn.lock_file}."
    if age < _PATIENCE:
        _LOGGER.warning("Waiting. %s", problem)
    try:
        turn.acquire(timeout=max(_PATIENCE - age, 0))
    except Timeout:
        raise OSError(problem) from None


def _check_writable(path: Path) -> None:
    for link in (path, path.resolve()):
        if (
            link.with_name(f"~${link.name}").exists()
            or link.with_name(f".~lock.{link.name}#").exists()
        ):
            raise ValueError(
                f"{path} is open in a spreadsheet, which would undo the change. Close it."
            )
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise ValueError(f"{path} is read-only. Make it writable, or work on a copy.")


def _workbooks(path: Path) -> ModuleType | None:
    """The module that writes workbooks, if this is one. It needs an extra."""
    return files.needing_openpyxl("sheet_editing", path) if path.suffix.lower() == ".xlsx" else None


def start_file(path: Path, rows: pd.DataFrame) -> None:
    """Write the first rows of a results file."""
    if workbooks := _workbooks(path):
        write_atomically(path, workbooks.new_workbook(path, rows))
        return
    text = to_csv(rows, "\t" if path.suffix.lower() == ".tsv" else ",")
    # Without the mark at its start, Excel would not take it for UTF-8.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def next_plate(table: Table) -> int:
    """The number after the last plate that the package has added."""
    column = table.find(PLATE)
    plates = numbers.parse(table, column).values if column else np.zeros(0)
    return int(np.nanmax([0, *plates])) + 1


def append_rows(
    path: Path,
    table: Table,
    rows: pd.DataFrame,
    space: Space,
    read: Callable[[Path], Rows],
    encoding: str | None = None,
) -> None:
    """Put rows into a file's empty wells, or else below its experiments.

    The new file is read back before it replaces the old one.

    Args:
        path: The results so far.
        table: That file's cells.
        rows: The parameters' columns, the package's own, and any others to fill in if the file
            has them.
        space: The parameters.
        read: Reads such a file.
        encoding: As for `read_tasks`.
    """
    block = _block_to_fill(table.blocks)
    workbooks = _workbooks(path)
    width = workbooks.first_free_column(path, block) if workbooks else len(block.header)
    edits = _edits(rows, table, block, space, width)
    if workbooks:
        content = workbooks.edited_workbook(path, block, edits)
    else:
        mark = numbers.mark_of(block) or table.decimal or ("," if block.delimiter == ";" else ".")
        content = edited_text(
            path, edits, block, mark, files.decode(path, encoding, table.answers.encoding)
        )
    _check_draft(path, content, rows[space.names], space, read)
    _check_writable(path)
    write_atomically(path, content)


def _wells(block: Block) -> set[int]:
    """The rows below a block's experiments that are prepared for more."""
    last = max(block.rows.tolist(), default=block.header_row)
    return {
        omitted.row
        for omitted in block.left_out
        if omitted.reason == layout.UNUSED and omitted.row > last
    }


def _block_to_fill(blocks: Sequence[Block]) -> Block:
    """The last sheet that is in use, or the next one if that is waiting and this one is full."""
    last = max((index for index, block in enumerate(blocks) if len(block.rows)), default=0)
    waiting = (block for block in blocks[last:] if _wells(block) or not len(block.rows))
    return next(waiting, blocks[last]) if blocks[last].sheet else blocks[-1]


def _free_rows(block: Block, needed: int) -> list[int]:
    """The wells, and then rows that lie together, past any remark or totals in their way."""
    wells = _wells(block)
    taken = {omitted.row for omitted in block.left_out} - wells
    free = sorted(wells)[:needed]
    more = needed - len(free)
    first = max([block.header_row, *block.rows.tolist(), *free]) + 1
    start = next(row for row in count(first) if taken.isdisjoint(range(row, row + more)))
    return [*free, *range(start, start + more)]


def _edits(rows: pd.DataFrame, table: Table, block: Block, space: Space, width: int) -> Edits:
    """The cells to write. A parameter or an own column that the file lacks gets a new one."""
    edits: Edits = {number: {} for number in _free_rows(block, len(rows))}
    headings: dict[int, Any] = {}
    places = {layout.column_key(name): place for place, name in enumerate(block.header)}
    for name, values in rows.astype(object).items():
        filled = [(n, value) for n, value in zip(edits, values, strict=True) if not is_blank(value)]
        place = places.get(layout.column_key(str(name)))
        if place is None and filled and (name in space.names or str(name).startswith(OWN)):
            place = width + len(headings)
            headings[place] = name
        unit = _unit_of(table, str(name)) if name in space.names else ""
        for number, value in filled if place is not None else []:
            edits[number][place] = Quantity(value, unit) if unit and is_number(value) else value  # type: ignore[index]
    return {block.header_row: headings, **edits} if headings else edits


def _unit_of(table: Table, name: str) -> str:
    """The unit in a column's last cell that is filled, as it is written there."""
    column = table.find(name)
    if column is None or numbers.parse(table, column).units is None:
        return ""
    last = next(cell for cell in reversed(table.cells[column]) if not is_blank(cell))
    quantity = _UNIT.fullmatch(str(last))
    return quantity[1] if quantity else ""


def _check_draft(
    path: Path, content: bytes, rows: pd.DataFrame, space: Space, read: Callable[[Path], Rows]
) -> None:
    """Refuse a new file unless it has the old rows with their results, and then the new ones."""
    refusal = f"The new rows would not read back from {path}, so it is left as it was."
    remedy = "Move what stands below its table elsewhere, or add the rows by hand."
    before = read(path)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        try:
            after = read(draft)
        except ValueError as error:
            cause = str(error).splitlines()[0].replace(str(draft), "it")
            raise ValueError(f"{refusal} {cause}\n{remedy}") from None
    wide = space.widened(before.parameters).widened(rows)
    expected = torch.cat([wide.encode(before.parameters), wide.encode(rows)])
    read_back = wide.widened(after.parameters).encode(after.parameters)
    results = np.pad(before.values, [(0, len(rows)), (0, 0)], constant_values=np.nan)
    same_results = np.array_equal(after.values, results, equal_nan=True)
    if not (same_results and read_back.allclose(expected)):
        raise ValueError(f"{refusal} {remedy}")
