"""Blocks of cells, and the one table that they make together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.errors import Question, UnclearError
from botorch_metakel.notes import about
from botorch_metakel.space.names import match_name, same_unit, split_unit
from botorch_metakel.tables import exports
from botorch_metakel.tables.files import UNCALCULATED
from botorch_metakel.trials.tasks import LeftOut

# Stands for the column of budgets that a table implies.
AUTO = "auto"
# An error lists this many bad cells.
MAX_PROBLEMS = 20


class Answers(NamedTuple):
    """The options of `read_tasks` that settle a doubt, and the columns that the history `ignored`.

    A prior keeps them, so that a new task's tables are not asked about again.
    """

    encoding: str | None = None
    decimal: str | None = None
    budget: str | None = AUTO
    merge_spellings: bool | None = None
    ignored: Sequence[str] = ()


@dataclass
class Block:
    """The experiments under one header: of a file, a sheet or a DataFrame, or of a part of one.

    Attributes:
        where: What errors call it.
        name: The task's name, if it is one task.
        cells: Its columns, each of numbers or of objects.
        rows: The rows' numbers in the source, or a DataFrame's index.
        delimiter: Of a text.
        header: A grid's names from its first column on, with the empty ones.
        header_row: The number of the header's row.
        sheet: Its sheet in a workbook.
        left_out: Its other rows.
        twins: The names that several of its columns have.
        problem: Why it cannot be used, if it cannot.
        export: The tool that wrote it, if that shows.
        declared: The columns that this tool marks as parameters.
        mark: Its decimal mark, once that is known, or "" if nothing shows it.
        is_named: Whether the user made it a task, as a DataFrame or by a key.
        steps: The column of steps, if it had a row for each step of a run.
    """

    where: str
    name: str
    cells: dict[str, np.ndarray]
    rows: np.ndarray
    delimiter: str = ""
    header: list[str] = field(default_factory=list)
    header_row: int = 0
    sheet: str = ""
    left_out: list[LeftOut] = field(default_factory=list)
    twins: set[str] = field(default_factory=set)
    problem: str | None = None
    export: exports.Export | None = None
    declared: list[str] = field(default_factory=list)
    mark: str | None = None
    is_named: bool = False
    steps: str | None = None

    def add(self, columns: Iterable[tuple[str, np.ndarray]]) -> None:
        for name, values in columns:
            if name in self.cells:
                self.twins.add(name)
            self.cells[name] = values


@dataclass
class Table:
    """Some blocks, one below the other, with their columns matched by name.

    Attributes:
        blocks: Its parts.
        cells: Its columns. A block that lacks one has None there.
        origin: For each row, the position of its block. It never decreases.
        rows: For each row, its number or index there.
        spellings: For each column, its name in each block that has it, by the block's position.
        decimal: The decimal mark, if the user named it.
        answers: What the user said of the history.
        questions: What is unclear so far.
        notes: What was decided or passed over on the way, for the user.
        left_out: The rows that are not used.
        problems: The bad cells found so far, by their block, row and column.
        units: For each column that was read as numbers, the unit in its cells, if any.
        parsed: What has been computed from these rows, so that it need not be again.
    """

    blocks: list[Block]
    cells: dict[str, np.ndarray]
    origin: np.ndarray
    rows: np.ndarray
    spellings: dict[str, dict[int, str]]
    decimal: str | None = None
    answers: Answers = field(default_factory=Answers)
    questions: list[Question] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    problems: dict[tuple[int, Any, str], str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    parsed: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, blocks: Sequence[Block], decimal: str | None, notes: list[str]) -> Table:
        spellings = _spellings(blocks)
        sizes = [len(block.rows) for block in blocks]
        cells = {}
        for name, spelled in spellings.items():
            parts = [
                block.cells[spelled[index]] if index in spelled else np.full(size, None)
                for index, (block, size) in enumerate(zip(blocks, sizes, strict=True))
            ]
            if len({part.dtype.kind in "iuf" or part.dtype.kind for part in parts}) > 1:
                parts = [part.astype(object) for part in parts]
            cells[name] = np.concatenate(parts) if parts[1:] else parts[0]
        rows = [block.rows for block in blocks]
        return cls(
            blocks=list(blocks),
            cells=cells,
            origin=np.repeat(np.arange(len(blocks)), sizes),
            rows=np.concatenate([part.astype(object) for part in rows]) if rows[1:] else rows[0],
            spellings=spellings,
            decimal=decimal,
            notes=notes,
            left_out=[row for block in blocks for row in block.left_out],
        )

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def where(self) -> str:
        """What errors call the whole."""
        places = list(dict.fromkeys(block.where for block in self.blocks))
        return f"{places[0]} and {len(places) - 1} more" if places[1:] else places[0]

    @property
    def has_indices(self) -> bool:
        """Whether its tool writes a label as its position among the choices."""
        return any(block.export and block.export.in_lists for block in self.blocks)

    def select(self, kept: np.ndarray) -> Table:
        """The rows of a mask. They share this table's notes and problems."""
        if kept.all():
            return self
        cells = {name: values[kept] for name, values in self.cells.items()}
        return replace(self, cells=cells, origin=self.origin[kept], rows=self.rows[kept], parsed={})

    def spans(self) -> Iterator[tuple[Block, slice]]:
        """Each block that has rows here, and where they are."""
        ends = np.searchsorted(self.origin, np.arange(len(self.blocks) + 1)).tolist()
        for block, start, end in zip(self.blocks, ends, ends[1:], strict=False):
            if end > start:
                yield block, slice(start, end)

    def has(self, column: str) -> np.ndarray:
        """Which rows are from a block that has this column."""
        spelled = self.spellings[column]
        return np.array([index in spelled for index in range(len(self.blocks))])[self.origin]

    def unit(self, column: str) -> str:
        """The unit in a column's name, which must be the same wherever it is given."""
        named = {split_unit(name)[1]: index for index, name in self.spellings[column].items()}
        units = [unit for unit in named if unit]
        if other := next((unit for unit in units[1:] if not same_unit(unit, units[0])), None):
            first, second = (self.blocks[named[unit]].where for unit in (units[0], other))
            raise ValueError(
                f"In {second}, {self.spellings[column][named[other]]!r} is in another unit than "
                f"{column!r} in {first}. Convert one of the columns, or spell the units alike."
            )
        return units[0] if units else ""

    def find(self, name: str) -> str | None:
        """The column meant by `name`: exactly, or else up to case, spacing, prefix and unit."""
        key = ("column", name)
        if key not in self.parsed:
            self.parsed[key] = self._find(name)
        return self.parsed[key]

    def _find(self, name: str) -> str | None:
        columns = list(self.cells)
        matches = match_name(name, columns) or match_name(exports.bare(name), columns)
        stem, unit = split_unit(exports.bare(name))
        alike = matches or [column for column in columns if split_unit(column)[0] == stem]
        if not alike:
            return None
        twice = any(
            spelling in self.blocks[i].twins for i, spelling in self.spellings[alike[0]].items()
        )
        if len(matches) > 1 or twice:
            shown = matches * 2 if twice else matches
            raise ValueError(
                f"In {self.where}, columns {shown} could each be {name!r}. Rename one."
            )
        other = self.unit(alike[0])
        if unit and other and not same_unit(unit, other):
            raise ValueError(
                f"In {self.where}, the column {alike[0]!r} is in another unit than {name!r}. "
                "Convert it."
            )
        return alike[0]

    def require(self, name: str, role: str) -> str:
        if (column := self.find(name)) is None:
            hints = "".join(f" Note that {note}." for note in about(self.notes, "encoding"))
            raise ValueError(
                f"{self.where} has no column {name!r} for the {role}. "
                f"Its columns are: {', '.join(list(self.cells)[:40])}.{hints}"
            )
        return column

    def leave_out(self, rows: np.ndarray, reason: str) -> None:
        """Record that the rows of a mask are not used."""
        places = zip(self.origin[rows].tolist(), self.rows[rows].tolist(), strict=True)
        self.left_out += [LeftOut(self.blocks[index].where, row, reason) for index, row in places]

    def complain(self, rows: np.ndarray, column: str, problem: str) -> None:
        """Record that a column's cells are bad in the rows of a mask. `check` raises."""
        for position in np.flatnonzero(rows)[: MAX_PROBLEMS + 1].tolist():
            index = int(self.origin[position])
            value = self.cells[column][position] if column in self.cells else None
            contents = "is empty" if is_blank(value) else f"holds {str(value)[:80]!r}"
            if isinstance(value, str) and value == UNCALCULATED:
                contents = "holds a formula without a value"
                problem = "open the workbook in a spreadsheet and save it, which calculates it."
            place = f"In {self.blocks[index].where}, row {self.rows[position]}, column {column!r}"
            key = (index, str(self.rows[position]).zfill(20), column)
            self.problems.setdefault(key, f"{place} {contents}: {problem}")

    def check(self) -> None:
        """Raise one error for all that is unclear so far, or else for all the bad cells."""
        if self.questions:
            raise UnclearError.of(self.where, self.questions)
        lines = [self.problems[key] for key in sorted(self.problems)]
        if len(lines) > MAX_PROBLEMS:
            lines[MAX_PROBLEMS:] = [f"There are more bad cells than these {MAX_PROBLEMS}."]
        if lines:
            raise ValueError("\n".join(lines))


def _spellings(blocks: Sequence[Block]) -> dict[str, dict[int, str]]:
    """`Table.spellings`. Another unit is an error only if the column is used, so it joins here."""
    spellings: dict[str, dict[int, str]] = {}
    by_stem: dict[str, list[str]] = defaultdict(list)
    for index, block in enumerate(blocks):
        if block.problem:
            raise ValueError(block.problem)
        for name in block.cells:
            same_stem = by_stem[split_unit(name)[0]]
            free = [known for known in same_stem if index not in spellings[known]]
            matches = match_name(name, free) or free
            matches = [known for known in matches if known == name or known not in block.cells]
            column = matches[0] if len(matches) == 1 else name
            if column not in spellings:
                same_stem.append(column)
            spellings.setdefault(column, {})[index] = name
    return spellings


def is_blank(cell: Any) -> bool:
    return bool(pd.isna(cell) is True or (isinstance(cell, str) and not cell))
