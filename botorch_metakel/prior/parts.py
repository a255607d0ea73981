"""What a prior holds, and the views of it. `prior.py` adds what can be done with one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import pandas as pd
from torch import Tensor

from botorch_metakel.adaptive.adaptation import Adaptation
from botorch_metakel.adaptive.calibration import Calibration
from botorch_metakel.certified.certificate import Certificate
from botorch_metakel.confidence import CertifiedConfidence, Confidence, DualMixtureConfidence
from botorch_metakel.errors import check_positive
from botorch_metakel.features import Features
from botorch_metakel.modes.base import Mode
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.learning import Learned
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.failures import PastFailures
from botorch_metakel.prior.limits import UNLIMITED, Limits
from botorch_metakel.prior.threshold import StoppingThreshold
from botorch_metakel.space import Space
from botorch_metakel.space.noticing import Noticed


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class PriorParts:
    """The fields of a `MetaPrior`.

    A view such as `eta` may be passed too, and overrules its part. So `dataclasses.replace` takes
    parts and views alike.

    Attributes:
        basis: The dictionary, with the weights of its kernel and mean.
        inference: The mode: how the prior models a new task, and bounds it.
        provenance: How the prior came about.
        objective: The outcome's name.
        limits: The least and the greatest value that the outcome can take, or None for either.
        stopping: When a search under this prior may stop, if `certify_stopping` made it.
        noticed: The rules that every past row obeys, and that suggestions keep to.
        failures: Where past trials failed or broke a constraint, if that was no chance.
        costs: What trials cost, if the history said so.
    """

    basis: Basis
    inference: Mode
    provenance: Provenance
    objective: str
    limits: Limits
    stopping: StoppingThreshold | None
    noticed: Sequence[Noticed]
    failures: PastFailures | None
    costs: PastCosts | None

    def __init__(
        self,
        features: Features | None = None,
        eta: Tensor | None = None,
        mean_weights: Tensor | None = None,
        amplitude: float | None = None,
        noise_std: float | None = None,
        space: Space | None = None,
        objective: str = "y",
        maximize: bool | None = None,
        settings: dict[str, Any] | None = None,
        shares: dict[str, list[float]] | None = None,
        path: dict[str, list[Any]] | None = None,
        *,
        inference: Mode,
        basis: Basis | None = None,
        provenance: Provenance | None = None,
        notes: Sequence[str] | None = None,
        limits: Limits = UNLIMITED,
        stopping: StoppingThreshold | None = None,
        noticed: Sequence[Noticed] = (),
        failures: PastFailures | None = None,
        costs: PastCosts | None = None,
    ) -> None:
        views = _given(
            space=space,
            features=features,
            eta=eta,
            mean_weights=mean_weights,
            amplitude=amplitude,
            noise_std=noise_std,
            maximize=maximize,
        )
        provenance = provenance or Provenance()
        if settings is not None:
            provenance = provenance.with_settings(settings)
        vars(self).update(
            basis=Basis(**views) if basis is None else replace(basis, **views),
            inference=inference,
            provenance=replace(provenance, **_given(shares=shares, path=path, notes=notes)),
            objective=objective,
            limits=limits,
            stopping=stopping,
            noticed=noticed,
            failures=failures,
            costs=costs,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it is frozen, and GPyTorch copies the models that refer to it all the time

    @classmethod
    def of(cls, learned: Learned, **fields: Any) -> Self:
        """A prior from its three parts, and any further fields."""
        basis, mode, provenance = learned
        return cls(basis=basis, inference=mode, provenance=provenance, **fields)

    @property
    def learned(self) -> Learned:
        """Its three parts."""
        return Learned(self.basis, self.inference, self.provenance)

    def with_learned(self, learned: Learned, **fields: Any) -> Self:
        """The prior with three other parts, and any further fields."""
        basis, mode, provenance = learned
        return replace(self, basis=basis, inference=mode, provenance=provenance, **fields)

    @property
    def features(self) -> Features:
        """The dictionary of p base kernels."""
        return self.basis.features

    @property
    def eta(self) -> Tensor:
        """`p` weights, exactly zero where dropped.

        They are scaled so that the largest k(x, x) over the fitting points and the box's two
        extreme corners is 1.
        """
        return self.basis.eta

    @property
    def mean_weights(self) -> Tensor:
        """`d` weights of the shared mean."""
        return self.basis.mean_weights

    @property
    def amplitude(self) -> float:
        """The variance by which `MetaGP` multiplies the kernel.

        It and the mean are in the units of Y if certified, and in standardised units if adaptive.
        """
        return self.basis.amplitude

    @property
    def noise_std(self) -> float:
        """The noise's standard deviation in the units of Y, given or estimated."""
        return self.basis.noise_std

    @property
    def space(self) -> Space:
        """The parameters."""
        return self.basis.space

    @property
    def maximize(self) -> bool:
        """Whether `suggest` seeks large outcomes. Models are always of Y itself."""
        return self.basis.maximize

    @property
    def settings(self) -> dict[str, Any]:
        """`meta_learn`'s options, the penalty that it chose, and the history's size."""
        return self.provenance.settings

    @property
    def shares(self) -> dict[str, list[float]]:
        """Each group's share of the variance of the `"kernel"`, and of that of the `"mean"`."""
        return self.provenance.shares

    @property
    def path(self) -> dict[str, list[Any]]:
        """The penalties tried, the groups that ever entered, and their raw weights at each."""
        return self.provenance.path

    @property
    def notes(self) -> Sequence[str]:
        """What else the summary says, such as which descriptors count."""
        return self.provenance.notes

    @property
    def is_cold(self) -> bool:
        """Whether a search starts cold: there is no history, or it cannot be told from noise."""
        return self.provenance.cold

    @property
    def has_history(self) -> bool:
        """Whether it was made from more than a space."""
        return self.provenance.has_history

    @property
    def mode(self) -> str:
        """`"certified"` or `"adaptive"`."""
        return self.inference.name

    @property
    def certificate(self) -> Certificate | None:
        """A certified prior's evidence."""
        return getattr(self.inference, "certificate", None)

    @property
    def adaptation(self) -> Adaptation | None:
        """An adaptive prior's model of new tasks."""
        return getattr(self.inference, "adaptation", None)

    @property
    def calibration(self) -> Calibration | None:
        """An adaptive prior's measured widths."""
        return getattr(self.inference, "calibration", None)

    @property
    def bounds(self) -> Tensor:
        """`2 x d`, in natural units."""
        return self.space.bounds.to(self.eta)

    @property
    def groups(self) -> pd.DataFrame:
        """The groups in use by name, the most important first, with their `eta` and `shares`."""
        table = pd.DataFrame(
            {"eta": self.eta.tolist(), **self.shares}, index=self.features.group_names
        )
        used = table[((table["eta"] > 0) | (table["mean"] > 0)).to_numpy()]
        importance = (used["kernel"] + used["mean"]).to_numpy()
        return used.iloc[(-importance).argsort(kind="stable")]

    def confidence(
        self,
        delta: float = 0.1,
        *,
        norm_bound: float | None = None,
        bound: type[CertifiedConfidence] = DualMixtureConfidence,
        warped: bool = False,
    ) -> Confidence:
        """The tightest band that the prior supports. Its `guarantee` says what it promises.

        Args:
            delta: If certified, the total probability of ever missing f, anywhere. If adaptive,
                the share of new results that should fall outside their intervals.
            norm_bound: Certified only: B under `kernel()`, in place of the learned one.
            bound: Certified only: the class of the band.
            warped: Adaptive only: whether the model's outcomes went through `warp`. The widths are
                then those measured for `predict`, which draws diverged runs in too.
        """
        return self.inference.bands(self.basis).for_intervals(delta, norm_bound, bound, warped)

    def norm_bound_for(self, coefficient_norm: float) -> float:
        """The B under `kernel()` that covers every function with coefficients of this length.

        The coefficients are those of f - mean on the kept features, and their length is Euclidean.
        Pass the result as `confidence(norm_bound=...)`.

        Example:
            >>> from botorch_metakel import LegendreFeatures, MetaPrior
            >>> features = LegendreFeatures([[0], [1]], 2)
            >>> MetaPrior.from_weights(features, [0.75, 0.25], 0.1, 1).norm_bound_for(3)
            6.0
        """
        least = float(self.eta[self.eta > 0].min())
        return check_positive("coefficient_norm", coefficient_norm) / least**0.5

    def search_confidence(self, outcomes: int = 1) -> Confidence:
        """The band that `MetaUCB` uses by default, in a model with this many outcomes."""
        return self.inference.bands(self.basis).for_search(outcomes)

    @property
    def guarantee(self) -> str:
        """What `confidence()` promises, or why it cannot be had."""
        try:
            return self.confidence().guarantee
        except ValueError as error:
            return f"No guarantee yet. {error}"


# For functions that return the class that they are given.
Prior = TypeVar("Prior", bound=PriorParts)
