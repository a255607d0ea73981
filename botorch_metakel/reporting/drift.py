"""Whether settings that were run again, later in a campaign, gave results of another level."""

from __future__ import annotations

import torch
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.notes import collected
from botorch_metakel.search.response import Response

# A change is told of if noise alone would give it with at most this chance.
_CHANCE = 0.01
# A step is tried at about this many places.
_MOST_STEPS = 20
# The prior's noise counts as this many degrees of freedom beside the repeats' own scatter.
_PRIOR_FREEDOM = 4
# A change must also amount to this share of the outcome's deviation.
_MATERIAL = 0.5


@torch.no_grad()
def drift(response: Response) -> list[int]:
    """The positions among the results of the repeats that moved the most, if the level has moved.

    This tests b in y_i = f(x_i) + b g(i) + noise, with a free f at each repeated setting. i is a
    result's position, and g is a line or a step. Repeats that follow each other directly say
    nothing about time, and so they only show the noise.
    """
    _, setting, counts = response.results.X.unique(dim=0, return_inverse=True, return_counts=True)
    if not (counts > 1).any() or not response.can_predict:
        return []

    def centred(values: Tensor) -> Tensor:
        """`t x k` values, less their mean over each setting's repeats."""
        sums = values.new_zeros(len(counts), values.shape[1]).index_add(0, setting, values)
        return values - (sums / counts[:, None])[setting]

    y = centred(response.warp(response.y).double()[:, None])[:, 0]
    time = torch.cat([setting.new_ones(1), setting.diff() != 0]).cumsum(0).to(y)[:, None]
    cuts = time[counts[setting] > 1].unique()
    steps = time >= cuts[:: 1 + len(cuts) // _MOST_STEPS]
    shapes = centred(torch.cat([time / time.max(), steps], dim=-1))
    shapes = shapes[:, shapes.abs().amax(0) > 1e-9]
    if not shapes.shape[1]:
        return []
    sizes = y @ shapes / shapes.square().sum(0)
    fits = sizes * shapes
    fit = fits[:, fits.square().sum(0).argmax()]

    with collected():  # The caller's own model gives them.
        outcome_std = response.predictive_model.task.outcome_std
    noise = outcome_std**2 * response.prior.inference.relative_noise
    if (sems := response.results.sems) is not None:
        noise += float(response.warp.error(response.y, sems).nan_to_num().square().mean())
    freedom = _PRIOR_FREEDOM + len(y) - len(counts) - 1
    variance = (_PRIOR_FREEDOM * noise + (y - fit).square().sum()) / freedom
    chance = 2 * student.sf(float(fit.norm() / variance.sqrt()), freedom) * shapes.shape[1]
    if chance > _CHANCE or fit.max() - fit.min() < _MATERIAL * outcome_std:
        return []
    return (setting == setting[(fit * y).argmax()]).nonzero()[:, 0].tolist()
