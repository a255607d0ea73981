"""What held-out tasks prove about a new task's norm and about the noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from scipy.stats import chi2

from botorch_metakel.errors import check_positive, check_probability

# The share of delta for a new task whose norm outranks the chosen held-out one. It is the largest
# because the tasks needed grow with 1 / delta, and the band's width only with log(1 / delta).
_RANK_SHARE = 0.8
# The share for a held-out task's norm being above its upper estimate.
_NORMS_SHARE = 0.02
# The share for the noise being above its upper estimate. The band gets all that is left.
_NOISE_SHARE = 0.08
# Enough tasks are held out for this delta, if that leaves this many to fit the kernel.
_USUAL_DELTA = 0.1
_LEAST_FITTING_TASKS = 5

UNTESTED_DICTIONARY = (
    "with neither noise_std nor replicates, misfit passes for noise, so it is untested whether the "
    "dictionary holds the tasks. Give noise_std, or repeat some points within each past task."
)


def tasks_needed(delta: float) -> int:
    """The fewest held-out tasks that can bound a new task's norm, at a total of `delta`."""
    return math.ceil(1 / (_RANK_SHARE * delta) - 1 - 1e-9)


def held_out(tasks: int) -> int:
    """How many of this many tasks to hold out: half, or more if the usual delta needs it."""
    enough = tasks_needed(_USUAL_DELTA)
    if tasks >= enough + _LEAST_FITTING_TASKS:
        return max(tasks // 2, enough)
    return tasks // 2


class Constants(NamedTuple):
    """What a proved band is built from."""

    norm_bound: float
    noise_std: float
    delta: float  # the part that is left for the band
    account: str  # how the rest was spent


@dataclass(frozen=True)
class Certificate:
    """The evidence behind a certified prior's bounds.

    Attributes:
        norms: For each held-out task, the norm of its least-squares fit under the learned kernel.
        errors: For each, one over its design's least singular value, or None if that is zero.
        residual: A sum of squared residuals, if the noise was estimated.
        dof: Its degrees of freedom; zero if the user gave the noise.
        misfit: Why the dictionary seems not to hold the tasks, if it seems not to.
        doubts: The other assumptions that could not be tested, or that look wrong.
        least_norm: A norm that several past tasks certainly reach, under the learned kernel.
    """

    norms: list[float]
    errors: list[float | None]
    residual: float
    dof: int
    misfit: str | None
    doubts: list[str] = field(default_factory=list)
    least_norm: float = 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> Certificate:
        return self  # it is frozen, and every new model would copy its lists

    def objections(self, norm_bound: float | None) -> list[str]:
        """Every reason not to call a band guaranteed, if it has this B or else a learned one."""
        objections = [self.misfit] if self.misfit else []
        objections += self.doubts
        if norm_bound is not None and norm_bound < self.least_norm:
            objections.append(
                f"norm_bound is {norm_bound:.3g}, but under the learned kernel past tasks have "
                f"norms of {self.least_norm:.3g} and more. Raise it. With finite features you "
                "may also leave it out, or convert a bound on the coefficients with "
                "prior.norm_bound_for."
            )
        return objections

    def constants(self, delta: float, noise_std: float, norm_bound: float | None) -> Constants:
        """Bound whichever of sigma and B the user did not give, out of a total of `delta`."""
        left = check_probability("delta", delta)
        account = []
        if self.dof:
            spent = _NOISE_SHARE * delta
            left -= spent
            noise_std = math.sqrt(self.residual / chi2.ppf(spent, self.dof))
            account.append(
                f"The noise was not given: {noise_std:.4g} is an upper estimate, which assumes "
                f"Gaussian noise of one size and fails with probability {spent:.3g}."
            )
        if norm_bound is None:
            norm_bound, spent = self._norm_bound(delta, noise_std)
            left -= spent
            account.append(
                f"The norm bound was learned from {len(self.norms)} held-out tasks. It fails with "
                f"probability {spent:.3g}, if the new task is exchangeable with them and the kept "
                "groups hold them all."
            )
        if account:
            account.append(f"The total of {delta:.3g} counts this, and {left:.3g} for the band.")
        norm_bound = check_positive("norm_bound", norm_bound)
        return Constants(norm_bound, noise_std, left, " ".join(account))

    def _norm_bound(self, delta: float, noise_std: float) -> tuple[float, float]:
        """B, and the probability that it is too small."""
        count = len(self.norms)
        remedy = "or give norm_bound= to meta_learn."
        rank = math.ceil((count + 1) * (1 - _RANK_SHARE * delta) - 1e-9)
        if rank > count:
            needed = tasks_needed(delta)
            total = next((m for m in range(50) if held_out(m) >= needed), 2 * needed)
            raise ValueError(
                f"Learning the norm bound at delta={delta:.3g} needs {needed} held-out tasks, and "
                f"this prior has {count}. Several outcomes would share delta. Learn from "
                f"{total} tasks or more, raise delta, {remedy}"
            )
        margin = noise_std * math.sqrt(2 * math.log(count / (_NORMS_SHARE * delta)))
        uppers = sorted(
            math.inf if error is None else norm + margin * error
            for norm, error in zip(self.norms, self.errors, strict=True)
        )
        if math.isinf(uppers[rank - 1]):
            raise ValueError(
                f"{self.errors.count(None)} of the {count} held-out tasks have too few distinct "
                f"points to pin down the kept features. Gather more points for each task, {remedy}"
            )
        return uppers[rank - 1], 1 - rank / (count + 1) + _NORMS_SHARE * delta
