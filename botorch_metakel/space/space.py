"""A set of parameters, and the encoding of its points as tensors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import check_bounds
from botorch_metakel.features.anova import to_scale
from botorch_metakel.space.parameter import Parameter, is_number, label_key
from botorch_metakel.space.rules.parsing import parse_rules

MAX_PARAMETERS = 200
# A wide space has more columns, all floats, such as the bits of a fingerprint. Only base kernels of
# the user's can model it.
MAX_COLUMNS = 4096


class _Need(NamedTuple):
    """A column, and the values that it must have for some other parameter to be active."""

    column: int
    values: list[float]


class Space:
    """The parameters of a family of tasks, and the rules that they must obey together.

    In tensors each parameter is one column, in natural units. A label is its position among the
    choices, and an inactive parameter rests at the middle of its range or at its first label.

    Args:
        parameters: In the order of the columns.
        rules: What every suggestion obeys, written as for `suggest(where=...)`.

    Example:
        >>> space = Space.from_dicts([
        ...     {"name": "C", "type": "float", "bounds": [1, 9], "log": True},
        ...     {"name": "loss", "type": "categorical", "choices": ["a", "b"]},
        ... ])
        >>> space.encode(pd.DataFrame({"loss": ["b"], "C": [3]})).tolist()
        [[3.0, 1.0]]
    """

    def __init__(self, parameters: Sequence[Parameter], rules: str | Sequence[str] = ()) -> None:
        self.parameters = tuple(parameters)
        self.names = [p.name for p in self.parameters]
        most = MAX_COLUMNS if all(p.type == "float" for p in self) else MAX_PARAMETERS
        if not 1 <= len(self) <= most:
            raise ValueError(
                f"A space needs 1 to {MAX_PARAMETERS} parameters, or up to {MAX_COLUMNS:,} floats "
                f"under base kernels of your own; got {len(self)}."
            )
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise ValueError(f"Parameter {repeated[0]!r} is listed twice.")
        self._needs: dict[int, list[_Need]] = {}
        for parameter in self:
            if parameter.active_when:
                self._resolve(parameter, ())
        self.rules = [rule.text for rule in parse_rules(rules, self.parameters)]

    def _resolve(self, child: Parameter, below: tuple[str, ...]) -> list[_Need]:
        """What must hold for `child` to be active, its ancestors' needs included."""
        index = self.names.index(child.name)
        if index in self._needs or not child.active_when:
            return self._needs.get(index, [])
        needs = []
        for name, listed in child.active_when.items():
            if name not in self.names or self[name].type == "float" or name in below:
                raise ValueError(
                    f"Parameter {child.name!r} is active_when {name!r}, which must be a "
                    "categorical or integer parameter of the space that does not depend on it."
                )
            parent = self[name]
            if parent.is_label:
                values = [float(parent.position(label)) for label in listed]
                valid = min(values) >= 0
            else:
                values = list(listed)
                valid = all(is_number(value) and value % 1 == 0 for value in values)
            if not valid:
                raise ValueError(
                    f"Parameter {child.name!r} is active_when {name!r} is one of {list(listed)}, "
                    f"but the space has {parent}."
                )
            needs.append(_Need(self.names.index(name), values))
            needs += [n for n in self._resolve(parent, (*below, child.name)) if n not in needs]
        self._needs[index] = needs
        return needs

    @classmethod
    def from_dicts(
        cls, parameters: Sequence[Mapping[str, Any]], rules: str | Sequence[str] = ()
    ) -> Space:
        """Build a space from one dict for each parameter, keyed like `Parameter`.

        A rule may be given in `rules`, or in the list as `{"rule": "a + b <= 1"}`.
        """
        keys = [field.name for field in fields(Parameter)]
        listed = []
        texts = [rules] if isinstance(rules, str) else list(rules)
        for entry in parameters:
            if isinstance(entry, Mapping) and set(entry) == {"rule"}:
                texts.append(entry["rule"])
            elif isinstance(entry, Mapping) and {"name", "type"} <= set(entry) <= set(keys):
                listed.append(Parameter(**entry))
            else:
                raise ValueError(
                    f"Each parameter needs a name and a type, and may have {keys[2:]}. A rule is "
                    f'written {{"rule": "a + b <= 1"}}. Got {entry}.'
                )
        return cls(listed, texts)

    @classmethod
    def from_bounds(cls, bounds: Tensor | Sequence[Sequence[float]]) -> Space:
        """Floats named x0, x1, ... in a `2 x d` box."""
        ends = check_bounds(bounds).T.tolist()
        return cls([Parameter(f"x{i}", "float", tuple(pair)) for i, pair in enumerate(ends)])

    def to_dicts(self) -> list[dict[str, Any]]:
        return [*(p.to_dict() for p in self), *({"rule": rule} for rule in self.rules)]

    def __len__(self) -> int:
        return len(self.parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.parameters)

    def __getitem__(self, name: str) -> Parameter:
        return dict(zip(self.names, self.parameters, strict=True))[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.to_dicts() == other.to_dicts()

    def __repr__(self) -> str:
        return "\n".join([*map(str, self), *(f"rule: {rule}" for rule in self.rules)])

    @property
    def is_wide(self) -> bool:
        """Whether it has too many parameters for each to be studied by itself."""
        return len(self) > MAX_PARAMETERS

    def check_narrow(self) -> None:
        if self.is_wide:
            raise ValueError(
                f"A space needs 1 to {MAX_PARAMETERS} parameters, got {len(self)}. For more, give "
                "meta_learn base kernels of your own, as features=[...]."
            )

    @property
    def bounds(self) -> Tensor:
        """`2 x d`, in natural units."""
        return torch.tensor([p.bounds for p in self], dtype=torch.float64).T.contiguous()

    def active(self, X: Tensor) -> Tensor:
        """Which entries of `batch x d` points are active."""
        mask = torch.ones_like(X, dtype=torch.bool)
        for child, needs in self._needs.items():
            for parent, allowed in needs:
                mask[..., child] &= torch.isin(X[..., parent].round(), X.new_tensor(allowed))
        return mask

    @property
    def placeholder(self) -> Tensor:
        """`d`, the values of parameters that are inactive or unknown."""
        return torch.tensor([p.placeholder for p in self], dtype=torch.float64)

    def settings_at(self, point: Tensor) -> dict[str, Any]:
        """The labels and numbers of a `d` point's active parameters, by name."""
        entries = zip(self, point.tolist(), self.active(point).tolist(), strict=True)
        return {p.name: p.value_at(x) for p, x, active in entries if active}

    def snap(self, X: Tensor, whole: bool = True) -> Tensor:
        """The nearest valid points: in bounds, on their steps, and with inactive entries at rest.

        If `whole` is False, numbers are left off their steps, for optimisers that need their
        gradient. One that decides which others are active is rounded all the same.
        """
        parents = {need.column for needs in self._needs.values() for need in needs}
        X = X.clamp(*self.bounds.to(X)).clone()
        stepped = [
            p.is_label or j in parents or (whole and p.is_discrete) for j, p in enumerate(self)
        ]
        for columns in self._alike:
            if columns := [column for column in columns if stepped[column]]:
                X[..., columns] = self.parameters[columns[0]].nearest(X[..., columns].detach())
        return X.where(self.active(X), self.placeholder.to(X)) if self._needs else X

    @cached_property
    def _alike(self) -> list[list[int]]:
        """The columns, grouped by the values that they can take. A wide space has few kinds."""
        kinds = defaultdict(list)
        for column, p in enumerate(self):
            kinds[p.type, p.bounds, p.log, p.step, p.values, len(p.choices)].append(column)
        return list(kinds.values())

    def from_unit(self, unit: Tensor) -> Tensor:
        """Map the unit cube onto the box, evenly on each parameter's scale."""
        log = torch.tensor([p.log for p in self], device=unit.device)
        low, high = to_scale(self.bounds.to(unit), log)
        scaled = torch.lerp(low, high, unit)
        return scaled.where(~log, (scaled * log).exp())

    def from_uniform(self, unit: Tensor) -> Tensor:
        """`from_unit` for draws from [0, 1), with an equal share for each label or step.

        Rounding would give the first and the last only half a share.
        """
        X = self.from_unit(unit)
        for column, p in enumerate(self):
            if p.is_label or p.values or (p.is_discrete and not p.log):
                X[..., column] = p.levels((unit[..., column] * float(p.count)).floor())
        return X

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """`count x d` valid points, spread evenly by a Sobol sequence. Rules are not applied."""
        sobol = torch.quasirandom.SobolEngine(len(self), scramble=True, seed=seed)
        return self.snap(self.from_uniform(sobol.draw(count, dtype=torch.float64)))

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
                unknown = pd.unique(column[p.positions(column) < 0].to_numpy(object))
                new = {label_key(label): label for label in unknown}
                if new:
                    p = replace(p, choices=(*p.choices, *new.values()))
            elif p.type == "int" and p.name in rows:
                is_parent = any(p.name in child.active_when for child in self)
                if (rows[p.name].to_numpy() % 1 > 0).any() and not is_parent:
                    p = replace(p, type="float")
            parameters.append(p)
        return Space(parameters, self.rules)

    def read(self, rows: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """A table's `n x d` points, and which of their active entries are no valid value."""
        columns = []
        valid = []
        for p in self:
            if p.name not in rows:
                x = np.full(len(rows), p.absent, dtype=float)
            else:
                column = rows[p.name]
                if p.is_label:
                    x = p.positions(column)
                else:
                    numbers = column if column.dtype == float else pd.to_numeric(column, "coerce")
                    x = numbers.to_numpy(float, na_value=np.nan)
                if not np.isnan(p.blank):
                    x = np.where(column.isna().to_numpy(), p.blank, x)
            valid.append(x >= 0 if p.is_label else p.admits(x))
            columns.append(x)
        X = torch.from_numpy(np.stack(columns, axis=1))
        invalid = ~torch.from_numpy(np.stack(valid, axis=1))
        if not self._needs:
            return X, invalid
        active = self.active(X)
        return X.where(active, self.placeholder), active & invalid

    def encodable(self, rows: pd.DataFrame) -> np.ndarray:
        """Which rows of a table `encode` would accept."""
        return ~self.read(rows)[1].any(-1).numpy()

    def encode(self, rows: pd.DataFrame, where: str = "the table") -> Tensor:
        """Turn a table with the parameters' columns into `n x d` points.

        Numbers outside the bounds or off their steps pass, and a parameter with a default may be
        missing. Errors name `where`, and the row by its index.
        """
        if missing := [p.name for p in self if p.name not in rows and not p.has_default]:
            raise ValueError(
                f"No column {missing[0]!r} in {where}, whose columns are {list(rows.columns)}."
            )
        X, invalid = self.read(rows)
        if invalid.any():
            column, row = invalid.T.nonzero()[0].tolist()
            p = self.parameters[column]
            value = rows[p.name].iloc[row]
            problem = "is empty" if pd.isna(value) else f"holds {str(value)!r}"
            raise ValueError(
                f"In {where}, row {rows.index[row]}, column {p.name!r} {problem}, but the "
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
            columns[p.name] = column if active.all() else column.where(active)
        return pd.DataFrame(columns)
