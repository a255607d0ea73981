"""Files to grids of cells. Nothing here knows about numbers."""

from __future__ import annotations

import codecs
import json
import re
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import numpy as np
import pandas as pd

from botorch_metakel.errors import held_warnings

MAX_BYTES = 2**31
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5000
TEXT = (".csv", ".tsv", ".txt")
RECORDS = (".jsonl", ".ndjson")
# Ray Tune writes each trial's steps as lines of JSON, in a folder of its own.
RAY_TRIAL = "result.json"
# What stands for a formula that no spreadsheet has calculated.
UNCALCULATED = "#UNCALCULATED"
WORKBOOK_PART = "xl/workbook.xml"
RECALCULATES = re.compile(rb'fullCalcOnLoad="(1|true)"')
# What a formula shows for want of an input: an error, or zero percent.
_VOID = re.compile(r"#[A-Z/0]+[!?]?|0\.0+e\+00%")
SUFFIXES = (*TEXT, *RECORDS, ".xlsx", ".parquet")
# What Excel and Windows write in the West. A table has too few letters to tell more apart.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


class Grid(NamedTuple):
    """The cells of a sheet or a text, with its header still among them.

    Attributes:
        cells: `n x k` texts and numbers. A blank is an empty text.
        rows: The rows' numbers, as a spreadsheet shows them.
        delimiter: Of a text.
    """

    cells: np.ndarray
    rows: np.ndarray
    delimiter: str = ""

    @classmethod
    def of(cls, rows: list[list[Any]], first: int = 1, delimiter: str = "") -> Grid:
        """Pad rows of any lengths."""
        width = max(map(len, rows), default=0)
        if rows and min(map(len, rows)) < width:
            rows = [row + [""] * (width - len(row)) for row in rows]
        cells = np.array(rows, dtype=object).reshape(len(rows), width)
        return cls(cells, first + np.arange(len(rows)), delimiter)


def check_size(where: str, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    for count, limit, unit in [
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
    ]:
        if count > limit:
            raise ValueError(
                f"{where} has over {limit:,} {unit}, which is the limit. Export less of it."
            )


def check_file(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.suffix.lower() not in SUFFIXES and path.is_file() and path.name != RAY_TRIAL:
        raise ValueError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    check_size(str(path), size=path.stat().st_size)


class Text(NamedTuple):
    """A file's text, and the encoding that it was read in."""

    text: str
    encoding: str


def decode(path: Path, encoding: str | None = None) -> Text:
    check_size(str(path), size=path.stat().st_size)
    data = path.read_bytes()
    found = encoding
    if not found:
        guess = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        found = guess["encoding"] or "utf-8"
    try:
        text = data.decode(found)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path} is not text in {encoding or 'a known encoding'}. Save it as UTF-8, or name "
            "its encoding with --encoding (encoding=)."
        )
    return Text(text.removeprefix("\ufeff"), codecs.lookup(found).name)


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(path, encoding).text


def records(text: str, path: Path) -> pd.DataFrame:
    """One JSON object a line, indexed by the lines' numbers."""
    found = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip():
            try:
                found[number] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"In {path}, row {number} is not JSON: {error}.") from None
            if not isinstance(found[number], dict):
                raise ValueError(
                    f"In {path}, row {number} is not a JSON object. Put one on each line."
                )
    check_size(str(path), columns=len({key for record in found.values() for key in record}))
    return pd.json_normalize(list(found.values()), sep="/").set_axis(list(found))


def optional(module: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.split(".")[0]
        raise ImportError(f"{path} needs {package}. Run: pip install {package}") from None


def parquet(path: Path) -> pd.DataFrame:
    arrow = optional("pyarrow", path)
    try:
        file = optional("pyarrow.parquet", path).ParquetFile(path)
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(ignore_metadata=True)
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"{path} is damaged or is not a Parquet file: {error}") from None
    return frame.set_axis(range(1, len(frame) + 1))


def workbook(path: Path) -> dict[str, Grid]:
    """Each sheet's grid, by its name."""
    openpyxl = optional("openpyxl", path)
    sheets = {}
    size = 0
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(item.file_size for item in archive.infolist())
            calculates = size <= MAX_BYTES and has_formulas(archive)
            recalculates = calculates and bool(RECALCULATES.search(archive.read(WORKBOOK_PART)))
        if size <= MAX_BYTES:
            # openpyxl warns of what it would lose in saving, which never happens here.
            with path.open("rb") as stream, held_warnings():
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                sheets = {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets}
                if calculates:
                    _settle_formulas(
                        openpyxl.load_workbook(stream, read_only=True), sheets, recalculates
                    )
    # Damage can surface as any error of the unpacker, the XML parser or openpyxl.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(
            f"{path} is damaged or is not an xlsx workbook ({cause}). Save it again."
        ) from None
    check_size(f"{path}, unpacked,", size=size)
    for rows in sheets.values():
        check_size(str(path), len(rows), max(map(len, rows), default=0))
    return {name: Grid.of(rows) for name, rows in sheets.items()}


def has_formulas(archive: zipfile.ZipFile) -> bool:
    sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]
    return any(re.search(rb"<(\w+:)?f[ >]", archive.read(name)) for name in sheets)


def inputs_of(formula: str, row: int) -> list[int] | None:
    """The columns, from 0, that a formula names in its own row; or None if a table hides them."""
    if "#this row" in formula.lower() or "[@" in formula:
        return None
    from openpyxl.utils import column_index_from_string

    letters = re.findall(rf"(?<![\w!])\$?([A-Z]{{1,3}}){row}(?![\w(])", formula)
    return [column_index_from_string(letter) - 1 for letter in letters]


def _settle_formulas(book: Any, sheets: dict[str, list[list[Any]]], recalculates: bool) -> None:
    """Tell a formula's real value from one that stands for nothing.

    While a formula waits for an empty cell of its row, a zero or an error is a blank. And programs
    that calculate nothing ask for a recalculation, and leave every value out or write 0.
    """
    valueless = []
    is_calculated = not recalculates
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        for cells, row in zip(sheet.iter_rows(), sheets[sheet.title], strict=False):
            row += [""] * (len(cells) - len(row))
            formulas = {j: str(cell.value) for j, cell in enumerate(cells) if cell.data_type == "f"}
            void = [j for j in formulas if not row[j] or _VOID.fullmatch(str(row[j]))]
            is_calculated |= len(void) < len(formulas)
            empty = {j for j, value in enumerate(row) if value == "" and j not in formulas}
            is_unused = len(empty) + len(void) == len(row)
            for column in void:
                inputs = inputs_of(formulas[column], cells[column].row)
                named = set(range(len(row)) if inputs is None else inputs)
                waits = named & empty or max(named, default=0) >= len(row)
                # In a table any blank cell may be an input, so only a missing value shows it.
                if is_unused or (waits and (inputs is not None or row[column] != 0)):
                    row[column] = ""
                    empty.add(column)
                else:
                    valueless.append((row, column))
    for row, column in [] if is_calculated else valueless:
        row[column] = UNCALCULATED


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
    while rows and not rows[-1]:
        rows.pop()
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
