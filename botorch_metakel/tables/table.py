"""A table with named columns, and how to find them below titles and under other spellings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from botorch_metakel.space.names import match_name, split_unit

# What Optuna, scikit-learn, Ray Tune and Weights & Biases put before a parameter's name.
PREFIX = re.compile(r"^(params_|param_|config[/.])(?=.)", re.IGNORECASE)
_HEADER_ROWS = 50
_TOTALS = {"total", "totals", "sum", "mean", "average", "grand total"}


def bare(name: object) -> str:
    """A column's name without an exporter's prefix."""
    return PREFIX.sub("", str(name).strip())


def is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column)


@dataclass
class Table:
    """One file, sheet or DataFrame.

    Attributes:
        frame: The cells, indexed by the rows' numbers in the source.
        where: What errors call it.
        name: The task's name, if it is one task.
        decimal: The decimal mark, once it is known.
        notes: What was passed over on the way, for the user.
    """

    frame: pd.DataFrame
    where: str
    name: str
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """The column meant by `name`: exactly, or else up to case, spacing, prefix and unit."""
        columns = list(self.frame.columns)
        found = match_name(name, columns)
        if not found:
            stripped = [bare(column) for column in columns]
            matches = match_name(bare(name), stripped)
            found = [c for c, short in zip(columns, stripped, strict=True) if short in matches]
            stem = split_unit(bare(name))[0]
            units = [unit for other, unit in map(split_unit, stripped) if other == stem]
            if units and not found:
                raise ValueError(
                    f"In {self.where}, {name!r} is in another unit, {units[0]!r}. Convert it."
                )
        if len(found) > 1:
            raise ValueError(
                f"In {self.where}, columns {found} could each be {name!r}. Rename one."
            )
        return found[0] if found else None

    def require(self, name: str, role: str) -> str:
        if (column := self.find(name)) is None:
            raise ValueError(
                f"{self.where} has no column {name!r} for the {role}. "
                f"Its columns are: {', '.join(map(str, self.frame.columns[:40]))}."
            )
        return column

    def error(self, position: int, column: str, problem: str) -> ValueError:
        value = self.frame[column].iloc[position]
        found = "is empty" if pd.isna(value) or value == "" else f"holds {str(value)!r}"
        row = self.frame.index[position]
        return ValueError(f"In {self.where}, row {row}, column {column!r} {found}: {problem}")


def from_grid(
    grid: pd.DataFrame, wanted: Sequence[str], where: str, name: str
) -> tuple[Table, bool]:
    """Find the header of a grid of texts, and say whether it has any of the `wanted` names."""
    # The apostrophe is the one that `write_csv` puts before what a spreadsheet would run.
    grid = grid.apply(lambda c: c.str.strip().str.replace(r"^'([=+\-@])", r"\1", regex=True))
    grid = grid[(grid != "").any(axis=1)]
    if grid.empty:
        return Table(pd.DataFrame(), where, name), False
    stems = {split_unit(bare(name))[0] for name in wanted}
    top = grid.head(_HEADER_ROWS).to_numpy().tolist()
    scores = [
        (len(stems & {split_unit(bare(cell))[0] for cell in row}), sum(map(_is_word, row)))
        for row in top
    ]
    start = scores.index(max(scores))
    header, above = top[start], top[start - 1] if start else []
    if (
        sum(map(bool, above)) > 1
    ):  # a row of headings, whose merged cells fill only their first column
        groups = pd.Series(above).replace("", None).ffill().fillna("").tolist()
        header = [
            f"{group} {cell}".strip() if header.count(cell) > 1 and cell else cell or over
            for group, over, cell in zip(groups, above, header, strict=True)
        ]
    for position, row in enumerate(top[:start]):
        if sum(map(bool, row)) > 1 and 2 * sum(bool(c) and not _is_word(c) for c in row) >= max(
            sum(map(bool, header)), 4
        ):
            raise ValueError(
                f"In {where}, row {grid.index[position]} looks like data, but lies above "
                f"the header in row {grid.index[start]}. Keep one table in a file or sheet."
            )
    body = grid.iloc[start + 1 :]
    last = max(i for i, cell in enumerate(header) if cell)
    if (beyond := (body.iloc[:, last + 1 :] != "").any(axis=1)).any():
        raise ValueError(
            f"In {where}, row {beyond.idxmax()} has cells to the right of the last column, "
            f"{header[last]!r}. Name that column, or quote the values that hold the delimiter."
        )
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(header)]
    used = [i for i, cell in enumerate(header) if cell or (body.iloc[:, i] != "").any()]
    table = Table(body.iloc[:, used].set_axis([names[i] for i in used], axis=1), where, name)
    _drop_decoration(table, [top[start][i] for i in used])
    return table, scores[start][0] > 0


def _is_word(cell: str) -> bool:
    return bool(cell) and not re.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*%?", cell)


def _drop_decoration(table: Table, header: list[str]) -> None:
    """Remove repeated headers, rules, a row of units and a row of totals."""
    frame = table.frame
    first = frame.iloc[:, 0]
    maybe = frame[(first == header[0]) | first.str.fullmatch(r"[-=_]*")]
    rules = maybe.apply(lambda column: column.str.fullmatch(r"[-=_]*")).all(axis=1)
    frame = (
        frame.drop(index=maybe.index[rules | (maybe == header).all(axis=1)])
        if len(maybe)
        else frame
    )
    if len(frame) > 1:
        row, below = frame.iloc[0].tolist(), frame.iloc[1:_HEADER_ROWS].to_numpy().T.tolist()
        numeric = [any(cell and not _is_word(cell) for cell in cells) for cells in below]
        units = [
            not cell
            or cell == "-"
            or cell[0] in "(["
            or (number and not re.search(r"^\W*\d", cell))
            for cell, number in zip(row, numeric, strict=True)
        ]
        if all(units):
            table.notes.append(f"row {frame.index[0]} of {table.where} was read as units")
            frame = frame.iloc[1:].set_axis(
                [
                    f"{name} ({unit.strip('()[]')})"
                    if unit.strip("-()[]") and not split_unit(name)[1]
                    else name
                    for name, unit in zip(frame.columns, row, strict=True)
                ],
                axis=1,
            )
    if len(frame) > 1:
        column, cell = next((i, cell) for i, cell in enumerate(frame.iloc[-1]) if cell)
        if cell.casefold().rstrip(":") in _TOTALS and (frame.iloc[:, column] == cell).sum() == 1:
            table.notes.append(f"row {frame.index[-1]} of {table.where} was read as totals")
            frame = frame.iloc[:-1]
    table.frame = frame
