"""What some trials show of a parameter: its range, scale, step and condition, and slips."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import Any

import numpy as np

from botorch_metakel.space.names import stem
from botorch_metakel.space.parameter import MAX_LABELS, Parameter, is_number, label_key

# A number with at most this many values may have been chosen from a list.
FEW_VALUES = 12
# A scale can be logarithmic if its ends differ by the first factor, or for a list by the second.
_WIDE_RANGE = 20
_WIDE_LIST = 8
# A scale is judged by about this many values.
_JUDGED_VALUES = 10_000
# A label this alike to another may be a misspelling of it.
_ALIKE = 0.85
# Numbers that need more than this many of their last digit were not rounded.
_MOST_STEPS = 1e5
# A pattern is no accident if its chance is below this.
_CHANCE = 0.01
# A label that says that an ingredient is left out.
_NOTHING = re.compile(r"none|no|nil|neat|blank|n/?a|-+|(no|without) .+")
# Steps are compared as fractions with at most this denominator.
_DENOMINATOR = 10**9
# A common step that is this many times finer than every declared one is no step that anyone meant.
_FINEST = 10


def is_logarithmic(values: Sequence[float] | np.ndarray) -> bool:
    """Whether some values span a wide range, and lie more evenly on a logarithmic scale."""
    distinct = np.unique(np.asarray(values, dtype=float))
    low, high = distinct[[0, -1]]
    if low <= 0 or high / low < (_WIDE_LIST if len(distinct) <= FEW_VALUES else _WIDE_RANGE):
        return False
    judged = distinct[:: max(1, len(distinct) // _JUDGED_VALUES)]
    even = np.linspace(0, 1, len(judged))
    linear = (judged - low) / (high - low)
    logarithmic = np.log(judged / low) / np.log(high / low)
    return bool(np.abs(logarithmic - even).mean() < np.abs(linear - even).mean())


def common_step(values: np.ndarray) -> float | None:
    """The greatest step of which some distinct numbers are all multiples, unless that is chance.

    n numbers that end at one digit share a further factor g with probability g^-n.
    """
    decimals = 0
    scaled = values
    while not np.allclose(scaled, scaled.round(), rtol=1e-11, atol=0):
        decimals += 1
        scaled = values * 10.0**decimals
        if abs(scaled).max() > _MOST_STEPS:
            return None
    if abs(scaled).max() >= 2**53:
        return None
    factor = int(np.gcd.reduce(scaled.round().astype(int)))
    # Two values are the ends of a range, and say nothing of what lies between.
    is_chance = len(values) < 3 or float(factor) ** -np.count_nonzero(values) >= _CHANCE
    # People choose 0.9, 0.99 and 0.999 for their nines, and not as multiples.
    if is_chance or (decimals and factor % 9 == 0 and factor not in abs(scaled).round()):
        factor = 1
    return None if factor == 1 and not decimals else factor / 10**decimals


def labels_with_an_amount(amounts: np.ndarray, parent: Parameter, x: np.ndarray) -> list[Any]:
    """A parameter's labels but for those like "none", if an amount is always zero under these.

    Args:
        amounts: `n` numbers.
        parent: The parameter that may say of what they are amounts.
        x: Its `n` positions, or NaN where its cell is blank.
    """
    nothing = [i for i, label in enumerate(parent.choices) if _NOTHING.fullmatch(label_key(label))]
    without = np.isin(np.where(np.isnan(x), parent.blank, x), nothing)
    others = amounts[~without]
    zero_rate = (np.count_nonzero(others == 0) + 1) / (len(others) + 2)
    if amounts[without].any() or zero_rate ** without.sum() >= _CHANCE or np.ptp([*others, 0]) == 0:
        return []
    return [label for i, label in enumerate(parent.choices) if i not in nothing]


def without_remark(label: object, choices: Collection[object]) -> object:
    """A label without what it has in brackets, as in "NMP (5)", if only that is a choice."""
    return stem(str(label)) if label not in choices and stem(str(label)) in choices else label


def likely_meant(label: object, choices: Iterable[object]) -> object | None:
    """The choice that a label may be a slip for. Other digits, as in L11 and L12, are no slip."""
    key = label_key(label)
    digits = re.findall(r"\d", key)
    rivals = {label_key(choice): choice for choice in choices}
    alike = [rival for rival in rivals if re.findall(r"\d", rival) == digits]
    return next((rivals[close] for close in get_close_matches(key, alike, 1, _ALIKE)), None)


def condition_of(
    present: np.ndarray, parents: Iterable[tuple[Parameter, np.ndarray]]
) -> dict[str, list[Any]]:
    """The `active_when` that explains in which of n trials a parameter is present, if one does.

    Args:
        present: `n` flags.
        parents: The parameters that may decide, each with its `n` values as for `_activating`.
    """
    discrete = [(parent, x) for parent, x in parents if parent.type != "float"]
    # Labels are the likelier parents, and then the integers with the fewest values.
    discrete.sort(key=lambda pair: 0 if pair[0].is_label else len(np.unique(pair[1])))
    for parent, x in discrete:
        if values := _activating(parent, x, present):
            return {parent.name: values}
    return {}


def _activating(parent: Parameter, x: np.ndarray, present: np.ndarray) -> list[Any]:
    """The values of a label or an integer under which a child is present, if they decide it.

    Args:
        parent: The parameter that may decide.
        x: Its `n` values as in tensors, or NaN where it has none.
        present: Which of those rows have the child.
    """
    allowed = np.unique(x[present])
    if np.isfinite(x).sum() <= present.sum() or not np.array_equal(np.isin(x, allowed), present):
        return []
    if parent.is_label:
        return [parent.choices[int(position)] for position in allowed]
    # A count such as the number of layers switches a child on for every larger value too.
    from_there_up = (x[~present & np.isfinite(x)] < allowed[0]).all()
    if from_there_up and parent.bounds[1] - allowed[0] < MAX_LABELS:
        allowed = np.arange(allowed[0], parent.bounds[1] + 1)
    return [int(value) for value in allowed]


def is_range(parameter: Parameter) -> bool:
    """Whether a parameter is given by its ends, and not by a list."""
    return not (parameter.is_label or parameter.values)


def covering(versions: Sequence[Parameter]) -> Parameter:
    """A parameter that has the values of all these, as far as one scale can.

    Lists are joined, and keep an order if any of them has one. A scale is logarithmic if any
    range's is. A range that reaches zero cannot have one, so there the majority decides.
    """
    name = versions[0].name
    ranges = [p for p in versions if is_range(p)]
    listed = list(dict.fromkeys(value for p in versions for value in p.choices or p.values))
    numeric = all(map(is_number, listed))
    if not ranges and not (numeric and any(p.values for p in versions)):
        return Parameter(name, "categorical", choices=tuple(listed))
    if not numeric:
        raise ValueError(
            f"Parameter {name!r} is a range in some trials and one of {listed} in others."
        )
    whole = all(p.type == "int" for p in ranges) and all(isinstance(v, int) for v in listed)
    kind = "int" if whole else "float"
    if not ranges:
        return Parameter(name, kind, log=is_logarithmic(listed), values=tuple(listed))

    ends = [*listed, *(end for p in ranges for end in p.bounds)]
    logs = sum(p.log for p in ranges)
    log = logs > 0 and (min(ends) > 0 or 2 * logs >= len(ranges))
    low = min(end for end in ends if end > 0 or not log)
    step = _common_step(ranges, [*listed, *(p.bounds[0] for p in ranges)])
    return Parameter(name, kind, (low, max(ends)), log, step=None if log else step)


def _common_step(ranges: Sequence[Parameter], starts: Sequence[float]) -> float | None:
    """The largest step that reaches every value of these ranges, and these further values."""
    steps = [p.step for p in ranges if p.step is not None]
    if len(steps) < len(ranges):
        return None
    gaps = [*steps, *(start - starts[0] for start in starts)]
    fractions = [Fraction(gap).limit_denominator(_DENOMINATOR) for gap in gaps]
    denominator = math.lcm(*(gap.denominator for gap in fractions))
    step = math.gcd(*(int(gap * denominator) for gap in fractions)) / denominator
    is_plain = step == 1 and all(p.type == "int" for p in ranges)
    return None if is_plain or _FINEST * step < min(steps) else step
