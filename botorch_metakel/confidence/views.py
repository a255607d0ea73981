"""From any BoTorch model to its `Observed` view.

Every use of a BoTorch or GPyTorch private name for reading a model is in this file.
"""

from __future__ import annotations

from copy import deepcopy
from functools import singledispatch
from typing import Any

import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import ModelList, MultiTaskGP
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior
from botorch.sampling.pathwise.utils import get_train_inputs
from gpytorch.kernels import Kernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from torch import Tensor, nn

from botorch_metakel.confidence.base import Bands
from botorch_metakel.confidence.observed import Observed, Regressors, marginals
from botorch_metakel.gp.process import Process
from botorch_metakel.hosting import check_coordinates, readers, unnormalize
from botorch_metakel.kernel import MetaLearnedAdditiveKernel
from botorch_metakel.mean import MetaLearnedMean
from botorch_metakel.prediction import unscale


class Output(Model):
    """One outcome of a model with several, as a model."""

    def __init__(self, model: Model, index: int) -> None:
        super().__init__()
        self.model = model
        self.index = index

    @property
    def num_outputs(self) -> int:
        return 1

    def posterior(self, X: Tensor, **options: Any) -> GPyTorchPosterior:  # type: ignore[override]
        weights = torch.eye(self.model.num_outputs).to(X)[self.index]
        return ScalarizedPosteriorTransform(weights)(self.model.posterior(X, **options))


class _StockProcess:
    """Any model's posterior covariance, as a `Process` whose state is the points themselves."""

    def __init__(self, model: Model, like: Tensor) -> None:
        self.model = model
        self.dtype = like.dtype

    def embed(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return X.new_zeros(()), X.to(self.dtype)

    def covariance(self, left: Tensor, right: Tensor) -> Tensor:
        n = left.shape[-2]
        both = left
        if left is not right:
            batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
            both = torch.cat([x.expand(*batch, -1, -1) for x in (left, right)], -2)
        posterior: Any = self.model.posterior(both)
        return posterior.distribution.covariance_matrix[..., :n, -right.shape[-2] :].double()

    def variance(self, state: Tensor) -> Tensor:
        return marginals(self.model, state).variance.double()


class StockObserved(Observed):
    """Reads an exact, variational, batched or multi-task GP, and undoes its transforms."""

    def __init__(self, output: Model) -> None:
        self.model = output
        self._whole: Any = output
        self._index = 0
        if isinstance(output, Output):
            self._whole = output.model
            self._index = output.index
        whole = self._whole
        gp: Any = getattr(whole, "model", whole)  # a variational GP is wrapped
        self._batched = whole.num_outputs > 1 and not isinstance(whole, MultiTaskGP)
        self._read_observations(gp)

        kernel = gp.covar_module
        self._task: float | None = None
        if isinstance(whole, MultiTaskGP):
            self._keep_own_task()
            kernel = kernel.kernels[0]
        self._dims = kernel.active_dims
        base = unscale(kernel)[0]
        if isinstance(base, MetaLearnedAdditiveKernel):
            self.kernel = base
            if self._batched and base.batch_shape:
                self.kernel = base[..., self._index, :]

        # A fitted mean is ignored. So is a fixed one in standardised units, unless it is learned.
        raw = not hasattr(whole, "outcome_transform")
        self._mean = None
        if isinstance(gp.mean_module, MetaLearnedMean):
            self._mean = gp.mean_module
            self.mean_weights = gp.mean_module.weights
            if _is_fitted(gp.mean_module):
                self.fitted = "the weights of its mean"
        elif raw and not _is_fitted(gp.mean_module):
            self._mean = gp.mean_module
            self.unknown_mean = any(values.any() for values in gp.mean_module.parameters())
        if raw and not self._batched and self._task is None:
            self.ridge = _fixed_ridge(kernel, whole.likelihood)

        self.bands = _bands(output)
        self.count = self._y.shape[-1]
        self.outcome_std = 1.0
        if self._y.numel() > 1:
            self.outcome_std = float(self._y.detach().std()) or 1.0
        self._sides = _sides(gp, self._X)

    def _read_observations(self, gp: Any) -> None:
        """Set the points as the kernel sees them, and the outcome in the caller's units."""
        whole = self._whole
        exact = gp is whole
        (X,) = get_train_inputs(whole, transformed=True) if exact else gp.train_inputs
        self._transform = None
        given = X
        if hasattr(whole, "input_transform"):
            # A copy, since a transform in training mode learns from the points that it is shown.
            self._transform = deepcopy(whole.input_transform).eval()
            given = get_train_inputs(whole)[0] if exact else self._transform.untransform(X)
            check_coordinates(gp, self._transform, given.detach().flatten(0, -2))
        Y = gp.train_targets
        if not self._batched:
            Y = Y[..., None]
        elif exact:  # it keeps its outcomes in a batch dimension
            X = X[..., self._index, :, :]
            Y = Y.mT
        if hasattr(whole, "outcome_transform"):
            Y = whole.outcome_transform.untransform(Y, X=X)[0]
        self._given = given.detach()
        self._X = X
        self._y = Y[..., self._index if self._batched else 0]

    def _keep_own_task(self) -> None:
        self._task_column = self._whole._task_feature
        self._task = self._whole._output_tasks[self._index]
        of_task = self._X.flatten(0, -2)[: self._X.shape[-2], self._task_column] == self._task
        self._X = self._X[..., of_task, :]
        self._y = self._y[..., of_task]
        others = [j for j in range(self._given.shape[-1]) if j != self._task_column]
        self._given = self._given[..., of_task, :][..., others]

    def ignore_unknown_mean(self) -> None:
        if self.mean_weights is None:
            self._mean = None
        super().ignore_unknown_mean()

    def _transformed(self, X: Tensor) -> Tensor:
        """The caller's points as the kernel sees them."""
        if self._task is not None and X.shape[-1] < self._X.shape[-1]:
            label = torch.full_like(X[..., :1], self._task)
            column = self._task_column
            X = torch.cat([X[..., :column], label, X[..., column:]], dim=-1)
        return X if self._transform is None else self._transform(X)

    def _regressors(self, X: Tensor) -> Regressors:
        assert self.kernel is not None
        columns = X if self._dims is None else X[..., self._dims]
        natural = unnormalize(columns, self.kernel.normalized_to)
        root = self.kernel.finite_root(natural)
        if self._mean is None:
            mean = root.new_zeros(root.shape[:-1])
        elif not self._batched:
            mean = self._mean(X)
        else:
            repeated = X[..., None, :, :].expand(*X.shape[:-2], self._whole.num_outputs, -1, -1)
            mean = self._mean(repeated)[..., self._index, :]
        return Regressors(mean, root, natural)

    def regressors(self, X: Tensor) -> Regressors:
        return self._regressors(self._transformed(X))

    def data(self) -> tuple[Regressors, Tensor]:
        return self._regressors(self._X), self._y

    def coordinates(self, X: Tensor) -> Tensor:
        return self._transformed(X) / self._sides

    def points(self) -> Tensor:
        return self._given.flatten(0, -2)

    def visited(self) -> Tensor:
        return self._X.detach() / self._sides

    def process(self) -> Process:
        return _StockProcess(self.model, self._X)


def _bands(model: Model) -> Bands | None:
    for module in model.modules():
        if (
            isinstance(module, MetaLearnedAdditiveKernel | MetaLearnedMean)
            and module.bands is not None
        ):
            return module.bands
    return None


def _fixed_ridge(kernel: Kernel, likelihood: nn.Module) -> float | None:
    """The noise over the output scale, if that is one number that no fit can move."""
    if not isinstance(likelihood, FixedNoiseGaussianLikelihood | GaussianLikelihood):
        return None
    if _is_fitted(likelihood) or _is_fitted(kernel):
        return None
    variances = likelihood.noise.detach()
    if not variances.numel() or variances.min() != variances.max():
        return None
    return float(variances.max() / torch.as_tensor(unscale(kernel)[1]).max())


def _sides(model: nn.Module, X: Tensor) -> Tensor:
    """The box's sides in the kernel's coordinates, where it knows them, or else the data's."""
    sides = X.new_ones(X.shape[-1])
    if X.numel():
        ranges = X.detach().flatten(0, -2).amax(0) - X.detach().flatten(0, -2).amin(0)
        sides = ranges.where(ranges > 0, 1.0)
    for reader, columns in readers(model, list(range(len(sides)))):
        box = reader.features.bounds
        if reader.normalized_to is not None:
            sides[columns] = 1.0
        elif box is not None and box.shape[1] == len(columns):
            sides[columns] = (box[1] - box[0]).to(X)
    return sides


def _is_fitted(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def split_outputs(model: Model) -> list[Model]:
    """One model for each of a model's outcomes."""
    if isinstance(model, ModelList):
        return [output for part in model.models for output in split_outputs(part)]  # type: ignore[arg-type]
    if model.num_outputs == 1:
        return [model]
    return [Output(model, index) for index in range(model.num_outputs)]


@singledispatch
def view(model: Model) -> Observed:
    """The view of a model of one outcome. A class of models can register its own."""
    return StockObserved(model)


def view_of(model: Model) -> Observed:
    """The view of a model of one outcome, or of a list that holds just one."""
    outputs = split_outputs(model)
    if len(outputs) > 1:
        raise ValueError(
            f"A confidence bound is for one outcome, and this model has {model.num_outputs}. "
            "Use a ModelListGP and pass one of its models."
        )
    return view(outputs[0])
