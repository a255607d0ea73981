"""Delimited text to grids."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.tables.files import SPELLED_ROWS, Grid, check_size
from botorch_metakel.tables.layout import HEADER_ROWS, column_key, is_word, repeats
from botorch_metakel.tables.numbers import plain_numbers

_DELIMITERS = "\t;|,"
# The delimiter is judged by the start of a text.
_SAMPLE_CHARACTERS = 2**20
# Rows become an array this many at a time, which spares the garbage collector.
_CHUNK = 512
# The apostrophe that `to_csv` puts before what a spreadsheet would run.
_ESCAPED = re.compile(r"'+[=+\-@]")


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


class _Fit(NamedTuple):
    """How well a delimiter suits a text. The greater is the better, field by field."""

    names: int  # the most wanted names in one row
    earliness: int  # minus the position of the first such row, if it has two or more
    agreement: int  # how many rows have the same number of cells, above one
    header: list[str]
    delimiter: str


def _fit(text: str, delimiter: str, wanted: Collection[str]) -> _Fit:
    """csv.Sniffer would take decimal commas for delimiters, and give up on titles."""
    rows = list(islice(_rows(io.StringIO(text, newline=""), delimiter), HEADER_ROWS))
    counts = [sum(column_key(c) in wanted for c in row if is_word(c)) for row in rows] or [0]
    best = counts.index(max(counts))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    header = rows[best] if counts[best] else []
    earliness = -best if len(header) > 1 else 0
    return _Fit(counts[best], earliness, max(widths.values(), default=0), header, delimiter)


def _delimiter(text: str, wanted: Collection[str], spaces: bool) -> _Fit:
    start = text[:_SAMPLE_CHARACTERS]
    marks = [mark for mark in _DELIMITERS if mark in start]
    fits = [_fit(start, mark, wanted) for mark in marks]
    # A text of one column may have commas in its cells, and then it has no tabs.
    has_own_mark = len(marks) == 1 and marks != [","]
    if not has_own_mark and not any(fit.names for fit in fits):
        others = [" ", "\t"] if spaces else ["\t"]
        alone = [_fit(start, mark, wanted) for mark in others]
        fits += [fit for fit in alone if fit.names or not marks]
    return max(fits, key=lambda fit: (fit.names, fit.earliness, fit.agreement))


def _end(text: str, fit: _Fit) -> int:
    """Where the header comes again with another delimiter, or else the text's length."""
    marks = [mark for mark in _DELIMITERS if mark != fit.delimiter and mark in text]
    names = "|".join(re.escape(cell.strip()) for cell in fit.header if cell.strip())
    if not marks or len(fit.header) < 2:
        return len(text)
    keys = [column_key(cell) for cell in fit.header]
    pattern = rf"""[\r\n]\ufeff?("?'?(?:{names})"?([{"".join(marks)}])[^\r\n]*)"""
    for line in re.finditer(pattern, text, re.IGNORECASE):
        if repeats(next(_rows([line[1]], line[2])), keys):
            return line.start(1)
    return len(text)


def _grid(text: str, where: str, delimiter: str, first: int) -> Grid:
    data = text.encode()
    reader = _rows(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), delimiter)
    parts: list[np.ndarray] = []
    rest = pd.DataFrame()
    while rows := list(islice(reader, _CHUNK)):
        check_size(where, columns=max(map(len, rows)))
        part = Grid.of(rows).cells
        _check_quotes(part, where, delimiter, first + len(parts) * _CHUNK)
        parts.append(_tidied(part))
        if len(parts) * _CHUNK == SPELLED_ROWS and '"' not in text:
            with suppress(ValueError):  # A row is wider than those so far.
                rest = _rest(data, delimiter, parts[-1])
                break
    spelled = sum(map(len, parts))
    width = max(part.shape[1] for part in parts)
    cells = np.full((spelled + len(rest), width), "", dtype=object, order="F")
    for index, part in enumerate(parts):
        cells[index * _CHUNK :][: len(part), : part.shape[1]] = part
    for j, column in rest.items():
        if column.dtype.kind in "if":
            cells[spelled:, j] = column.to_numpy()
        else:
            codes, distinct = pd.factorize(column.to_numpy())
            cells[spelled:, j] = _tidied(distinct.astype(str).astype(object))[codes]
    return Grid(cells, first + np.arange(len(cells)), delimiter)


def _is_measured(cells: np.ndarray) -> bool:
    """Whether a column's spelling cannot matter, as it would for a task named 1.10."""
    mostly_differ = 2 * len(set(cells)) > len(cells)
    return mostly_differ and "." in "".join(cells) and plain_numbers(cells) is not None


def _rest(data: bytes, delimiter: str, above: np.ndarray) -> pd.DataFrame:
    """A long text's later cells. Columns that have shown many decimal numbers come as numbers.

    Millions of texts would take many times as long.
    """
    width = above.shape[1]
    return pd.read_csv(
        io.BytesIO(data),
        sep=delimiter,
        header=None,
        skiprows=SPELLED_ROWS - 1,  # pandas takes the width from the first row that it reads
        dtype={j: object for j in range(width) if not _is_measured(above[:, j])},
        na_filter=False,
        low_memory=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).iloc[1:]


def _tidy(cell: str) -> str:
    """A cell without the spaces around it, or the apostrophe that kept it from being a formula."""
    cell = cell.strip().removeprefix("\ufeff")
    return cell[1:] if cell[:1] == "'" and _ESCAPED.match(cell) else cell


_tidied = np.frompyfunc(_tidy, 1, 1)


def _check_quotes(cells: np.ndarray, where: str, delimiter: str, first: int) -> None:
    """A lone quote, such as a ditto mark, swallows the rows down to the next one."""
    if not set("\r\n") & set("".join(cells.ravel().tolist())):
        return
    least = max(cells.shape[1] - 2, 1)
    for (row, _), cell in np.ndenumerate(cells):
        if any(line.count(delimiter) >= least for line in cell.splitlines()[1:]):
            raise ValueError(
                f"In {where}, row {first + row} has a stray quote, which swallows the rows below "
                "it. Remove it, or if it is a ditto mark, write the value out."
            )


def grids(text: str, where: str, wanted: Collection[str], spaces: bool) -> list[Grid]:
    """The text's grid, and one more wherever its header comes again with another delimiter.

    Args:
        text: The file's.
        where: What errors call it.
        wanted: The keys of the names that its header may have.
        spaces: Whether spaces may be the delimiter, if nothing else is.
    """
    declared = re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text)
    text = text[declared.end() :] if declared else text
    parts: list[Grid] = []
    try:
        while text:
            if declared and not parts:
                fit = _fit(text[:_SAMPLE_CHARACTERS], declared[1], wanted)
            else:
                fit = _delimiter(text, wanted, spaces)
            end = _end(text, fit)
            first = int(parts[-1].rows[-1]) + 1 if parts else 1
            parts.append(_grid(text[:end], where, fit.delimiter, first))
            text = text[end:]
    except csv.Error as error:
        raise ValueError(f"Cannot read {where}: {error}. Look for a stray quote.") from None
    return parts
