"""A set of parameters, and the encoding of its points as tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import check_bounds
from botorch_metakel.features.anova import to_scale
from botorch_metakel.space.parameter import Parameter, label_key

MAX_PARAMETERS = 200


class Space:
    """The parameters of a family of tasks.

    In tensors each parameter is one column, in natural units. A label is its position among the
    choices, and an inactive parameter rests at the middle of its range or at its first label.

    Example:
        >>> space = Space.from_dicts([
        ...     {"name": "C", "type": "float", "bounds": [1, 9], "log": True},
        ...     {"name": "loss", "type": "categorical", "choices": ["a", "b"]},
        ... ])
        >>> space.encode(pd.DataFrame({"loss": ["b"], "C": [3]})).tolist()
        [[3.0, 1.0]]
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = tuple(parameters)
        self.names = [p.name for p in self.parameters]
        if not 1 <= len(self) <= MAX_PARAMETERS:
            raise ValueError(f"A space needs 1 to {MAX_PARAMETERS} parameters, got {len(self)}.")
        if repeated := [name for name in self.names if self.names.count(name) > 1]:
            raise ValueError(f"Parameter {repeated[0]!r} is listed twice.")
        self._rules = {i: self._resolve(p, ()) for i, p in enumerate(self) if p.active_when}

    def _resolve(self, child: Parameter, below: tuple[str, ...]) -> list[tuple[int, list[float]]]:
        """The (column, positions) that must hold for `child` to be active, ancestors included."""
        rules = []
        for name, labels in child.active_when.items():
            if name not in self.names or not self[name].is_label or name in below:
                raise ValueError(
                    f"Parameter {child.name!r} is active_when {name!r}, which must be a "
                    "categorical parameter of the space that does not depend on it."
                )
            allowed = self[name].positions(pd.Series(list(labels), dtype=object))
            if not (allowed >= 0).all():
                raise ValueError(
                    f"Parameter {child.name!r} is active_when {name!r} is one of {list(labels)}, "
                    f"but its choices are {list(self[name].choices)}."
                )
            rules.append((self.names.index(name), allowed.tolist()))
            rules += self._resolve(self[name], (*below, child.name))
        return rules

    @classmethod
    def from_dicts(cls, parameters: Sequence[Mapping[str, Any]]) -> Space:
        """Build a space from one dict for each parameter, keyed like `Parameter`."""
        keys = ["name", "type", "bounds", "log", "choices", "active_when"]
        for entry in parameters:
            if not (isinstance(entry, Mapping) and {"name", "type"} <= set(entry) <= set(keys)):
                raise ValueError(
                    f"Each parameter needs a name and a type, and may have {keys[2:]}; got {entry}."
                )
        return cls([Parameter(**entry) for entry in parameters])

    @classmethod
    def from_bounds(cls, bounds: Tensor | Sequence[Sequence[float]]) -> Space:
        """Floats named x0, x1, ... in a `2 x d` box."""
        ends = check_bounds(bounds).T.tolist()
        return cls([Parameter(f"x{i}", "float", tuple(pair)) for i, pair in enumerate(ends)])

    def to_dicts(self) -> list[dict[str, Any]]:
        return [p.to_dict() for p in self]

    def __len__(self) -> int:
        return len(self.parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.parameters)

    def __getitem__(self, name: str) -> Parameter:
        return dict(zip(self.names, self.parameters, strict=True))[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.to_dicts() == other.to_dicts()

    def __repr__(self) -> str:
        return "\n".join(map(str, self))

    @property
    def bounds(self) -> Tensor:
        """`2 x d`, in natural units."""
        return torch.tensor([p.bounds for p in self], dtype=torch.float64).T.contiguous()

    def active(self, X: Tensor) -> Tensor:
        """Which entries of `batch x d` points are active."""
        mask = torch.ones_like(X, dtype=torch.bool)
        for child, rules in self._rules.items():
            for parent, allowed in rules:
                mask[..., child] &= torch.isin(X[..., parent].round(), X.new_tensor(allowed))
        return mask

    def snap(self, X: Tensor, whole: bool = True) -> Tensor:
        """The nearest valid points: in bounds, whole where need be, inactive entries at rest.

        If `whole` is False, integers are left free, for optimisers that need their gradient.
        """
        low, high = self.bounds.to(X)
        top = X.new_tensor([len(p.choices) - 1 if p.is_label else math.inf for p in self])
        X = X.clamp(low, high.minimum(top))
        free = [p.type == "float" or (p.type == "int" and not whole) for p in self]
        X = X.where(torch.tensor(free, device=X.device), X.round())
        return X.where(self.active(X), X.new_tensor([p.resting for p in self]))

    def from_unit(self, unit: Tensor) -> Tensor:
        """Map the unit cube onto the box, evenly on each parameter's scale."""
        log = torch.tensor([p.log for p in self], device=unit.device)
        low, high = to_scale(self.bounds.to(unit), log)
        scaled = torch.lerp(low, high, unit)
        return scaled.where(~log, (scaled * log).exp())

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """`count x d` valid points, spread evenly by a Sobol sequence."""
        sobol = torch.quasirandom.SobolEngine(len(self), scramble=True, seed=seed)
        return self.snap(self.from_unit(sobol.draw(count, dtype=torch.float64)))

    def to_unit(self, X: Tensor) -> Tensor:
        """The inverse of `from_unit`."""
        log = torch.tensor([p.log for p in self], device=X.device)
        low, high = to_scale(self.bounds.to(X), log)
        return (to_scale(X, log) - low) / (high - low)

    def widened(self, rows: pd.DataFrame) -> Space:
        """This space with the new labels of `rows`, and with floats where they have fractions."""
        parameters = []
        for p in self:
            if p.is_label and p.name in rows:
                column = rows[p.name]
                unknown = pd.unique(column.to_numpy(object)[p.positions(column) < 0])
                new = {label_key(label): label for label in unknown}
                if new:
                    p = replace(p, choices=(*p.choices, *new.values()))
            elif p.type == "int" and p.name in rows and (rows[p.name].to_numpy() % 1 > 0).any():
                p = replace(p, type="float")
            parameters.append(p)
        return Space(parameters)

    def _read(self, rows: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """A table's `n x d` points, and which of their active entries are no valid value."""
        columns = []
        valid = []
        for p in self:
            if p.is_label:
                x = p.positions(rows[p.name])
                valid.append(x >= 0)
            else:
                column = rows[p.name]
                if column.dtype != float:
                    column = pd.to_numeric(column, errors="coerce")
                x = column.to_numpy(float, na_value=np.nan)
                in_scale = (x > 0) | (not p.log)
                whole = (x == x.round()) | (p.type != "int")
                valid.append(np.isfinite(x) & in_scale & whole)
            columns.append(x)
        X = torch.from_numpy(np.stack(columns, axis=1))
        active = self.active(X)
        invalid = active & ~torch.from_numpy(np.stack(valid, axis=1))
        return X.where(active, X.new_tensor([p.resting for p in self])), invalid

    def encodable(self, rows: pd.DataFrame) -> np.ndarray:
        """Which rows of a table `encode` would accept."""
        return ~self._read(rows)[1].any(-1).numpy()

    def encode(self, rows: pd.DataFrame, where: str = "the table") -> Tensor:
        """Turn a table with the parameters' columns into `n x d` points.

        Numbers outside the bounds pass. Errors name `where`, and the row by its index.
        """
        if missing := [name for name in self.names if name not in rows]:
            raise ValueError(
                f"No column {missing[0]!r} in {where}, whose columns are {list(rows.columns)}."
            )
        X, invalid = self._read(rows)
        if invalid.any():
            column, row = invalid.T.nonzero()[0].tolist()
            p = self.parameters[column]
            value = rows[p.name].iloc[row]
            found = "is empty" if pd.isna(value) else f"holds {str(value)!r}"
            raise ValueError(
                f"In {where}, row {rows.index[row]}, column {p.name!r} {found}, but the "
                f"parameter is {p}. Correct the cell, drop the row, or change the space."
            )
        return X

    def decode(self, X: Tensor) -> pd.DataFrame:
        """Turn `n x d` points into a table of valid rows, with inactive parameters left empty."""
        X = self.snap(X.detach().double().cpu())
        columns = {}
        for p, x, active in zip(self, X.T.numpy(), self.active(X).T.numpy(), strict=True):
            if p.is_label:
                column = pd.Series([p.choices[int(i)] for i in x], dtype=object)
            elif p.type == "int":
                column = pd.Series(x.round()).astype("Int64" if p.active_when else "int64")
            else:
                column = pd.Series(x)
            columns[p.name] = column.where(active)
        return pd.DataFrame(columns)
