"""Which rows of a grid are its header, and which are experiments.

A row below the header is an experiment unless it cannot be one. Every other row that has any cell
is reported, with its reason.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from botorch_metakel.space.names import split_unit
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.tables import exports, totals
from botorch_metakel.tables.files import AGGREGATE, Grid
from botorch_metakel.tables.table import Block
from botorch_metakel.trials.states import state_named
from botorch_metakel.trials.tasks import TASK, LeftOut

# The header is among this many first rows.
HEADER_ROWS = 50
ABOVE = "it lies above the header"
HEADER = "it repeats the header"
SEPARATOR = "it is only a line"
UNITS = "it gives the columns' units or types"
TOTALS = "it sums up other rows"
REMARK = "it is a remark"
UNUSED = "it has no settings and no result"

_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*%?")
_LINE = re.compile(r"[-=_]*")


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What a column's spellings share, whatever their unit and an exporter's prefix."""
    return split_unit(exports.bare(name))[0]


def is_word(cell: Any) -> bool:
    return isinstance(cell, str) and bool(cell) and not _NUMBER.fullmatch(cell)


def repeats(row: Sequence[Any], keys: Collection[str]) -> bool:
    """Whether a row is a header again. It may have lost or gained some columns."""
    cells = [cell for cell in row if cell != ""]
    same = sum(is_word(cell) and column_key(cell) in keys for cell in cells)
    return all(map(is_word, cells)) and same >= min(2, len(keys)) and same > len(cells) / 2


@dataclass(frozen=True)
class Known:
    """What the caller knows of the columns, by their keys.

    Attributes:
        wanted: The names that the header may have.
        parameters: The parameters, if the space is known.
    """

    wanted: frozenset[str] = frozenset()
    parameters: Mapping[str, Parameter] = field(default_factory=dict)

    @classmethod
    def of(cls, names: Sequence[str], parameters: Sequence[Parameter] = ()) -> Known:
        by_key = {column_key(parameter.name): parameter for parameter in parameters}
        return cls(frozenset([*map(column_key, names), *by_key]), by_key)

    def is_label(self, key: str) -> bool:
        return key in self.parameters and self.parameters[key].is_label

    def allows(self, key: str, cell: Any) -> bool:
        """Whether a cell is one of the labels of its column."""
        return self.is_label(key) and self.parameters[key].position(cell) >= 0


def blocks(grid: Grid, known: Known, where: str, name: str) -> list[Block]:
    """A grid's experiments, in one block for each header. There are none without a wanted name."""
    grid = _without_cells_beside(grid, known)
    # Most rows show by their first cell that they are not empty.
    kept = np.logical_or.reduce(grid.cells[:, :1].astype(bool), axis=-1)
    kept[~kept] = (grid.cells[~kept] != "").any(-1)
    if not kept.all():
        grid = grid._replace(cells=grid.cells[kept], rows=grid.rows[kept])
    if not len(grid.cells):
        return []
    start = _header_row(grid.cells[:HEADER_ROWS], known)
    header = _texts(grid.cells[start])
    keys = {column_key(cell) for cell in header if cell}
    starts = [start, *_further_headers(grid.cells, start, keys, known)]
    parts = []
    for first, end in zip(starts, [*starts[1:], len(grid.cells)], strict=True):
        texts = _texts(grid.cells[first])
        names = _with_headings(grid.cells[:start], texts) if first == start else texts
        part = grid._replace(cells=grid.cells[first + 1 : end], rows=grid.rows[first + 1 : end])
        block = _block(part, names, known, where, name)
        block.header_row = int(grid.rows[first])
        above = grid.rows[:start] if first == start else grid.rows[first : first + 1]
        reason = ABOVE if first == start else HEADER
        block.left_out[:0] = [LeftOut(where, row, reason) for row in above.tolist()]
        parts.append(block)
    if has_wanted(parts[0], known):
        _check_above(grid, start, where)
    return parts


def _without_cells_beside(grid: Grid, known: Known) -> Grid:
    """Blank what lies beside an Excel table, but for named columns that adjoin it or are wanted."""
    for row, columns in grid.tables:
        keys = [column_key(cell) for cell in _texts(grid.cells[row - 1 : row].ravel())]
        if not known.wanted.isdisjoint(keys[columns.start : columns.stop]):
            named = np.array([bool(key) for key in keys])
            gaps = np.cumsum(~named)
            wanted = np.array([key in known.wanted or key.startswith(exports.OWN) for key in keys])
            kept = wanted | (named & (gaps == gaps[columns.start]))
            return grid._replace(cells=np.where(kept, grid.cells, ""))
    return grid


def has_wanted(block: Block, known: Known) -> bool:
    return any(column_key(name) in known.wanted for name in block.cells)


def _texts(row: np.ndarray) -> list[str]:
    return [" ".join(str(cell).split()) for cell in row]


def _header_row(top: np.ndarray, known: Known) -> int:
    """The first row that has the most wanted names, and then the most words."""
    scores = []
    for row in top.tolist():
        words = [cell for cell in row if is_word(cell)]
        names = len(known.wanted.intersection(map(column_key, words)))
        # A space says which columns there are, so a longer row of words is no better.
        scores.append((names, 0 if known.parameters and names > 1 else len(words)))
        if names > 1 and len(words) == len(row):
            break
    best = scores.index(max(scores))
    keys = {column_key(cell) for cell in top[best] if is_word(cell)}
    return next(i for i in range(best + 1) if i == best or _is_same_header(top[i], keys, scores[i]))


def _is_same_header(row: np.ndarray, keys: set[str], score: tuple[int, int]) -> bool:
    return score[0] > 1 and repeats(row.tolist(), keys)


def _further_headers(cells: np.ndarray, start: int, keys: set[str], known: Known) -> list[int]:
    spellings = {cell for cell in cells[start] if is_word(cell)}
    spellings |= {parameter.name for parameter in known.parameters.values()}
    suspects = set()
    for column in cells[start + 1 :, :2].T:
        if not spellings.isdisjoint(column):
            suspects |= {start + 1 + i for i, cell in enumerate(column) if cell in spellings}
    return [row for row in sorted(suspects) if repeats(cells[row].tolist(), keys)]


def _with_headings(above: np.ndarray, header: list[str]) -> list[str]:
    """Names that repeat or are blank, completed by a row of headings above them."""
    headings = _texts(above[-1]) if len(above) else []
    if sum(map(bool, headings)) < 2:
        return header
    names = []
    group = ""
    for heading, cell in zip(headings, header, strict=True):
        group = heading or group  # a merged cell fills only its first column
        names.append(
            f"{group} {cell}".strip() if cell and header.count(cell) > 1 else cell or heading
        )
    return names


def _check_above(grid: Grid, start: int, where: str) -> None:
    width = max(sum(cell != "" for cell in grid.cells[start]), 4)
    for row, cells in zip(grid.rows[:start], grid.cells[:start], strict=True):
        if 2 * sum(cell != "" and not is_word(cell) for cell in cells) >= width:
            raise ValueError(
                f"In {where}, row {row} looks like data, but lies above the header in row "
                f"{grid.rows[start]}. Keep one table in a file or sheet."
            )


def _block(grid: Grid, header: list[str], known: Known, where: str, name: str) -> Block:
    cells = grid.cells
    last = max(i for i, cell in enumerate(header) if cell)
    used = [i for i, cell in enumerate(header) if cell or (cells[:, i] != "").any()]
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(header)]
    for column in _beside(header, known) if not grid.delimiter else []:
        names[column] = f"Unnamed: {column}"
    keys = [column_key(cell) for cell in names]
    reasons = dict.fromkeys(_lines(cells), SEPARATOR)
    first = next((row for row in range(len(cells)) if row not in reasons), None)
    if first is not None and _gives_units(cells[first], cells[first + 1 :], keys, known):
        reasons[first] = UNITS
        names = _with_units(names, _texts(cells[first]))
    for row, column in totals.rows(cells, keys, skip=reasons):
        if not known.allows(keys[column], cells[row, column]):
            reasons[row] = TOTALS
    if not grid.delimiter:
        wanted = [column for column, key in enumerate(keys) if key in known.wanted]
        reasons |= dict.fromkeys(
            np.flatnonzero((cells[:, wanted] == AGGREGATE).any(-1)).tolist(), TOTALS
        )
    others = _without_settings(cells, keys, known)
    if others is None:
        others = dict.fromkeys(_remarks(cells, keys, known, len(used)), REMARK)
    reasons = others | reasons

    kept = np.ones(len(cells), dtype=bool)
    kept[list(reasons)] = False
    block = Block(
        where=where,
        name=name,
        cells={},
        rows=grid.rows[kept],
        delimiter=grid.delimiter,
        header=names[: last + 1],
        left_out=[LeftOut(where, int(grid.rows[row]), reasons[row]) for row in sorted(reasons)],
    )
    block.add((names[i], cells[kept, i] if reasons else cells[:, i]) for i in used if i <= last)
    # In a workbook, what stands apart from the table is a list of its own.
    beyond = (cells[:, last + 1 : None if grid.delimiter else last + 2] != "").any(-1) & kept
    if beyond.any():
        # That matters only if the block is used, and a sheet of notes is not.
        block.problem = (
            f"In {where}, row {grid.rows[beyond.argmax()]} has cells to the right of the last "
            f"column, {header[last]!r}. Name that column, or quote values that hold the delimiter."
        )
    return block


def _lines(cells: np.ndarray) -> list[int]:
    """The rows that are drawn with dashes or the like. A lone dash is a blank cell."""
    marked = {
        cell
        for cell in set(cells[:, 0])
        if isinstance(cell, str) and cell[:2] in ("--", "==", "__")
    }
    suspects = [row for row, cell in enumerate(cells[:, 0]) if cell in marked] if marked else []
    return [row for row in suspects if all(_LINE.fullmatch(str(cell)) for cell in cells[row])]


def _gives_units(row: np.ndarray, below: np.ndarray, keys: list[str], known: Known) -> bool:
    """Whether the first row has words where numbers belong, and nothing that an experiment has."""
    if row[0] == exports.TYPE_ROW or set(_texts(row)) - {""} == {"-"}:
        return True
    words = 0
    for key, cell, others in zip(keys, _texts(row), below[:HEADER_ROWS].T, strict=True):
        numbers = any(other != "" and not is_word(other) for other in others)
        if key in known.parameters:
            numbers = not known.is_label(key)
        if cell in ("", "-"):
            continue
        if numbers and not re.match(r"\W*\d(?!/)", cell) and not state_named(cell):
            words += 1
        elif cell[0] not in "([" or cell[-1] not in ")]" or known.allows(key, cell):
            return False
    return words > 0


def _with_units(names: list[str], units: list[str]) -> list[str]:
    if units[0] == exports.TYPE_ROW:
        return [exports.typed(name, kind) for name, kind in zip(names, units, strict=True)]
    bare = [unit.strip("()[]") for unit in units]
    return [
        f"{name} ({unit})" if unit.strip("-") and not split_unit(name)[1] else name
        for name, unit in zip(names, bare, strict=True)
    ]


def _beside(header: list[str], known: Known) -> list[int]:
    """The columns of a list beside the table, such as of stocks, that repeat a parameter's name."""
    keys = list(map(column_key, header))
    return [
        column
        for column, key in enumerate(keys)
        if key in known.parameters and "" in header[keys.index(key) : column]
    ]


def _without_settings(cells: np.ndarray, keys: list[str], known: Known) -> dict[int, str] | None:
    """The unused wells, remarks and totals; or None if the space does not show them."""
    settings = [j for j, key in enumerate(keys) if key in known.parameters]
    needed = [p for j in settings if np.isnan((p := known.parameters[keys[j]]).blank)]
    if not (needed := [p for p in needed if not p.active_when]):
        return None
    wanted_columns = [j for j, key in enumerate(keys) if key in known.wanted and key != TASK]
    reasons = {}
    for row in np.flatnonzero((cells[:, settings] != "").sum(-1) <= 1).tolist():
        filled = [j for j in wanted_columns if cells[row, j] != ""]
        marks = [
            j
            for j, cell in enumerate(cells[row, : wanted_columns[-1] + 1])
            if totals.may_mark(cell)
        ]
        words = [
            len(cell.split()) if is_word(cell) else 0
            for cell in cells[row, : wanted_columns[-1] + 1]
        ]
        labelled = [j for j in marks if not known.allows(keys[j], cells[row, j])]
        if labelled and set(filled) & set(settings) <= set(labelled) and len(needed) > 1:
            reasons[row] = TOTALS
        elif filled:
            j, *others = filled
            if (
                words[j] > 1
                and not others
                and len(needed) > 1
                and not known.allows(keys[j], cells[row, j])
            ):
                reasons[row] = REMARK
        elif not any(map(state_named, cells[row])):
            # A well's name may have two words, as in "Run 4".
            reasons[row] = REMARK if max(words) > 2 else UNUSED
    return reasons


def _remarks(cells: np.ndarray, keys: list[str], known: Known, width: int) -> list[int]:
    """The last rows, as long as each is one phrase in a table of three columns or more."""
    remarks = []
    for row in reversed(range(1, len(cells) if width > 2 else 0)):
        filled = [(key, cell) for key, cell in zip(keys, cells[row], strict=True) if cell != ""]
        key, cell = filled[0]
        if filled[1:] or not is_word(cell) or " " not in cell or known.is_label(key):
            break
        remarks.append(row)
    return remarks
