"""The outcome transform that goes with a prior's kernel and mean."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from botorch.models.transforms import Standardize
from torch import Tensor

from botorch_metakel.adaptive.task import AdaptiveTask
from botorch_metakel.hosting import UNDER_NORMALIZE, unnormalize
from botorch_metakel.modes.base import GPPrior


class TaskStandardize(Standardize):
    """`Standardize`, by the offset and the scale that `MetaGP` infers for the task.

    A history sends the first trials to good points, so the mean and the deviation of their results
    are not the task's. The prior knows how good those points are, and what units past tasks had.

    Args:
        prior: An adaptive one.
        normalized: Whether the model's points are normalised to the prior's bounds.
        batch_shape: As for `Standardize`.
        active_dims: The columns that hold the parameters, if not all.
    """

    def __init__(
        self,
        prior: GPPrior,
        normalized: bool = False,
        batch_shape: torch.Size | None = None,
        active_dims: Sequence[int] | None = None,
    ) -> None:
        shape = torch.Size(batch_shape or ())
        super().__init__(1, batch_shape=shape, min_stdv=0.0)
        self.batch_shape = shape
        self.prior = prior
        self.box = prior.space.bounds if normalized else None
        self.columns = slice(None) if active_dims is None else list(map(int, active_dims))

    def forward(
        self, Y: Tensor, Yvar: Tensor | None = None, X: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Standardise `batch x n x 1` results. In training mode, infer the units from them first.

        Args:
            Y: `batch x n x 1` results.
            Yvar: `batch x n x 1` noise variances, if any.
            X: `batch x n x d`, their points.
        """
        if not self.training:
            return super().forward(Y, Yvar, X)
        super().forward(self._pair_like(Y, Yvar, X).to(Y))
        self.eval()
        try:
            return super().forward(Y, Yvar, X)
        finally:
            self.train()

    @torch.no_grad()
    def _pair_like(self, Y: Tensor, Yvar: Tensor | None, X: Tensor | None) -> Tensor:
        """`batch x 2 x 1` values whose mean and deviation are the task's offset and scale."""
        space = self.prior.space
        if X is None or Y.shape[-1] != 1 or X[..., self.columns].shape[-1] != len(space):
            raise ValueError(
                f"prior.modules() is for one column of Y, at points with the prior's {len(space)} "
                "columns. For several outcomes, put one model each in a ModelListGP. For further "
                "columns, give active_dims."
            )
        if Y.shape[:-2] != self.batch_shape:
            raise ValueError(f"For batches of data, use prior.modules(batch_shape={Y.shape[:-2]}).")
        device = self.prior.eta.device
        points = unnormalize(X[..., self.columns], self.box).double().to(device)
        if not self.prior.geometry.coordinates(points).isfinite().all():
            raise ValueError(f"A parameter on a log scale must be above zero. {UNDER_NORMALIZE}")
        variances = None if Yvar is None else Yvar[..., 0].to(points)
        task = self.prior.condition(points, Y[..., 0].to(points), variances)
        assert isinstance(task, AdaptiveTask)
        fitted = task.hyperparameters
        reach = fitted.scale / 2**0.5
        return torch.stack([fitted.offset - reach, fitted.offset + reach], dim=-1)[..., None]
