"""DataFrames as blocks, and what exporters do to a block's columns."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from botorch_metakel.tables import exports
from botorch_metakel.tables.files import check_size, parser_warnings
from botorch_metakel.tables.table import Block, is_blank

# A cell that is longer than this is not parsed as a dict.
_LONGEST_DICT = 100_000
# Dicts are opened this deep.
_DEPTH = 3
# NumPy 2 writes its numbers as np.float64(0.5).
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")


def from_frame(frame: pd.DataFrame, where: str, name: str) -> Block:
    check_size(where, *frame.shape)
    block = Block(where, name, {}, frame.index.to_numpy())
    for key, column in frame.items():
        # Optuna's multi_index=True gives pairs.
        label = (
            "_".join(filter(None, map(str, key))) if isinstance(key, tuple) else str(key).strip()
        )
        plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb"
        block.add([(label, column.to_numpy() if plain else column.to_numpy(object, na_value=None))])
    return block


def _as_dict(cell: Any) -> dict[Any, Any] | None:
    """A dict, or a text that is one in JSON or as a Python literal. Nothing is executed."""
    if isinstance(cell, str) and cell[:1] == "{" and len(cell) < _LONGEST_DICT:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(_NUMPY_NUMBER.sub(r"\1", cell))
                break
    return cell if isinstance(cell, dict) else None


def _opened(name: str, values: np.ndarray, depth: int = _DEPTH) -> dict[str, np.ndarray]:
    """A column of dicts as one column for each key. Any other stays as it is."""
    if not depth or values.dtype != object:
        return {name: values}
    first = next((cell for cell in values if not is_blank(cell)), None)
    if not (isinstance(first, dict) or (isinstance(first, str) and first[0] == "{")):
        return {name: values}
    with parser_warnings():  # of odd escapes in a literal
        dicts = [{} if is_blank(cell) else _as_dict(cell) for cell in values]
    if any(record is None for record in dicts):
        return {name: values}
    keys = dict.fromkeys(key for record in dicts for key in record or {})
    check_size(f"Column {name!r}", columns=len(keys))
    columns: dict[str, np.ndarray] = {}
    for key in keys:
        # None is a value here, and only a missing key is a blank.
        cells = [
            "None" if (record or {}).get(key, "") is None else (record or {}).get(key)
            for record in dicts
        ]
        columns |= _opened(f"{name}/{key}", np.fromiter(cells, object, len(cells)), depth - 1)
    return columns


def _hashable(values: np.ndarray, unwrap: bool) -> np.ndarray:
    """A column with texts in place of lists. hyperopt puts each value in a list of one or none."""
    if not unwrap and not pd.api.types.infer_dtype(values).startswith("mixed"):
        return values
    cells = values.tolist()
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict | set | np.ndarray):
            cells[row] = cell = str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
        if unwrap and isinstance(cell, str) and cell[:1] == "[":
            cells[row] = _NUMPY_NUMBER.sub(r"\1", cell)[1:-1]
    return np.fromiter(cells, object, len(cells))


def unpack(block: Block) -> None:
    """Open a block's dicts, recognise its export, and take the exporter's prefixes off."""
    export = exports.export_of(list(block.cells))
    cells = block.cells
    if not (export and exports.declared(export, list(cells))):
        cells = {new: v for name, old in cells.items() for new, v in _opened(name, old).items()}
        export = exports.export_of(list(cells)) if cells.keys() != block.cells.keys() else export
    declared = exports.declared(export, list(cells)) if export else []
    if export and export.settings in cells:
        settings = cells[export.settings]
        cells = cells | {name: _with_nones(name, cells[name], settings) for name in declared}
    block.export = export
    block.cells = {}
    for name, values in cells.items():
        short = exports.bare(name) if export else name
        if short in cells or short in block.cells:
            short = name
        is_list = export is not None and export.in_lists and name in declared
        if values.dtype == object and (is_list or not block.delimiter or name not in block.header):
            values = _hashable(values, is_list)
        block.cells[short] = values
        if name in declared:
            block.declared.append(short)


def _with_nones(name: str, values: np.ndarray, settings: np.ndarray) -> np.ndarray:
    """A parameter's cells, with "None" wherever a row's dict of settings gives it that value."""
    marker = f"'{exports.bare(name)}': None"
    unset = np.array([marker in str(cell) for cell in settings], dtype=bool)
    return np.where(unset, "None", values.astype(object)) if unset.any() else values
