"""Add rows to a results file, and change nothing else in it."""

from __future__ import annotations

import io
import os
import posixpath
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.dom import minidom

import pandas as pd

from botorch_metakel.files import write_atomically
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import is_number
from botorch_metakel.tables import files, layout, numbers
from botorch_metakel.tables.rows import open_rows, read_rows
from botorch_metakel.tables.table import Block
from botorch_metakel.tables.writing import as_text, to_csv, to_lines

# In a sheet's XML, a cell has a type, and holds its value inside some nested elements.
_NUMBER_CELL = ("n", ["v"])
_TEXT_CELL = ("inlineStr", ["is", "t"])


def append_rows(
    path: str | os.PathLike[str],
    rows: pd.DataFrame,
    space: Space,
    objectives: Sequence[str],
    encoding: str | None = None,
    decimal: str | None = None,
) -> None:
    """Put rows below those of a text file or a workbook, or start a new one.

    They follow the file's columns, delimiter, decimal mark and encoding. The new file is read back
    before it replaces the old one.

    Args:
        path: The results so far.
        rows: The parameters' columns, and any others that a new file should have.
        space: The parameters.
        objectives: The columns of results, which are left empty.
        encoding: As for `read_tasks`.
        decimal: As for `read_tasks`.
    """
    path = Path(path)
    check_appendable(path)
    is_workbook = path.suffix.lower() == ".xlsx"
    if not path.exists():
        write_atomically(path, _new_workbook(path, rows) if is_workbook else _new_text(rows))
        return
    table = open_rows(path, space, objectives, str(path), encoding, decimal)
    block = table.blocks[-1]
    new = _arranged(rows, block, [*space.names, *objectives])
    if is_workbook:
        content = _longer_workbook(path, block, new)
    else:
        content = _longer_text(path, block, new, encoding, decimal)

    before = read_rows(path, space, objectives, encoding=encoding, decimal=decimal)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        after = read_rows(draft, space, objectives, encoding=encoding, decimal=decimal)
    expected = pd.concat([before.parameters, rows[space.names]], ignore_index=True)
    wide = space.widened(before.parameters).widened(rows)
    found = wide.widened(after.parameters).encode(after.parameters)
    if found.shape[0] != len(expected) or not found.allclose(wide.encode(expected)):
        raise ValueError(
            f"The new rows would not read back from {path}, so it is left as it was. Remove what "
            "stands below its table, or add the rows by hand."
        )
    write_atomically(path, content)


def check_appendable(path: Path) -> None:
    if path.suffix.lower() not in (*files.TEXT, ".xlsx"):
        raise ValueError(f"Cannot append to {path}. Use a .csv, .tsv, .txt or .xlsx file.")
    if path.with_name(f"~${path.name}").exists() or path.with_name(f".~lock.{path.name}#").exists():
        raise ValueError(f"{path} is open in a spreadsheet, which would undo the change. Close it.")


def _new_text(rows: pd.DataFrame) -> bytes:
    text = to_csv(rows)
    # Without the mark at its start, Excel would not take it for UTF-8.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _arranged(rows: pd.DataFrame, block: Block, needed: list[str]) -> list[list[Any]]:
    """The rows in the order of a block's header, below a new header if that lacks a column."""
    places = {layout.column_key(name): place for place, name in enumerate(block.header)}
    header = list(block.header)
    for name in needed:
        if layout.column_key(name) not in places and (rows[name] != "").any():
            places[layout.column_key(name)] = len(header)
            header.append(name)
    lines = [] if header == block.header else [[_named(name) for name in header]]
    for record in rows.astype(object).to_dict("records"):
        line: list[Any] = [None] * len(header)
        for name, value in record.items():
            place = places.get(layout.column_key(str(name)))
            if place is not None and not pd.isna(value) and value != "":
                line[place] = value
        lines.append(line)
    return lines


def _named(name: str) -> str | None:
    return None if name.startswith("Unnamed: ") else name


def _longer_text(
    path: Path, block: Block, rows: list[list[Any]], encoding: str | None, decimal: str | None
) -> bytes:
    text, found = files.decode(path, encoding)
    data = path.read_bytes()
    mark = numbers.mark_of(block) or decimal or ("," if block.delimiter == ";" else ".")

    def written(cell: Any) -> str:
        if not isinstance(cell, float):
            return as_text(cell)
        # A fourth decimal keeps 1.250 from passing for thousands.
        return re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", str(cell)).replace(".", mark)

    first_ending = re.search(r"\r\n|\n|\r", text)
    ending = first_ending[0] if first_ending else "\n"
    more = "" if text.endswith(("\n", "\r")) else ending
    more += to_lines((map(written, row) for row in rows), block.delimiter, ending)
    if found in ("utf-16", "utf-32"):  # the mark at the start says which order the bytes have
        found += "-le" if data.startswith(b"\xff\xfe") else "-be"
    try:
        return data + more.encode("utf-8" if found in ("ascii", "utf-8-sig") else found)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{path} is in {found}, which has no {error.object[error.start]!r}. Save it as UTF-8."
        ) from None


def _new_workbook(path: Path, rows: pd.DataFrame) -> bytes:
    book = files.optional("openpyxl", path).Workbook()
    for row in [list(rows.columns), *rows.astype(object).to_numpy().tolist()]:
        book.active.append([None if pd.isna(cell) or cell == "" else cell for cell in row])
        for cell in book.active[book.active.max_row]:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # and not a formula
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _longer_workbook(path: Path, block: Block, rows: list[list[Any]]) -> bytes:
    """Only the sheet's own XML is edited. openpyxl would drop charts, and formulas' values."""
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as new:
        member = _member(old, block.sheet)
        last = max([*block.rows.tolist(), *(row.row for row in block.left_out), block.header_row])
        for item in old.infolist():
            data = old.read(item)
            new.writestr(
                item, _with_rows(data, last + 1, rows) if item.filename == member else data
            )
    return content.getvalue()


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    """The file in a workbook's archive that holds a sheet."""
    sheets = minidom.parseString(archive.read("xl/workbook.xml")).getElementsByTagNameNS(
        "*", "sheet"
    )
    own = next(element for element in sheets if element.getAttribute("name") == sheet)
    key = next(value for name, value in own.attributes.items() if name.endswith(":id"))
    links = minidom.parseString(archive.read("xl/_rels/workbook.xml.rels"))
    link = next(
        e for e in links.getElementsByTagNameNS("*", "Relationship") if e.getAttribute("Id") == key
    )
    return posixpath.join("/xl", link.getAttribute("Target")).lstrip("/")


def _with_rows(xml: bytes, first: int, rows: list[list[Any]]) -> bytes:
    from openpyxl.utils import column_index_from_string, get_column_letter

    document = minidom.parseString(xml)
    (data,) = document.getElementsByTagNameNS("*", "sheetData")
    prefix = data.tagName.removesuffix("sheetData")
    for size in document.getElementsByTagNameNS("*", "dimension"):
        size.parentNode.removeChild(size)  # type: ignore[union-attr]

    def child(parent: Any, tag: str, name: str, place: Any) -> Any:
        """The element of this name, in order among its siblings. A blank one keeps its format."""
        later = None
        for other in reversed(parent.getElementsByTagName(prefix + tag)):
            if not other.getAttribute("r") or place(other.getAttribute("r")) < place(name):
                break
            later = other
        if later is None or later.getAttribute("r") != name:
            later = parent.insertBefore(document.createElement(prefix + tag), later)
            later.setAttribute("r", name)
        return later

    def column_of(name: str) -> int:
        return column_index_from_string(name.rstrip("0123456789"))

    for number, values in enumerate(rows, first):
        row = child(data, "row", str(number), int)
        for column, value in enumerate(values, 1):
            if value is None:
                continue
            cell = child(row, "c", f"{get_column_letter(column)}{number}", column_of)
            if cell.getElementsByTagName(prefix + "f"):
                raise ValueError(
                    f"Cell {cell.getAttribute('r')} has a formula. Clear it to append."
                )
            kind, tags = _NUMBER_CELL if is_number(value) else _TEXT_CELL
            cell.setAttribute("t", kind)
            cell.childNodes[:] = []
            holder = cell
            for tag in tags:
                holder = holder.appendChild(document.createElement(prefix + tag))
            holder.appendChild(document.createTextNode(str(value)))
    return document.toxml("utf-8", standalone=True)
