"""What past tasks say about the features that a kernel leaves out.

A dropped feature that the tasks do use makes their norm infinite, so a feature may be dropped only
if the past points could have shown it, and did not.

Terms:
    hidden: The kept features imitate it at the past points far better than over the box.
    present: The residuals follow it more than noise would.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from scipy.stats import chi2
from torch import Tensor

from botorch_metakel.certified.least_squares import RANK_TOLERANCE, Projection, sample_of
from botorch_metakel.features import Features
from botorch_metakel.solver import Design
from botorch_metakel.space import Space

# The box is stood in for by this many points, and by this many more for each kept feature.
_PROBES = 1000
_PROBES_PER_FEATURE = 4
# What sets a feature apart from the kept ones is rounding below this share of its mean square.
_ROUNDING = 1e-8
# A group is kept if the past points show less than this share of what sets it apart over the box.
_KEPT_BELOW = 0.25
# The chance that noise alone keeps some group.
_KEPT_ALPHA = 0.002
# Such a group's variance over the box, as a share of the rest of the kernel's.
_KEPT_WEIGHT = 0.01


def probe(features: Features, space: Space, eta: Tensor) -> Tensor:
    """`n x d`, all features at points that stand in for the box."""
    count = _PROBES + _PROBES_PER_FEATURE * int(features.spread(eta).count_nonzero())
    return features(space.sample(count).to(eta)).detach().nan_to_num(0, 0, 0)


class Dropped(NamedTuple):
    """For each of d features, and for a constant after them.

    Attributes:
        shown: Of its variance that the kept features leave unexplained over the box, the share
            that the past points show. It is 1 if the kept features span it.
        chance: The probability that Gaussian noise would follow it as closely as the residuals do.
    """

    shown: Tensor
    chance: Tensor

    @classmethod
    def of(cls, design: Design, columns: Tensor, probes: Tensor, noise_std: float) -> Dropped:
        """Examine a design.

        Args:
            design: The past tasks.
            columns: The `d_hat` kept features' positions.
            probes: `n x d`, from `probe`.
            noise_std: sigma.
        """
        probes = torch.nn.functional.pad(probes, (0, 1), value=1.0)
        kept = probes[:, columns]
        imitation = kept @ (torch.linalg.pinv(kept, rtol=RANK_TOLERANCE) @ probes)
        everywhere = (probes - imitation).square().mean(0)
        distinct = everywhere > _ROUNDING * probes.square().mean(0)

        seen = torch.zeros_like(everywhere)
        scores = torch.zeros_like(everywhere)
        counts = torch.zeros_like(everywhere)
        dof = 0.0
        for block in sample_of(design).blocks:
            split = Projection.of(block, columns)
            rows = torch.arange(block.features.shape[1], device=probes.device)
            real = rows < rows.new_tensor(block.lengths)[:, None]
            values = torch.cat([block.features, real[..., None]], dim=-1)
            apart = values - split.basis @ (split.basis.mT @ values)
            sizes = apart.square().sum(-2)
            visible = sizes > _ROUNDING**2 * values.square().sum(-2)
            followed = (apart.mT @ split.leftover).square().sum(-1)
            tasks = block.targets.shape[-1]
            seen += tasks * sizes.sum(0)
            scores += (followed / sizes).where(visible, 0.0).sum(0)
            counts += tasks * visible.sum(0)
            dof += tasks * float(split.dof.sum())
        shown = seen / max(dof, 1.0) / everywhere
        chance = chi2.sf((scores / noise_std**2).cpu(), counts.clamp_min(1).cpu())
        return cls(shown.where(distinct, 1.0), seen.new_tensor(chance).where(distinct, 1.0))


def keep_unrefuted(
    eta: Tensor, design: Design, features: Features, space: Space, noise_std: float
) -> Tensor:
    """Give a small weight to each dropped group that is hidden or present.

    Hidden groups stay dropped if the tasks have too few distinct points to pin them down, since no
    norm could then be bounded. The checks report them.
    """
    probes = probe(features, space, eta)
    sizes = features.sum_groups(probes.square().mean(0))
    small = _KEPT_WEIGHT * float(eta @ sizes) / sizes
    while True:
        columns = features.spread(eta).nonzero()[:, 0]
        dropped = Dropped.of(design, columns, probes, noise_std)
        chance = dropped.chance[:-1]
        wanted = dropped.shown[:-1] < _KEPT_BELOW
        # One true group makes those that resemble it look present too, so they come one by one.
        if chance.min() < _KEPT_ALPHA / len(chance):
            wanted[chance.argmin()] = True
        groups = (features.sum_groups(wanted.double()) > 0) & (eta == 0)
        wider = small.where(groups, eta)
        if not groups.any() or not _determined(design, features.spread(wider) > 0, probes):
            return eta
        eta = wider


def _determined(design: Design, kept: Tensor, probes: Tensor) -> bool:
    """Whether every task's points fix its function in the kept features, with rows to spare.

    Args:
        design: The past tasks.
        kept: Selects the kept ones of the d features.
        probes: `n x d`, from `probe`.
    """
    # The margin keeps designs that barely pass from failing on the held-out tasks.
    tolerance = 100 * RANK_TOLERANCE
    rank = torch.linalg.matrix_rank(probes[:, kept], rtol=RANK_TOLERANCE)
    return all(
        min(block.lengths) > rank
        and (torch.linalg.matrix_rank(block.features[..., kept], rtol=tolerance) >= rank).all()
        for block in sample_of(design).blocks
    )
