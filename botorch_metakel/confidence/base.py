"""The interface of a confidence band, and of the set of bands that a prior offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from botorch.models.model import Model
from torch import Tensor

# Maps `batch x n x d` points to lower and upper ends, each `batch x n`.
Intervals = Callable[[Tensor], tuple[Tensor, Tensor]]


class Band(NamedTuple):
    """A band around one model, as mu_t(x) +- nu_t sigma_t(x).

    Attributes:
        nu: A number, or `batch x 1` of them.
        mean_and_sigma: Maps `batch x n x d` points to mu and sigma, each `batch x n`.
    """

    nu: Tensor | float
    mean_and_sigma: Callable[[Tensor], tuple[Tensor, Tensor]]

    @classmethod
    def of(cls, intervals: Intervals, nu: Tensor | float) -> Band:
        """The band that has these ends, and this multiplier."""

        def mean_and_sigma(X: Tensor) -> tuple[Tensor, Tensor]:
            lower, upper = intervals(X)
            return (lower + upper) / 2, ((upper - lower) / (2 * nu)).to(lower)

        return cls(nu, mean_and_sigma)

    def intervals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        mean, sigma = self.mean_and_sigma(X)
        width = (self.nu * sigma).to(mean)
        return mean - width, mean + width


class Confidence(ABC):
    """A band around a model's unknown function. To write one, implement `interval`."""

    @abstractmethod
    def interval(self, model: Model, X: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper ends at `batch x n x d` points, each `batch x n`, in units of Y.

        They are differentiable in `X`.
        """

    def bind(self, model: Model) -> Intervals:
        """`interval` for one model. Override it to do once the work that needs no X."""
        return partial(self.interval, model)

    def band_of(self, model: Model) -> Band:
        """`bind` as `MetaUCB` reads it. A band that has no multiplier of its own gets one of 1."""
        return Band.of(self.bind(model), 1.0)

    def contradicted(self, model: Model) -> bool:
        """Whether the model's observations refute the bound's assumptions."""
        return False

    @property
    def guarantee(self) -> str:
        """What the band promises, and under which assumptions."""
        return "No guarantee is stated."


class Bands(ABC):
    """The bands that one prior offers. It is small, because the prior's kernels carry it along.

    Attributes:
        maximize: The prior's direction.
    """

    maximize: bool

    @abstractmethod
    def for_intervals(
        self, delta: float, norm_bound: float | None, bound: type[Confidence] | None, warped: bool
    ) -> Confidence:
        """The tightest band. `MetaPrior.confidence` describes the arguments."""

    @abstractmethod
    def for_search(self, outcomes: int) -> Confidence:
        """The band that `MetaUCB` uses by default, in a model with this many outcomes."""
