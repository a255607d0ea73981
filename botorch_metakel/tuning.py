"""The numbers of the default model that no history sets, and that a benchmark chose.

docs/model.md says what each gains. Numbers that only bound a cost or guard against rounding lie
beside their code. Variances are those of standardised scores.
"""

from __future__ import annotations

from typing import NamedTuple


class Hyperprior(NamedTuple):
    """The standard deviations of the logarithms of a new task's hyperparameters."""

    lengthscales: float
    residual: float
    departure: float
    noise: float


class Tuning(NamedTuple):
    """Those numbers, in the order of the pipeline."""

    # Robust scores are logarithmic from this many deviations below their task's median, and
    # end at the second depth. A deviation is the better half's distance from the median.
    log_below: float = 1.5
    deepest: float = 3.5
    # They mix in this share of exp(tilt * normal score). Among few rows, ranks are coarse enough to
    # hide a small effect beside a large one, so the share grows from nothing between these lengths.
    rank_share: float = 0.5
    rank_tilt: float = 0.45
    ranked_lengths: tuple[int, int] = (12, 30)
    # The pilot expects these variances of the shared process, of a task's own, and of the noise.
    pilot_variances: tuple[float, float, float] = (0.8, 0.35, 0.1)
    # Labels that descriptors place get at least this lengthscale. The likeliest one follows the
    # tried labels so closely that it says too little about the untried ones.
    embedded_lengthscale: float = 1.4
    # Numbers' effects come again at this share of their lengthscales, or of the box if less.
    fine_lengthscale: float = 0.3
    # nu, the coefficients that the prior on each weight stands for.
    pseudo_count: float = 2.0
    # The lasso's first rounds have no prior that drops groups, since a dropped one never returns.
    dense_rounds: int = 2
    # The prior of a, the factor on the shared mean, is normal around one with this deviation.
    coefficient_std: float = 0.5
    # The odds against a history of pure noise. A few rows of an optimiser's can look like it.
    odds_against_noise: float = 400.0
    # The probability, before any result, that a history which is no noise helps a new task.
    trust: float = 0.95

    # The probabilities that a new task is exact, loose or reversed: see `hyperparameters.py`.
    exact_chance: float = 0.15
    loose_chance: float = 0.1
    reversed_chance: float = 0.01
    # A loose task has this much more residual variance, and `cold_noise` more noise.
    loose_residual: float = 0.1
    # The noise variance of exact results, and that of a cold task's other results.
    exact_noise: float = 1e-5
    cold_noise: float = 0.03
    # A cold task's lengthscales, as a share of the geometry's.
    cold_lengthscale: float = 0.6
    # How far a task may stray from these values: if warm, if loose or exact, and if cold.
    warm: Hyperprior = Hyperprior(lengthscales=0.5, residual=1.0, departure=0.5, noise=1.0)
    exact: Hyperprior = Hyperprior(lengthscales=1.0, residual=2.0, departure=2.0, noise=2.0)
    cold: Hyperprior = Hyperprior(lengthscales=1.0, residual=0.01, departure=0.01, noise=1.5)

    # Results that the history's scale suits are bent only this many deviations below the median.
    warp_margin: float = 4.0
    # For predictions they are bent only if one lies this many further deviations beyond that.
    diverged: float = 25.0
    # After these numbers of results, an interval's log width grows by these slopes with the
    # selection bias. Without a link the slopes are larger by the factor.
    bias_counts: tuple[int, ...] = (1, 5, 20)
    bias_slopes: tuple[float, ...] = (0.0, 0.5, 0.9)
    raw_slope_factor: float = 1.4
    # One past task shows nothing of how tasks differ, and counts as this many degrees of freedom.
    lone_task_dof: float = 0.8

    # A search that starts cold follows a Sobol sequence until it has this many results.
    design_size: int = 4
    # nu_t of a search.
    search_multiplier: float = 2.3
    # A search tests the history once if a reversed task is this likely. After so many results the
    # second chance suffices, which means that they have said nothing for the history.
    doubts: tuple[float, float] = (0.02, 0.009)
    patience: int = 6
    # After one result, a search's band closes within this fraction of the box around it.
    tried_radius: float = 0.08
    # What a point promises is multiplied by its chance of a result to this power. One above the
    # expectation's stops a search from probing a tempting region that has always failed.
    failure_power: float = 4.0
    # It is divided by its cost to this power, and keeps this share of the optimism. With 1 for
    # both, a continuous space has no end of cheap probes.
    cost_power: float = 0.6
    priced_optimism: float = 0.65


TUNED = Tuning()
