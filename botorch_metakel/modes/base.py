"""A Gaussian process prior, and the mode by which it meets a new task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from torch import Tensor, nn

from botorch_metakel.confidence import Bands
from botorch_metakel.features import Features
from botorch_metakel.gp.kernels import KernelSum
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.modes.task import TaskModel
from botorch_metakel.residual import Variances
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import UNLEARNED, LearnedGeometry
from botorch_metakel.space.matching import Matching


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GPPrior:
    """The kernel sum_j eta_j k_j and the mean of one quantity, such as an outcome or a log cost.

    Attributes:
        space: The parameters.
        features: The dictionary of p base kernels, with d features in all.
        eta: `p` weights, exactly zero where dropped. They are scaled so that the largest k(x, x)
            over the fitting points and the box's two extreme corners is 1.
        mean_weights: `d` weights of the shared mean.
        amplitude: The variance by which `MetaGP` multiplies the kernel. It and the mean are in the
            units of Y if certified, and in standardised units if adaptive.
        noise_std: The noise's standard deviation in the units of Y, given or estimated.
        inference: The mode: how the prior models a new task, and bounds it.
        maximize: Whether `suggest` seeks large outcomes. Models are always of Y itself.
        provenance: How the prior came about.
        shares: For each group, its share of the variance in which tasks differ (`"kernel"`), and
            of that of the shared mean (`"mean"`), over the history's points.
        path: The penalties tried, the groups that ever entered, and their raw weights at each.
        notes: What else the summary says, such as which descriptors count.
    """

    space: Space
    features: Features
    eta: Tensor
    mean_weights: Tensor
    amplitude: float
    noise_std: float
    inference: Mode
    maximize: bool = True
    provenance: Provenance = field(default_factory=Provenance)
    shares: dict[str, list[float]] = field(default_factory=dict)
    path: dict[str, list[Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it is frozen, and GPyTorch copies the models that refer to it all the time

    def condition(self, X: Tensor, y: Tensor, variances: Tensor | None = None) -> TaskModel:
        """The posterior of a task, whose arguments `TaskModel` describes."""
        return self.inference.condition(self, X, y, variances)

    @property
    def bands(self) -> Bands:
        """The bands around such posteriors."""
        return self.inference.bands(self)

    @property
    def exact(self) -> KernelSum:
        """The part of the kernel that has no finite features, times the amplitude."""
        return self.features.exact_sum(self.amplitude * self.eta.detach().double())

    @property
    def geometry(self) -> Geometry:
        """The space's distances, with what the history has shown of them."""
        return Geometry(self.space, self.eta.device, self.inference.learned_geometry)


# For functions that return the class that they are given.
Prior = TypeVar("Prior", bound=GPPrior)


class Mode(nn.Module, ABC):
    """How a prior meets a new task. Callers ask what it offers, and not its name.

    It is a module, so that its buffers follow a `MetaGP` to a device and into its state dict.

    Attributes:
        name: What `meta_learn` and saved priors call it.
        is_proved: Whether its bands are proved: for f, from real observations, and on its own space
            alone. Otherwise they are measured, for new results.
        learned_geometry: What the history adds to the space's geometry.
    """

    name: ClassVar[str]
    is_proved: ClassVar[bool]
    learned_geometry: LearnedGeometry = UNLEARNED

    @abstractmethod
    def condition(
        self, prior: GPPrior, X: Tensor, y: Tensor, variances: Tensor | None
    ) -> TaskModel:
        """The posterior of a task, whose arguments `TaskModel` describes."""

    @abstractmethod
    def bands(self, prior: GPPrior) -> Bands:
        """The bands around such posteriors."""

    def scale_for(self, y: Tensor, maximize: bool, search: bool = False) -> OutcomeScale:
        """The scale on which `t` results are modelled: for predictions, or else for a search."""
        return OutcomeScale()

    def on(self, scale: OutcomeScale) -> Mode:
        """The mode for results that have gone through a scale of `scale_for`."""
        return self

    def negated(self) -> Mode:
        """The mode for minus the outcome."""
        return self

    def without_own_task(self, prior: Prior, X: Tensor) -> Prior:
        """The prior for a task with these `t x d` points, which may be a past one."""
        return prior

    def stationary_lengthscales(self, prior: GPPrior) -> Tensor:
        """`d` lengthscales for a Matern kernel on the unit box."""
        return prior.geometry.lengthscales

    def variances(self, prior: GPPrior) -> Variances:
        """What a stock model's fit should expect, for standardised outcomes."""
        return Variances()

    def unexplained(self, prior: GPPrior) -> float:
        """The variance that the kernel and the mean leave, in their units."""
        return prior.noise_std**2

    @property
    def relative_noise(self) -> float:
        """The past tasks' noise variance over their scale's square, if that is known."""
        return 0.0

    def over(self, matching: Matching, explored: Space) -> Mode:
        """The mode on the new space of a matching, for a history that covers `explored`."""
        return self

    def given(self, prior: Prior, values: Mapping[str, Any]) -> Prior:
        """The prior for a task with these descriptors, or the same one if they do not count."""
        raise ValueError(
            "This prior's past tasks had no descriptors. Read them with "
            'read_tasks(..., descriptors={"task": table}), and learn again.'
        )

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The mode's entry in a saved prior. Its keys are part of the file format."""

    @classmethod
    @abstractmethod
    def from_dict(cls, entry: dict[str, Any], space: Space, features: Features) -> Mode:
        """The inverse of `to_dict`. It raises `ValueError` if the entry does not fit the others."""


class Terms(NamedTuple):
    """A prior at `batch x n` points."""

    mean: Tensor  # `batch x n`, the shared mean
    root: Tensor  # `batch x n x d_hat`, a root of the learned kernel's finite part
    mean_root: Tensor  # `batch x n x r`, a root of the covariance of the shared mean's error


class TermsOf:
    """Maps points to their `Terms` in float64, and evaluates only the features that matter.

    Args:
        prior: The dictionary and its weights.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
    """

    def __init__(self, prior: GPPrior, uncertainty: Tensor | None = None) -> None:
        weights = prior.features.spread(prior.eta.detach())
        if uncertainty is None:
            uncertainty = weights.new_zeros(len(weights), 0)
        needed = (weights > 0) | (prior.mean_weights != 0) | uncertainty.any(-1)
        self.columns = needed.nonzero()[:, 0]
        self.evaluate = prior.features.restricted(self.columns)
        weights = weights[self.columns]
        self.kept = weights.nonzero()[:, 0]
        self.scales = weights[self.kept].sqrt().double()
        self.mean_weights = prior.mean_weights[self.columns].double()
        self.uncertainty = uncertainty[self.columns].double()

    def __call__(self, X: Tensor) -> Terms:
        values = self.evaluate(X)
        kept = values
        if len(self.kept) < len(self.columns):
            kept = values.gather(-1, self.kept.expand(*X.shape[:-1], -1))
        return Terms(values @ self.mean_weights, kept * self.scales, values @ self.uncertainty)
