"""Ranges that depend on earlier values, such as b in [0, 1 - a], as rules.

An objective never says how it computes a range. But each trial shows the range that it got, and the
usual formulas can be recovered from a few of them exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution

from botorch_metakel.optuna import spaces
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import MAX_LABELS, Parameter
from botorch_metakel.space.rules.conditions import Among, AnyOf, Condition, Linear, Rule

# A formula must give every trial's end to this relative error.
_EXACT = 1e-9
# Formulas of up to this many earlier parameters are tried, and then that of all of them.
_FEW_TERMS = 2


def _ranges(name: str, records: Sequence[Record]) -> list[tuple[Record, Any]]:
    """The trials that asked for a parameter as a range, each with that range."""
    asked = [(record, record.distributions.get(name)) for record in records]
    return [
        (r, d) for r, d in asked if d is not None and not isinstance(d, CategoricalDistribution)
    ]


def is_dependent(name: str, records: Sequence[Record]) -> bool:
    """Whether a parameter's range differs between trials. It may also have been edited."""
    return len({(d.low, d.high) for _, d in _ranges(name, records)}) > 1


def learned_rules(space: Space, records: Sequence[Record]) -> list[Rule]:
    """The formulas of the ranges' ends that the trials determine."""
    rules = []
    for column, parameter in enumerate(space):
        if parameter.is_label or not is_dependent(parameter.name, records):
            continue
        asked = _ranges(parameter.name, records)
        order = list(asked[-1][0].values)
        earlier = order[: order.index(parameter.name)]
        X = spaces.columns(space.parameters, [record.values for record, _ in asked]).numpy()
        known = [j for j, p in enumerate(space) if p.name in earlier and np.isfinite(X[:, j]).all()]
        lows, highs = np.array([(d.low, d.high) for _, d in asked], dtype=float).T
        if np.array_equal(lows, highs):
            linear = _linear(space, X, known, highs)
            conditions: list[Condition] = [_bound(column, 1, linear, "==")] if linear else []
        else:
            conditions = [
                condition
                for side, ends in [(-1, lows), (1, highs)]
                if np.ptp(ends)
                for condition in _conditions(space, column, side, X, known, ends)
            ]
        rules += [Rule(parameter.name, condition) for condition in conditions]
    return rules


def _solve(design: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """The coefficients of a constant and some columns, if they fit with a row to spare."""
    design = np.column_stack([np.ones(len(design)), design])
    if len(np.unique(design, axis=0)) <= design.shape[1]:
        return None
    coefficients, _, rank, _ = np.linalg.lstsq(design, targets, rcond=None)
    error = np.abs(design @ coefficients - targets).max()
    is_exact = rank == design.shape[1] and error <= _EXACT * np.abs(targets).max()
    return coefficients if is_exact else None


def _linear(
    space: Space, X: np.ndarray, known: list[int], ends: np.ndarray
) -> tuple[tuple[int, ...], np.ndarray] | None:
    """The fewest columns of which the ends are a linear function, and its coefficients."""
    numbers = [j for j in known if not space.parameters[j].is_label]
    few = [subset for size in range(1, _FEW_TERMS + 1) for subset in combinations(numbers, size)]
    for columns in [*few, tuple(numbers)]:
        if (coefficients := _solve(X[:, columns], ends)) is not None:
            return columns, coefficients
    return None


def _bound(
    column: int, side: int, formula: tuple[tuple[int, ...], np.ndarray], relation: Any = "<="
) -> Linear:
    """side * (x - formula) <= 0."""
    columns, (constant, *slopes) = formula
    weights = (side, *(-side * float(slope) for slope in slopes))
    return Linear((column, *columns), weights, relation, side * float(constant))


def _conditions(
    space: Space, column: int, side: int, X: np.ndarray, known: list[int], ends: np.ndarray
) -> Iterator[Condition]:
    """A linear bound, or else a bound for each value of one discrete parameter."""
    if formula := _linear(space, X, known, ends):
        yield _bound(column, side, formula)
        return
    for j in known:
        parent = space.parameters[j]
        if parent.count <= MAX_LABELS and (table := _table(parent, X[:, j], ends)):
            for value, end in table.items():
                elsewhere = Among((j,), ((value,),), inside=False)
                yield AnyOf((elsewhere, Linear((column,), (side,), "<=", side * end)))
            return


def _table(parent: Parameter, x: np.ndarray, ends: np.ndarray) -> dict[float, float]:
    """The end at each value of a parent that decides it. A power, such as 2**depth, is extended."""
    if not parent.is_label and ends.min() > 0 and (solution := _solve(x, np.log(ends))) is not None:
        levels = parent.levels().numpy()
        powers = np.exp((solution[0] + solution[1] * levels).clip(max=700))
        # Whole ends must stay whole, since an integer is compared with them.
        powers = powers if (ends % 1).any() else (powers * (1 + 1e3 * _EXACT)) // 1
        return dict(zip(levels.tolist(), powers.tolist(), strict=True))
    table = dict(zip(x.tolist(), ends.tolist(), strict=True))
    # Until a value has come twice, any parameter would seem to decide.
    decides = len(table) < len(x) and all(table[v] == e for v, e in zip(x, ends, strict=True))
    return table if decides else {}
