"""Write some cells into a workbook.

Only the XML of the sheet and of its table is edited, since openpyxl would drop charts, and the
formulas' values. openpyxl only reads here.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any
from xml.dom import minidom

import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.formula.translate import Translator
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.worksheet.cell_range import CellRange

from botorch_metakel.space.parameter import is_number
from botorch_metakel.tables.files import parser_warnings
from botorch_metakel.tables.formulas import works_by_row
from botorch_metakel.tables.table import Block
from botorch_metakel.tables.workbooks import (
    RECALCULATES,
    WORKBOOK_PART,
    elements,
    excel_tables,
    has_formulas,
    is_percent,
    sheet_part,
)
from botorch_metakel.tables.writing import Edits, Quantity
from botorch_metakel.trials.states import state_named


def new_workbook(path: Path, rows: pd.DataFrame) -> bytes:
    book = openpyxl.Workbook()
    for row in [list(rows.columns), *rows.astype(object).to_numpy().tolist()]:
        for cell in row:
            _check_text(path, cell)
        book.active.append([None if pd.isna(cell) or cell == "" else cell for cell in row])
    for cell in chain.from_iterable(book.active.iter_rows()):
        if isinstance(cell.value, str):
            cell.data_type = "s"  # and not a formula
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _check_text(path: Path, cell: Any) -> None:
    if isinstance(cell, str) and ILLEGAL_CHARACTERS_RE.search(cell):
        raise ValueError(
            f"{path} cannot hold {cell!r}, which has a control character. Correct that label in "
            "the history, or keep the results in a .csv file."
        )


def first_free_column(path: Path, block: Block) -> int:
    """The position, from 0, of the first column to the right of all that a sheet holds."""
    rows = _formulas(path, block).iter_rows()
    return max(cell.column for row in rows for cell in row if cell.value is not None)


def _formulas(path: Path, block: Block) -> Any:
    with parser_warnings():  # of what openpyxl would lose in saving
        return openpyxl.load_workbook(path)[block.sheet]


def edited_workbook(path: Path, block: Block, edits: Edits) -> bytes:
    """The workbook's bytes with these cells in a block's sheet.

    A new row takes the formats and the filled-down formulas of the last experiment, and an Excel
    table grows with its rows.
    """
    with zipfile.ZipFile(path) as old:
        member = sheet_part(old, block.sheet)
        sheet = _Sheet(path, block, old.read(member))
        for row, cells in edits.items():
            sheet.write(row, cells)
        changed = {
            member: _xml(sheet.document),
            **dict(_grown_tables(old, block.sheet, sheet, edits)),
        }
        if has_formulas(old):
            changed[WORKBOOK_PART] = _recalculating(old.read(WORKBOOK_PART))
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as new:
            for item in old.infolist():
                new.writestr(item, changed.get(item.filename) or old.read(item))
    return content.getvalue()


def _xml(document: minidom.Document) -> bytes:
    return document.toxml("utf-8", standalone=True)


def _recalculating(workbook: bytes) -> bytes:
    """Ask a spreadsheet to calculate when it opens, since formulas may depend on the new cells."""
    if RECALCULATES.search(workbook):
        return workbook
    document = minidom.parseString(workbook)
    for settings in elements(document, "calcPr"):
        settings.setAttribute("fullCalcOnLoad", "1")
    return _xml(document)


def _grown_tables(
    archive: zipfile.ZipFile, name: str, sheet: _Sheet, edits: Edits
) -> Iterator[tuple[str, bytes]]:
    """The Excel table that holds the experiments, if the new rows pass its end."""
    rows = sorted(set(edits) - {sheet.header_row})
    first_column = min(edits[rows[0]]) + 1
    for part, table in excel_tables(archive, name).items():
        area = CellRange(table.getAttribute("ref"))
        has_totals = table.getAttribute("totalsRowCount") not in ("", "0")
        beyond = [row for row in rows if row > area.max_row - has_totals]
        is_own = area.min_row == sheet.header_row and area.min_col <= first_column <= area.max_col
        if not (is_own and beyond):
            continue
        if has_totals or beyond[-1] - area.max_row > len(beyond):
            raise ValueError(
                f"In {sheet.where}, the table {table.getAttribute('displayName')} cannot grow, "
                f"since totals or a remark lie in its way. Insert {len(beyond)} empty row(s) in it."
            )
        area.expand(down=len(beyond))
        for element in [table, *elements(table, "autoFilter")]:
            element.setAttribute("ref", area.coord)
        yield part, _xml(table.ownerDocument)


class _Sheet:
    """A sheet's XML, and openpyxl's reading of it as it was."""

    def __init__(self, path: Path, block: Block, xml: bytes) -> None:
        self.path = path
        self.where = block.where
        self.header_row = block.header_row
        self.last_row = int(block.rows[-1]) if len(block.rows) else None
        self.experiments = block.rows.tolist()
        self.old = _formulas(path, block)
        self.document = minidom.parseString(xml)
        (self.data,) = elements(self.document, "sheetData")
        self.prefix = self.data.tagName.removesuffix("sheetData")
        self.namespace = self.data.namespaceURI
        for size in elements(self.document, "dimension"):
            size.parentNode.removeChild(size)
        # A list beside the table, beyond a column without a name, is no part of a row.
        named = [not name.startswith("Unnamed: ") for name in block.header]
        self.width = [*named, False].index(False, named.index(True))

    def write(self, row: int, values: dict[int, Any]) -> None:
        """Set some cells of a row, by their columns from 0."""
        element = self._child(self.data, "row", str(row), int)
        if element.hasAttribute("spans"):
            element.removeAttribute("spans")
        for cell in elements(element, "c"):
            # What a formula of this row showed is out of date now.
            for value in elements(cell, "v") if elements(cell, "f") else []:
                cell.removeChild(value)
        for column, value in values.items():
            self._set(row, column + 1, value)
        if row != self.header_row and self.last_row is not None:
            for column in sorted(set(range(self.width)) - set(values)):
                self._fill_down(row, column + 1)

    def _set(self, row: int, column: int, value: Any) -> None:
        old = self.old.cell(row, column)
        place = f"In {self.where}, cell {old.coordinate}"
        if old.data_type == "f":
            raise ValueError(f"{place} has a formula, but is for a setting. Clear it to append.")
        if any(old.coordinate in merged for merged in self.old.merged_cells.ranges):
            raise ValueError(f"{place} is merged with others. Unmerge it to append.")
        _check_text(self.path, value)
        styled = (
            old if old.has_style or self.last_row is None else self.old.cell(self.last_row, column)
        )
        number = value.number if isinstance(value, Quantity) else value
        if is_number(number) and is_percent(styled.number_format):
            value = float(f"{number / 100:.15g}")
        elif isinstance(value, Quantity):
            value = f"{value.number}{value.unit}"
        kind, tags = ("n", ["v"]) if is_number(value) else ("inlineStr", ["is", "t"])
        self._put(row, column, kind, tags, str(value))

    def _fill_down(self, row: int, column: int) -> None:
        """Copy a formula that works by row. One of plain numbers is somebody's result."""
        target = self.old.cell(row, column)
        if target.value is not None or target.coordinate in self.old.merged_cells:
            return
        cells = (self.old.cell(number, column) for number in reversed(self.experiments))
        last = self.old.cell(self.experiments[-1], column)
        # A word such as "failed" may have been typed over the formula.
        above = next((cell for cell in cells if not state_named(cell.value)), last)
        is_formula = above.data_type == "f" and isinstance(above.value, str)
        if is_formula and works_by_row(above.value, above.row):
            formula = Translator(above.value, above.coordinate).translate_formula(target.coordinate)
            self._put(row, column, "n", ["f"], formula.removeprefix("="))
        elif above.has_style:
            self._cell(row, column)

    def _put(self, row: int, column: int, kind: str, tags: list[str], text: str) -> None:
        """Give a cell a type, and a text inside some nested elements."""
        holder = self._cell(row, column)
        holder.setAttribute("t", kind)
        holder.childNodes[:] = []
        for tag in tags:
            holder = holder.appendChild(self._new(tag))
        holder.appendChild(self.document.createTextNode(text))

    def _cell(self, row: int, column: int) -> Any:
        """A cell's element. One without a format gets that of the last experiment."""
        letter = get_column_letter(column)
        cell = self._child(
            self._child(self.data, "row", str(row), int), "c", f"{letter}{row}", _column_of
        )
        if not self.old.cell(row, column).has_style and self.last_row and row > self.last_row:
            style = self._last_styles.get(f"{letter}{self.last_row}")
            if style:
                cell.setAttribute("s", style)
        return cell

    @cached_property
    def _last_styles(self) -> dict[str, str]:
        """The formats of the last experiment's cells, by their names."""
        cells = elements(self._child(self.data, "row", str(self.last_row), int), "c")
        return {cell.getAttribute("r"): cell.getAttribute("s") for cell in cells}

    def _new(self, tag: str) -> Any:
        return self.document.createElementNS(self.namespace, self.prefix + tag)

    def _child(self, parent: Any, tag: str, name: str, place: Callable[[str], int]) -> Any:
        """The element of this name, which is put in order among its siblings if it is new."""
        later = None
        for other in (node for node in reversed(parent.childNodes) if node.localName == tag):
            if not other.getAttribute("r") or place(other.getAttribute("r")) < place(name):
                break
            later = other
        if later is None or later.getAttribute("r") != name:
            later = parent.insertBefore(self._new(tag), later)
            later.setAttribute("r", name)
        return later


def _column_of(name: str) -> int:
    return column_index_from_string(name.rstrip("0123456789"))
