"""What a lab writes beside a plain number: "<5", "trace", standard errors, costs and times."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from botorch_metakel.notes import warn
from botorch_metakel.prior.limits import Limits
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import numbers
from botorch_metakel.tables.table import Table

# Too little to measure: a trace, not detected, or below the limit of detection or quantification.
_UNDETECTED = re.compile(r"traces?|tr\.?|n\.? ?d\.?|not detected|(<|below) ?(lod|loq)")
_BOUNDED = re.compile(r"(?P<side>[<≤>≥])=?(?P<number>.*)")
# Each way of writing a bound gets a note of its own, up to this many in a column.
_NOTED_READINGS = 10


def _bounded(below: bool, bound: float, limits: Limits) -> float:
    """Halfway to the outcome's limit, as is usual below a limit of detection."""
    end = limits.low if below else limits.high
    if end is None and below and bound > 0:
        end = 0.0
    return bound if end is None else (bound + end) / 2


def censored(table: Table, name: str, rows: np.ndarray, limits: Limits) -> np.ndarray:
    """Numbers for those words in the rows of a mask that bound a result, and NaN elsewhere."""
    values = np.full(len(table), np.nan)
    unknown = np.zeros(len(table), dtype=bool)
    readings = {}
    for position in np.flatnonzero(rows).tolist():
        cell = str(table.cells[name][position]).strip()
        if _UNDETECTED.fullmatch(cell.lower()):
            unknown[position] = limits.low is None
            values[position] = np.nan if limits.low is None else limits.low
        elif match := _BOUNDED.fullmatch(cell):
            bound = numbers.number_in(table, name, position, match["number"])
            if math.isfinite(bound):
                values[position] = _bounded(match["side"] in "<≤", bound, limits)
        if not np.isnan(values[position]):
            readings[cell] = values[position]
    remedy = "Write a number, or give the lower limit with --limits (limits=)."
    table.complain(unknown, name, f"it is not known how little that is. {remedy}")
    notes = [f"{c!r} in the column {name!r} is read as {v:.6g}" for c, v in readings.items()]
    if (further := len(notes) - _NOTED_READINGS) > 0:
        notes[_NOTED_READINGS:] = [f"{further} more such bounds in {name!r} are read likewise"]
    table.notes += [note for note in notes if note not in table.notes]
    return values


def check_limits(table: Table, name: str, values: np.ndarray, limits: Limits) -> None:
    """Complain of the results that are far outside the limits, and note those that are slightly."""
    beyond = limits.beyond(torch.from_numpy(values.copy()))
    table.complain(beyond.far.numpy(), name, limits.objection)
    if rows := table.rows[beyond.slightly.numpy()].tolist():
        table.notes.append(
            f"{name} in row {listing(rows)} is slightly outside its limits {limits}, and is used"
        )


def standard_errors(
    table: Table, names: Sequence[str | None], values: np.ndarray
) -> np.ndarray | None:
    """The errors of `n x m` results from these columns, NaN where one lacks; or None if all do."""
    sems = np.full(values.shape, np.nan)
    for index, name in enumerate(names):
        if name is None or (column := table.find(name)) is None:
            continue
        parsed = numbers.parse_checked(table, column)
        used = ~np.isnan(values[:, index])
        bad = used & (parsed.words | (parsed.values < 0) | np.isinf(parsed.values))
        remedy = "Correct it, or leave it empty if it is not known."
        table.complain(bad, column, f"a standard error is a number of at least zero. {remedy}")
        sems[used & ~bad, index] = parsed.values[used & ~bad]
    return None if np.isnan(sems).all() else sems


def costs(table: Table, column: str) -> np.ndarray:
    """What each trial spent, or NaN. A span of time, as in Optuna's `duration`, is in seconds."""
    parsed = numbers.parse_checked(table, column)
    values = parsed.values.copy()
    if parsed.words.any():
        spans = pd.to_timedelta(table.cells[column][parsed.words].astype(str), errors="coerce")
        values[parsed.words] = spans.total_seconds()
    bad = (parsed.words & np.isnan(values)) | (values < 0) | np.isinf(values)
    remedy = "Correct it, or leave it empty if it is not known."
    table.complain(bad, column, f"a cost is a number of at least zero. {remedy}")
    if zeros := int((values == 0).sum()):
        table.notes.append(
            f"{zeros} cost(s) of zero in {column!r} count as half of their task's least other one"
        )
    return np.where(bad, np.nan, values)


def times(table: Table, column: str) -> np.ndarray:
    """When each trial ran, or NaN. A date is in seconds since 1970."""
    parsed = numbers.parse(table, column)
    values = parsed.values.copy()
    if parsed.words.any():
        texts = table.cells[column][parsed.words].astype(str)
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        values[parsed.words] = (dates - pd.Timestamp(0, tz="UTC")).total_seconds()
    is_date = parsed.words & ~np.isnan(values)
    bad = (parsed.words & ~is_date) | (is_date.any() & ~np.isnan(parsed.values)) | np.isinf(values)
    remedy = "Write it so, since 3/4/2026 has two readings, or leave it empty."
    table.complain(bad, column, f"times are all numbers, or all dates like 2026-04-03. {remedy}")
    return np.where(bad, np.nan, values)


def starts(times: np.ndarray, owners: np.ndarray, tasks: Sequence[str], column: str) -> list[float]:
    """When each task began, or NaN, from `n` trials' times and the positions of their tasks."""
    earliest = pd.Series(times).groupby(owners).min().reindex(range(len(tasks)))
    if undated := [task for task, start in zip(tasks, earliest, strict=True) if np.isnan(start)]:
        warn(
            f"The task(s) {listing(undated)} have no {column!r}, so they count as neither old nor "
            "new. Give that column a value in one row of each."
        )
    return earliest.tolist()
