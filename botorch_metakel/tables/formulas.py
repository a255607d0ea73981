"""Tell a formula's real value from one that stands for nothing. No formula is calculated here."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.utils import column_index_from_string
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.formula import ArrayFormula

from botorch_metakel.tables.files import AGGREGATE, UNCALCULATED

Sheets = dict[str, list[list[Any]]]

# What a formula shows for want of an input, besides zero: an error, or zero percent.
_VOID = re.compile(r"#[A-Z/0]+[!?]?|0\.0+e\+00%")
_AREA = re.compile(
    r"(?:'?(?P<sheet>.+?)'?!)?\$?(?P<left>[A-Z]{1,3})(?P<fixed>\$?)(?P<top>\d+)"
    r"(?::\$?(?P<right>[A-Z]{1,3})\$?(?P<bottom>\d+))?"
)
_TABLE_ROW = re.compile(r"#this row|\[@", re.IGNORECASE)
_TABLE_COLUMN = re.compile(r"[\[@]([^\[\]#@][^\[\]]*)\]")
# A formula with one of these looks after its empty inputs itself.
_CONDITIONAL = re.compile(r"\bIF(S|ERROR|NA)?\(", re.IGNORECASE)


class Area(NamedTuple):
    """The cells that an operand names: rows by their numbers, and columns from 0."""

    sheet: str | None
    rows: range
    columns: range
    is_fixed: bool


def _operands(formula: str) -> list[str]:
    try:
        return [token.value for token in Tokenizer(formula).items if token.subtype == Token.RANGE]
    except TokenizerError:
        return []


def _areas(formula: str) -> Iterator[Area]:
    for area in filter(None, map(_AREA.fullmatch, _operands(formula))):
        left, right = map(column_index_from_string, (area["left"], area["right"] or area["left"]))
        rows = range(int(area["top"]), int(area["bottom"] or area["top"]) + 1)
        yield Area(area["sheet"], rows, range(left - 1, right), bool(area["fixed"]))


def _row_inputs(formula: str, row: int) -> list[Area]:
    """What a formula takes from its own row, or from the matching row of another sheet."""
    single = [area for area in _areas(formula) if len(area.rows) == 1 and not area.is_fixed]
    return [area for area in single if area.sheet or row in area.rows]


def works_by_row(formula: str, row: int) -> bool:
    """Whether a formula is of the kind that is filled down."""
    return bool(_TABLE_ROW.search(formula) or _row_inputs(formula, row))


def _table_inputs(formula: str, row: int, rows: list[list[Any]]) -> Iterator[Area]:
    """What a formula in an Excel table takes from its own row, by the headings above."""
    for operand in filter(_TABLE_ROW.search, _operands(formula)):
        names = [name.strip() for name in _TABLE_COLUMN.findall(operand)]
        headings = next((above for above in rows[:row] if set(names) <= set(above)), None)
        if names and headings:
            columns = range(headings.index(names[0]), headings.index(names[-1]) + 1)
            yield Area(None, range(row, row + 1), columns, is_fixed=False)


def _sums_up(formula: str, row: int, column: int) -> bool:
    """Whether a formula takes several rows of its own column, as an average below a table does."""
    in_column = (a for a in _areas(formula) if not a.sheet and list(a.columns) == [column])
    return any(len(area.rows) > 1 and area.rows[-1] < row for area in in_column)


def _empty_inputs(formula: str, row: int, name: str, sheets: Sheets) -> list[bool]:
    """For each of a formula's inputs in its row, whether all of its cells are empty."""
    empty = []
    for area in [*_row_inputs(formula, row), *_table_inputs(formula, row, sheets[name])]:
        if (rows := sheets.get(area.sheet or name)) is not None:
            cells = rows[area.rows[0] - 1] if area.rows[0] <= len(rows) else []
            empty.append(all(cell == "" for cell in cells[area.columns.start : area.columns.stop]))
    return empty


def _spread(formula: ArrayFormula) -> Iterator[tuple[tuple[int, int], str]]:
    """Each cell of an array formula, with the formula as it holds for that cell's row."""
    area = CellRange(formula.ref)
    alongside = rf"([A-Z])\$?{area.min_row}:(\$?[A-Z]+)\$?{area.max_row}\b"
    for row, column in area.cells:
        yield (row, column - 1), re.sub(alongside, rf"\g<1>{row}:\g<2>{row}", formula.text or "")


def resolve_formulas(
    book: Any, sheets: Sheets, recalculates: bool
) -> dict[str, tuple[tuple[int, int], ...]]:
    """Correct the values of a workbook's formulas in its sheets' rows.

    One that waits for an empty cell of its row is a blank, whatever it shows. And programs that
    calculate nothing ask for a recalculation, and leave every value out or write 0.

    Returns:
        By sheet, the places of those that wait although they have some inputs and show a number.
    """
    waiting: dict[str, list[tuple[int, int]]] = defaultdict(list)
    valueless = []
    is_calculated = not recalculates
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        rows = zip(sheet.iter_rows(), sheets[sheet.title], strict=False)
        arrays: dict[tuple[int, int], str] = {}
        for number, (cells, row) in enumerate(rows, 1):
            row += [""] * (len(cells) - len(row))
            formulas = {}
            for j, cell in enumerate(cells):
                if isinstance(cell.value, ArrayFormula):
                    arrays.update(_spread(cell.value))
                if cell.data_type == "f" or (number, j) in arrays:
                    formulas[j] = arrays.get((number, j), str(cell.value))
            is_unused = all(value == "" for j, value in enumerate(row) if j not in formulas)
            for column, formula in formulas.items():
                is_void = not row[column] or bool(_VOID.fullmatch(str(row[column])))
                is_calculated |= not is_void
                empty = _empty_inputs(formula, number, sheet.title, sheets)
                if _sums_up(formula, number, column):
                    row[column] = AGGREGATE
                elif is_void and (is_unused or any(empty)):
                    row[column] = ""
                elif is_void:
                    valueless.append((row, column))
                elif any(empty) and not _CONDITIONAL.search(formula):
                    row[column] = ""
                    waiting[sheet.title] += [] if all(empty) else [(number, column)]
    for row, column in [] if is_calculated else valueless:
        row[column] = UNCALCULATED
    return {name: tuple(places) for name, places in waiting.items()}
