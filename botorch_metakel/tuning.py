"""The numbers that no history sets. docs/model.md says what each is for, and what it gains."""

from __future__ import annotations

from typing import NamedTuple


class Hyperprior(NamedTuple):
    """The standard deviations of the logarithms of a new task's hyperparameters."""

    lengthscales: float
    residual: float
    departure: float
    noise: float


class Tuning(NamedTuple):
    """The numbers that no history sets. `adaptive/hyperparameters.py` defines the terms.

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
    failure_power: float = 4.0
    cost_power: float = 0.6
    priced_optimism: float = 0.65
    trust: float = 0.95
    warp_margin: float = 4.0
    diverged: float = 25.0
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


TUNED = Tuning()
