"""The least parameter that covers what several tasks declared under one name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from botorch_metakel.space.parameter import Parameter, is_number
from botorch_metakel.trials.guessing import is_logarithmic

# Steps are compared as fractions with at most this denominator.
_DENOMINATOR = 10**9
# A common step that is this many times finer than every declared one is no step that anyone meant.
_FINEST = 10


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
