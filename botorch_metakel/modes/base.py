"""What a mode must provide: a model of a new task, bands around it, and its saved form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from botorch_metakel.confidence import Bands
from botorch_metakel.confidence.observed import Regressors
from botorch_metakel.gp.process import Process
from botorch_metakel.modes.basis import Basis
from botorch_metakel.residual import Variances
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import UNLEARNED, LearnedGeometry
from botorch_metakel.space.matching import Matching
from botorch_metakel.warp import Warp

# Results may run against their history, or have nothing to do with it.
Conflict = Literal["reversed", "unrelated"]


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
        in_other_units: Whether their level or scale is far from every past task's.
        conflict: Why the model has stopped relying on the history, if it has.
    """

    fitted: ClassVar[str | None] = None
    selection_bias: Tensor | None = None
    follows_history: bool = True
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


class Mode(nn.Module, ABC):
    """All that a prior knows besides its `Basis`. Callers ask what it offers, and not its name.

    It is a module, so that its buffers follow a `MetaGP` to a device and into its state dict.

    Attributes:
        name: What `meta_learn` and saved priors call it.
        allows_imputation: Whether a search may put a guess in place of a pruned trial's result.
        is_proved: Whether its bands are proved, for f and on its own space alone. Otherwise they
            are measured, for new results.
        learned_geometry: What the history adds to the space's geometry.
    """

    name: ClassVar[str]
    allows_imputation: ClassVar[bool]
    is_proved: ClassVar[bool]
    learned_geometry: LearnedGeometry = UNLEARNED

    @abstractmethod
    def condition(self, basis: Basis, X: Tensor, y: Tensor, variances: Tensor | None) -> TaskModel:
        """The model of a task with these observations.

        Args:
            basis: The prior's.
            X: `batch x t x d` points.
            y: `batch x t` results.
            variances: `batch x t`, as for `TaskModel`.
        """

    @abstractmethod
    def bands(self, basis: Basis) -> Bands:
        """The bands around such models."""

    @abstractmethod
    def warp(self, y: Tensor, maximize: bool) -> Warp:
        """What a search applies to a new task's `t` results before it models them."""

    @property
    def knows_units(self) -> bool:
        """Whether it has priors on a task's offset and scale, which `for_search` sets aside."""
        return False

    def for_search(self) -> Mode:
        """The mode for a search, which needs only the order of the results."""
        return self

    def negated(self) -> Mode:
        """The mode for minus the outcome."""
        return self

    def without_own_task(self, basis: Basis, X: Tensor) -> tuple[Basis, Mode]:
        """The basis and the mode for a task with these `t x d` points, which may be a past one."""
        return basis, self

    def forecast_warp(self, y: Tensor, maximize: bool) -> Warp:
        """What `warp` is to predictions. Its values need not be in the units of Y."""
        return self.warp(y, maximize)

    def for_forecast(self) -> Mode:
        """The mode for results that have gone through `forecast_warp`."""
        return self

    def lengthscales(self, basis: Basis) -> Tensor:
        """`d` lengthscales for a stationary kernel on the unit box."""
        return Geometry(basis.space, basis.eta.device).lengthscales

    def variances(self, basis: Basis) -> Variances:
        """What a stock model's fit should expect, for standardised outcomes."""
        return Variances()

    def unexplained(self, basis: Basis) -> float:
        """The variance that the kernel and the mean leave, in their units."""
        return basis.noise_std**2

    @property
    def relative_noise(self) -> float:
        """The past tasks' noise variance over their scale's square, if that is known."""
        return 0.0

    def over(self, matching: Matching, explored: Space) -> Mode:
        """The mode on the new space of a matching, for a history that covers `explored`."""
        return self

    def given(self, basis: Basis, values: Mapping[str, Any], again: bool) -> Basis:
        """The basis for a task with these descriptors, or the same one if they do not count.

        Args:
            basis: The prior's.
            values: The descriptors, by name.
            again: Whether the basis is already that of some task's descriptors.
        """
        raise ValueError(
            "This prior's past tasks had no descriptors. Read them with "
            'read_tasks(..., descriptors={"task": table}), and learn again.'
        )

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The mode's entry in a saved prior. Its keys are part of the file format."""

    @classmethod
    @abstractmethod
    def from_dict(cls, entry: dict[str, Any], basis: Basis) -> Mode:
        """The inverse of `to_dict`. It raises `ValueError` if the entry does not fit the basis."""
