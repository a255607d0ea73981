"""The numbers that an adaptive prior has besides its kernel and mean: learned ones and tuned ones.

Both are saved with it, so a later release may tune them anew without changing a saved prior. The
constants that a new task's fit reads from the code are fixed, and the release fixtures check them.
docs/model.md names the benchmark that chose each tuned number.
"""

from __future__ import annotations

from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from botorch_metakel.adaptive.units import Units
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.modes.basis import Basis
from botorch_metakel.space import Geometry
from botorch_metakel.space.matching import Matching

# The probability, before any result, that a history which is no noise helps a new task.
TRUST = 0.95
# Below this trust, a search starts cold.
COLD_BELOW = 0.5
# Where the history's results need no bend, a new one is bent only this many deviations below the
# median.
WIDE_MARGIN = 4.0


class Hyperprior(NamedTuple):
    """The standard deviations of the logarithms of a new task's hyperparameters."""

    lengthscales: float
    residual: float
    departure: float
    noise: float


class Tuning(NamedTuple):
    """The numbers that no history sets. `hyperparameters.py` defines the terms.

    Attributes:
        search_multiplier: A search is optimistic by this many standard deviations.
        tried_radius: After one result, its band closes within this fraction of the box around it.
        offset_variance: In units of the scale: as good as flat, and well conditioned.
        exact_chance: The probability that a task's results are exact.
        reversed_chance: The probability that a history which helps has the wrong direction.
        loose_chance: The probability that a warm task varies more than the past ones did.
        loose_residual: What its residual's variance then gains. Its noise gains `cold_noise`.
        exact_noise: The noise variance of exact results.
        cold_noise: That of a cold task whose results are not.
        cold_lengthscale: A cold task's lengthscales, as a share of the geometry's.
        warm: How far a warm or reversed task may stray from the history's values.
        exact: The same if it is loose, or its results are exact.
        cold: How far a cold task may stray from the values here.
    """

    search_multiplier: float = 2.3
    tried_radius: float = 0.08
    offset_variance: float = 30.0
    exact_chance: float = 0.15
    reversed_chance: float = 0.01
    loose_chance: float = 0.1
    loose_residual: float = 0.1
    exact_noise: float = 1e-5
    cold_noise: float = 0.03
    cold_lengthscale: float = 0.6
    warm: Hyperprior = Hyperprior(lengthscales=0.5, residual=1.0, departure=0.5, noise=1.0)
    exact: Hyperprior = Hyperprior(lengthscales=1.0, residual=2.0, departure=2.0, noise=2.0)
    cold: Hyperprior = Hyperprior(lengthscales=1.0, residual=0.01, departure=0.01, noise=1.5)

    def to_vector(self) -> Tensor:
        """All numbers in their order, as a state dict holds them."""
        return torch.cat([torch.tensor(part, dtype=torch.float64).flatten() for part in self])

    @classmethod
    def from_vector(cls, vector: Tensor) -> Tuning:
        numbers = iter(vector.tolist())
        values: list[Any] = [
            Hyperprior(*islice(numbers, len(default)))
            if isinstance(default, Hyperprior)
            else next(numbers)
            for default in cls()
        ]
        return cls(*values)


class Adaptation(nn.Module):
    """What past tasks say to expect of a new one. `hyperparameters.py` defines the terms.

    Variances are in standardised units.

    Args:
        lengthscales: `d`, of the residual's Matern kernel.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
        residual: The residual's variance.
        noise: The noise variance.
        trust: The probability, before any result, that the history helps.
        offset: This, `offset_std`, `scale`, `scale_std`, `ratio` and `ratio_std` are the `Units`.
        warp_margin: That of the `Warp` that a search applies. It is zero if past tasks needed the
            robust transform.
        tuned: `Tuning.to_vector`.
    """

    lengthscales: Tensor
    uncertainty: Tensor
    residual: Tensor
    noise: Tensor
    trust: Tensor
    offset: Tensor
    offset_std: Tensor
    scale: Tensor
    scale_std: Tensor
    ratio: Tensor
    ratio_std: Tensor
    warp_margin: Tensor
    tuned: Tensor

    def __init__(self, **values: Tensor | float) -> None:
        super().__init__()
        for name in Adaptation.__annotations__:
            value = torch.as_tensor(values[name], dtype=torch.float64)
            self.register_buffer(name, value.contiguous())
        self.register_load_state_dict_pre_hook(resize_to_saved)

    @property
    def tuning(self) -> Tuning:
        return Tuning.from_vector(self.tuned)

    @property
    def units(self) -> Units:
        return Units(*(float(getattr(self, name)) for name in Units._fields))

    def replaced(self, **changed: Any) -> Adaptation:
        """A copy with some other values."""
        return Adaptation(**{**dict(self.named_buffers(remove_duplicate=False)), **changed})

    def over(self, matching: Matching) -> Adaptation:
        """What to expect on the new space of a matching."""
        cold = Geometry(matching.new).lengthscales.tolist()
        lengthscales = list(cold)
        for old_column, (column, match) in matching.matches.items():
            learned = float(self.lengthscales[old_column])
            if match.old.is_label and match.new.is_label:
                lengthscales[column] = learned
            elif not (match.old.is_label or match.new.is_label):
                # A narrow range has fine structure that the history could not show.
                lengthscales[column] = min(learned / match.stretch, max(learned, cold[column]))
        # A parameter whose effect is unknown is taken to matter as much as an average one.
        added = sum(len(p.choices) != 1 for p in matching.added)
        lost = sum(not p.has_default and len(p.choices) != 1 for p in matching.dropped)
        unknown = min((added + lost / 2) / len(matching.old), 1.0)
        return self.replaced(lengthscales=lengthscales, residual=self.residual + unknown)

    def to_dict(self) -> dict[str, Any]:
        return {
            "lengthscales": self.lengthscales.tolist(),
            "uncertainty": self.uncertainty.tolist(),
            "residual": float(self.residual),
            "noise": float(self.noise),
            "trust": float(self.trust),
            **self.units._asdict(),
            "warp_margin": float(self.warp_margin),
            "tuning": self.tuning._asdict(),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], basis: Basis) -> Adaptation:
        adaptation = cls(
            lengthscales=entry["lengthscales"],
            uncertainty=entry["uncertainty"],
            residual=entry["residual"],
            noise=entry["noise"],
            trust=entry["trust"],
            **{name: entry[name] for name in Units._fields},
            warp_margin=entry["warp_margin"],
            tuned=Tuning(*(entry["tuning"][name] for name in Tuning._fields)).to_vector(),
        )
        sizes = (adaptation.lengthscales.shape, adaptation.uncertainty.shape[:-1])
        if sizes != ((len(basis.space),), (basis.features.num_features,)):
            raise ValueError("the sizes of its parts disagree")
        adaptation.units.check()
        if adaptation.lengthscales.min() <= 0 or min(adaptation.residual, adaptation.noise) < 0:
            raise ValueError("a lengthscale or a variance is not positive")
        if not 0 <= adaptation.trust <= 1:
            raise ValueError("its trust is no probability")
        if adaptation.tuned.shape != Tuning().to_vector().shape or adaptation.tuned.min() < 0:
            raise ValueError("its tuning lacks a number, or has a negative one")
        return adaptation
