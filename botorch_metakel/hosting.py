"""What the learned kernel and the learned mean need to know of the stock model that holds them.

GPyTorch gives a module no way to see its model, so under an input transform it would silently get
other coordinates than it was learned on. This file finds that model on the call stack.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from botorch.models.model import Model
from botorch.models.transforms import ChainedOutcomeTransform, Standardize
from botorch.sampling.pathwise.utils import get_train_inputs
from gpytorch.kernels import Kernel, ScaleKernel
from gpytorch.mlls import MarginalLogLikelihood
from torch import Tensor, nn

from botorch_metakel.errors import check_bounds
from botorch_metakel.features import Features
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.space.checks import check_columns

if TYPE_CHECKING:
    from botorch_metakel.confidence.base import Bands

UNDER_NORMALIZE = (
    "Drop the transform, and give points in natural units. Or use Normalize(d, "
    "bounds=prior.bounds) with normalized=True in prior.modules, or in prior.covar_module, "
    "prior.kernel and prior.mean."
)


def unnormalize(X: Tensor, box: Tensor | None) -> Tensor:
    """Map points from the unit cube to a box, if there is one.

    Args:
        X: `batch x d` points.
        box: `2 x d` bounds.
    """
    return X if box is None else torch.lerp(box[0].to(X), box[1].to(X), X)


def are_same(left: Tensor, right: Tensor) -> bool:
    """Whether two tensors are one, or the same slice of one. Equal values are not enough."""
    return left is right or (
        left._base is not None and left._base is right._base and left.is_set_to(right)
    )


class _Remembered(NamedTuple):
    """Some features of the training points."""

    points: Tensor  # `t x d`, as the module takes them
    columns: Tensor  # `k` positions in the dictionary
    values: Tensor  # `t x k`


class DictionaryReader(nn.Module):
    """A kernel or a mean that evaluates a dictionary.

    Attributes:
        features: Its own copy of the dictionary.
        normalized_to: `2 x d` bounds, if it takes points that are normalised to them.
        columns: The `column_digests` of the space, if a prior made it.
        bands: That prior's bands. A stock model has no other trace of the prior, and `MetaUCB`
            takes its defaults from them.
    """

    features: Features
    normalized_to: Tensor | None
    columns: Tensor | None
    bands: Bands | None = None
    _remembered: _Remembered | None = None
    _checked_host: int | None = None  # the id of the model whose transforms were last checked

    def _hold(self, features: Features, normalized_to: Tensor | None, device: torch.device) -> None:
        self.features = deepcopy(features).requires_grad_(False).to(device)
        box = None if normalized_to is None else check_bounds(normalized_to).to(device)
        self.register_buffer("normalized_to", box)
        self.register_buffer("columns", None)
        self.register_load_state_dict_pre_hook(check_columns)
        self.register_load_state_dict_pre_hook(resize_to_saved)
        self.register_load_state_dict_pre_hook(DictionaryReader._forget)

    def _forget(self, *_: Any) -> None:
        self._remembered = None

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:  # A fit may have changed the transforms.
            self._checked_host = None
        return super().train(mode)

    def _evaluate(self, X: Tensor, columns: Tensor) -> Tensor:
        """Some features of `batch x n x d` points. A fit evaluates its points only once."""
        is_training_set = self.training and X.ndim == 2 and not X.requires_grad
        known = self._recall(X, columns) if is_training_set else None
        if known is not None and len(known) == len(X):
            return known
        values = self.features.evaluate(unnormalize(X, self.normalized_to), columns)
        if is_training_set and not values.requires_grad:
            self._remembered = _Remembered(X.clone(), columns, values)
        return values

    def _recall(self, X: Tensor, columns: Tensor) -> Tensor | None:
        """The `t x k` features of the training points, if each batch of X begins with those.

        An exact GP puts them before every batch of candidates. They get no gradient.
        """
        if self._remembered is None:
            return None
        points, known, values = self._remembered
        first = X[..., : len(points), :]
        if (first.shape[-2:], X.dtype, X.device) != (points.shape, points.dtype, points.device):
            return None
        return values if torch.equal(known, columns) and bool((first == points).all()) else None

    def _check_host(self) -> None:
        """Refuse the transforms of the model that is calling, if they do not suit the module."""
        for model in _running_models():
            if id(model) == self._checked_host:
                return
            if any(part is self for part in model.modules()):
                break
        else:
            return
        if hasattr(model, "input_transform"):
            # A copy, since a transform in training mode learns from the points that it is shown.
            transform = deepcopy(model.input_transform).eval()
            X = get_train_inputs(model)[0].detach().flatten(0, -2)
            check_coordinates(model, transform, X)
        if self.bands is not None:
            _check_outcomes(getattr(model, "outcome_transform", None))
        self._checked_host = id(model)


def _running_models() -> Iterator[Any]:
    """The BoTorch models that are running or being fitted, the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(caller, MarginalLogLikelihood):
            caller = caller.model
        if isinstance(caller, Model):
            yield caller
        frame = frame.f_back


def readers(module: nn.Module, columns: list[int]) -> Iterator[tuple[DictionaryReader, list[int]]]:
    """Each learned kernel and mean below `module`, with the columns that reach it."""
    dims = getattr(module, "active_dims", None)
    # Under `MultiTaskGP`, the kernel around this one may have picked the same columns already.
    if dims is not None and max(dims) < len(columns):
        columns = [columns[int(dim)] for dim in dims]
    while isinstance(module, ScaleKernel):  # it applies its base kernel's active_dims itself
        module = module.base_kernel
    if isinstance(module, DictionaryReader):
        yield module, columns
    elif isinstance(module, Kernel | nn.ModuleList | Model) or hasattr(module, "covar_module"):
        for child in module.children():
            yield from readers(child, columns)


def check_coordinates(model: nn.Module, transform: Any, X: Tensor) -> None:
    """Refuse an input transform that moves `n x d` training points under a learned module."""
    width = transform.preprocess_transform(X).shape[-1]
    for reader, columns in readers(model, list(range(width))):
        box = reader.features.bounds
        if box is None and reader.features.exact_kernels():
            continue  # These are the caller's own kernels, made for whatever the model gives them.
        if max(columns) >= X.shape[-1] or _moves(transform, reader, X, columns):
            raise ValueError(
                f"The model's {_name(transform)} moves the coordinates under its "
                f"{type(reader).__name__}. {UNDER_NORMALIZE}"
            )


@torch.no_grad()
def _moves(transform: Any, reader: DictionaryReader, X: Tensor, columns: list[int]) -> bool:
    """Whether the reader gets other values than these columns of X, or of the box's corners."""
    probes = X
    box = reader.features.bounds
    if box is not None and box.shape[1] == len(columns):
        probes = torch.cat([X, X[:1].expand(2, -1) if len(X) else X.new_zeros(2, X.shape[-1])])
        probes[-2:, columns] = box.to(X)
    given = probes[:, columns]
    seen = transform.preprocess_transform(probes)[..., columns]
    if seen.shape[-2:] != given.shape or (box is not None and box.shape[1] != len(columns)):
        return True
    slack = 1e-5 * (given.amax(0) - given.amin(0)) + 1e-6 * given.abs().amax(0)
    versions = (seen, unnormalize(seen, reader.normalized_to))
    return not any(((version - given).abs() <= slack).all() for version in versions)


def _check_outcomes(transform: nn.Module | None) -> None:
    """Refuse any outcome transform but a shift and a scale."""
    if isinstance(transform, ChainedOutcomeTransform):
        for step in transform.values():
            _check_outcomes(step)
    elif not isinstance(transform, Standardize | None):
        raise ValueError(
            f"The model's {_name(transform)} bends the outcome, so the prior's kernel and mean are "
            "for another function. Drop it, or apply it yourself both to the past tasks' Y and to "
            "train_Y."
        )


def _name(transform: nn.Module) -> str:
    steps = transform.values() if isinstance(transform, nn.ModuleDict) else [transform]
    return " and ".join(type(step).__name__ for step in steps)
