"""A short cut for long text files in which every row is an experiment.

The first rows are read in the usual way, and show the layout. pandas then reads the whole. At any
sign that some row needs a closer look, the short cut gives up.
"""

from __future__ import annotations

import io
from dataclasses import replace

import numpy as np
import pandas as pd

from botorch_metakel.tables import delimited, layout, numbers, totals
from botorch_metakel.tables.files import parser_warnings
from botorch_metakel.tables.table import Block, Table

# Shorter texts take no time in the usual way.
_LONG = 200_000
# This many characters show the layout.
_HEAD = 20_000


def regular_block(text: str, known: layout.Known, where: str, name: str) -> Block | None:
    """The one block of a long and regular text, or None for any other."""
    head = text[: text.rfind("\n", 0, _HEAD) + 1]
    if len(text) < _LONG or head.count('"') % 2 or not head or "\r" in head.replace("\r\n", ""):
        return None
    grids = delimited.grids(head, where, known.wanted, spaces=False)
    blocks = layout.blocks(grids[0], known, where, name) if len(grids) == 1 else []
    if len(blocks) != 1:
        return None
    (block,) = blocks
    plain = not (block.problem or block.twins) and list(block.cells) == block.header
    if not plain or not len(block.rows) or any(row.row > block.rows[0] for row in block.left_out):
        return None
    mark = numbers.mark_of(block)
    typed = [column for column in block.header if _is_typed(block, column, mark, known)]
    try:
        with parser_warnings() as caught:
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=block.delimiter,
                names=block.header,
                index_col=False,
                skiprows=int(block.rows[0]) - 1,
                dtype={column: float if column in typed else object for column in block.header},
                decimal=mark or ".",
                keep_default_na=False,
                na_values={column: [""] for column in typed},
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except ValueError:
        return None
    if caught:  # such as of cells beyond the last column
        return None
    return _block(frame, block, typed)


def _is_typed(block: Block, column: str, mark: str, known: layout.Known) -> bool:
    """Whether a column's first cells are plain numbers, whose spelling cannot matter."""
    parsed = numbers.parse(Table.of([block], None, []), column)
    spelled = any(cell[:1] == "0" and cell[1:2].isdigit() for cell in block.cells[column])
    settled = bool(mark) or not (parsed.values % 1 > 0).any()
    odd = parsed.words.any() or parsed.unsure.any() or parsed.units is not None or spelled
    return settled and not odd and not known.is_label(layout.column_key(column))


def _block(frame: pd.DataFrame, head: Block, typed: list[str]) -> Block | None:
    cells = {}
    filled = np.zeros(len(frame), dtype=bool)
    for name, column in frame.items():
        if name in typed:
            values = column.to_numpy()
            filled |= ~np.isnan(values)
            whole = (values == values.round()).all() and np.abs(values).max() < 2**53
            cells[name] = values.astype(int) if whole else values
            continue
        codes, found = pd.factorize(column.to_numpy())
        texts = [delimited.tidy(text) for text in found]
        if any(totals.may_mark(text) or text == name or "\n" in text for text in texts):
            return None
        distinct = np.array([*texts, ""], dtype=object)
        cells[name] = distinct[codes]
        filled |= (distinct != "")[codes]
    # Rows without any number may be lines, remarks or headers.
    numberless = frame[typed].isna().to_numpy().all(-1)
    if (filled & numberless).any():
        return None
    rows = head.rows[0] + np.arange(len(frame))
    if not filled.all():
        cells = {name: values[filled] for name, values in cells.items()}
    return replace(head, cells=cells, rows=rows[filled])
