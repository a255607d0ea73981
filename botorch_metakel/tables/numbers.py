"""Cells to numbers.

Each block has its own decimal mark, since files come from different computers. A column has one
unit in all of them. Where either is in doubt, the cells are complained of and nothing is guessed.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.space.names import same_unit, unit_key
from botorch_metakel.tables.files import spelled
from botorch_metakel.tables.table import Block, Table

_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "-"}
_UNIT = re.compile(r"(?:\s*%|\s*°\s*[a-z]?|\s+[a-zμ][a-zμ/%]{0,7})$")
# A point in such a place cannot separate thousands.
_DECIMAL_POINT = re.compile(r"(?:^[-+]?0?|\d{4})\.|\.(?:\d{0,2}$|\d{4}|\d*[eE])", re.MULTILINE)
# A text of this length is not read as a number.
_LONGEST_NUMBER = 100
# A block's decimal mark is judged by this many rows.
_VOTERS = 1000
# Thousands are this many times the column's other numbers at most. Beyond that, 256,128 is a pair.
_GROUPED_GAP = 30


def _pattern(point: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+(?:[{point}]\d*)?"
    plain = rf"(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{plain}|{grouped}|inf|infinity)")


_WITH_POINT = _pattern(".", ",")
_WITH_COMMA = _pattern(",", ".")
_FROM_POINT = str.maketrans("", "", ", '\u2019")
_FROM_COMMA = str.maketrans(",", ".", ". '\u2019")


class _Cell(NamedTuple):
    """A cell's number under either decimal mark, or NaN where it has none."""

    point: float
    comma: float
    unit: str = ""
    blank: bool = False


def _read(cell: Any) -> _Cell:
    if isinstance(cell, Real) and not isinstance(cell, bool):
        value = math.inf if isinstance(cell, int) and abs(cell) >= 2**1023 else float(cell)
        return _Cell(value, value, blank=math.isnan(value))
    return _read_text("" if cell is None else str(cell))


@lru_cache(maxsize=4096)
def _read_text(cell: str) -> _Cell:
    written = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
    text = written.lower()
    bare = _UNIT.sub("", text) if len(text) < _LONGEST_NUMBER else ""
    point = float(bare.translate(_FROM_POINT)) if _WITH_POINT.fullmatch(bare) else math.nan
    comma = float(bare.translate(_FROM_COMMA)) if _WITH_COMMA.fullmatch(bare) else math.nan
    return _Cell(point, comma, unit_key(written[len(bare) :]), text in _MISSING)


def _votes(cells: list[_Cell]) -> Counter[str]:
    """For each decimal mark, how many cells only it can explain."""
    return Counter(
        "." if math.isnan(cell.comma) else ","
        for cell in cells
        if math.isnan(cell.point) != math.isnan(cell.comma)
    )


def _majority(votes: Counter[str]) -> str:
    return "" if votes["."] == votes[","] else max(".,", key=votes.__getitem__)


def mark_of(block: Block) -> str:
    """The decimal mark that a block's cells show, or "" if they show none."""
    if block.mark is None:
        texts = [values[:_VOTERS] for values in block.cells.values() if values.dtype == object]
        block.mark = _majority(_votes([_read(cell) for values in texts for cell in set(values)]))
    return block.mark


class Parsed(NamedTuple):
    """A column as numbers.

    Attributes:
        values: The numbers, and NaN where there is none.
        words: Which cells are neither numbers nor blank.
        units: Each number's unit, or None if no cell has one.
        unsure: Which numbers would be others under another decimal mark, where none is known.
        grouped: Which numbers have one comma that was taken to separate thousands.
    """

    values: np.ndarray
    words: np.ndarray
    units: np.ndarray | None
    unsure: np.ndarray
    grouped: np.ndarray


def plain_numbers(cells: np.ndarray) -> np.ndarray | None:
    """The numbers, if Python reads every cell and no point can be in doubt."""
    try:
        text = "\n".join(spelled(cells))
        if "_" in text or ("." in text and not _DECIMAL_POINT.search(text)):
            return None
        has_blanks = "\n\n" in f"\n{text}\n"
        if has_blanks:
            cells = np.where(cells == "", "nan", cells)
        return cells.astype(float)
    except (TypeError, ValueError):
        return None


def parse(table: Table, name: str) -> Parsed:
    """Read a column, without complaining of anything."""
    if name not in table.parsed:
        table.parsed[name] = _parse(table, name)
    return table.parsed[name]


def _parse(table: Table, name: str) -> Parsed:
    column = table.cells[name]
    words, unsure, grouped = np.zeros((3, len(column)), dtype=bool)
    if column.dtype.kind in "iuf":
        return Parsed(column.astype(float), words, None, unsure, grouped)
    values = np.full(len(column), np.nan)
    units = None
    for block, span in table.spans():
        if (quick := plain_numbers(column[span])) is not None:
            values[span] = quick
            continue
        codes, distinct = pd.factorize(column[span].astype(object))
        cells = [*map(_read, distinct), _read(None)]
        point, comma, own_units, blank = map(np.array, zip(*cells, strict=True))
        either = np.isfinite(point) & np.isfinite(comma) & (point != comma)
        mark = _mark(table, block, cells) if either.any() or _votes(cells) else "."
        # This package writes points, so 1.234 outside a file with semicolons may be its own.
        if not mark and (block.delimiter == ";" or (abs(point) > abs(comma)).any()):
            mark = table.answers.decimal or ""
        if not mark and table.answers.decimal != ".":
            unsure[span] = _in_doubt(point, comma, either, block)[codes]
        chosen = comma if mark == "," else point
        values[span] = chosen[codes]
        words[span] = (np.isnan(chosen) & ~blank)[codes]
        if mark == "." and not (table.decimal or table.answers.decimal):
            grouped[span] = (either & (abs(point) > abs(comma)))[codes]
        if (own_units[~np.isnan(chosen)] != "").any():
            units = np.full(len(column), "", dtype=object) if units is None else units
            units[span] = own_units[codes]
    return Parsed(values, words, units, unsure, grouped)


def number_in(table: Table, column: str, position: int, text: str) -> float:
    """The number in a part of a cell of this row, or NaN if there is none or it is in doubt."""
    cell = _read_text(text)
    if cell.unit and cell.unit not in (table.units.get(column), table.unit(column)):
        return math.nan
    if math.isnan(cell.point) or math.isnan(cell.comma) or cell.point == cell.comma:
        return cell.comma if math.isnan(cell.point) else cell.point
    mark = table.decimal or mark_of(table.blocks[table.origin[position]])
    return {".": cell.point, ",": cell.comma}.get(mark, math.nan)


def _mark(table: Table, block: Block, cells: list[_Cell]) -> str:
    """The mark by a column's own cells, the user, the rest of its block, or all other blocks."""
    votes = _votes(cells)
    if votes["."] and not votes[","]:
        return "."
    if mark := table.decimal or mark_of(block) or _majority(votes):
        return mark
    others = {mark_of(other) for other in table.blocks if other.delimiter == block.delimiter} - {""}
    return others.pop() if len(others) == 1 else ""


def _in_doubt(point: np.ndarray, comma: np.ndarray, either: np.ndarray, block: Block) -> np.ndarray:
    """Without any evidence, 1,234 is always in doubt, and 1.234 if it may well be thousands."""
    hundreds = ~either & (abs(point) >= 100) & (abs(point) < 1000)
    return either & ((abs(point) > abs(comma)) | (block.delimiter == ";") | hundreds.any())


def parse_checked(table: Table, name: str, may_be_labels: bool = False) -> Parsed:
    """Read a column, and complain of numbers whose mark or unit is in doubt. Words are left."""
    parsed = parse(table, name)
    remedy = "Say which mark is the decimal one with --decimal (decimal=)"
    table.complain(parsed.unsure, name, f"its mark may be for decimals or thousands. {remedy}.")
    if may_be_labels and parsed.grouped.any():
        others = np.nan_to_num(abs(parsed.values[~parsed.grouped])).max(initial=0)
        if abs(parsed.values[parsed.grouped]).min() > _GROUPED_GAP * others:
            remedy += ", or list the labels in a --space (space=)"
            table.complain(parsed.grouped, name, f"it may be one number or a list. {remedy}.")
    if parsed.units is not None:
        _settle_units(table, name, parsed.values, parsed.units)
    return parsed


def _settle_units(table: Table, name: str, values: np.ndarray, units: np.ndarray) -> None:
    numbers = ~np.isnan(values)
    written = numbers & (units != "")
    declared = table.unit(name)
    usual = Counter(units[written]).most_common(1)[0][0]
    remedy = "Write the column in one unit, or list its cells as labels in a --space (space=)."
    if declared and not any(same_unit(unit, declared) for unit in set(units[written])):
        table.complain(written, name, f"the column is in {declared!r}. {remedy}")
    table.complain(written & (units != usual), name, f"other cells are in {usual!r}. {remedy}")
    table.units[name] = usual
    plain = numbers & ~written & (values != 0)
    if usual != "%" and not declared:
        table.complain(plain, name, f"other cells are in {usual!r}, and this has no unit. {remedy}")
    elif usual == "%" and abs(values[written]).max() > 1:
        # Numbers without the sign are percentages too, unless all of a block's may be fractions.
        large = np.isin(table.origin, table.origin[plain & (abs(values) > 1)])
        problem = f"other cells have a percent sign, and this may be a fraction. {remedy}"
        table.complain(plain & ~large, name, problem)
