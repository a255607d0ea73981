"""Workbooks to grids of cells."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.dom import minidom

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from botorch_metakel.tables.files import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_ROWS,
    Grid,
    check_size,
    parser_warnings,
)
from botorch_metakel.tables.formulas import resolve_formulas

WORKBOOK_PART = "xl/workbook.xml"
RECALCULATES = re.compile(rb'fullCalcOnLoad="(1|true)"')
_STRICT = b"purl.oclc.org/ooxml/spreadsheetml"


def workbook(path: Path) -> dict[str, Grid]:
    """Each sheet's grid, by its name."""
    with _damage_named(path), zipfile.ZipFile(path) as archive:
        size = sum(item.file_size for item in archive.infolist())
        settings = archive.open(WORKBOOK_PART).read(MAX_BYTES)
    check_size(f"{path}, unpacked,", size=size)
    if _STRICT in settings:
        raise ValueError(f"{path} is in Strict Open XML. Save it as an ordinary Excel workbook.")
    # openpyxl warns of what it would lose in saving, which never happens here.
    with _damage_named(path), path.open("rb") as stream, parser_warnings():
        archive = zipfile.ZipFile(stream)
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets}
        tables = {name: _table_areas(archive, name) for name in sheets}
        waiting = {}
        if has_formulas(archive):
            written = openpyxl.load_workbook(stream, read_only=True)
            waiting = resolve_formulas(written, sheets, bool(RECALCULATES.search(settings)))
    for rows in sheets.values():
        while rows and all(cell == "" for cell in rows[-1]):
            rows.pop()
        check_size(str(path), len(rows), max(map(len, rows), default=0))
    return {
        name: Grid.of(rows)._replace(
            waiting=waiting.get(name, ()),
            tables=tables[name],
            is_hidden=book[name].sheet_state != "visible",
        )
        for name, rows in sheets.items()
    }


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    # Damage can surface as any error of the unpacker, the XML parser or openpyxl.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(
            f"{path} is damaged or is not an xlsx workbook ({cause}). Save it again."
        ) from None


def elements(parent: Any, tag: str) -> list[Any]:
    return list(parent.getElementsByTagNameNS("*", tag))


def _links(archive: zipfile.ZipFile, member: str) -> dict[str, str]:
    """The parts of an archive that one part refers to, by their keys."""
    folder, name = posixpath.split(member)
    if (listed := f"{folder}/_rels/{name}.rels") not in archive.namelist():
        return {}
    links = elements(minidom.parseString(archive.read(listed)), "Relationship")
    paths = (posixpath.join(f"/{folder}", link.getAttribute("Target")) for link in links)
    keys = (link.getAttribute("Id") for link in links)
    return {key: posixpath.normpath(path)[1:] for key, path in zip(keys, paths, strict=True)}


def sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    """Where a sheet's XML is."""
    sheets = elements(minidom.parseString(archive.read(WORKBOOK_PART)), "sheet")
    entry = next(element for element in sheets if element.getAttribute("name") == name)
    key = next(value for attribute, value in entry.attributes.items() if attribute.endswith(":id"))
    return _links(archive, WORKBOOK_PART)[key]


def excel_tables(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    """The XML element of each table in a sheet, by where it is."""
    parts = _links(archive, sheet_part(archive, name)).values()
    tables = [part for part in parts if part.startswith("xl/tables/")]
    return {part: minidom.parseString(archive.read(part)).documentElement for part in tables}


def _table_areas(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, range], ...]:
    areas = [CellRange(table.getAttribute("ref")) for table in excel_tables(archive, name).values()]
    return tuple((area.min_row, range(area.min_col - 1, area.max_col)) for area in areas)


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
    return "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format or "")


def _cell(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else unescape(str(value)).strip()
    if is_percent(cell.number_format):
        # This is what the sheet shows. The exponent says that its point is a decimal one.
        return f"{100 * value:.14e}%"
    return value
