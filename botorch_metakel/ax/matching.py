"""A prior on the parameters of an experiment, and how to get each from Ax's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from ax.adapter.transforms.one_hot import OH_PARAM_INFIX
from ax.core.parameter import (
    ChoiceParameter,
    DerivedParameter,
    FixedParameter,
    ParameterType,
)
from ax.core.search_space import SearchSpace
from torch import Tensor

from botorch_metakel.ax.internals import formula_of
from botorch_metakel.ax.spaces import parameters_of, values_of
from botorch_metakel.prior import MetaPrior
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import MAX_LABELS, Parameter
from botorch_metakel.trials.guessing import covering

# A range that was inferred from the history falls short of the one that was searched. An experiment
# may pass it by this share without counting as wider.
_INFERRED_SLACK = 0.5


class Term(NamedTuple):
    """One of Ax's columns, times a weight. Ax keeps a log scale as its log10.

    Attributes:
        levels: The values of an unordered choice, which Ax may have made one-hot.
    """

    name: str
    log: bool
    weight: float = 1.0
    levels: Sequence[float] = ()

    def columns(self, present: list[str]) -> list[str]:
        """The names of the columns that hold it."""
        if self.name in present or not self.levels:
            return [self.name]
        return [f"{self.name}{OH_PARAM_INFIX}{i}" for i in range(len(self.levels))]

    def read(self, X: Tensor, present: list[str]) -> Tensor:
        """Its values at `batch x d` points with these columns."""
        own = X[..., [present.index(name) for name in self.columns(present)]]
        if own.shape[-1] > 1:  # Ax rounds a relaxed point to its largest entry.
            return self.weight * X.new_tensor(self.levels)[own.argmax(-1)] + 0 * own[..., 0]
        return self.weight * (10 ** own[..., 0] if self.log else own[..., 0])


class ColumnMap(NamedTuple):
    """One parameter of a prior, as a constant plus some terms.

    Attributes:
        table: For a label, pairs of such a sum and the label's position. The nearest one holds.
    """

    constant: float
    terms: tuple[Term, ...] = ()
    table: tuple[tuple[float, float], ...] = ()

    @classmethod
    def from_lists(cls, constant: float, terms: list[Any], table: list[Any]) -> ColumnMap:
        """The map whose fields JSON has turned into lists."""
        return cls(constant, tuple(Term(*term) for term in terms), tuple(map(tuple, table)))

    def read(self, X: Tensor, columns: list[str]) -> Tensor:
        """The parameter's values at `batch x d` points with these columns."""
        total = torch.full_like(X[..., 0], self.constant)
        for term in self.terms:
            total = total + term.read(X, columns)
        if not self.table:
            return total
        keys, positions = X.new_tensor(self.table).T
        # The second term keeps the result differentiable, as Ax's optimisers need.
        return positions[(total[..., None] - keys).abs().argmin(-1)] + 0 * total


def _original(theirs: Any, space: SearchSpace) -> Any:
    """The parameter that a derived one merely copies, or else the parameter itself."""
    if isinstance(theirs, DerivedParameter) and not theirs.is_numeric:
        (name,) = formula_of(theirs)[1]
        return space[name]
    return theirs


def _values(theirs: Any, space: SearchSpace) -> list[Any]:
    """A parameter's values, or the ends of its range."""
    if not isinstance(theirs, DerivedParameter):
        return values_of(theirs)
    constant, weights = formula_of(theirs)
    terms = [[w * value for value in values_of(space[name])] for name, w in weights.items()]
    return [constant + sum(map(end, terms)) for end in (min, max)]


def _labels(theirs: Any, space: SearchSpace) -> list[Any] | None:
    """Every value of a parameter, if they are few enough to be labels."""
    values = _values(theirs, space)
    if isinstance(theirs, ChoiceParameter | FixedParameter):
        return values
    if theirs.parameter_type != ParameterType.INT or values[1] - values[0] >= MAX_LABELS:
        return None
    return list(range(int(values[0]), int(values[1]) + 1))


def _covering(ours: Parameter, theirs: Any, space: SearchSpace, slack: float) -> Parameter:
    """The prior's parameter, or one like it that has all the values of Ax's."""
    labels = _labels(theirs, space)
    values = _values(theirs, space)
    plain = {"name": ours.name, "active_when": ours.active_when}
    if ours.is_label and labels is not None:
        new = [label for label in labels if ours.position(label) < 0]
        return replace(ours, choices=(*ours.choices, *new))
    if not theirs.is_numeric:
        return Parameter(type="categorical", choices=tuple(values), **plain)  # type: ignore[arg-type]
    if ours.is_label:
        return Parameter(type="float", bounds=(min(values), max(values)), **plain)  # type: ignore[arg-type]
    unit = Space([replace(ours, active_when={})]).to_unit(torch.tensor(values).double()[:, None])
    if ((unit - 0.5).abs() <= 0.5 + slack).all():
        return ours
    whole = all(value % 1 == 0 for value in values)
    wider = Parameter(ours.name, "int" if whole else "float", values=tuple(set(values)))
    span = Parameter(ours.name, ours.type, ours.bounds, ours.log and min(values) > 0)
    return replace(covering([span, wider]), active_when=ours.active_when)


def _conditions_that_hold(parameters: list[Parameter], old: Space) -> list[Parameter]:
    """The parameters, less any conditions on one that is gone or has become another kind."""
    kinds = {p.name: p.type for p in parameters}
    stable = {p.name for p in old if kinds.get(p.name) == p.type}
    stable |= {name for name in kinds if name not in old.names}
    return [
        replace(p, active_when={k: v for k, v in p.active_when.items() if k in stable})
        for p in parameters
    ]


def prior_on(prior: MetaPrior, space: SearchSpace) -> MetaPrior:
    """The prior itself if it covers the experiment, and otherwise one that is carried over."""
    for name, theirs in space.parameters.items():
        if getattr(theirs, "is_fidelity", False) or getattr(theirs, "is_task", False):
            raise ValueError(
                f"Parameter {name!r} is a fidelity or a task, which a prior cannot model. "
                "Fix it to one value."
            )
    slack = _INFERRED_SLACK if prior.provenance.inferred else 1e-6
    parameters = []
    for ours in prior.space:
        if ours.name in space.parameters:
            parameters.append(_covering(ours, _original(space[ours.name], space), space, slack))
        elif len(ours.choices) == 1:
            parameters.append(ours)
    parameters += [p for p in parameters_of([space]) if p.name not in prior.space.names]
    if parameters == list(prior.space):
        return prior
    return prior.over(Space(_conditions_that_hold(parameters, prior.space)))


def _term(theirs: Any, weight: float) -> Term:
    levels = []
    if isinstance(theirs, ChoiceParameter) and not theirs.is_ordered:
        values: Any = theirs.values if theirs.is_numeric else range(len(theirs.values))
        levels = list(map(float, values))
    return Term(theirs.name, bool(getattr(theirs, "log_scale", False)), weight, levels)


def source_of(ours: Parameter, space: SearchSpace) -> ColumnMap:
    """How to get a parameter of `prior_on`'s prior from the columns that Ax's transforms leave."""
    if ours.name not in space.parameters:
        return ColumnMap(0.0)
    theirs = _original(space[ours.name], space)
    if isinstance(theirs, FixedParameter):
        return ColumnMap(float(ours.position(theirs.value) if ours.is_label else theirs.value))  # type: ignore[arg-type]
    constant = 0.0
    weights = {theirs.name: 1.0}
    if isinstance(theirs, DerivedParameter):
        constant, weights = formula_of(theirs)
    terms = []
    for name, weight in weights.items():
        if isinstance(space[name], FixedParameter):
            constant += weight * values_of(space[name])[0]
        else:
            terms.append(_term(space[name], weight))
    if not ours.is_label:
        return ColumnMap(constant, tuple(terms))
    labels = _labels(theirs, space) or []
    # Ax numbers the labels that are no numbers themselves.
    keys = labels if theirs.is_numeric else range(len(labels))
    table = tuple(zip(map(float, keys), map(ours.position, labels), strict=True))
    return ColumnMap(constant, tuple(terms), table)
