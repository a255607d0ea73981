"""From the text of a rule to its condition. Nothing in a rule is ever executed.

rule       = "if" any "then" any | any
any        = all {"or" all}
all        = single {"and" single}
single     = "not" single | "(" rule ")" | columns ["not"] "in" list | sum {relation sum}
columns    = name | "(" name {"," name} ")"
sum        = product {("+" | "-") product}
product    = factor {("*" | "/" | "%") factor}
factor     = "-" factor | atom ["**" factor]
atom       = number | name | label | "(" sum ")" | "count" "(" sum {"," sum} ")"
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import cast

from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import Parameter, is_number, listing
from botorch_metakel.space.rules.conditions import (
    TOLERANCE,
    WHOLE_TOLERANCE,
    AllOf,
    Among,
    AnyOf,
    Condition,
    Count,
    Linear,
    Nonlinear,
    Relation,
    Rule,
)
from botorch_metakel.space.rules.expressions import Expression, Operation, Term
from botorch_metakel.space.rules.tokens import Token, error_at, tokenize

MAX_RULES = 1000
_MAX_DEPTH = 40
_MAX_EXPONENT = 100
_ON_NUMBERS = {"/": operator.truediv, "%": operator.mod, "**": math.pow}
# Such as 1,000 in a list; or 1,500 in one whose other commas have a space after them.
_THOUSANDS = re.compile(r"\d,0\d\d(?!\d)")
_MAYBE_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3},\d{3}(?!\d)")
_RELATIONS = ("<=", "<", ">=", ">", "==", "!=")
_LOGIC = (*_RELATIONS, "and", "or", "not", "in", "if")


@dataclass(frozen=True)
class _Sum:
    """Weights by term plus a constant. `token` is set if that is all there was to it."""

    weights: dict[Term, float] = field(default_factory=dict)
    constant: float = 0.0
    token: Token | None = None
    depth: int = 0

    @property
    def expression(self) -> Expression:
        return Expression(tuple((j, w) for j, w in self.weights.items() if w), self.constant)

    def times(self, factor: float) -> _Sum:
        weights = {j: factor * w for j, w in self.weights.items()}
        return _Sum(weights, factor * self.constant, depth=self.depth)

    def plus(self, other: _Sum) -> _Sum:
        weights = dict(self.weights)
        for column, weight in other.weights.items():
            weights[column] = weights.get(column, 0.0) + weight
        return _Sum(weights, self.constant + other.constant, depth=max(self.depth, other.depth))


def _compare(value: float, relation: str) -> bool:
    """Whether a number stands in this relation to zero."""
    return (value < 0 and "<" in relation) or (value == 0 and "=" in relation)


class _Parser:
    """Recursive descent, with one method for each line of the grammar."""

    def __init__(self, text: str, parameters: Sequence[Parameter], outcomes: Sequence[str]) -> None:
        self.text = text
        self.parameters = parameters
        self.names = [*(parameter.name for parameter in parameters), *outcomes]
        self.tokens = tokenize(text, self.names)
        self.place = 0
        self.depth = 0

    def error(self, token: Token, problem: str) -> ValueError:
        return error_at(self.text, token.start, problem)

    @property
    def next(self) -> Token:
        return self.tokens[self.place]

    def take(self) -> Token:
        token = self.next
        self.place += token.kind != "end"
        return token

    def accept(self, *signs: str) -> str | None:
        if self.next.kind == "sign" and self.next.value in signs:
            return self.take().value
        return None

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            raise self.error(self.next, f"expected {sign!r}, but found {self.next.text}.")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise self.error(self.next, f"it is nested more than {_MAX_DEPTH} deep.")

    def whole(self) -> Condition:
        condition = self.rule()
        if self.next.kind != "end":
            raise self.error(self.next, f"expected 'and', 'or' or the end, not {self.next.text}.")
        return condition

    def rule(self) -> Condition:
        if not self.accept("if"):
            return self.any()
        premise = self.any()
        self.expect("then")
        return AnyOf((premise.negated(), self.any()))

    def any(self) -> Condition:
        parts = [self.all()]
        while self.accept("or"):
            parts.append(self.all())
        return AnyOf(tuple(parts)) if parts[1:] else parts[0]

    def all(self) -> Condition:
        parts = [self.single()]
        while self.accept("and"):
            parts.append(self.single())
        return AllOf(tuple(parts)) if parts[1:] else parts[0]

    def single(self) -> Condition:
        self.descend()
        bracketed = self.signs_in_brackets()
        if self.accept("not"):
            condition = self.single().negated()
        elif bracketed & set(_LOGIC):
            self.expect("(")
            condition = self.rule()
            self.expect(")")
        elif "," in bracketed and "count" not in bracketed:
            condition = self.membership(self.items())
        else:
            condition = self.chain()
        self.depth -= 1
        return condition

    def signs_in_brackets(self) -> set[str]:
        """If a bracket opens here, the signs inside it. They tell what kind of bracket it is."""
        signs: set[str] = set()
        depth = 0
        for place in range(self.place, len(self.tokens)):
            token = self.tokens[place]
            sign = token.value if token.kind == "sign" else ""
            depth += (sign == "(") - (sign == ")")
            if depth <= 0:
                break
            signs.add(sign)
        return signs

    def items(self) -> list[_Sum]:
        """A list of sums in round or square brackets."""
        opening = self.next
        closing = ")" if self.accept("(") else "]"
        if closing == "]":
            self.expect("[")
        items = [self.sum()]
        while self.accept(",") and self.next.text != closing:
            items.append(self.sum())
        written = self.text[opening.start : self.next.start]
        if _THOUSANDS.search(written) or (_MAYBE_THOUSANDS.search(written) and ", " in written):
            raise self.error(
                opening,
                "a comma here may separate thousands. Write 1000 for a thousand, and a space after "
                "each comma of the list.",
            )
        self.expect(closing)
        return items

    def membership(self, subjects: list[_Sum]) -> Condition:
        start = self.next
        inside = not self.accept("not")
        self.expect("in")
        columns = [self.column(subject) for subject in subjects]
        if None in columns:
            raise self.error(start, "'in' must follow a parameter, or several in brackets.")
        if len(columns) == 1:
            rows = [[item] for item in self.items()]
        else:
            self.expect("[")
            rows = [self.items()]
            while self.accept(","):
                rows.append(self.items())
            self.expect("]")
        if any(len(row) != len(columns) for row in rows):
            raise self.error(start, f"each entry of the list needs {len(columns)} values.")
        known = tuple(column for column in columns if column is not None)
        values = [
            tuple(self.value(column, item, start) for column, item in zip(known, row, strict=True))
            for row in rows
        ]
        return Among(known, tuple(values), inside, self.tolerance(known))

    def chain(self) -> Condition:
        left = self.sum()
        if self.next.kind == "sign" and self.next.value in ("in", "not"):
            return self.membership([left])
        parts = []
        while self.next.kind == "sign" and self.next.value in _RELATIONS:
            sign = self.take()
            right = self.sum()
            parts.append(self.comparison(left, sign, right))
            left = right
        if not parts:
            self.numeric(left, labels_too=True)
            raise self.error(self.next, f"expected a comparison such as <=, not {self.next.text}.")
        return AllOf(tuple(parts)) if parts[1:] else parts[0]

    def sum(self) -> _Sum:
        total = self.product()
        while sign := self.accept("+", "-"):
            term = self.numeric(self.product()).times(1 if sign == "+" else -1)
            total = self.numeric(total).plus(term)
        return total

    def product(self) -> _Sum:
        total = self.factor()
        while self.next.kind == "sign" and self.next.value in ("*", "/", "%"):
            sign = self.take()
            total = self.operate(self.numeric(total), sign, self.numeric(self.factor()))
        return total

    def factor(self) -> _Sum:
        self.descend()
        if sign := self.accept("-", "+"):
            operand = self.numeric(self.factor()).times(-1 if sign == "-" else 1)
        else:
            operand = self.atom()
            if self.next.kind == "sign" and self.next.value == "**":
                power = self.take()
                operand = self.operate(self.numeric(operand), power, self.numeric(self.factor()))
        self.depth -= 1
        return operand

    def atom(self) -> _Sum:
        token = self.take()
        if token.kind == "number":
            return _Sum(constant=token.value, token=token)
        if token.kind == "name":
            return _Sum({token.value: 1.0}, token=token)
        if token.kind in ("word", "quoted"):
            return _Sum(token=token)
        if token.value == "count":
            return self.operation(token, [self.numeric(item) for item in self.items()])
        if token.value != "(":
            raise self.error(token, f"expected a column, a number or a label, not {token.text}.")
        inner = self.sum()
        self.expect(")")
        return inner

    def operate(self, left: _Sum, sign: Token, right: _Sum) -> _Sum:
        """What stays linear is worked out at once, in floats, so that no number can be huge."""
        if sign.value == "*" and not left.weights:
            return right.times(left.constant)
        if right.weights:
            return self.operation(sign, [left, right])
        if sign.value in ("/", "%") and not right.constant:
            raise self.error(sign, "this divides by zero.")
        if sign.value in ("*", "/"):
            return left.times(right.constant if sign.value == "*" else 1 / right.constant)
        if sign.value == "**" and not abs(right.constant) <= _MAX_EXPONENT:
            raise self.error(sign, f"this power is too large. The limit is {_MAX_EXPONENT}.")
        if left.weights:
            return self.operation(sign, [left, right])
        try:
            return _Sum(constant=_ON_NUMBERS[sign.value](left.constant, right.constant))
        except (OverflowError, ValueError):
            raise self.error(sign, "this power is too large, or has no value.") from None

    def operation(self, sign: Token, operands: list[_Sum]) -> _Sum:
        depth = 1 + max(operand.depth for operand in operands)
        if depth > _MAX_DEPTH:
            raise self.error(sign, f"it is nested more than {_MAX_DEPTH} deep.")
        for operand in operands:
            self.check_finite(operand, sign)
        term = Operation(sign.value, tuple(operand.expression for operand in operands))
        return _Sum({term: 1.0}, depth=depth)

    def check_finite(self, side: _Sum, near: Token) -> None:
        if not all(map(math.isfinite, [*side.weights.values(), side.constant])):
            raise self.error(near, "a number here is too large.")

    def tolerance(self, columns: Collection[int]) -> float:
        integers = {j for j, parameter in enumerate(self.parameters) if parameter.type != "float"}
        return WHOLE_TOLERANCE if integers.issuperset(columns) else TOLERANCE

    def column(self, side: _Sum) -> int | None:
        """The parameter that a side consists of, if any. A name may be in quotes."""
        token = side.token
        column = None
        if token is not None and token.kind == "name":
            column = token.value
        elif token is not None and token.kind == "quoted":
            matches = match_name(token.value, self.names)
            column = self.names.index(matches[0]) if len(matches) == 1 else None
        return column if column is not None and column < len(self.parameters) else None

    def is_label(self, column: int | None) -> bool:
        return column in range(len(self.parameters)) and self.parameters[column or 0].is_label

    def numeric(self, side: _Sum, labels_too: bool = False) -> _Sum:
        """A side that arithmetic can be done on."""
        token = side.token
        if token is None or token.kind == "number":
            return side
        matches = [self.names[token.value]] if token.kind == "name" else []
        if token.kind == "quoted":
            matches = match_name(token.value, self.names)
        if len(matches) != 1:
            raise self.error(token, f"{token.text} is no column. They are: {listing(self.names)}.")
        column = self.names.index(matches[0])
        if labels_too or not self.is_label(column):
            return _Sum({column: 1.0})
        choices = self.parameters[column].choices
        if len(choices) == 1 and is_number(choices[0]):
            return _Sum(constant=choices[0])
        raise self.error(
            token,
            f"{token.text} is categorical, so compare it with ==, != or 'in'. To calculate with "
            "it, make it a number with values.",
        )

    def value(self, column: int, side: _Sum, near: Token) -> float:
        """What a side stands for in one parameter's column."""
        parameter = self.parameters[column]
        token = side.token
        if not parameter.is_label or token is None:
            side = self.numeric(side)
            if side.weights:
                raise self.error(token or near, f"expected a value of {parameter.name}.")
            if not parameter.is_label:
                return side.constant
        label = side.constant if token is None else token.text
        if token is not None and token.kind == "quoted":
            label = token.value
        if (position := parameter.position(label)) < 0:
            raise self.error(token or near, f"{label!r} is not a choice of {parameter}.")
        return float(position)

    def comparison(self, left: _Sum, sign: Token, right: _Sum) -> Condition:
        relation = sign.value
        if relation in (">", ">="):
            left, right = right, left
            relation = relation.replace(">", "<")
        first, second = self.column(left), self.column(right)
        # A word that is a label of the first parameter means that label, and not a column.
        both = self.is_label(first) and self.is_label(second)
        if both and relation in ("==", "!=") and not self.is_choice(first, right):
            return self.same_label(cast(int, first), cast(int, second), relation == "==")
        for subject, other, direction in [(left, right, 1), (right, left, -1)]:
            column = self.column(subject)
            if column is None or not self.is_label(column):
                continue
            choices = self.parameters[column].choices
            calculated = bool(other.weights) and other.token is None
            if relation in ("==", "!=") and not calculated:
                return Among((column,), ((self.value(column, other, sign),),), relation == "==")
            if all(map(is_number, choices)) and not self.numeric(other).weights:
                gaps = [direction * (choice - other.constant) for choice in choices]
                rows = [(float(i),) for i, gap in enumerate(gaps) if _compare(gap, relation)]
                return Among((column,), tuple(rows))
        return self.arithmetic(
            self.numeric(left).plus(self.numeric(right).times(-1)), sign, relation
        )

    def is_choice(self, column: int | None, side: _Sum) -> bool:
        word = side.token.text.strip("'\"") if side.token else ""
        return self.parameters[column or 0].position(word) >= 0

    def same_label(self, first: int, second: int, holds: bool) -> Condition:
        """The condition that two categorical parameters have the same label, or do not."""
        positions = map(self.parameters[second].position, self.parameters[first].choices)
        pairs = [(float(i), float(j)) for i, j in enumerate(positions) if j >= 0]
        return Among((first, second), tuple(pairs), holds)

    def arithmetic(self, gap: _Sum, sign: Token, relation: str) -> Condition:
        """The condition that a gap stands in a relation to zero."""
        self.check_finite(gap, sign)
        expression = gap.expression
        if not expression.columns:
            raise self.error(sign, "this comparison names no column that can vary.")
        if relation == "!=":
            return self.arithmetic(gap, sign, "==").negated()
        kind = cast(Relation, relation)
        terms, weights = zip(*expression.terms, strict=True)
        tolerance = self.tolerance(expression.columns)
        if all(isinstance(term, int) for term in terms):
            return Linear(terms, weights, kind, -gap.constant, tolerance=tolerance)
        return _as_count(expression, kind) or Nonlinear(expression, kind, tolerance)


def _as_count(expression: Expression, relation: Relation) -> Count | None:
    """A comparison of a count of plain columns with a number, which a search can work with."""
    (term, weight), *others = expression.terms
    if others or isinstance(term, int) or term.operator != "count":
        return None
    columns = sorted(expression.columns)
    plain = {Expression(((column, 1.0),)) for column in columns}
    if set(term.operands) != plain or len(term.operands) != len(plain):
        return None
    counts = range(len(columns) + 1)
    allowed = [n for n in counts if _compare(weight * n + expression.constant, relation)]
    return Count(tuple(columns), min(allowed, default=1), max(allowed, default=0))


def parse_rules(
    rules: str | Sequence[str] | None, parameters: Sequence[Parameter], outcomes: Sequence[str] = ()
) -> list[Rule]:
    """Parse one rule or several. The outcomes' columns come after the parameters'."""
    texts = [rules] if isinstance(rules, str) else [] if rules is None else rules
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise ValueError(
            f"A rule is a text, such as 'a + b <= 1', or a list of them; got {rules!r}."
        )
    if len(texts) > MAX_RULES:
        raise ValueError(f"There are {len(texts):,} rules; the limit is {MAX_RULES:,}.")
    return [Rule(text, _Parser(text, parameters, outcomes).whole()) for text in texts]
