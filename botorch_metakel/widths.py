"""Confidence bands around a feature-space regression, and the regret that they imply.

f has norm at most B and the noise is sigma-sub-Gaussian. docs/guarantees.md has the proofs.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from botorch_metakel.errors import check_count, check_positive
from botorch_metakel.gp.regression import Regression

# Maps `batch x n x d` features to the band's lower and upper ends, each `batch x n`.
Band = Callable[[Tensor], tuple[Tensor, Tensor]]


def ridge_grid(ridge: Tensor) -> Tensor:
    """Ridges around the given one. Each is valid, and the best is within 0.1% of the optimum."""
    return ridge * torch.logspace(-5, 9, 225, dtype=ridge.dtype, device=ridge.device)


def metakel_multiplier(
    count: int,
    dim: int,
    ridge: Tensor,
    kappa2: Tensor,
    norm_bound: float,
    noise_std: float,
    delta: float,
) -> Tensor:
    """The poster's nu_t for any ridge, as `MetaKeLConfidence` states it.

    Args:
        count: t.
        dim: d_hat.
        ridge: `g` values of alpha.
        kappa2: `batch x 1` bounds on k(x, x).
        norm_bound: B.
        noise_std: sigma.
        delta: The chance of a miss.
    """
    information = dim * torch.log1p(kappa2 * count / ridge)
    radius = (information + 2 + 2 * math.log(1 / delta)) / ridge.clamp_max(1)
    return norm_bound + noise_std * radius.sqrt()


def mixture_radius(regression: Regression, ridge: Tensor, noise_std: float, delta: float) -> Tensor:
    """R^2 = Q + sigma^2 (D + 2 log(1 / delta)), which bounds |y - f(X)|^2 at all t."""
    slack = noise_std**2 * (regression.log_det(ridge) + 2 * math.log(1 / delta))
    return regression.loss(ridge) + slack


def radicands(regression: Regression, ridges: Tensor, radius: Tensor, norm_bound: float) -> Tensor:
    """nu^2 = (R^2 + alpha B^2 - Q) / alpha for each ridge. If negative, no function fits.

    Args:
        regression: The observations.
        ridges: `g` values of alpha.
        radius: `batch x 1`, R^2.
        norm_bound: B.
    """
    return (radius - regression.loss(ridges)) / ridges + norm_bound**2


def tightest_band(regression: Regression, ridges: Tensor, multipliers: Tensor) -> Band:
    """The intersection over ridges of mu(x) +- nu s(x).

    Args:
        regression: The observations.
        ridges: `g` values of alpha.
        multipliers: `batch x g` values of nu.
    """
    predictor = regression.predictor(ridges)

    def band(features: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = predictor.moments(features)
        width = multipliers[..., None, :] * (variance + 1e-200).sqrt()
        return (mean - width).max(-1).values, (mean + width).min(-1).values

    return band


def regret_bound(
    steps: int, multiplier: float, log_det: float, ridge: float, kappa2: float = 1.0
) -> float:
    """Bound the cumulative regret of UCB over T steps, wherever its band holds.

        R_T <= 2 nu_T sqrt(T kappa^2 D / log(1 + kappa^2 / alpha))

    Args:
        steps: T.
        multiplier: nu_T, the largest multiplier used.
        log_det: D = log det(I + K / alpha) over the T points. Before a run, use its upper
            bound d log(1 + kappa^2 T / (alpha d)).
        ridge: alpha.
        kappa2: An upper bound on k(x, x).
    """
    check_count("steps", steps, 0)
    gain = math.log1p(check_positive("kappa2", kappa2) / check_positive("ridge", ridge))
    information = check_positive("log_det", log_det, or_zero=True)
    return (
        2
        * check_positive("multiplier", multiplier)
        * math.sqrt(steps * kappa2 * information / gain)
    )


def norm_inflation(
    penalty: float, sparsity: int, restricted_eigenvalue: float, least_weight: float
) -> float:
    """epsilon(n, m), the share by which norms may grow under the learned weights.

        1 + epsilon = 1 / sqrt(1 - error / c_1),    error = 8 s lambda / kappa_RE^2

    This compares unnormalised weights: eta_hat with the true coefficients' group norms.

    Args:
        penalty: lambda, at least `4 max_j |Phi^(j)' noise| / N`.
        sparsity: s, the number of true groups.
        restricted_eigenvalue: kappa_RE of the stacked design.
        least_weight: c_1, the least norm of a true group's coefficients over all tasks.
    """
    kappa = check_positive("restricted_eigenvalue", restricted_eigenvalue)
    error = 8 * check_count("sparsity", sparsity) * check_positive("penalty", penalty) / kappa**2
    if error >= check_positive("least_weight", least_weight):
        raise ValueError(
            f"The bound on the weights' error, 8 s lambda / kappa^2 = {error:.3g}, is not below "
            f"the least true weight, {least_weight:.3g}, so the theory gives no epsilon. Gather "
            "more points for each task, or use prior.confidence(), which needs none."
        )
    return 1 / math.sqrt(1 - error / least_weight) - 1
