"""Write some cells into a delimited text, and leave its other lines as they are."""

from __future__ import annotations

import codecs
import csv
import io
import re
from pathlib import Path
from typing import Any

from botorch_metakel.tables import files
from botorch_metakel.tables.table import Block
from botorch_metakel.tables.writing import Edits, Quantity, as_text, to_lines

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def edited_text(path: Path, edits: Edits, block: Block, mark: str, old: files.Text) -> bytes:
    """The file's bytes with these cells, in its delimiter, decimal mark, line ends and encoding."""
    delimiter = block.delimiter
    text, codec = old
    first_ending = re.search(r"\r\n|\n|\r", text)
    ending = first_ending[0] if first_ending else "\n"
    records = _records(text if text.endswith(("\n", "\r")) else text + ending, delimiter)
    records += [(ending, [])] * (max(edits) - len(records))
    widest = max(len(block.header), *(column + 1 for row in edits.values() for column in row))
    lines = []
    for number, (line, cells) in enumerate(records, 1):
        if changes := edits.get(number):
            cells = [*cells, *[""] * (widest - len(cells))]
            new = [
                _written(changes[j], mark) if j in changes else cell for j, cell in enumerate(cells)
            ]
            line = to_lines([new], delimiter, ending)
        lines.append(line)
    return _encoded("".join(lines), codec, path)


def _records(text: str, delimiter: str) -> list[tuple[str, list[str]]]:
    """Each row's own text, which may have several lines, and its cells."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = []
    start = 0
    for cells in reader:
        records.append(("".join(lines[start : reader.line_num]), cells))
        start = reader.line_num
    return records


def _written(cell: Any, mark: str) -> str:
    if isinstance(cell, Quantity):
        return _written(cell.number, mark) + cell.unit
    if not isinstance(cell, float):
        return as_text(cell)
    # A fourth decimal keeps 1.250 from passing for thousands.
    return re.sub(r"^(-?[1-9]\d{0,2}\.\d{3})$", r"\g<1>0", str(cell)).replace(".", mark)


def _encoded(text: str, encoding: str, path: Path) -> bytes:
    old = path.read_bytes()
    codec = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
    if codec in ("utf-16", "utf-32"):  # the mark at the start says which order the bytes have
        codec += "-le" if old.startswith(codecs.BOM_UTF16_LE) else "-be"
    try:
        return (("\ufeff" if old.startswith(_MARKS) else "") + text).encode(codec)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{path} is in {encoding}, which lacks {error.object[error.start]!r}. Save it as UTF-8."
        ) from None
