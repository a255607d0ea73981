"""`MetaGP` in the coordinates that Ax's transforms leave, and the surrogate that holds it."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, cast

import torch
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.surrogate import Surrogate
from ax.generators.torch_base import TorchOptConfig
from ax.generators.utils import best_in_sample_point
from botorch.utils.datasets import SupervisedDataset
from gpytorch.kernels import Kernel
from torch import Tensor

from botorch_metakel.ax.matching import ColumnMap
from botorch_metakel.confidence import ScaledConfidence
from botorch_metakel.confidence.views import split_outputs
from botorch_metakel.features import CallableFeatures
from botorch_metakel.leave_one_out import LooPredictions
from botorch_metakel.model import MatchedGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.storage import MAX_BYTES

# This many of the standard errors that Ax is given make an interval that misses this often.
STANDARD_ERRORS = 1.96
_DELTA = 0.05
_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {}
_KERNELS: list[Kernel] = []


def register_function(name: str, function: Callable[[Tensor], Tensor]) -> None:
    """Supply the function of a prior's `CallableFeatures`, before resuming a saved Client."""
    _FUNCTIONS[name] = function
    unpack.cache_clear()


def register_kernels(kernels: Sequence[Kernel]) -> None:
    """Supply a prior's base kernels that are not GPyTorch's own, before resuming a saved Client."""
    _KERNELS.extend(kernel for kernel in kernels if all(kernel is not known for known in _KERNELS))


def pack(prior: MetaPrior) -> str:
    """A prior as short text. Ax stores plain options only."""
    text = base64.b64encode(zlib.compress(prior.to_json().encode())).decode()
    for module in prior.features.modules():
        if isinstance(module, CallableFeatures) and module.name:
            register_function(module.name, module.function)
    register_kernels([exact.kernel for exact in prior.features.exact_kernels().values()])
    return text


@lru_cache(maxsize=8)
def unpack(text: str) -> MetaPrior:
    data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)
    return MetaPrior.from_json(data, _FUNCTIONS, "The strategy's prior", kernels=_KERNELS)


class AxMetaGP(MatchedGP):
    """A `MetaGP` whose points are Ax's columns.

    Args:
        columns: The names of Ax's columns.
        sources: For each of the prior's parameters, how to get it from them.
        warped: Whether the results have gone through the prior's warp for predictions.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: MetaPrior,
        train_Yvar: Tensor | None,
        columns: list[str],
        sources: list[ColumnMap],
        warped: bool,
    ) -> None:
        self.warped = warped
        self.columns = columns
        self.sources = sources
        super().__init__(train_X, train_Y, prior, train_Yvar)

    @classmethod
    def construct_inputs(  # type: ignore[override]
        cls,
        training_data: SupervisedDataset,
        prior: MetaPrior,
        sources: list[ColumnMap],
        warped: bool,
        categorical_features: Any = None,
    ) -> dict[str, Any]:
        X = training_data.X
        Y = training_data.Y
        Yvar = training_data.Yvar
        if Yvar is not None and Yvar.isinf().all():  # It is the placeholder of `StartWithoutData`.
            X = X[:0]
            Y = Y[:0]
            Yvar = None
        return {
            "train_X": X,
            "train_Y": Y,
            "train_Yvar": Yvar,
            "prior": prior,
            "columns": training_data.feature_names,
            "sources": sources,
            "warped": warped,
        }

    def _use(self, prior: MetaPrior, device: torch.device) -> None:
        super()._use(prior, device)
        # Ax reads a lengthscale for each of its own columns.
        own = prior.inference.stationary_lengthscales(prior).expand(len(prior.space))
        lengthscales = own.new_full((len(self.columns),), float(own.max()))
        for source, lengthscale in zip(self.sources, own.tolist(), strict=True):
            for name in (name for term in source.terms for name in term.columns(self.columns)):
                lengthscales[self.columns.index(name)].clamp_(max=lengthscale)
        self.covar_module.past_lengthscales = lengthscales

    def _widening(self) -> Tensor | float:
        """The factor by which `predict` widens the model's standard deviations."""
        if self.prior.inference.is_proved:  # Its band is no multiple of them.
            return 1.0
        band = cast(ScaledConfidence, self.prior.confidence(_DELTA, warped=self.warped))
        return band.multiplier(self) / STANDARD_ERRORS

    @torch.no_grad()
    def result_variances(self, X: Tensor) -> Tensor:
        """At `n x d` points, the `n` calibrated variances of a new result, noise included."""
        return self._widening() ** 2 * self.marginals(X, observation_noise=True).variance

    def _left_out(self) -> LooPredictions:
        mean, variance, noise = super()._left_out()
        return LooPredictions(mean, self._widening() ** 2 * (variance + noise), noise)

    def _sample(self, count: int) -> None:
        """The prior's points cannot be turned back into Ax's columns."""

    def _to_natural(self, X: Tensor) -> Tensor:
        space = self.prior.space
        natural = torch.stack(
            [source.read(X.double(), self.columns) for source in self.sources], -1
        )
        return natural.where(space.active(natural), space.placeholder.to(natural))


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
