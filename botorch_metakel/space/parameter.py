"""One named parameter, and how its labels are compared."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

MAX_LABELS = 1000


def text_key(text: object) -> str:
    """What two spellings share: case, spacing, Unicode form and a final stop do not matter."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold().removesuffix(".")


def label_key(label: object) -> str:
    """`text_key`, under which 2 and 2.0 are one label too."""
    text = text_key(label)
    try:
        return repr(float(text))
    except ValueError:
        return text


@dataclass(frozen=True)
class Parameter:
    """One column of a `Space`.

    Attributes:
        name: Its column in tables.
        type: `"float"`, `"int"` or `"categorical"`.
        bounds: A number's least and greatest value. For labels, those of their positions.
        log: Whether ratios, not differences, of a number matter.
        choices: The labels of a categorical parameter.
        active_when: The parameter exists only where each named categorical parameter has one
            of the listed labels.
    """

    name: str
    type: str
    bounds: tuple[float, float] = (math.nan, math.nan)
    log: bool = False
    choices: tuple[Any, ...] = ()
    active_when: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        def require(condition: bool, problem: str) -> None:
            if not condition:
                raise ValueError(f"Parameter {self.name!r} {problem}.")

        require(isinstance(self.name, str) and bool(self.name), "needs a text as its name")
        require(
            self.type in ("float", "int", "categorical"),
            f"has type {self.type!r}; use 'float', 'int' or 'categorical'",
        )
        require(isinstance(self.log, bool), f"has log={self.log!r}; use true or false")
        require(
            isinstance(self.active_when, Mapping)
            and all(isinstance(v, list | tuple) and v for v in self.active_when.values()),
            "needs active_when in the form {parameter: [labels]}",
        )
        if self.is_label:
            require(not isinstance(self.choices, str), "needs a list of choices")
            choices = tuple(c.item() if isinstance(c, np.generic) else c for c in self.choices)
            require(1 <= len(choices) <= MAX_LABELS, f"needs 1 to {MAX_LABELS} choices")
            require(len(set(choices)) == len(choices), "lists a choice twice")
            bounds = (0.0, float(max(len(choices) - 1, 1)))
            object.__setattr__(self, "choices", choices)
        else:
            ends = list(self.bounds) if isinstance(self.bounds, list | tuple) else []
            require(
                len(ends) == 2
                and all(isinstance(end, Real) and math.isfinite(end) for end in ends)
                and ends[0] < ends[1],
                f"needs finite bounds [low, high] with low < high, got {self.bounds}",
            )
            bounds = (float(ends[0]), float(ends[1]))
            require(not self.log or bounds[0] > 0, "is on a log scale, so needs positive bounds")
            require(self.type == "float" or all(b % 1 == 0 for b in bounds), "needs whole bounds")
        object.__setattr__(self, "bounds", bounds)

    @property
    def is_label(self) -> bool:
        return self.type == "categorical"

    @property
    def resting(self) -> float:
        """The value that stands in tensors where the parameter is inactive."""
        low, high = self.bounds
        return 0.0 if self.is_label else math.sqrt(low * high) if self.log else (low + high) / 2

    def positions(self, values: pd.Series) -> np.ndarray:
        """Each label's position among the choices: -1 if it is none of them, NaN if missing."""
        exact = {str(choice): i for i, choice in enumerate(self.choices)}
        codes, labels = pd.factorize(values.to_numpy(object))
        found = [exact.get(str(label), -1) for label in labels]
        if -1 in found:
            loose = {label_key(choice): i for i, choice in enumerate(self.choices)}
            found = [exact.get(str(label), loose.get(label_key(label), -1)) for label in labels]
        return np.array([*found, np.nan])[codes]

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": self.name, "type": self.type}
        if self.is_label:
            entry["choices"] = list(self.choices)
        else:
            kind = int if self.type == "int" else float
            entry |= {"bounds": [kind(end) for end in self.bounds], "log": self.log}
        if self.active_when:
            entry["active_when"] = {name: list(labels) for name, labels in self.active_when.items()}
        return entry

    def __str__(self) -> str:
        text = f"{self.type} in [{self.bounds[0]:.6g}, {self.bounds[1]:.6g}]" + self.log * ", log"
        if self.is_label:
            text = "one of " + ", ".join(map(str, self.choices))
        for name, labels in self.active_when.items():
            text += f", when {name} is {' or '.join(map(str, labels))}"
        return f"{self.name}: {text}"
