"""What held-out tasks prove about a new task's norm and about the noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scipy.stats import chi2

from botorch_metakel.errors import check_positive, check_probability

# Shares of delta. The band itself gets the rest, and whatever the rank leaves of its share. It
# needs little: its width grows with log(1 / delta), and the tasks needed with 1 / delta.
_RANK, _NORMS, _NOISE = 0.8, 0.02, 0.08


def tasks_needed(delta: float) -> int:
    """The fewest held-out tasks that can bound a new task's norm, at a total of `delta`."""
    return math.ceil(1 / (_RANK * delta) - 1 - 1e-9)


def held_out(tasks: int) -> int:
    """Half of the tasks, or enough for delta = 0.1 if that leaves five to fit."""
    enough = tasks_needed(0.1)
    return max(tasks // 2, enough) if tasks >= enough + 5 else tasks // 2


@dataclass(frozen=True)
class Certificate:
    """The evidence behind a certified prior's bounds.

    Attributes:
        norms: For each held-out task, the norm of its least-squares fit under the learned kernel.
        errors: For each, one over its design's least singular value, or None if that is zero.
        residual: A sum of squared residuals, if the noise was estimated.
        freedom: Its degrees of freedom; zero if the user gave the noise.
        misfit: Why the dictionary seems not to hold the tasks, if it seems not to.
    """

    norms: list[float]
    errors: list[float | None]
    residual: float
    freedom: int
    misfit: str | None

    def constants(
        self, delta: float, noise_std: float, norm_bound: float | None
    ) -> tuple[float, float, float, str]:
        """B, sigma, the part of delta that is left for the band, and an account of the rest."""
        left, account = check_probability("delta", delta), []
        if self.freedom:
            left -= _NOISE * delta
            noise_std = math.sqrt(self.residual / chi2.ppf(_NOISE * delta, self.freedom))
            account.append(
                f"The noise was not given: {noise_std:.4g} is an upper estimate, which assumes "
                f"Gaussian noise of one size and fails with probability {_NOISE * delta:.3g}."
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
        if self.misfit:
            account.append(f"BUT THE HISTORY CONTRADICTS THIS: {self.misfit}")
        return check_positive("norm_bound", norm_bound), noise_std, left, " ".join(account)

    def _norm_bound(self, delta: float, noise_std: float) -> tuple[float, float]:
        count, remedy = len(self.norms), "or give norm_bound= to meta_learn."
        rank = math.ceil((count + 1) * (1 - _RANK * delta) - 1e-9)
        if rank > count:
            needed = tasks_needed(delta)
            total = next((m for m in range(50) if held_out(m) >= needed), 2 * needed)
            raise ValueError(
                f"Learning the norm bound at delta={delta:.3g} needs {needed} held-out tasks, and "
                f"this prior has {count}. Several outcomes would share delta. Learn from "
                f"{total} tasks or more, raise delta, {remedy}"
            )
        margin = noise_std * math.sqrt(2 * math.log(count / (_NORMS * delta)))
        uppers = sorted(
            math.inf if error is None else norm + margin * error
            for norm, error in zip(self.norms, self.errors, strict=True)
        )
        if math.isinf(uppers[rank - 1]):
            raise ValueError(
                f"{self.errors.count(None)} of the {count} held-out tasks have too few distinct "
                f"points to pin down the kept features. Gather more points for each task, {remedy}"
            )
        return uppers[rank - 1], 1 - rank / (count + 1) + _NORMS * delta
