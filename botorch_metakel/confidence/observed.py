"""The one view of a model that bands and acquisition functions have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from botorch.models.model import Model
from torch import Tensor

from botorch_metakel.confidence.base import Bands
from botorch_metakel.gp.process import Process
from botorch_metakel.kernel import MetaLearnedAdditiveKernel


class Regressors(NamedTuple):
    """A linear model at `batch x n` points."""

    mean: Tensor  # `batch x n`, in the units of Y
    root: Tensor  # `batch x n x d_hat`, a root of the learned kernel's finite part
    points: Tensor  # `batch x n x d`, in natural units, for the rest of that kernel


class Marginals(NamedTuple):
    """A posterior at `batch x n` points, one at a time."""

    mean: Tensor
    variance: Tensor


def marginals(model: Model, X: Tensor, observation_noise: bool = False) -> Marginals:
    """The posterior of a model of one outcome, at `batch x n x d` points."""
    posterior = model.posterior(X, observation_noise=observation_noise)
    return Marginals(posterior.mean[..., 0], posterior.variance[..., 0])  # type: ignore[attr-defined]


class Observed(ABC):
    """One outcome's real observations, with the parts of its model that were fixed before them.

    Get one from `view_of`. Points are always in the coordinates that the model's caller uses.

    Attributes:
        model: The model of this one outcome.
        count: t, the number of observations.
        outcome_std: The size of the outcome's variation, in its units.
        kernel: The learned kernel, without any scale, if it is the model's whole kernel.
        bands: The bands of the prior that the model was built from, if any.
        maximize: The direction, if the model knows it. A stock model does not, since its
            outcomes may have been negated.
        mean_weights: The fixed mean's weights, if it is a learned one.
        unknown_mean: Whether it has a frozen mean that is neither zero nor a learned one.
        ridge: The model's noise over its amplitude, if that is one number fixed in advance.
        noise: The largest noise variance that the caller declared, if any.
        fitted: What was fitted to the observations and cannot be undone, if anything.
        misled: Whether the model has concluded that its history misleads.
        selection_bias: `batch`, the shared mean's average at the observations, if the model has
            one.
    """

    model: Model
    count: int
    outcome_std: float
    kernel: MetaLearnedAdditiveKernel | None = None
    bands: Bands | None = None
    maximize: bool | None = None
    mean_weights: Tensor | None = None
    unknown_mean: bool = False
    ridge: float | None = None
    noise: float | None = None
    fitted: str | None = None
    misled: bool = False
    selection_bias: Tensor | None = None

    def ignore_unknown_mean(self) -> None:
        """Take an unknown mean to be zero from now on."""
        self.unknown_mean = False

    def baseline_points(self) -> Tensor | None:
        """`n x d` points across the space, if the model has no observations and knows its space."""
        return None

    def log_success(self, failed: Tensor | None) -> Callable[[Tensor], Tensor] | None:
        """Maps `batch x d` points to the log chance of a result, or is None if nothing failed.

        Args:
            failed: `n x d` points at which this task's trials failed, if any did.
        """
        if failed is not None:
            raise ValueError("X_failed needs a MetaGP. For another model, give them as X_pending.")
        return None

    @abstractmethod
    def regressors(self, X: Tensor) -> Regressors:
        """The fixed mean and the kernel's root at `batch x n x d` points."""

    @abstractmethod
    def data(self) -> tuple[Regressors, Tensor]:
        """The observations' regressors, and their `batch x t` values."""

    @abstractmethod
    def coordinates(self, X: Tensor) -> Tensor:
        """Scale points so that the box has sides of about one."""

    @abstractmethod
    def points(self) -> Tensor:
        """`n x d`, the observed points of all batches, as the model's `posterior` takes them."""

    @abstractmethod
    def visited(self) -> Tensor:
        """`batch x t x d`, the observed points under `coordinates`."""

    @abstractmethod
    def process(self) -> Process:
        """The model's posterior, over points in float64."""
