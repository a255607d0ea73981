"""What bounds and acquisitions need to read out of BoTorch's models.

Every use of a BoTorch or GPyTorch private name for reading a model is in this file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import ModelList, MultiTaskGP
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling.pathwise.utils import get_train_inputs
from gpytorch.kernels import Kernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from torch import Tensor, nn

from botorch_metakel.kernel import MetaLearnedAdditiveKernel, unnormalize, unscale
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.process import Process


@dataclass
class Observed:
    """One outcome's real observations, with the parts of its model that were fixed before them.

    Attributes:
        count: t.
        kernel: The learned kernel, without any scale, if it is the model's whole kernel.
        regressors: Maps the caller's points to the fixed mean and the kernel's root.
        data: Returns the observations' root, and their values less the fixed mean.
        spread: The size of the outcome's variation, in its units.
        to_unit: Scales the caller's points so that the box has sides of about one.
        visited: `batch x t x d`, the observed points under `to_unit`.
        process: Returns the model's posterior, over the caller's points in float64.
        mean_weights: The fixed mean's weights, if it is a learned one.
        ridge: The model's noise over its amplitude, if that is one number fixed in advance.
        noise: The largest noise variance that the caller declared, if any.
        fitted: What was fitted to the observations and cannot be undone, if anything.
    """

    count: int
    kernel: MetaLearnedAdditiveKernel | None
    regressors: Callable[[Tensor], tuple[Tensor, Tensor]]
    data: Callable[[], tuple[Tensor, Tensor]]
    spread: float
    to_unit: Callable[[Tensor], Tensor]
    visited: Tensor
    process: Callable[[], Process]
    mean_weights: Tensor | None = None
    ridge: float | None = None
    noise: float | None = None
    fitted: str | None = None


class Output(Model):
    """One outcome of a model with several, as a model."""

    def __init__(self, model: Model, index: int) -> None:
        super().__init__()
        self.model, self.index = model, index

    @property
    def num_outputs(self) -> int:
        return 1

    def posterior(self, X: Tensor, **options: Any) -> GPyTorchPosterior:  # type: ignore[override]
        weights = torch.eye(self.model.num_outputs).to(X)[self.index]
        return ScalarizedPosteriorTransform(weights)(self.model.posterior(X, **options))


class _StockProcess:
    """Any model's posterior covariance, as a `Process` whose state is the points themselves."""

    def __init__(self, model: Model, like: Tensor) -> None:
        self.model, self.dtype = model, like.dtype

    def embed(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return X.new_zeros(()), X.to(self.dtype)

    def covariance(self, left: Tensor, right: Tensor) -> Tensor:
        batch, n = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2]
        both = (
            left
            if left is right
            else torch.cat([x.expand(*batch, -1, -1) for x in (left, right)], -2)
        )
        posterior: Any = self.model.posterior(both)
        return posterior.distribution.covariance_matrix[..., :n, -right.shape[-2] :].double()

    def variance(self, state: Tensor) -> Tensor:
        return marginals(self.model, state)[1].double()


def split_outputs(model: Any) -> list[Model]:
    if isinstance(model, ModelList):
        return [output for part in model.models for output in split_outputs(part)]
    if model.num_outputs == 1:
        return [model]
    return [Output(model, index) for index in range(model.num_outputs)]


def learned_kernels(model: Model) -> list[MetaLearnedAdditiveKernel]:
    return [module for module in model.modules() if isinstance(module, MetaLearnedAdditiveKernel)]


def marginals(model: Any, X: Tensor, observation_noise: bool = False) -> tuple[Tensor, Tensor]:
    """One outcome's `batch x n` posterior means and variances."""
    posterior = model.posterior(X, observation_noise=observation_noise)
    return posterior.mean[..., 0], posterior.variance[..., 0]


def observe(model: Model) -> Observed:
    """Read a model of one outcome. A model may instead define `observed()`, as `MetaGP` does."""
    outputs: list[Any] = split_outputs(model)
    if len(outputs) > 1:
        raise ValueError(
            f"A confidence bound is for one outcome, and this model has {model.num_outputs}. "
            "Use a ModelListGP and pass one of its models."
        )
    return outputs[0].observed() if hasattr(outputs[0], "observed") else _observe_stock(outputs[0])


def _observe_stock(output: Any) -> Observed:
    model: Any
    model, index = (output.model, output.index) if isinstance(output, Output) else (output, 0)
    inner: Any = getattr(model, "model", model)  # a variational GP is wrapped
    (X,) = get_train_inputs(model, transformed=True) if inner is model else inner.train_inputs
    y = inner.train_targets
    # A copy, since a transform in training mode would learn from the points that it is shown.
    transform = (
        deepcopy(model.input_transform).eval() if hasattr(model, "input_transform") else None
    )
    if transform is not None:
        given = get_train_inputs(model)[0] if inner is model else transform.untransform(X)
        _check_coordinates(inner, transform, given.detach().flatten(0, -2))
    kernel, mean, task = inner.covar_module, inner.mean_module, None
    several = model.num_outputs > 1 and not isinstance(model, MultiTaskGP)
    if several and inner is model:  # an exact GP keeps its outcomes in a batch dimension
        X, y = X[..., index, :, :], y.mT
    Y = y if several else y[..., None]
    if hasattr(model, "outcome_transform"):
        Y = model.outcome_transform.untransform(Y, X=X)[0]
    y = Y[..., index if several else 0]
    if isinstance(model, MultiTaskGP):
        column, task = model._task_feature, model._output_tasks[index]
        own = X.flatten(0, -2)[: X.shape[-2], column] == task
        X, y, kernel = X[..., own, :], y[..., own], kernel.kernels[0]
    dims, (base, scale) = kernel.active_dims, unscale(kernel)
    learned = base if isinstance(base, MetaLearnedAdditiveKernel) else None
    if several and learned is not None and learned.batch_shape:
        learned = learned[..., index, :]
    # A fitted mean is ignored. So is a fixed one in standardised units, unless it is the prior's.
    raw = not hasattr(model, "outcome_transform")
    use_mean = isinstance(mean, MetaLearnedMean) or (raw and not _is_fitted(mean))

    def at(X: Tensor) -> tuple[Tensor, Tensor]:
        assert learned is not None
        root = learned.root(X if dims is None else X[..., dims])
        if not use_mean:
            return torch.zeros_like(root[..., 0]), root
        if several:
            values = mean(X[..., None, :, :].expand(*X.shape[:-2], model.num_outputs, -1, -1))
            return values[..., index, :], root
        return mean(X), root

    def transformed(points: Tensor) -> Tensor:
        if task is not None and points.shape[-1] < X.shape[-1]:
            label = torch.full_like(points[..., :1], task)
            points = torch.cat([points[..., :column], label, points[..., column:]], dim=-1)
        return points if transform is None else transform(points)

    def data() -> tuple[Tensor, Tensor]:
        offset, root = at(X)
        return root.expand(*y.shape, -1), y - offset

    ridge = None
    if raw and isinstance(model.likelihood, FixedNoiseGaussianLikelihood | GaussianLikelihood):
        variances = model.likelihood.noise.detach()
        fixed = variances.numel() and not _is_fitted(model.likelihood) and not several
        if fixed and task is None and not _is_fitted(kernel) and variances.min() == variances.max():
            ridge = float(variances.max() / torch.as_tensor(scale).max())
    weights = mean.weights if isinstance(mean, MetaLearnedMean) else None
    sides = _sides(inner, X)
    return Observed(
        count=y.shape[-1],
        kernel=learned,
        regressors=lambda points: at(transformed(points)),
        data=data,
        spread=float(y.detach().std() if y.numel() > 1 else 0) or 1.0,
        to_unit=lambda points: transformed(points) / sides,
        visited=X.detach() / sides,
        process=lambda: _StockProcess(output, X),
        mean_weights=weights,
        ridge=ridge,
    )


def _sides(model: nn.Module, X: Tensor) -> Tensor:
    """The box's sides in the kernel's coordinates, where it knows them, or else the data's."""
    sides = X.new_ones(X.shape[-1])
    if X.numel():
        ranges = X.detach().flatten(0, -2).amax(0) - X.detach().flatten(0, -2).amin(0)
        sides = ranges.where(ranges > 0, 1.0)
    for reader, columns in _readers(model, list(range(len(sides)))):
        box = reader.features.bounds
        if reader.normalized_to is not None:
            sides[columns] = 1.0
        elif box is not None and box.shape[1] == len(columns):
            sides[columns] = (box[1] - box[0]).to(X)
    return sides


def _is_fitted(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _readers(module: nn.Module, columns: list[int]) -> Iterator[tuple[Any, list[int]]]:
    """Each learned kernel and mean below `module`, with the columns that reach it."""
    dims = getattr(module, "active_dims", None)
    if dims is not None:
        columns = [columns[int(dim)] for dim in dims]
    while isinstance(module, ScaleKernel):  # it applies its base kernel's active_dims itself
        module = module.base_kernel
    if isinstance(module, MetaLearnedAdditiveKernel | MetaLearnedMean):
        yield module, columns
    elif isinstance(module, Kernel | nn.ModuleList) or hasattr(module, "covar_module"):
        for child in module.children():
            yield from _readers(child, columns)


def _check_coordinates(model: nn.Module, transform: nn.Module, X: Tensor) -> None:
    """Refuse an input transform that moves the coordinates under a learned kernel or mean."""
    for reader, columns in _readers(model, list(range(X.shape[-1]))):
        probes, box = X, reader.features.bounds
        if box is not None and box.shape[1] == len(columns):
            probes = torch.cat([X, X[:1].expand(2, -1) if len(X) else X.new_zeros(2, X.shape[-1])])
            probes[-2:, columns] = box.to(X)
        with torch.no_grad():
            given, seen = probes[:, columns], transform(probes)[..., columns]
        slack = 1e-5 * (given.amax(0) - given.amin(0)) + 1e-6 * given.abs().amax(0)
        versions = (seen, unnormalize(seen, reader.normalized_to))
        if not any(
            v.shape[-2:] == given.shape and ((v - given).abs() <= slack).all() for v in versions
        ):
            raise ValueError(
                f"The model's {type(transform).__name__} moves the coordinates under "
                f"its {type(reader).__name__}. Drop the input transform, or use "
                "Normalize(d, bounds=prior.bounds) with prior.kernel(normalized=True) and "
                "prior.mean(normalized=True)."
            )
