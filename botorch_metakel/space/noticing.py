"""Rules that every past row obeys, where that is too regular to be chance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.space.matching import Matching
from botorch_metakel.space.parameter import Parameter, is_number, label_key
from botorch_metakel.space.rules.conditions import Among, AnyOf, Count, Linear, Rule
from botorch_metakel.space.rules.parsing import parse_rules
from botorch_metakel.space.rules.tokens import quote, written_name
from botorch_metakel.space.space import Space

# The most that the expected number of rules found by chance may be, for each kind of rule.
_CHANCE = 0.005
# Rounded shares may miss their total by this part of it, as three of 33.3 do.
_ROUNDING = 0.005
# Numbers with up to this many decimals may have been rounded.
_DECIMALS = 5
# An ingredient can be left out if its least amount is at most this share of its greatest.
_NEARLY_ABSENT = 0.1
# An equality needs this many different rows beyond those that its columns could fit exactly.
_SPARE_ROWS = 2
# Candidates for a rule are sought in this many rows, and then checked in all.
_SAMPLED_ROWS = 2000
# The chance that unrelated columns meet an equality is estimated from this many shuffled rows.
_SHUFFLES = 2000
# A number counts as having few levels if it has at most this many, each used this often.
_FEW_LEVELS = 8
_USES = 3


class Noticed(NamedTuple):
    """A rule's text, and by how much past rows missed it if it is an equality."""

    text: str
    slack: float = 0.0

    def rule(self, parameters: Sequence[Parameter]) -> Rule:
        (rule,) = parse_rules(self.text, parameters)
        condition = rule.condition
        if isinstance(condition, Linear):
            condition = replace(condition, slack=self.slack)
        return Rule(self.text, condition, noticed=True)

    def over(self, matching: Matching) -> Noticed | None:
        """The rule in the new space, if that has its parameters."""
        condition = self.rule(matching.old.parameters).condition
        if isinstance(condition, AnyOf):
            condition = condition.parts[0]
        assert isinstance(condition, Linear | Among | Count)
        if gone := set(condition.columns) - set(matching.matches):
            # A mixture goes on without an ingredient that could be absent.
            dropped = [matching.old.parameters[column] for column in gone]
            absent = all(
                p.bounds[0] <= _NEARLY_ABSENT * p.bounds[1] and not p.absent > 0 for p in dropped
            )
            kept = tuple(column for column in condition.columns if column not in gone)
            if isinstance(condition, Among) or not absent or len(kept) < 2:
                return None
            if isinstance(condition, Count):
                condition = replace(condition, columns=kept)
            elif set(condition.weights) == {1.0}:
                condition = condition.over(set(kept))
            else:
                return None
        matches = [matching.matches[column][1] for column in condition.columns]
        parameters = [match.new for match in matches]
        if isinstance(condition, Linear):
            text = _sum_text(condition.weights, parameters, condition.bound)
        elif isinstance(condition, Count):
            text = _count_text(parameters, condition.most)
        else:
            rows = [
                list(map(Parameter.value_at, (match.old for match in matches), row))
                for row in condition.rows
            ]
            text = _pairing_text(parameters, rows)
        try:
            parse_rules(text, matching.new.parameters)
        except ValueError:  # a number has become a label, or no combination is left
            return None
        return self._replace(text=text)


def notice(space: Space, tables: Sequence[np.ndarray], unknown: set[str]) -> list[Noticed]:
    """The sums that are constant, the most ingredients, and the columns that a label determines.

    Args:
        space: The parameters.
        tables: For each task, the `n x d` points of all its trials.
        unknown: The parameters that some task did not record.
    """
    frame = pd.DataFrame(np.concatenate(tables))
    frame["task"] = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    # A replicate is no further evidence.
    rows = frame.drop_duplicates().drop(columns="task")
    known = [j for j, p in enumerate(space) if not p.active_when and p.name not in unknown]
    columns = [column for column in known if rows[column].nunique() > 1]
    numbers = [column for column in known if not space.parameters[column].is_label]
    unused = [j for j in numbers if not rows[j].any() and space.parameters[j].bounds[0] == 0]
    distinct = rows.drop_duplicates()
    varied = distinct[[column for column in numbers if column in columns]]

    def named(positions: Sequence[int]) -> list[Parameter]:
        return [space.parameters[column] for column in positions]

    noticed = []
    mixtures = []
    for constant_sum in constant_sums(varied):
        # An ingredient that no past row has is part of the mixture all the same.
        further = unused if constant_sum.is_mixture else []
        weights = [*constant_sum.weights, *[1.0] * len(further)]
        noticed.append(
            Noticed(
                _sum_text(weights, named([*constant_sum.columns, *further]), constant_sum.total),
                constant_sum.slack,
            )
        )
        mixtures += [constant_sum.columns] if constant_sum.is_mixture else []
    for ingredients in mixtures or [list(varied)]:
        sometimes = [column for column in ingredients if not varied[column].all()]
        if (most := _most_present(varied[sometimes].to_numpy() != 0)) is not None:
            noticed.append(Noticed(_count_text(named([*sometimes, *unused]), most)))
    return [*noticed, *_pairings(space, rows[columns], distinct)]


def _most_present(present: np.ndarray) -> int | None:
    """The most of `n x k` ingredients that a row has, if unrelated ones would have had more."""
    most = int(present.sum(-1).max(initial=0))
    chances = np.ones(1)
    for rate in present.mean(0):
        chances = np.convolve(chances, [1 - rate, rate])
    return (
        most
        if present.shape[1] > 2 and chances[: most + 1].sum() ** len(present) < _CHANCE
        else None
    )


def _count_text(parameters: Sequence[Parameter], most: int) -> str:
    return f"count({', '.join(map(_name, parameters))}) <= {most}"


def _name(parameter: Parameter) -> str:
    return written_name(parameter.name)


class ConstantSum(NamedTuple):
    """Columns whose weighted sum is a total in every row, up to a slack."""

    columns: list[Any]
    weights: list[float]
    total: float
    slack: float

    @property
    def is_mixture(self) -> bool:
        return set(self.weights) == {1.0} and self.total > 0


def constant_sums(rows: pd.DataFrame) -> Iterator[ConstantSum]:
    """Regress each column on those before it, and keep the fits with whole weights."""
    X = rows.to_numpy()
    sample = X[:: max(1, len(X) // _SAMPLED_ROWS)]
    centred = sample - sample.mean(0)
    basis: list[int] = []
    for j in range(X.shape[1]):
        weights = np.zeros(X.shape[1])
        weights[basis] = -np.linalg.lstsq(centred[:, basis], centred[:, j], rcond=None)[0].round()
        weights[j] = 1.0
        equality = _equality(X, weights) if len(X) > len(basis) + _SPARE_ROWS else None
        if equality is None:
            basis.append(j)
            continue
        yield ConstantSum(
            list(rows.columns[weights != 0]), weights[weights != 0].tolist(), *equality
        )


def _sum_text(weights: Sequence[float], parameters: Sequence[Parameter], total: float) -> str:
    terms = []
    for weight, parameter in zip(weights, parameters, strict=True):
        factor = "" if abs(weight) == 1 else f"{abs(weight):.0f} * "
        terms.append(f"{'-' if weight < 0 else '+'} {factor}{_name(parameter)}")
    return f"{' '.join(terms).removeprefix('+ ')} == {total:.10g}"


def _last_digit(X: np.ndarray) -> float:
    """The largest power of ten, up to one, of which all numbers are multiples; or zero."""
    return next((10.0**-k for k in range(_DECIMALS) if np.allclose(X.round(k), X, 1e-12, 0)), 0.0)


def _equality(X: np.ndarray, weights: np.ndarray) -> tuple[float, float] | None:
    """The constant that the weighted columns add up to, and the largest miss, if there is one."""
    terms = (X * weights)[:, weights != 0]
    totals = terms.sum(-1)
    is_share = (weights[weights != 0] == 1).all()
    rounding = max(_ROUNDING * abs(totals.mean()), _last_digit(terms) * terms.shape[1] / 2)
    # A column that hardly varies must not pass for a part of any sum.
    rounding = min(rounding, 0.05 * np.ptp(terms, axis=0).min())
    allowed = max(rounding * is_share, 1e-7 * np.abs(terms).max())
    roundest = (float(f"{np.median(totals):.{digits}g}") for digits in range(1, 11))
    total = next((t for t in (0.0, *roundest) if np.abs(totals - t).max() <= allowed), None)
    if total is None or terms.shape[1] < 2:
        return None
    rng = np.random.default_rng(0)
    shuffled = sum(rng.choice(column, _SHUFFLES) for column in terms.T)
    hit = (np.count_nonzero(np.abs(shuffled - total) <= allowed) + 1) / (_SHUFFLES + 1)
    subsets = 2.0 ** X.shape[1]
    if subsets * hit ** (len(X) - 1) > _CHANCE:
        return None
    return total, float(np.abs(totals - total).max())


def _p_value(keys: pd.Series, values: pd.Series) -> float:
    """The probability that values drawn at their own rates are constant under each key."""
    rates = values.value_counts(normalize=True).to_numpy()
    return float(np.prod((rates ** keys.value_counts().to_numpy()[:, None]).sum(-1)))


def _determines(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows with one key have one value. Both are `n` whole numbers from zero."""
    value_of = np.empty(keys.max() + 1, dtype=values.dtype)
    value_of[keys] = values
    return np.array_equal(value_of[keys], values)


def _pairings(space: Space, rows: pd.DataFrame, distinct: pd.DataFrame) -> Iterator[Noticed]:
    """For each label, the columns that it determines, as one list of combinations."""
    pairs = [(a, b) for a, b in permutations(rows.columns, 2) if space.parameters[a].is_label]
    levels = distinct.nunique().to_dict()
    codes = {column: pd.factorize(distinct[column])[0] for column in rows.columns}
    followers: dict[int, list[int]] = {}
    for key, other in pairs:
        if levels[other] > levels[key] or any(key in others for others in followers.values()):
            continue
        if not all(_determines(codes[key][:n], codes[other][:n]) for n in (_SAMPLED_ROWS, None)):
            continue
        # Tasks often repeat one design, so other tasks' rows count only for two names of one thing.
        two_names = space.parameters[other].is_label and levels[key] == levels[other] > 2
        evidence = rows if two_names else distinct
        if len(pairs) * _p_value(evidence[key], evidence[other]) < _CHANCE:
            followers.setdefault(key, []).append(other)
    for key, others in followers.items():
        columns = [key, *others]
        parameters = [space.parameters[column] for column in columns]
        table = distinct[columns].drop_duplicates().sort_values(key).to_numpy()
        yield Noticed(
            _pairing_text(
                parameters, [list(map(Parameter.value_at, parameters, row)) for row in table]
            )
        )


def _pairing_text(parameters: Sequence[Parameter], rows: list[list[Any]]) -> str:
    """The rule for these combinations. Labels that are in none may be combined with each other."""

    def written(parameter: Parameter, value: Any) -> str:
        return quote(str(value)) if parameter.is_label else f"{value:.15g}"

    def allowed(parameter: Parameter, value: Any) -> bool:
        return parameter.position(value) >= 0 if parameter.is_label else is_number(value)

    kept = [row for row in rows if all(map(allowed, parameters, row))]
    entries = [f"({', '.join(map(written, parameters, row))})" for row in kept]
    text = f"({', '.join(map(_name, parameters))}) in [{', '.join(entries)}]"
    untried = []
    for parameter, used in zip(parameters, zip(*rows, strict=True), strict=True):
        seen = set(map(label_key, used))
        labels = [written(parameter, c) for c in parameter.choices if label_key(c) not in seen]
        untried.append(f"{_name(parameter)} in [{', '.join(labels)}]" if labels else "")
    return f"{text} or {' and '.join(filter(None, untried))}" if untried[0] else text


def few_levels(space: Space, X: np.ndarray) -> Iterator[str]:
    """For each number that took only a few values in `n x d` points, how to keep to them."""
    for parameter, column in zip(space, X.T, strict=True):
        if parameter.is_label or parameter.values:
            continue
        used = column[column != parameter.placeholder] if parameter.active_when else column
        levels = np.sort(pd.unique(used))
        if 1 < len(levels) <= min(_FEW_LEVELS, len(used) / _USES, parameter.count - 1):
            values = ", ".join(f"{level:.10g}" for level in levels)
            yield (
                f"{parameter.name} took only a few values, and suggestions may lie between them. "
                f'To keep to them, give it "values": [{values}] in the space (--save-space writes '
                "one to edit), or give suggest the rule (--where) "
                f'"{_name(parameter)} in [{values}]"'
            )
