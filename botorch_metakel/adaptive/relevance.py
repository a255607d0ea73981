"""Which descriptors count, and how far they can be trusted.

The *items* are the labels of one parameter, or the past tasks. Each has k descriptors, and r
*effects* that the history has measured. Every descriptor is a base kernel over the items, and the
group lasso weighs them, with one regression for each effect. With those weights w, two items are

    D^2 = sum_j w_j (z_j - z'_j)^2 / 2

apart, which is about one on average. Effects are then modelled with the correlation

    share * matern(D^2 / 2) + (1 - share) * [same item].

Among few items some descriptor always fits by chance. The penalty and the share are therefore
chosen on items that the lasso did not see, and the share is zero unless those items are predicted
clearly better.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features.anova import matern
from botorch_metakel.solver.design import Design
from botorch_metakel.solver.lasso import GroupLasso

# With fewer items than this, none can be spared to test the descriptors.
LEAST_ITEMS = 5
_FOLDS = 8
# The lasso's penalties, as shares of the one that drops every descriptor.
_PENALTIES = (0.7, 0.35)
# One candidate has this much of the lasso's weights, and is otherwise even.
_BLEND = 0.5
_SHARES = (0.5, 0.9)
_TOLERANCE = 1e-2


class Relevance(NamedTuple):
    """What the history says of some descriptors.

    Attributes:
        weights: `k`, which sum to one.
        share: The part of the effects' variance that follows the descriptors, or zero.
        explained: The share of the held-out items' variance that they predicted.
    """

    weights: Tensor
    share: float
    explained: float


def standardized(values: Tensor, reference: Tensor) -> Tensor:
    """Descriptors as ranks among others, with mean zero and variance one.

    Ranks are indifferent to units, skew and the odd wrong entry. A missing value is average.

    Args:
        values: `n x k` descriptors.
        reference: `n' x k` others.
    """

    def ranks(rows: Tensor) -> Tensor:
        signs = (rows[:, None] - reference).sign()
        return signs.nan_to_num(0.0).sum(1)

    size = ranks(reference).square().mean(0).sqrt()
    return ranks(values) / size.clamp_min(1e-12)


def similarity(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
    """The `n x n'` values of matern(D^2 / 2).

    Args:
        left: `n x k` standardised descriptors.
        right: `n' x k` others.
        weights: `k`, which sum to one.
    """
    scales = weights.sqrt() / 2
    return matern(torch.cdist(left * scales, right * scales).square())


def inverse_correlation(alike: Tensor, share: float) -> Tensor:
    """The inverse of the items' correlation, from their `n x n` similarities."""
    correlation = share * alike
    correlation.diagonal().add_(1 - share)
    return torch.cholesky_inverse(torch.linalg.cholesky(correlation))


def _candidates(Z: Tensor, effects: Tensor) -> list[Tensor]:
    """The descriptors' weights when all count somewhat, and at each of the lasso's penalties.

    Args:
        Z: `n x k` standardised descriptors.
        effects: `n x r`.
    """
    varies = (Z.amax(0) > Z.amin(0)).to(Z)
    equal = varies / varies.sum().clamp_min(1)
    # The square lets the middle of a range be best.
    features = torch.stack([Z, 0.7 * Z.square()], dim=-1).flatten(-2)
    features = features - features.mean(0)
    targets = (effects - effects.mean(0)).T
    design = Design.parse(features.expand(len(targets), -1, -1), targets, features.shape[1])
    problem = GroupLasso(design, [2] * Z.shape[1])
    if not problem.max_penalty > 0:
        return [equal] * (1 + len(_PENALTIES))
    fits = problem.path([share * problem.max_penalty for share in _PENALTIES], tol=_TOLERANCE)
    sparse = [fit.eta / fit.eta.sum() if fit.eta.any() else equal for fit in fits]
    return [equal.lerp(sparse[-1], _BLEND), *sparse]


def weigh(Z: Tensor, effects: Tensor, least_gain: float) -> Relevance:
    """Judge descriptors by how well they predict the effects of held-out items.

    Args:
        Z: `n x k` standardised descriptors.
        effects: `n x r`.
        least_gain: By how many standard errors they must lower the held-out error to count at all.
    """
    count = len(Z)
    nothing = Relevance(Z.new_zeros(Z.shape[1]), 0.0, 0.0)
    if count < LEAST_ITEMS:
        return nothing
    options = list(product(range(1 + len(_PENALTIES)), _SHARES))
    errors = Z.new_zeros(len(options), count)
    plain = Z.new_zeros(count)
    folds = torch.arange(count, device=Z.device) % _FOLDS
    for fold in range(min(count, _FOLDS)):
        out = folds == fold
        centred = effects - effects[~out].mean(0)
        plain[out] = centred[out].square().sum(-1)
        weights = _candidates(Z[~out], effects[~out])
        alike = [similarity(Z, Z[~out], candidate) for candidate in weights]
        for row, (index, share) in zip(errors, options, strict=True):
            across = share * alike[index][out]
            inverse = inverse_correlation(alike[index][~out], share)
            row[out] = (centred[out] - across @ inverse @ centred[~out]).square().sum(-1)

    gains = plain - errors
    margins = gains.mean(-1) - least_gain * gains.std(-1) / count**0.5
    best = int(margins.argmax())
    if not margins[best] > 0:
        return nothing
    index, share = options[best]
    explained = float(gains[best].sum() / plain.sum())
    return Relevance(_candidates(Z, effects)[index], share, explained)
