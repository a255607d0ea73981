"""Cells to numbers, labels and the state of a trial."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.space.names import name_key
from botorch_metakel.tables.table import Table, is_text

MISSING = ["", "nan", "na", "n/a", "null", "<na>", "-"]
DONE, PENDING, FAILED, PRUNED = "complete", "running or without a result", "failed", "pruned"
_STATES = {
    **dict.fromkeys(
        ["complete", "completed", "finished", "terminated", "done", "ok", "success"], DONE
    ),
    **dict.fromkeys(
        ["running", "waiting", "pending", "candidate", "staged", "queued", "paused"], PENDING
    ),
    **dict.fromkeys(
        ["fail", "failed", "crashed", "killed", "error", "abandoned", "stale", "diverged"], FAILED
    ),
    **dict.fromkeys(["pruned", "early stopped"], PRUNED),
}


def _number(point: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+(?:[{point}]\d*)?"
    plain = rf"(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    return rf"[-+]?(?:{plain}|{grouped}|inf|infinity)"


_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_UNIT = r"(?:\s*%|\s*°\s*[a-z]?|\s+[a-zμ][a-zμ/%]{0,7})$"


def _texts(column: pd.Series) -> pd.Series:
    text = column.astype(object).where(column.notna(), "").astype(str)
    if text.str.contains(r"[^\x00-\x7f]").any():
        text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    return text.str.strip().str.lower()


def _votes(cells: pd.Series) -> dict[str, int]:
    """For each decimal mark, how many cells only it can explain."""
    point, comma = (cells.str.fullmatch(_NUMBER[mark]) for mark in ".,")
    return {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}


def _decimal(table: Table, cells: pd.Series) -> str | None:
    """The decimal mark of a column's cells, by their own evidence or else the table's."""
    own = _votes(cells.head(1000))
    if (own["."] and not own[","]) or not cells.str.contains("[.,]").any():
        return "."
    if table.decimal is None:
        frame = table.frame.head(1000)
        columns = [_texts(column) for _, column in frame.items() if is_text(column)]
        votes = _votes(pd.concat(columns).str.replace(_UNIT, "", regex=True))
        if votes["."] != votes[","]:
            table.decimal = max(votes, key=votes.__getitem__)
    return table.decimal


def parse_numbers(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A column's numbers, NaN where there is none, and which cells are neither number nor blank."""
    column = table.frame[name]
    if not is_text(column):
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), dtype=bool)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    text = _texts(pd.Series(distinct))
    bare = text.str.replace(_UNIT, "", regex=True)
    mark = _decimal(table, bare)
    valid = bare.str.fullmatch(_NUMBER[mark or "."]).to_numpy(bool, copy=True)

    def fail(cells: np.ndarray, problem: str) -> None:
        if cells.any():
            raise table.error(int(np.flatnonzero(cells[codes])[0]), name, problem)

    if mark is None:
        either = valid & bare.str.contains(",").to_numpy(bool)
        fail(
            either,
            "its comma may mark decimals or thousands. Say which mark is decimal with --decimal.",
        )
    digits = bare[valid].str.replace("[. ']" if mark == "," else "[, ']", "", regex=True)
    values = np.full(len(text), np.nan)
    values[valid] = digits.str.replace(",", ".").astype(float)
    plain = (text == bare).to_numpy(bool)
    if (with_unit := valid & ~plain).any():
        units = text[with_unit].str.extract(f"({_UNIT})")[0].str.replace(" ", "")
        valid[with_unit] = units == units.iloc[0]
        if units.iloc[0] != "%" and (valid & plain).any():
            valid[with_unit] = False
        elif values[with_unit].max() > 1 and not (values[valid & plain] > 1).any():
            fail(valid & plain & (values != 0), "others have a percent sign. Write them all alike.")
    values[~valid] = np.nan
    return values[codes], (~valid & ~text.isin(MISSING).to_numpy(bool))[codes]


def numbers(table: Table, name: str) -> np.ndarray:
    """A parameter's numbers. Any other cell that is not blank is an error."""
    values, bad = parse_numbers(table, name)
    if bad.any():
        raise table.error(
            int(bad.argmax()),
            name,
            "that is not a number. Correct it, or if the column holds labels, list them "
            "in a --space file.",
        )
    return values


def labels(table: Table, name: str) -> pd.Series:
    """A column's labels. Only an empty cell is missing: "None" and "NA" are labels."""
    column = table.frame[name]
    values = column.to_numpy(object, copy=True)
    if pd.api.types.infer_dtype(column).startswith("mixed"):
        for row, cell in enumerate(values):
            if isinstance(cell, list | dict | np.ndarray):
                values[row] = str(cell)
    values[pd.isna(values)] = None
    values[values == ""] = None
    return pd.Series(values, index=column.index, dtype=object)


def _states(column: pd.Series) -> np.ndarray:
    """Each cell's state, DONE if it is empty, or None if it names none."""
    codes, distinct = pd.factorize(column)
    found = [
        _STATES.get(name_key(str(word).rsplit(".")[-1])) if word != "" else DONE
        for word in distinct
    ]
    return np.array([*found, DONE], dtype=object)[codes]


def status_column(table: Table) -> str | None:
    for name, column in table.frame.items():
        if name_key(name) in ("state", "status", "trial status") and is_text(column):
            states = _states(column)
            known = pd.notna(states)
            if known.all():
                return str(name)
            if (known & (column != "").to_numpy(bool, na_value=False)).any():
                raise table.error(
                    int(known.argmin()), str(name), f"a state is one of {list(_STATES)}."
                )
    return None


def _outcomes(table: Table, objective: str) -> tuple[np.ndarray, np.ndarray]:
    """The results, and each trial's state. An infinite result is a failed trial."""
    status = status_column(table)
    states = (
        np.full(len(table.frame), DONE, dtype=object)
        if status is None
        else _states(table.frame[status])
    )
    values, words = parse_numbers(table, objective)
    if words.any():
        written = _states(table.frame[objective][words])
        states[words] = np.where(
            np.isin(written, [PENDING, FAILED, PRUNED]), written, states[words]
        )
        if (bad := words & (states == DONE)).any():
            remedy = "Correct it, write 'failed', or leave it empty if the run is pending."
            raise table.error(int(bad.argmax()), objective, f"that is not a number. {remedy}")
    states[(states == DONE) & np.isinf(values)] = FAILED
    states[(states == DONE) & np.isnan(values)] = PENDING
    return values, states


def results(table: Table, objectives: Sequence[str], role: str) -> tuple[np.ndarray, np.ndarray]:
    """The `n x m` results, NaN where there is none, and each trial's state.

    A trial is complete if it has any result, and a table may lack all columns but one.
    """
    columns = [table.find(name) for name in objectives]
    if not any(columns):
        table.require(objectives[0], role)
    values = np.full((len(table.frame), len(columns)), np.nan)
    states = np.full(len(table.frame), PENDING, dtype=object)
    for index, column in enumerate(columns):
        if column is None:
            table.notes.append(f"{table.where} has no column {objectives[index]!r}")
            continue
        numbers, own = _outcomes(table, column)
        values[own == DONE, index] = numbers[own == DONE]
        states = np.where((own == DONE) | (states == PENDING), own, states)
    return values, states
