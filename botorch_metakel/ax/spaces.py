"""Ax's search spaces as spaces, with their steps and their constraints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ax.core.parameter import ChoiceParameter, DerivedParameter, FixedParameter, ParameterType
from ax.core.parameter import RangeParameter as Range
from ax.core.search_space import SearchSpace

from botorch_metakel.ax.internals import formula_of
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.space.rules.tokens import quote
from botorch_metakel.trials.guessing import covering, is_logarithmic

# This many evenly spaced values are a range with a step, which Ax keeps as a list.
_LEAST_STEPPED = 3
# Ax adds its steps up, so they are rounded to this many digits.
_DIGITS = 12


def values_of(parameter: Any) -> list[Any]:
    """The ends of a range, or the values of a choice or a fixed parameter."""
    if isinstance(parameter, Range):
        return [parameter.lower, parameter.upper]
    return parameter.values if isinstance(parameter, ChoiceParameter) else [parameter.value]


def declared(theirs: Any) -> Parameter:
    """A range, a choice or a fixed parameter, with just the values that Ax allows."""
    name = theirs.name
    values = values_of(theirs)
    kind = "int" if theirs.parameter_type == ParameterType.INT else "float"
    if isinstance(theirs, Range):
        step = None if theirs.digits is None or kind == "int" else 10.0**-theirs.digits
        return Parameter(name, kind, (values[0], values[1]), theirs.log_scale, step=step)
    is_ordered = getattr(theirs, "is_ordered", False) and not theirs.is_hierarchical
    if not (is_ordered and theirs.is_numeric):
        return Parameter(name, "categorical", choices=tuple(values))
    values = sorted(float(f"{value:.{_DIGITS}g}") for value in values)
    step = float(f"{(values[-1] - values[0]) / (len(values) - 1):.{_DIGITS}g}")
    if len(values) >= _LEAST_STEPPED and np.allclose(np.diff(values), step, rtol=1e-6, atol=0):
        return Parameter(name, kind, (values[0], values[-1]), step=step)
    log = getattr(theirs, "log_scale", False) or is_logarithmic(values)
    return Parameter(name, kind, log=log, values=tuple(values))


def parameters_of(
    spaces: Sequence[SearchSpace], fixed: bool = False, rename: Mapping[str, str] | None = None
) -> list[Parameter]:
    """The least parameters that cover some search spaces'. Derived ones are left out.

    Args:
        spaces: One or more.
        fixed: Whether to keep those that have one value.
        rename: By a parameter's old name, its new one.
    """
    rename = rename or {}
    versions: dict[str, list[Any]] = defaultdict(list)
    for space in spaces:
        for name, p in space.parameters.items():
            if isinstance(p, Range | ChoiceParameter | FixedParameter):
                versions[rename.get(name, name)].append(p)
    covered = {
        name: covering([replace(declared(p), name=name) for p in own])
        for name, own in versions.items()
    }
    kept = {name: p for name, p in covered.items() if fixed or len(p.choices) != 1}
    conditions: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in kept:
        for parent in versions[name]:
            hierarchy = parent.dependents if getattr(parent, "is_hierarchical", False) else {}
            for label, children in hierarchy.items():
                for child in (rename.get(old, old) for old in children):
                    if label not in conditions[child][name]:
                        conditions[child][name].append(label)
    return [replace(p, active_when=dict(conditions[name])) for name, p in kept.items()]


def _sum(weights: dict[str, float]) -> str:
    terms = [f"{'-' if w < 0 else '+'} {abs(w)!r} * {quote(name)}" for name, w in weights.items()]
    return " ".join(terms).removeprefix("+ ")


def _relation(constraint: Any) -> str:
    return "==" if constraint.is_equality else "<="


def disabled_values(space: SearchSpace) -> dict[str, Any]:
    """The values at which parameters have been disabled."""
    return {name: p.default_value for name, p in space.parameters.items() if p.is_disabled}


def rules_of(
    space: SearchSpace, names: Sequence[str], rename: Mapping[str, str] | None = None
) -> list[str]:
    """The parameter constraints, as far as they name only these parameters after any renaming."""
    rules = []
    for constraint in space.parameter_constraints:
        weights = {(rename or {}).get(old, old): w for old, w in constraint.constraint_dict.items()}
        if set(weights) <= set(names):
            total = _sum(dict(sorted(weights.items())))
            rules.append(f"{total} {_relation(constraint)} {constraint.bound!r}")
    return rules


def derived(theirs: DerivedParameter, space: SearchSpace) -> tuple[Parameter, str]:
    """A derived parameter as one of its own, and the rule that ties it to the others."""
    constant, weights = formula_of(theirs)
    if not theirs.is_numeric:
        (source,) = weights
        labels = values_of(space[source])
        pairs = ", ".join(f"({quote(str(label))}, {quote(str(label))})" for label in labels)
        rule = f"({quote(source)}, {quote(theirs.name)}) in [{pairs}]"
        return Parameter(theirs.name, "categorical", choices=tuple(labels)), rule
    terms = {name: [w * value for value in values_of(space[name])] for name, w in weights.items()}
    low, high = (constant + sum(map(end, terms.values())) for end in (min, max))
    if low == high:
        return Parameter(theirs.name, "categorical", choices=(low,)), ""
    fixed = {name for name in weights if isinstance(space[name], FixedParameter)}
    free = {name: -weight for name, weight in weights.items() if name not in fixed}
    total = constant + sum(terms[name][0] for name in fixed)
    rule = f"{_sum({theirs.name: 1.0, **free})} == {total!r}"
    return Parameter(theirs.name, "float", (low, high)), rule
