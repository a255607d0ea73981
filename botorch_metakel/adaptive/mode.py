"""The adaptive mode."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.adaptive.adaptation import COLD_BELOW, WIDE_MARGIN, Adaptation
from botorch_metakel.adaptive.assembly import with_departure, without_patterns
from botorch_metakel.adaptive.calibration import AdaptiveBands, Calibration
from botorch_metakel.adaptive.descriptors import TaskRegression
from botorch_metakel.adaptive.held_out import HeldOut
from botorch_metakel.adaptive.task import AdaptiveTask, TaskPrior
from botorch_metakel.adaptive.units import Linked
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.features.embeddings import with_unseen_label
from botorch_metakel.modes.base import Mode
from botorch_metakel.modes.basis import Basis, TermsOf
from botorch_metakel.residual import Variances
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import UNLEARNED, LearnedGeometry
from botorch_metakel.space.matching import Matching
from botorch_metakel.warp import Warp

# After a link, results are bent only if one lies this many deviations beyond the knee. A bend for
# less made predictions worse in `benchmarks.predictions`.
_DIVERGED = 25.0
_SHARED_ARGUMENTS = (
    "adaptation",
    "calibration",
    "learned_geometry",
    "regression",
    "linked",
    "held_out",
)


class Adaptive(Mode):
    """Each task has its own offset and scale, and may not follow the history.

    Args:
        adaptation: How the prior meets a new task.
        calibration: How large its errors were on past tasks.
        noise_given: Whether the basis's `noise_std` is the user's, and so holds for a new task.
        learned_geometry: Which labels are alike, and which part of the space the history covers.
        regression: How a task's descriptors bear on its departure, if past tasks had any.
        linked: The history's link, and a task's units under it, if they were learned.
        held_out: The mean without each fold, for a task that is in the history.
    """

    name = "adaptive"
    allows_imputation = True
    is_proved = False
    inflations: Tensor
    noise_given: Tensor

    def __init__(
        self,
        adaptation: Adaptation,
        calibration: Calibration,
        noise_given: bool,
        learned_geometry: LearnedGeometry = UNLEARNED,
        regression: TaskRegression | None = None,
        linked: Linked | None = None,
        held_out: HeldOut | None = None,
    ) -> None:
        super().__init__()
        self.held_out = held_out
        self.linked = linked
        self.learned_geometry = learned_geometry
        self.regression = regression
        self.adaptation = adaptation
        self.calibration = calibration
        inflations = torch.tensor(calibration.inflations, dtype=torch.float64)
        self.register_buffer("inflations", inflations)
        self.register_buffer("noise_given", torch.tensor(noise_given))
        self.register_load_state_dict_pre_hook(resize_to_saved)

    def condition(
        self, basis: Basis, X: Tensor, y: Tensor, variances: Tensor | None
    ) -> AdaptiveTask:
        prior = TaskPrior(
            terms=TermsOf(basis, self.adaptation.uncertainty),
            amplitude=basis.amplitude,
            geometry=Geometry(basis.space, X.device, self.learned_geometry),
            adaptation=self.adaptation,
            inflation=float(self.inflations[min(y.shape[-1], len(self.inflations) - 1)]),
            noise_std=basis.noise_std if self.noise_given else None,
        )
        return AdaptiveTask(prior, X, y, variances)

    def bands(self, basis: Basis) -> AdaptiveBands:
        return AdaptiveBands(self.calibration, self.adaptation.tuning, basis.maximize)

    @property
    def knows_units(self) -> bool:
        return self.linked is not None

    def forecast_warp(self, y: Tensor, maximize: bool) -> Warp:
        if self.linked is None:
            return self.warp(y, maximize)
        warp = Warp.fit(y, maximize, WIDE_MARGIN, self.linked.link, self.linked.units.scale)
        return warp if warp.reach > _DIVERGED else replace(warp, reach=0.0)

    def warp(self, y: Tensor, maximize: bool) -> Warp:
        return Warp.fit(y, maximize, float(self.adaptation.warp_margin))

    def for_search(self) -> Adaptive:
        return self.replaced(adaptation=self.adaptation.replaced(scale_std=0.0), linked=None)

    def negated(self) -> Adaptive:
        return self.replaced(
            adaptation=self.adaptation.replaced(**self.adaptation.units.negated()._asdict()),
            linked=self.linked and Linked(self.linked.link.negated(), self.linked.units.negated()),
            held_out=self.held_out and self.held_out.negated(),
        )

    def without_own_task(self, basis: Basis, X: Tensor) -> tuple[Basis, Mode]:
        if self.held_out is None or not len(X):
            return basis, self
        space = basis.space
        X = X.detach().cpu()
        if (explored := self.learned_geometry.explored) is not None:
            X, _ = Matching(explored, space).read(X)
            space = explored
        weights = self.held_out.mean_without(Geometry(space).coordinates(X))
        if weights is None:
            return basis, self
        # The task's own departure is among the patterns, so the residual takes their place.
        basis, variance = without_patterns(replace(basis, mean_weights=weights.to(basis.eta)))
        adaptation = self.adaptation.replaced(residual=self.adaptation.residual + variance)
        return basis, self.replaced(adaptation=adaptation, held_out=None)

    def for_forecast(self) -> Adaptive:
        if self.linked is None:
            return self
        return self.replaced(adaptation=self.adaptation.replaced(**self.linked.units._asdict()))

    def replaced(self, **changed: Any) -> Adaptive:
        """A mode with some other arguments."""
        shared = {name: getattr(self, name) for name in _SHARED_ARGUMENTS}
        return Adaptive(**{**shared, "noise_given": bool(self.noise_given), **changed})

    def lengthscales(self, basis: Basis) -> Tensor:
        return self.adaptation.lengthscales

    def variances(self, basis: Basis) -> Variances:
        if self.adaptation.trust < COLD_BELOW:
            return super().variances(basis)
        return Variances(basis.amplitude, float(self.adaptation.residual))

    def unexplained(self, basis: Basis) -> float:
        return float(self.adaptation.residual + self.adaptation.noise)

    @property
    def relative_noise(self) -> float:
        return float(self.adaptation.noise)

    def given(self, basis: Basis, values: Mapping[str, Any], again: bool) -> Basis:
        if self.regression is None:
            return super().given(basis, values, again)
        if not self.regression.names:
            return basis
        explained = 0.0 if again else self.regression.explained
        return with_departure(basis, self.regression.loadings(values), explained)

    def over(self, matching: Matching, explored: Space) -> Adaptive:
        embeddings = {}
        for column, match in matching.matches.values():
            if match.new.is_label and match.old.name in self.learned_geometry.embeddings:
                rows = [match.old.position(label) for label in match.new.choices]
                known = with_unseen_label(self.learned_geometry.embeddings[match.old.name])
                embeddings[matching.new.names[column]] = known[rows]
        return self.replaced(
            adaptation=self.adaptation.over(matching),
            learned_geometry=LearnedGeometry(embeddings, explored),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "noise_given": bool(self.noise_given),
            "adaptation": self.adaptation.to_dict(),
            "calibration": self.calibration.to_dict(),
            "terrain": self.learned_geometry.to_dict(),
            "regression": None if self.regression is None else self.regression.to_dict(),
            "linked": None if self.linked is None else self.linked.to_dict(),
            "held_out": None if self.held_out is None else self.held_out.to_dict(),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], basis: Basis) -> Adaptive:
        adaptation = Adaptation.from_dict(entry["adaptation"], basis)
        calibration = Calibration.from_dict(entry["calibration"])
        learned_geometry = LearnedGeometry.from_dict(entry["terrain"], basis.space)
        regression = None if entry["regression"] is None else TaskRegression(**entry["regression"])
        linked = None if entry["linked"] is None else Linked.from_dict(entry["linked"])
        held_out = None
        if entry["held_out"] is not None:
            width = len(learned_geometry.explored or basis.space)
            held_out = HeldOut.from_dict(entry["held_out"], width, basis.features.num_features)
        return cls(
            adaptation,
            calibration,
            bool(entry["noise_given"]),
            learned_geometry,
            regression,
            linked,
            held_out,
        )
