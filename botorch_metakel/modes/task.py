"""What a mode makes of a new task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import torch
from torch import Tensor

from botorch_metakel.confidence.observed import Regressors
from botorch_metakel.gp.process import Process

# Results may run against their history, or have nothing to do with it.
Conflict = Literal["reversed", "unrelated"]
# Kernels without finite features cost cubic time, so a task under them has at most so many results.
MAX_KERNEL_RESULTS = 4000
# Sample paths approximate such kernels at this many points across the space.
PATH_ANCHORS = 512


def check_kernel_results(count: int) -> None:
    if count > MAX_KERNEL_RESULTS:
        raise ValueError(
            f"A task under GPyTorch base kernels takes up to {MAX_KERNEL_RESULTS:,} results, got "
            f"{count:,}. Use fewer, a variational model with prior.covar_module(), or a "
            "dictionary of features."
        )


class TaskModel(ABC):
    """A new task given its observations: the algebra behind `MetaGP`.

    It works in float64, on points in natural units and results in the units of Y.

    Args:
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t` noise variances, if the caller declared them, and NaN for any that
            the caller did not.

    Attributes:
        fitted: What the model fits to the observations, in words, if anything.
        selection_bias: `batch`, the shared mean's average at the observations, if it is of use.
        follows_history: Whether the results go along with the history's mean.
        is_doubted: Whether they hint that the task runs against it.
        in_other_units: Whether their level or scale is far from every past task's.
        conflict: Why the model has stopped relying on the history, if it has.
    """

    fitted: ClassVar[str | None] = None
    selection_bias: Tensor | None = None
    follows_history: bool = True
    is_doubted: bool = False
    in_other_units: bool = False
    conflict: Conflict | None = None

    def __init__(self, X: Tensor, y: Tensor, variances: Tensor | None) -> None:
        self.X = X
        self.y = y
        self.variances = variances

    @property
    @abstractmethod
    def process(self) -> Process:
        """The posterior."""

    @property
    @abstractmethod
    def outcome_std(self) -> float:
        """The prior standard deviation of f, roughly."""

    @property
    def usual_std(self) -> float:
        """`outcome_std` as the history expects it, whatever the results are."""
        return self.outcome_std

    @property
    @abstractmethod
    def own_noise(self) -> Tensor:
        """`batch x 1`, the noise variance if the caller declares none."""

    @property
    @abstractmethod
    def least_noise(self) -> Tensor:
        """`batch x 1`, a noise variance that keeps repeated points well conditioned."""

    @abstractmethod
    def regressors(self, X: Tensor) -> Regressors:
        """The prior mean and the learned kernel's root, at `batch x n x d` points."""

    @abstractmethod
    def draw(self, sample_shape: torch.Size) -> Callable[[Tensor], Tensor]:
        """Functions from the posterior, drawn with torch's global generator."""

    @property
    def declared_noise(self) -> Tensor:
        """`batch x 1`, what stands in for `train_Yvar` at new points."""
        if self.variances is not None and self.variances.shape[-1]:
            # One wild result must not widen every interval.
            declared = self.variances.detach().nanquantile(0.5, dim=-1, keepdim=True)
            return declared.where(~declared.isnan(), self.own_noise)
        return self.own_noise

    def noise(self, declared: Tensor | None = None) -> Tensor:
        """The noise variance in use where this one is declared. It is never quite zero."""
        if declared is None:
            declared = self.declared_noise
        return declared.where(~declared.isnan(), self.own_noise).maximum(self.least_noise)

    @property
    def ridge(self) -> float | None:
        """The noise over the amplitude, if that is one number fixed in advance."""
        return None
