"""The package's warnings, and the argument checks that several layers share.

Bad input raises `ValueError` or `TypeError`.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import NamedTuple

import torch
from torch import Tensor

# Sums of the squares of results beyond this would overflow.
LARGEST = 1e150


class MetaKeLWarning(UserWarning):
    """Something about the data or a result that the caller should know."""


class ConvergenceWarning(MetaKeLWarning):
    """The group lasso stopped above its tolerance."""


class AssumptionWarning(MetaKeLWarning):
    """The data or the model contradict what a prior or a bound assumes."""


class Question(NamedTuple):
    """A doubt about a table, the option that settles it, and that option's likelier value."""

    doubt: str
    option: str
    answer: bool | str | list[str]


class UnclearError(ValueError):
    """A table has more than one reading.

    Attributes:
        flags: The command line's options for the likelier one.
    """

    def __init__(self, message: str, flags: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.flags = flags

    @classmethod
    def of(cls, where: str, questions: Sequence[Question]) -> UnclearError:
        answers = {question.option: question.answer for question in questions}
        flags = _flags(answers)
        keywords = ", ".join(f"{option}={answer!r}" for option, answer in answers.items())
        lines = [
            f"There is more than one way to read {where}.",
            *dict.fromkeys(f"- {question.doubt}" for question in questions),
            f"Check and give these answers: {shlex.join(flags)} (in Python, {keywords}).",
        ]
        return cls("\n".join(lines), flags)


def _flags(answers: Mapping[str, bool | str | list[str]]) -> list[str]:
    flags = []
    for option, answer in answers.items():
        name = "budget-column" if option == "budget" else option.replace("_", "-")
        if isinstance(answer, list):
            flags += [f"--{name}", ",".join(f'"{n}"' if "," in n else n for n in answer)]
        elif isinstance(answer, str):
            flags += [f"--{name}", answer]
        else:
            flags.append(f"--{name}" if answer else f"--no-{name}")
    return flags


class OverBudgetError(ValueError):
    """No trial is likely to finish within the budget that is left."""


class NothingLeftError(ValueError):
    """No point, or too few, can be suggested under the rules and beside the trials so far.

    Attributes:
        left: How many can, if it is the trials so far that have used the others up.
    """

    def __init__(self, message: str, left: int | None = None) -> None:
        super().__init__(message)
        self.left = left


def check_probability(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value}.")
    return float(value)


def check_positive(name: str, value: float, *, or_zero: bool = False) -> float:
    if not (math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        kind = "non-negative" if or_zero else "positive"
        raise ValueError(f"{name} must be finite and {kind}, got {value}.")
    return float(value)


def check_count(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def check_finite(name: str, values: Tensor) -> None:
    """Raise for the first NaN or infinity of a `batch x n x d` or `n` tensor, naming its row."""
    if not torch.isfinite(values).all():
        place = (~torch.isfinite(values)).nonzero()[0].tolist()
        row = place[-2] if len(place) > 1 else place[0]
        raise ValueError(
            f"{name} holds {values[tuple(place)].item()} in row {row}. "
            "Remove that row or give it a finite value."
        )


def check_results(name: str, values: Tensor) -> None:
    """Raise for a result that is not finite, or whose square would not be."""
    check_finite(name, values)
    if values.numel() and (largest := float(values.detach().abs().max())) > LARGEST:
        raise ValueError(
            f"{name} holds a result of size {largest:.3g}, which is too large to model. If that "
            "run diverged, mark it as failed or check the direction; otherwise rescale the results."
        )


def as_float(values: object) -> Tensor:
    """A floating-point tensor as it is, detached, and anything else in float64."""
    if isinstance(values, Tensor) and values.is_floating_point():
        return values.detach()
    return torch.as_tensor(values, dtype=torch.float64)


def check_bounds(bounds: object) -> Tensor:
    """Return `bounds` as a float64 `2 x d` copy; lists never pass through float32."""
    box = torch.as_tensor(bounds, dtype=torch.float64).detach().clone()
    if box.ndim != 2 or box.shape[0] != 2 or box.shape[1] == 0:
        raise ValueError(
            f"bounds must be 2 x d, lower then upper ends, got shape {tuple(box.shape)}."
        )
    for column, (low, high) in enumerate(box.T.tolist()):
        if not (math.isfinite(low) and math.isfinite(high) and low < high):
            raise ValueError(
                f"bounds of column {column} are [{low}, {high}]. They must be finite, with a "
                "positive width; leave out a column that never varies."
            )
    return box
