"""Ax's surrogate, with calibrated errors, and a best trial that is feasible whenever one is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import torch
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.surrogate import Surrogate
from ax.generators.torch_base import TorchOptConfig
from ax.generators.utils import best_in_sample_point
from botorch.utils.datasets import SupervisedDataset
from torch import Tensor

from botorch_metakel.ax.model import AxMetaGP
from botorch_metakel.confidence.views import split_outputs


class FeasibleFirstSurrogate(Surrogate):
    """Applies Ax's rule for the best trial to the feasible trials alone, if there are any.

    Ax weighs each trial's gain over the worst one by its chance of being feasible. If only the
    worst is feasible, all score zero and any may be returned. An optimistic search makes that
    common, because it nears a limit from the wrong side.
    """

    def predict(self, X: Tensor, use_posterior_predictive: bool = False) -> tuple[Tensor, Tensor]:
        """At `n x d` points, the `n x m` means and `n x m x m` covariances."""
        means, covariances = super().predict(X, use_posterior_predictive)
        for j, output in enumerate(split_outputs(self.model)):
            if isinstance(output, AxMetaGP):
                covariances[:, j, j] = output.result_variances(X).to(covariances)
        return means, covariances

    def best_in_sample_point(
        self,
        search_space_digest: SearchSpaceDigest,
        torch_opt_config: TorchOptConfig,
        options: Any = None,
    ) -> tuple[Tensor, float]:
        constraints = torch_opt_config.outcome_constraints
        best = None
        if constraints is not None and not torch_opt_config.is_moo:
            feasible = [X[_meets(constraints, self.training_data, X)] for X in self.Xs]
            best = best_in_sample_point(
                Xs=feasible,
                model=self,
                bounds=search_space_digest.bounds,
                objective_weights=torch_opt_config.objective_weights,
                outcome_constraints=constraints,
                linear_constraints=torch_opt_config.linear_constraints,
                fixed_features=torch_opt_config.fixed_features,
                options=options,
            )
        if best is None:
            return super().best_in_sample_point(search_space_digest, torch_opt_config, options)
        point, utility = best
        return cast(Tensor, point).cpu(), utility


def _meets(
    constraints: tuple[Tensor, Tensor], datasets: Sequence[SupervisedDataset], X: Tensor
) -> Tensor:
    """Whether the mean of the results at each of `n x d` points meets A y <= b."""
    means = []
    for dataset in datasets:
        same = (X[:, None] == dataset.X).all(-1).to(X)
        means.append(same @ dataset.Y / same.sum(-1, keepdim=True))  # NaN where there is none
    weights, limits = constraints
    used = weights.any(0)
    return (torch.cat(means, -1)[:, used] @ weights[:, used].T <= limits[:, 0]).all(-1)
