"""Cells to parameters, results and the states of trials. Bad ones are complained of."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.prior.limits import UNLIMITED, Limits
from botorch_metakel.space.names import name_key
from botorch_metakel.space.parameter import label_key
from botorch_metakel.tables import measurements
from botorch_metakel.tables.numbers import parse_checked
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.states import DONE, FAILED, LOST, PENDING, PRUNED, STATES, state_named

_STATUS_KEYS = ("state", "status", "trial status")
# The states as small numbers, which are quicker to compare in a long table.
_ORDER = np.array([DONE, PENDING, FAILED, PRUNED, LOST], dtype=object)
_DONE, _PENDING, _FAILED = range(3)
_UNKNOWN = -1
# How programs write a result that is not a number.
_NAN = ["nan", "NaN", "NAN", "-nan"]
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_INFEASIBLE = {label_key(False), label_key(0)}


def numbers(table: Table, name: str) -> np.ndarray:
    """A parameter's numbers. Any other cell that is not blank is bad."""
    parsed = parse_checked(table, name)
    remedy = "Correct it, or if the column holds labels, list them in a --space (space=)."
    table.complain(parsed.words, name, f"that is not a number. {remedy}")
    return parsed.values


def labels(table: Table, name: str) -> pd.Categorical:
    """A column's labels. Only an empty cell or NaN is missing: "None" and "NA" are labels."""
    key = ("labels", name)
    if key not in table.parsed:
        codes, distinct = pd.factorize(table.cells[name])
        categories = pd.Index(distinct.astype(object), dtype=object)
        blank = categories.isin(["", *_NAN])
        if blank.any():
            renumbered = np.where(blank, -1, (~blank).cumsum() - 1)
            codes = np.append(renumbered, -1)[codes]
            categories = categories[~blank]
        table.parsed[key] = pd.Categorical.from_codes(codes, categories, validate=False)
    return table.parsed[key]


def _states(cells: np.ndarray) -> np.ndarray:
    """Each cell's place in `_ORDER`, that of DONE if it is empty, or `_UNKNOWN`."""
    codes, distinct = pd.factorize(cells)
    places = {state: place for place, state in enumerate(_ORDER)}
    codes_of_words = [
        places.get(state_named(word), _UNKNOWN) if word != "" else _DONE for word in distinct
    ]
    return np.array([*codes_of_words, _DONE])[codes]


def status_column(table: Table) -> str | None:
    """The column that says what became of each trial, if there is one."""
    named = {block.export.status for block in table.blocks if block.export}
    declared = {name for block in table.blocks for name in block.declared}
    for name, column in table.cells.items():
        suspect = name in named or name_key(name) in _STATUS_KEYS
        if not suspect or name in declared or column.dtype != object:
            continue
        known = _states(column) != _UNKNOWN
        if known.all() or (known & pd.notna(labels(table, name))).any():
            table.complain(~known, name, f"a state is one of {list(STATES)}.")
            return name
    return None


def feasibility_column(table: Table) -> str | None:
    """The column in which an export says whether each trial met its constraints, if it does."""
    named = [block.export.feasible for block in table.blocks if block.export]
    return next((name for name in named if name in table.cells), None)


def feasible(table: Table) -> np.ndarray | None:
    """Which trials are not said to have broken a constraint, unless nothing is said."""
    name = feasibility_column(table)
    if name is None:
        return None
    return np.array([label_key(cell) not in _INFEASIBLE for cell in table.cells[name]])


def _outcome(
    table: Table, name: str, status: np.ndarray, limits: Limits
) -> tuple[np.ndarray, np.ndarray]:
    """The results, and each trial's state. An infinite result, or a written NaN, has failed."""
    parsed = parse_checked(table, name)
    values = parsed.values
    states = status.copy()
    if parsed.words.any():
        written = _states(table.cells[name][parsed.words].astype(object))
        states[parsed.words] = np.where(written > _DONE, written, states[parsed.words])
        unread = parsed.words & (states == _DONE)
        truths = [_TRUTHS.get(label_key(cell)) for cell in table.cells[name][unread]]
        if np.isnan(values).all() and None not in truths:
            values = values.copy()
            values[unread] = truths
        else:
            values = np.where(unread, measurements.censored(table, name, unread, limits), values)
        remedy = (
            "Correct it, or write 'failed' if the setting gives no result, 'lost' if the run was "
            "spoilt by accident, or nothing if it is pending."
        )
        table.complain(unread & np.isnan(values), name, f"that is not a number. {remedy}")
    states[(states == _DONE) & np.isinf(values)] = _FAILED
    blank = (states == _DONE) & np.isnan(values) & ~parsed.words
    diverged = pd.Series(table.cells[name][blank]).isin(_NAN).to_numpy() if blank.any() else False
    all_ended = np.array([bool(block.export and block.export.all_ended) for block in table.blocks])
    states[blank] = np.where(all_ended[table.origin[blank]] | diverged, _FAILED, _PENDING)
    if limits != UNLIMITED:
        measurements.check_limits(table, name, np.where(states == _DONE, values, np.nan), limits)
    return values, states


def results(
    table: Table, objectives: Sequence[str], role: str, limits: Sequence[Limits] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The `n x m` results, NaN where there is none, and each trial's state.

    A trial is complete if it has any result. A block may lack all of their columns but one.
    `limits` are those of each objective, if they are known.
    """
    columns = [table.find(name) for name in objectives]
    having = {index for column in columns if column for index in table.spellings[column]}
    for index, block in enumerate(table.blocks):
        if index not in having:
            Table.of([block], None, table.notes).require(objectives[0], role)
    status = np.zeros(len(table), dtype=int)
    if (name := status_column(table)) is not None:
        status = _states(table.cells[name]).clip(_DONE)
    values = np.full((len(table), len(columns)), np.nan)
    states = np.full(len(table), _PENDING)
    for index, column in enumerate(columns):
        if column is None:
            table.notes.append(f"there is no column {objectives[index]!r} in {table.where}")
            continue
        outcome_values, outcome_states = _outcome(
            table, column, status, limits[index] if limits else UNLIMITED
        )
        values[outcome_states == _DONE, index] = outcome_values[outcome_states == _DONE]
        states = np.where((outcome_states == _DONE) | (states == _PENDING), outcome_states, states)
    return values, _ORDER[states]
