"""Files to grids of cells. Nothing here knows about numbers."""

from __future__ import annotations

import codecs
import gzip
import json
import re
import threading
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from botorch_metakel.files import existing

MAX_BYTES = 2**31
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5000
# So many rows of a text are always kept as they are spelled, which shows what each column holds.
SPELLED_ROWS = 4096
TEXT = (".csv", ".tsv", ".txt")
RECORDS = (".jsonl", ".ndjson", ".json")
PACKED = (".gz", ".zip")
# Ray Tune writes each trial's steps as lines of JSON, in a folder of its own.
RAY_TRIAL = "result.json"
# What stands for a formula that no spreadsheet has calculated.
UNCALCULATED = "#UNCALCULATED"
# What stands for a formula that sums up its own column.
AGGREGATE = "#AGGREGATE"
SUFFIXES = (*TEXT, *RECORDS, ".xlsx", ".parquet")
# What Excel and Windows write in the West. A table has too few letters to tell more apart.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_WARNING_FILTERS = threading.RLock()
# By a key of their JSON, tools whose logs are no tables.
_OTHER_TOOLS = {'"configs"': "SMAC's run history", '"trialJobId"': "an export of NNI"}


class Grid(NamedTuple):
    """The cells of a sheet or a text, with its header still among them.

    Attributes:
        cells: `n x k` texts and numbers. A blank is an empty text.
        rows: The rows' numbers, as a spreadsheet shows them.
        delimiter: Of a text.
        waiting: The row's number and the column of each formula that shows a number, but is read
            as a blank, since some of its inputs are empty.
        tables: The header's row number and the columns of each Excel table.
        is_hidden: Whether it is a hidden sheet.
    """

    cells: np.ndarray
    rows: np.ndarray
    delimiter: str = ""
    waiting: tuple[tuple[int, int], ...] = ()
    tables: tuple[tuple[int, range], ...] = ()
    is_hidden: bool = False

    @classmethod
    def of(cls, rows: list[list[Any]]) -> Grid:
        """Pad rows of any lengths."""
        width = max(map(len, rows), default=0)
        if rows and min(map(len, rows)) < width:
            rows = [row + [""] * (width - len(row)) for row in rows]
        cells = np.array(rows, dtype=object).reshape(len(rows), width)
        return cls(cells, 1 + np.arange(len(rows)))


def spelled(cells: np.ndarray) -> Collection[Any]:
    """A column's cells. Those of a long text that came as numbers may be left out."""
    later = cells[SPELLED_ROWS:]
    if not (len(later) and type(later[-1]) is float and infer_dtype(later, False) == "floating"):
        return cells
    return [cell for cell in cells[:SPELLED_ROWS] if type(cell) is not float]


@contextmanager
def parser_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Hold back what another library's parser says. That state is global, so threads take turns."""
    with _WARNING_FILTERS, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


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


def unpacked_name(path: Path) -> Path:
    """A file's name without a last .gz or .zip."""
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def check_file(path: Path) -> None:
    existing(path)
    if path.suffix.lower() not in (*SUFFIXES, *PACKED) and path.is_file():
        raise ValueError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    check_size(str(path), size=path.stat().st_size)


def _unpacked(path: Path) -> bytes:
    """A file's bytes, or those of the one text in a .gz or .zip, up to just past the limit."""
    if path.suffix.lower() not in PACKED:
        return path.read_bytes()
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:
                return stream.read(MAX_BYTES + 1)
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
            if len(names) != 1 or names[0].endswith((".xlsx", ".parquet")):
                raise ValueError(f"{path} holds {len(names)} file(s), and not one text. Unpack it.")
            return archive.open(names[0]).read(MAX_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot unpack {path}: {error}. Get the file again.") from None


class Text(NamedTuple):
    """A file's text, and the encoding that it was read in."""

    text: str
    encoding: str


def decode(path: Path, encoding: str | None = None, legacy: str | None = None) -> Text:
    """A file's text. If it is not Unicode, it is in the `legacy` encoding or else a Western one."""
    check_size(str(path), size=path.stat().st_size)
    data = _unpacked(path)
    check_size(f"{path}, unpacked,", size=len(data))
    codec = encoding
    if not codec:
        guess = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        codec = guess["encoding"] or ""
        if not codec.lower().startswith(("ascii", "utf")):
            codec = legacy or codec or "utf-8"
    try:
        text = data.decode(codec)
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path} is not text in {encoding or 'a known encoding'}. Save it as UTF-8, or name "
            "its encoding with --encoding (encoding=)."
        )
    return Text(text.removeprefix("\ufeff"), codecs.lookup(codec).name)


def records(text: str, path: Path) -> pd.DataFrame:
    """One JSON object a line, indexed by the lines' numbers."""
    lines = re.split(r"\r\n|\r|\n", text)
    is_alone = path.suffix == ".json" and path.name != RAY_TRIAL and not any(lines[1:])
    if is_alone or re.match(r"\s*(\[|\{\s*[\r\n])", text):
        kind = next(
            (kind for key, kind in _OTHER_TOOLS.items() if key in text), "one JSON document"
        )
        raise ValueError(
            f"{path} seems to be {kind}, and not a table. Export a row for each trial and a "
            "column for each parameter and result, as CSV or as JSON lines."
        )
    rows = {}
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                rows[number] = json.loads(line, parse_constant=str)  # NaN is not null
            except (ValueError, RecursionError) as error:
                raise ValueError(f"In {path}, row {number} is not JSON: {error}.") from None
            if not isinstance(rows[number], dict):
                raise ValueError(
                    f"In {path}, row {number} is not a JSON object. Put one on each line."
                )
    check_size(str(path), columns=len({key for record in rows.values() for key in record}))
    return pd.json_normalize(list(rows.values()), sep="/").set_axis(list(rows))


def optional(module: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.split(".")[0]
        raise ImportError(f"{path} needs {package}. Run: pip install {package}") from None


def needing_openpyxl(module: str, path: Path) -> Any:
    """One of the modules here that need an extra."""
    optional("openpyxl", path)
    return import_module(f"{__package__}.{module}")


def parquet(path: Path) -> pd.DataFrame:
    arrow = optional("pyarrow", path)
    try:
        file = optional("pyarrow.parquet", path).ParquetFile(path)
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(ignore_metadata=True)
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"{path} is damaged or is not a Parquet file: {error}") from None
    return frame.set_axis(range(1, len(frame) + 1))
