"""One named parameter, and how its labels are compared."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

MAX_LABELS = 1000
# The float next below 2^63. Whole numbers up to it fit a table's integer column.
_LARGEST_WHOLE = math.nextafter(2.0**63, 0)
# Text shows this many of a parameter's labels or values.
_SHOWN_LEVELS = 30


class _Unset(Enum):
    """None can be a label, and so a default. This stands for no default."""

    UNSET = "unset"


def cased_key(text: object) -> str:
    """A text up to spacing, Unicode form and a final stop."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).removesuffix(".")


def text_key(text: object) -> str:
    """What two spellings share: `cased_key`, in any case."""
    return cased_key(text).casefold()


def label_key(label: object) -> str:
    """`text_key`, under which 2 and 2.0 are one label too."""
    text = text_key(label)
    try:
        return repr(float(text))
    except ValueError:
        return text


def is_number(value: Any) -> bool:
    """Whether a value is a finite number, and not a truth value."""
    is_real = isinstance(value, float | int | Real) and not isinstance(value, bool)
    return is_real and bool(abs(value) < 1e308)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _decimals(value: float) -> int:
    return max(0, -int(Decimal(repr(value)).as_tuple().exponent))


def listing(items: Sequence[object]) -> str:
    """Items as text, cut short if there are many."""
    more = len(items) - _SHOWN_LEVELS
    shown = ", ".join(map(str, items[:_SHOWN_LEVELS]))
    return f"{shown} and {more} more" if more > 0 else shown


@dataclass(frozen=True)
class Parameter:
    """One column of a `Space`.

    Attributes:
        name: Its column in tables.
        type: `"float"`, `"int"` or `"categorical"`.
        bounds: A number's least and greatest value. For labels, those of their positions.
        log: Whether ratios, not differences, of a number matter.
        choices: The labels of a categorical parameter. If None is one, a blank cell means it.
        active_when: The parameter exists only where each named categorical or integer parameter
            has one of the listed values.
        step: Suggestions are the lower bound plus a multiple of this.
        values: Suggestions are among these numbers, which keep their order and scale. The bounds
            may then be left out. With a single value the parameter is fixed, and is a label.
        default: The value that a table is taken to have where it lacks the parameter.
        aliases: Other names under which past tasks, or a host's search, may have it.
    """

    name: str
    type: str
    bounds: tuple[float, float] = (math.nan, math.nan)
    log: bool = False
    choices: tuple[Any, ...] = ()
    active_when: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    step: float | None = None
    values: tuple[float, ...] = ()
    default: Any = _Unset.UNSET
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._require(isinstance(self.name, str) and bool(self.name), "needs a text as its name")
        self._require(
            self.type in ("float", "int", "categorical"),
            f"has type {self.type!r}; use 'float', 'int' or 'categorical'",
        )
        self._require(isinstance(self.log, bool), f"has log={self.log!r}; use true or false")
        self._require(
            isinstance(self.active_when, Mapping)
            and all(isinstance(v, list | tuple) and v for v in self.active_when.values()),
            "needs active_when in the form {parameter: [values]}",
        )
        self._require(
            isinstance(self.aliases, list | tuple)
            and all(isinstance(a, str) for a in self.aliases),
            "needs aliases as a list of names",
        )
        object.__setattr__(self, "aliases", tuple(self.aliases))
        self._settle_values()
        if self.is_label:
            self._settle_labels()
        else:
            self._settle_bounds()
            self._settle_step()
        self._settle_default()

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise ValueError(f"Parameter {self.name!r} {problem}.")

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _settle_values(self) -> None:
        self._require(isinstance(self.values, list | tuple | range), "needs a list of values")
        if not self.values:
            return
        self._require(not self.is_label, "is categorical, so list its choices and not values")
        self._require(self.step is None, "has a step and values; give only one of them")
        self._require(len(self.values) <= MAX_LABELS, f"may list at most {MAX_LABELS} values")
        self._require(
            all(map(is_number, self.values)),
            "has values that are no numbers; make it categorical, with choices",
        )
        whole = all(value % 1 == 0 for value in self.values)
        self._require(whole or self.type == "float", "needs whole values")
        kind = int if self.type == "int" else float
        values = tuple(sorted(set(map(kind, self.values))))
        self._require(len(values) == len(self.values), "lists a value twice")
        if len(values) == 1:
            self._set(type="categorical", choices=values, values=(), log=False)
            return
        self._set(values=values)
        if self.bounds is Parameter.bounds:
            self._set(bounds=(values[0], values[-1]))

    def _settle_labels(self) -> None:
        self._require(not isinstance(self.choices, str), "needs a list of choices")
        self._require(self.step is None, "is categorical, so it cannot have a step")
        choices = tuple(map(_plain, self.choices))
        self._require(1 <= len(choices) <= MAX_LABELS, f"needs 1 to {MAX_LABELS} choices")
        self._require(
            not any(isinstance(choice, list | dict) for choice in choices),
            "has a list among its choices; write it as a text",
        )
        self._require(len(set(choices)) == len(choices), "lists a choice twice")
        self._set(choices=choices, bounds=(0.0, float(max(len(choices) - 1, 1))))

    def _settle_bounds(self) -> None:
        ends = list(self.bounds) if isinstance(self.bounds, list | tuple) else []
        self._require(
            len(ends) == 2 and all(map(is_number, ends)) and float(ends[0]) < float(ends[1]),
            f"needs finite bounds [low, high] with low < high, got {self.bounds}. Write them as "
            "numbers. To hold it at one number, give values in place of bounds",
        )
        low, high = map(float, ends)
        self._require(not self.log or low > 0, "is on a log scale, so needs positive bounds")
        if self.type == "int":
            self._require(low % 1 == high % 1 == 0, "needs whole bounds")
            self._require(max(-low, high) <= 2.0**63, "needs bounds within 2^63 of zero")
            low = max(low, -_LARGEST_WHOLE)
            high = min(high, _LARGEST_WHOLE)
        inside = all(low <= value <= high for value in self.values)
        self._require(inside, "has values outside its bounds")
        self._set(bounds=(low, high))

    def _settle_step(self) -> None:
        if self.step is None:
            return
        low, high = self.bounds
        self._require(
            is_number(self.step) and 0 < self.step <= (high - low) * (1 + 1e-9),
            f"needs a positive step no larger than its range, got {self.step!r}",
        )
        self._require(self.type == "float" or self.step % 1 == 0, "needs a whole step")
        self._set(step=int(self.step) if self.type == "int" else float(self.step))

    def _settle_default(self) -> None:
        if not self.has_default:
            return
        self._set(default=_plain(self.default))
        if self.is_label:
            valid = self.position(self.default) >= 0
        else:
            valid = is_number(self.default) and self.admits(np.array([float(self.default)]))[0]
        self._require(valid, f"cannot have the default {self.default!r}, since it is {self}")

    @property
    def is_label(self) -> bool:
        return self.type == "categorical"

    @property
    def is_discrete(self) -> bool:
        """Whether its suggestions have gaps between them."""
        return self.type != "float" or self.step is not None or bool(self.values)

    @property
    def count(self) -> float:
        """How many values can be suggested. It may be infinite."""
        if not self.is_discrete:
            return math.inf
        steps = (self.bounds[1] - self.bounds[0]) / (self.step or 1)
        return len(self.choices or self.values) or math.floor(steps + 1e-9) + 1

    def levels(self, places: Tensor | None = None) -> Tensor:
        """A discrete parameter's values, as in tensors: all, or those at these places from zero."""
        if places is None:
            places = torch.arange(self.count, dtype=torch.float64)
        if self.values:
            return places.new_tensor(self.values)[places.long()]
        return self.nearest(self.bounds[0] + places * (self.step or 1))

    @property
    def has_default(self) -> bool:
        return self.default is not _Unset.UNSET

    @property
    def placeholder(self) -> float:
        """The value that stands in tensors where the parameter is inactive or unknown."""
        low, high = self.bounds
        if self.is_label:
            return 0.0
        return math.sqrt(low * high) if self.log else (low + high) / 2

    @property
    def middle(self) -> float:
        """The allowed value that is nearest to the resting one."""
        return float(self.nearest(torch.tensor(self.placeholder, dtype=torch.float64)))

    @property
    def blank(self) -> float:
        """What a blank cell is in tensors: the label None, or else the default, or else NaN."""
        if None in self.choices:
            return self.choices.index(None)
        return self.absent

    @property
    def absent(self) -> float:
        """What a missing column is in tensors: the default, or else NaN."""
        if not self.has_default:
            return math.nan
        return self.position(self.default) if self.is_label else float(self.default)

    def admits(self, x: np.ndarray) -> np.ndarray:
        """Which numbers are values of its type and scale, whether in its bounds or not."""
        in_scale = (x > 0) | (not self.log)
        whole = (x == x.round()) | (self.type != "int")
        return np.isfinite(x) & in_scale & whole

    def positions(self, values: pd.Series) -> np.ndarray:
        """Each label's position among the choices: -1 if it is none of them, NaN if missing."""
        exact = {str(choice): i for i, choice in enumerate(self.choices)}
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes = values.array.codes
            labels = values.array.categories
        else:
            codes, labels = pd.factorize(values.to_numpy(object))
        positions = [exact.get(str(label), -1) for label in labels]
        if -1 in positions:
            # Where choices differ only by case, a label must have the case of one of them.
            keys = list(map(label_key, self.choices))
            shared = Counter(keys)
            loose = {key: i for i, key in enumerate(keys) if shared[key] == 1}
            cased = {cased_key(choice): i for i, choice in enumerate(self.choices)}
            positions = [
                cased.get(cased_key(label), loose.get(label_key(label), -1)) if i < 0 else i
                for i, label in zip(positions, labels, strict=True)
            ]
        return np.array([*positions, np.nan])[codes]

    def position(self, label: object) -> int:
        """One label's position among the choices, or -1."""
        return int(self.positions(pd.Series([str(label)], dtype=object))[0])

    def value_at(self, x: float) -> Any:
        """The label or the number that stands in tensors as x."""
        if self.is_label:
            return self.choices[int(x)]
        return int(x) if self.type == "int" else float(x)

    def written(self, value: Any) -> str:
        """A value as text: exactly if it is one of a list or on a step, and else to five digits."""
        if not isinstance(value, float):
            return str(value)
        return f"{value:.15g}" if self.is_discrete else f"{value:.5g}"

    def nearest(self, x: Tensor, shift: int = 0) -> Tensor:
        """The allowed value nearest to each x, or the one that is `shift` places above it."""
        low, high = self.bounds
        if self.values:
            values = x.new_tensor(self.values)
            pairs = values.unfold(0, 2, 1)
            middles = pairs.prod(-1).sqrt() if self.log else pairs.mean(-1)
            place = torch.bucketize(x.contiguous(), middles) + shift
            return values[place.clamp(0, len(values) - 1)]
        if self.is_label:
            return (x.round() + shift).clamp(0, len(self.choices) - 1)
        if self.step is None:
            return (x.round() + shift if self.type == "int" else x).clamp(low, high)
        place = (((x - low) / self.step).round() + shift).clamp(0, self.count - 1)
        # Three steps of 0.1 must give 0.3, and not 0.30000000000000004.
        decimals = min(max(_decimals(low), _decimals(self.step)), 22)
        return (low + place * self.step).round(decimals=decimals).clamp(low, high)

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "type": self.type}
        if self.is_label:
            entry["choices"] = list(self.choices)
        else:
            kind = int if self.type == "int" else float
            entry |= {"bounds": [kind(end) for end in self.bounds], "log": self.log}
        if self.step is not None:
            entry["step"] = self.step
        if self.values:
            entry["values"] = list(self.values)
        if self.has_default:
            entry["default"] = self.default
        if self.aliases:
            entry["aliases"] = list(self.aliases)
        if self.active_when:
            entry["active_when"] = {name: list(labels) for name, labels in self.active_when.items()}
        return entry

    def __str__(self) -> str:
        if self.is_label:
            parts = [f"one of {listing(self.choices)}"]
        elif self.values:
            parts = [f"{self.type} among {listing([f'{value:.6g}' for value in self.values])}"]
        else:
            parts = [f"{self.type} in [{self.bounds[0]:.6g}, {self.bounds[1]:.6g}]"]
        if self.log and not self.is_label:
            parts.append("log")
        if self.step is not None:
            parts.append(f"in steps of {self.step:.6g}")
        if self.has_default:
            parts.append(f"by default {self.default}")
        for name, labels in self.active_when.items():
            parts.append(f"when {name} is {' or '.join(map(str, labels))}")
        return f"{self.name}: {', '.join(parts)}"
