"""Workbooks to grids of cells."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any

from botorch_metakel.tables.files import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_ROWS,
    Grid,
    check_size,
    optional,
    parser_warnings,
)

WORKBOOK_PART = "xl/workbook.xml"
RECALCULATES = re.compile(rb'fullCalcOnLoad="(1|true)"')


def workbook(path: Path) -> dict[str, Grid]:
    """Each sheet's grid, by its name."""
    openpyxl = optional("openpyxl", path)
    formulas = optional("botorch_metakel.tables.formulas", path)
    sheets = {}
    waiting = {}
    size = 0
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(item.file_size for item in archive.infolist())
            calculates = size <= MAX_BYTES and has_formulas(archive)
            recalculates = calculates and bool(RECALCULATES.search(archive.read(WORKBOOK_PART)))
        if size <= MAX_BYTES:
            # openpyxl warns of what it would lose in saving, which never happens here.
            with path.open("rb") as stream, parser_warnings():
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                sheets = {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets}
                if calculates:
                    written = openpyxl.load_workbook(stream, read_only=True)
                    waiting = formulas.resolve_formulas(written, sheets, recalculates)
    # Damage can surface as any error of the unpacker, the XML parser or openpyxl.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(
            f"{path} is damaged or is not an xlsx workbook ({cause}). Save it again."
        ) from None
    check_size(f"{path}, unpacked,", size=size)
    for rows in sheets.values():
        while rows and all(cell == "" for cell in rows[-1]):
            rows.pop()
        check_size(str(path), len(rows), max(map(len, rows), default=0))
    return {
        name: Grid.of(rows)._replace(waiting=waiting.get(name, ())) for name, rows in sheets.items()
    }


def has_formulas(archive: zipfile.ZipFile) -> bool:
    sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]
    return any(re.search(rb"<(\w+:)?f[ >]", archive.read(name)) for name in sheets)


def _sheet_rows(sheet: Any) -> list[list[Any]]:
    """A sheet's rows, up to the first that is past a limit."""
    sheet.reset_dimensions()  # some programs record wrong ones
    rows: list[list[Any]] = []
    for row in sheet.iter_rows():
        cells = [_cell(cell) for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        rows.append(cells)
        if len(rows) > MAX_ROWS or len(cells) > MAX_COLUMNS:
            break
    return rows


def is_percent(number_format: str | None) -> bool:
    """Whether a format shows a hundred times a cell's number."""
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format or "")


def _cell(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).strip()
    if is_percent(cell.number_format):
        # This is what the sheet shows. The exponent says that its point is a decimal one.
        return f"{100 * value:.14e}%"
    return value
