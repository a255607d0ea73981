"""Columns that had another name in some of the past tasks."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from botorch_metakel.space.names import match_name
from botorch_metakel.tables.table import Block, is_blank


def rename_columns(block: Block, names: Mapping[str, str]) -> set[str]:
    """Give a block's columns their new names, and return the old ones that it had.

    An export of several tasks may have both columns, each filled in the rows of its own time.
    """
    found = {old: match_name(old, list(block.cells)) for old in names}
    moved = {
        old: block.cells.pop(matches[0]) for old, matches in found.items() if len(matches) == 1
    }
    for old, values in moved.items():
        new = next(iter(match_name(names[old], list(block.cells))), names[old])
        if new in block.cells:
            values = _merged(block, old, values, new)
        block.cells[new] = values
        block.declared = [new if name in found[old] else name for name in block.declared]
        if found[old][0] in block.twins:
            block.twins.add(new)
    return set(moved)


def _merged(block: Block, old: str, values: np.ndarray, new: str) -> np.ndarray:
    present = block.cells[new]
    has_old, has_new = (
        ~np.array(list(map(is_blank, part)), dtype=bool) for part in (values, present)
    )
    clashes = has_old & has_new & (values.astype(object) != present.astype(object))
    if clashes.any():
        raise ValueError(
            f"Row {block.rows[clashes][0]} of {block.where} has different values in {old!r} and "
            f"{new!r}, so they cannot be one parameter. Correct it, or do not rename {old!r}."
        )
    return np.where(has_old, values.astype(object), present.astype(object))
