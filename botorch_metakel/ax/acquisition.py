"""Ax's wrapper of acquisition functions, made to allow for trials without a result."""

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
from botorch_metakel.confidence.views import split_outputs, view_of
from botorch_metakel.model import MetaGP
from botorch_metakel.weighting import Weighting

# A point on a constraint's edge may exceed it by this share of its terms' size.
_ROUNDING = 1e-6


class _Penalty(nn.Module):
    """Maps `batch x q x d` points to minus the log of their joint weight."""

    def __init__(self, weighting: Weighting) -> None:
        super().__init__()
        self.weighting = weighting

    def forward(self, X: Tensor) -> Tensor:
        return -self.weighting.log_weight(X).sum(-1)


class AvoidingAcquisition(Acquisition):
    """Weighs points by their chance of a result, and loses no pending point to rounding.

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
        if waiting := [X.to(like) for X in config.pending_observations or [] if X.numel()]:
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
        failed = None if X_failed is None else X_failed.to(like)
        if isinstance(self.acqf, MetaUCB):
            self.acqf.set_X_failed(failed)
            return
        outcomes = [
            view_of(output)
            for output in split_outputs(self.surrogate.model)
            if isinstance(output, MetaGP)
        ]
        weighting = Weighting.of(outcomes, failed)
        if not weighting.is_even:
            # Ax's own acquisition functions are logarithms.
            self.acqf = PenalizedAcquisitionFunction(self.acqf, _Penalty(weighting), 1.0)
