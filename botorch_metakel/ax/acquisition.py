"""Ax's wrapper of acquisition functions, made to keep away from every point without a result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.acquisition import Acquisition
from ax.generators.torch_base import TorchOptConfig
from botorch.acquisition.penalized import PenalizedAcquisitionFunction
from torch import Tensor, nn

from botorch_metakel.acquisition import MetaUCB

# A point on a constraint's edge may exceed it by this share of its terms' size.
_ROUNDING = 1e-6
# Ax's own acquisition functions keep about this share of the box away from a failed point.
_AVOIDED = 0.02
# Log expected improvement rises towards a sure optimum as fast as the penalty does at weight 1.
_STEEPNESS = 4.0


class _NearFailure(nn.Module):
    """A penalty on a log acquisition value, which is steep within `d` radii of `n x d` points."""

    def __init__(self, failed: Tensor, radii: Tensor) -> None:
        super().__init__()
        self.failed = failed
        self.radii = radii.where(radii > 0, 1.0)

    def forward(self, X: Tensor) -> Tensor:
        gaps = ((X[..., None, :] - self.failed) / self.radii).square().sum(-1)
        return -(1e-9 - (-gaps).expm1()).log().sum((-2, -1))


class AvoidingAcquisition(Acquisition):
    """Counts failed points as pending, and loses no pending point to rounding.

    Ax drops a pending point that exceeds a bound or a linear constraint by any amount, and would
    then propose it again. Only that filter sees the looser constraints here.

    Args:
        X_failed: `n x d` points that will never have a result, if there are any.
    """

    def __init__(
        self,
        X_failed: Tensor | None,
        search_space_digest: SearchSpaceDigest,
        torch_opt_config: TorchOptConfig,
        **options: Any,
    ) -> None:
        config = torch_opt_config
        like = config.objective_weights
        low, high = like.new_tensor(search_space_digest.bounds).T
        waiting = [*(config.pending_observations or []), *([] if X_failed is None else [X_failed])]
        if waiting := [X.to(like) for X in waiting if X.numel()]:
            busy = torch.cat(waiting).unique(dim=0)
            inside = busy.clamp(low, high)
            busy = inside.where((inside - busy).abs() <= _ROUNDING * (high - low), busy)
            config = replace(config, pending_observations=[busy] * like.shape[-1])
        if config.linear_constraints is not None:
            A, b = config.linear_constraints
            size = A.abs() @ low.abs().maximum(high.abs())
            config = replace(config, linear_constraints=(A, b + _ROUNDING * size[:, None]))
        super().__init__(
            search_space_digest=search_space_digest, torch_opt_config=config, **options
        )
        # A model that is sure of a failed point would return to it. `MetaUCB` has its own penalty.
        if X_failed is not None and not isinstance(self.acqf, MetaUCB):
            penalty = _NearFailure(X_failed.to(like), _AVOIDED * (high - low))
            self.acqf = PenalizedAcquisitionFunction(self.acqf, penalty, _STEEPNESS)
