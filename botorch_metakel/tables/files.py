"""Files to grids of cells. Nothing here knows about headers or numbers."""

from __future__ import annotations

import csv
import io
import json
import re
import zipfile
from collections import Counter
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 2**31, 5_000_000, 5000
TEXT, RECORDS = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
SUFFIXES = (*TEXT, *RECORDS, ".xlsx", ".parquet")
_ENCODINGS = [
    "cp1252",
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "utf_32",
    "cp1251",
    "cp932",
    "gbk",
    "cp949",
]
_SAMPLE_ROWS = 200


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


def read_file(path: Path, encoding: str | None) -> dict[str, tuple[pd.DataFrame, bool]]:
    """Each sheet's cells, indexed by row number, and whether the header is still among them.

    A file without sheets has one, named "".
    """
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if suffix not in SUFFIXES and path.is_file():
        raise ValueError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    check_size(str(path), size=path.stat().st_size)
    if suffix == ".xlsx":
        return {name: (grid, True) for name, grid in _workbook(path).items()}
    if suffix == ".parquet":
        return {"": (_parquet(path), False)}
    text = read_text(path, encoding)
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    check_size(str(path), rows=text.count("\n"))
    return {
        "": (_records(text, path), False) if suffix in RECORDS else (_delimited(text, path), True)
    }


def read_text(path: Path, encoding: str | None = None) -> str:
    with path.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    check_size(str(path), size=len(data))
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text and encoding is None:
        # A lone degree sign reads equally well in any encoding, so Western wins what is a near tie.
        matches = from_bytes(data, cp_isolation=_ENCODINGS)
        best = min(
            matches,
            key=lambda m: m.chaos - 0.05 * ("cp1252" in m.could_be_from_charset),
            default=None,
        )
        text = str(best or "\0")
    if "\0" in text:
        raise ValueError(
            f"{path} is not text in a known encoding. Save it as UTF-8, or give --encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _delimited(text: str, path: Path) -> pd.DataFrame:
    declared = re.match(r'"?sep=(.)"?\n', text)
    text = "\n" + text[declared.end() :] if declared else text

    def widths(delimiter: str) -> list[int]:
        rows = csv.reader(io.StringIO(text[: 2**22]), delimiter=delimiter, skipinitialspace=True)
        return [len(row) for row in islice(rows, _SAMPLE_ROWS) if row]

    def agreement(delimiter: str) -> int:
        return max(Counter(width for width in widths(delimiter) if width > 1).values(), default=0)

    try:
        # csv.Sniffer takes decimal commas for delimiters and gives up on titles, so the delimiter
        # is the one on whose number of columns most rows agree.
        delimiter = declared[1] if declared else max("\t;|,", key=agreement)
        if not agreement(delimiter) and path.suffix.lower() == ".txt":
            delimiter = " "
        check_size(str(path), columns=(width := max(widths(delimiter), default=1)))
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            header=None,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"Cannot read {path}: {str(error).strip()}. Look there for a stray quote or delimiter."
        ) from None
    return grid.set_axis(grid.index + 1)


def _records(text: str, path: Path) -> pd.DataFrame:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records[number] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"In {path}, row {number} is not JSON: {error}.") from None
            if not isinstance(records[number], dict):
                raise ValueError(
                    f"In {path}, row {number} is not a JSON object. Put one on each line."
                )
    check_size(str(path), columns=len({key for record in records.values() for key in record}))
    return pd.json_normalize(list(records.values()), sep="/").set_axis(list(records))


def _optional(module: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.split(".")[0]
        raise ImportError(f"Reading {path} needs {package}. Run: pip install {package}") from None


def _parquet(path: Path) -> pd.DataFrame:
    parquet, arrow = _optional("pyarrow.parquet", path), _optional("pyarrow", path)
    try:
        file = parquet.ParquetFile(path)
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(ignore_metadata=True)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is damaged or is not a Parquet file: {error}") from None
    return frame.set_axis(range(1, len(frame) + 1))


def _workbook(path: Path) -> dict[str, pd.DataFrame]:
    openpyxl, grids = _optional("openpyxl", path), {}
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(
                f"{path}, unpacked,", size=sum(item.file_size for item in archive.infolist())
            )
        with path.open("rb") as stream:
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record wrong ones
                rows = {}
                for number, row in enumerate(sheet.iter_rows(), 1):
                    cells = [_cell_text(cell) for cell in row]
                    while cells and not cells[-1]:
                        cells.pop()
                    check_size(str(path), number, len(cells))
                    if cells:
                        rows[number] = cells
                grids[sheet.title] = pd.DataFrame(list(rows.values()), index=list(rows)).fillna("")
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(
            f"{path} is damaged or is not an xlsx workbook ({error}). Save it again."
        ) from None
    return grids


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or ""):
        return f"{100 * value:.15g}%"  # what the sheet shows, and what its CSV export holds
    # The exponent tells the reader of numbers that this point is no thousands separator.
    return f"{value}e0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", str(value)) else str(value)
