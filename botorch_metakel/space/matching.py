"""Two spaces, matched by their parameters' names and labels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.features import Features
from botorch_metakel.features.anova import to_scale
from botorch_metakel.features.base import Columns
from botorch_metakel.gp.kernels import ExactKernel
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import Parameter, is_number, listing
from botorch_metakel.space.space import Space

# A number this far outside a range, as a share of that range, is wholly new.
NEW_BEYOND = 0.25
# An unknown value is averaged over this many. Two, three, four or six labels get equal shares.
_QUADRATURE_POINTS = 12
# Points are averaged over this many at a time, which keeps their features in the cache.
_CHUNK = 64
# A range counts as wider only beyond this share of it, which is above any rounding.
_SLACK = 1e-6


def new_names(rename: Mapping[str, str] | None, space: Space | None) -> dict[str, str]:
    """By a parameter's old name, its new one: those that the user gave, and a space's aliases."""
    if not isinstance(rename, Mapping | None):
        raise TypeError("rename must be a dict from old names to new ones.")
    names = {alias: p.name for p in space or [] for alias in p.aliases} | dict(rename or {})
    if chained := sorted(old for old, new in names.items() if new in names):
        old = chained[0]
        raise ValueError(
            f"rename turns {old!r} into {names[old]!r}, which it renames too. Give each old name "
            "its final one."
        )
    return names


def counterpart(parameter: Parameter, space: Space) -> int | None:
    """The column of the parameter that has this one's name or alias in another space, if any."""
    matches = match_name(parameter.name, space.names)
    matches = matches or [name for name in space.names if name in parameter.aliases]
    return space.names.index(matches[0]) if len(matches) == 1 else None


class _Ranges(NamedTuple):
    """Where the values of d parameters lie."""

    bounds: Tensor  # `2 x d`
    log: Tensor  # `d` flags
    placeholder: Tensor  # `d`

    @classmethod
    def of(cls, parameters: Sequence[Parameter]) -> _Ranges:
        bounds = torch.tensor([p.bounds for p in parameters], dtype=torch.float64).T
        log = torch.tensor([p.log for p in parameters])
        return cls(bounds, log, bounds.new_tensor([p.placeholder for p in parameters]))

    def nearest(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest points to `batch x d` ones, and how new each entry is. NaN is wholly new."""
        bounds = self.bounds.to(X)
        log = self.log.to(X.device)
        unknown = X.isnan()
        X = self.placeholder.to(X).where(unknown, X)
        inside = X.clamp(*bounds)
        low, high = to_scale(bounds, log)
        beyond = to_scale(X.clamp_min(1e-300).where(log, X), log) - to_scale(inside, log)
        novelty = (beyond.abs() / (high - low) - _SLACK) / NEW_BEYOND
        return inside, novelty.clamp(0, 1).masked_fill(unknown, 1.0)


class Match:
    """How the values of a parameter in a new space are read in an old one."""

    def __init__(self, old: Parameter, new: Parameter) -> None:
        self.old = old
        self.new = new
        # For each new label, its old value, or NaN.
        self._values = [self._old_value(choice) for choice in new.choices]
        # For each old label that is a number: that number, and the label's position.
        self._numbers = [(c, i) for i, c in enumerate(old.choices) if is_number(c)]

    def _old_value(self, label: object) -> float:
        if self.old.is_label:
            position = self.old.position(label)
            return position if position >= 0 else np.nan
        return float(label) if is_number(label) else np.nan  # type: ignore[arg-type]

    def old_values(self, x: Tensor) -> Tensor:
        """What new values are in the old parameter's terms, or NaN if it has no such label."""
        if self.new.is_label:
            places = x.round().long().clamp(0, len(self._values))
            return x.new_tensor([*self._values, np.nan])[places]
        if not self.old.is_label:
            return x
        numbers, positions = x.new_tensor([*self._numbers, (np.inf, np.nan)]).T
        nearest = (x.detach()[..., None] - numbers).abs().argmin(-1)
        same = torch.isclose(x.detach().round() if self.new.type == "int" else x, numbers[nearest])
        return positions[nearest].masked_fill(~same, np.nan)

    def _novelties(self) -> Tensor:
        """How new each of `_probe_values` is, from 0 to 1."""
        x = self.old_values(self._probe_values())
        return _Ranges.of([self.old]).nearest(x[:, None])[1][:, 0]

    def _probe_values(self) -> Tensor:
        """New values among which there is an unexplored one, if there is any."""
        new = self.new
        if new.is_label:
            return torch.arange(len(new.choices), dtype=torch.float64)
        listed = [*new.values, *np.linspace(*new.bounds, 2 * len(self.old.choices) + 2)]
        return new.nearest(torch.tensor(listed, dtype=torch.float64))

    @property
    def stretch(self) -> float:
        """A number's new range over its old one, on a log scale if both have one."""
        scale = np.log if self.old.log and self.new.log else np.asarray
        return float(np.ptp(scale(self.new.bounds)) / np.ptp(scale(self.old.bounds)))

    @property
    def novelty(self) -> float:
        """How new the newest of the new parameter's values is, from 0 to 1."""
        return float(self._novelties().max())

    @property
    def widens(self) -> bool:
        """Whether the new parameter has values that the old one lacks."""
        return self.novelty > 0

    def __str__(self) -> str:
        if self.new.is_label and self.widens:
            novelty = self._novelties()
            new = [choice for choice, n in zip(self.new.choices, novelty, strict=True) if n]
            return f"{self.new.name} has the new labels {listing(new)}, which are unexplored"
        if self.widens:
            return f"wider, and unexplored where it is new: {self.new} (was {self.old})"
        if len(self.new.choices) == 1:
            return f"{self.new.name} is fixed at {self.new.choices[0]}"
        return f"narrower, or on other steps: {self.new} (was {self.old})"


class Matching:
    """The parameters of an old space, as they appear in a new one.

    Attributes:
        matches: For each old column that has a counterpart, the new column and their `Match`.
        added: The new parameters that have none.
        dropped: The old parameters that have none.
    """

    def __init__(self, old: Space, new: Space) -> None:
        self.old = old
        self.new = new
        self.matches: dict[int, tuple[int, Match]] = {}
        for column, parameter in enumerate(old):
            if (found := counterpart(parameter, new)) is not None:
                self.matches[column] = (found, Match(parameter, new.parameters[found]))
        taken = {column for column, _ in self.matches.values()}
        self.added = [p for column, p in enumerate(new) if column not in taken]
        self.dropped = [p for column, p in enumerate(old) if column not in self.matches]
        self._ranges = _Ranges.of(old.parameters)

    def __deepcopy__(self, memo: dict[int, Any]) -> Matching:
        return self  # nothing changes it, and every new model would copy both spaces

    @property
    def is_restriction(self) -> bool:
        """Whether every new point is a point of the old space."""
        wider = any(match.widens for _, match in self.matches.values())
        free = any(len(p.choices) != 1 for p in self.added)
        unknown = any(not p.has_default and len(p.choices) != 1 for p in self.dropped)
        return not (wider or free or unknown)

    def read(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The old points nearest to `batch x d'` new ones, and how unknown each entry is."""
        values = []
        for column, parameter in enumerate(self.old):
            if column in self.matches:
                source, match = self.matches[column]
                values.append(match.old_values(X[..., source]))
            elif parameter.has_default:
                values.append(torch.full_like(X[..., 0], parameter.absent))
            else:
                only = parameter.placeholder if len(parameter.choices) == 1 else np.nan
                values.append(torch.full_like(X[..., 0], only))
        return self._ranges.nearest(torch.stack(values, dim=-1))

    def novelty(self, X: Tensor) -> Tensor:
        """For `batch x d'` new points: 0 in the old space, and 1 well beyond it."""
        active = self.new.active(X)[..., [column for column, _ in self.matches.values()]]
        novelties = self.read(X)[1][..., list(self.matches)] * active
        return pad(novelties, (0, 1)).amax(-1)

    def report(self) -> list[str]:
        """What carried over and what did not, a line for each change."""
        matches = [match for _, match in self.matches.values()]
        same = [match for match in matches if _span(match.old) == _span(match.new)]
        lines = [f"unchanged: {listing([m.new.name for m in same])}"] if same else []
        lines += [str(match) for match in matches if match not in same]
        lines += map(_as_added, self.added)
        for p in self.dropped:
            reading = f"taken to be {p.default}" if p.has_default else "averaged over its range"
            lines.append(f"{p.name} is dropped, and {reading}")
        return lines

    def unexplored(self) -> dict[str, str]:
        """By name, a line for each new parameter that is, or has values that are, wholly new."""
        wider = {m.new.name: str(m) for _, m in self.matches.values() if m.novelty == 1}
        return wider | {p.name: _as_added(p) for p in self.added}


def _as_added(parameter: Parameter) -> str:
    return f"{parameter.name} is new, so nothing is known of its effect"


def _span(parameter: Parameter) -> object:
    if parameter.is_label:
        return set(parameter.choices)
    return parameter.bounds, parameter.step, parameter.values


def quadrature_points(space: Space) -> Tensor:
    """`k x d` points, in which each column on its own is spread evenly over its parameter."""
    rng = np.random.default_rng(0)
    ranks = np.stack([rng.permutation(_QUADRATURE_POINTS) for _ in space], axis=-1)
    return space.from_uniform(torch.from_numpy((ranks + 0.5) / _QUADRATURE_POINTS))


class CarriedFeatures(Features):
    """A dictionary that was made for another space.

    What the old space does not know is averaged over: a dropped parameter without a default, a new
    label, and by degrees a number beyond its old range. A new parameter has no effect.

    Args:
        features: The dictionary.
        old: The space that it was made for, as `Space.to_dicts` gives it.
        new: The space of the points.
    """

    def __init__(
        self, features: Features, old: Sequence[Mapping[str, Any]], new: Sequence[Mapping[str, Any]]
    ) -> None:
        matching = Matching(Space.from_dicts(old), Space.from_dicts(new))
        super().__init__(features.group_sizes, features.group_names, matching.new.bounds)
        self.features = features
        self.matching = matching
        self._quadrature = quadrature_points(matching.old)

    def _tidy(self, X: Tensor) -> Tensor:
        """Points of the old space, with placeholders for their inactive entries."""
        old = self.matching.old
        return X.where(old.active(X), old.placeholder.to(X))

    def _nearest(self, X: Tensor) -> Tensor:
        return self._tidy(self.matching.read(X)[0])

    def exact_kernels(self) -> dict[int, ExactKernel]:
        """They are read at the nearest old points, since they have no features to average."""
        kernels = self.features.exact_kernels()
        return {j: kernel.after(self._nearest) for j, kernel in kernels.items()}

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return self._carry(partial(self.features.evaluate, columns=columns), X)

    def restricted(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        return partial(self._carry, self.features.restricted(columns))

    def _carry(self, features: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
        """Some features of the old space, at `batch x n x d'` new points."""
        self._check_width(X)
        points, unknown = self.matching.read(X.flatten(0, -2))
        rows = unknown.any(-1)
        if rows.all() and len(rows):
            values = self._averaged(features, points, unknown)
        else:
            values = features(self._tidy(points))
        if rows.any() and not rows.all():
            averages = self._averaged(features, points[rows], unknown[rows])
            values = values.index_put((rows,), averages)
        return values.unflatten(0, X.shape[:-1])

    def _averaged(
        self, features: Callable[[Tensor], Tensor], points: Tensor, unknown: Tensor
    ) -> Tensor:
        """The features of some points, averaged over what is unknown of them.

        Args:
            features: Those of the old space.
            points: `n x d`, in the old space.
            unknown: `n x d`, how far each entry is moved towards each quadrature point, from 0 to
                1.
        """
        old = self.matching.old
        labels = torch.tensor([p.is_label for p in old], device=points.device)
        nodes = self._quadrature.to(points)[:, None]
        numbers = old.from_unit(old.to_unit(points).lerp(old.to_unit(nodes), unknown))
        moved = points.where(unknown == 0, nodes.where(labels, numbers))
        parts = self._tidy(moved).split(_CHUNK, dim=1)
        return torch.cat([features(part).mean(0) for part in parts])

    def arguments(self) -> dict[str, Any]:
        spaces = {"old": self.matching.old.to_dicts(), "new": self.matching.new.to_dicts()}
        return {"features": self.features, **spaces}
