"""The adaptive mode: what past tasks say to expect of a new one, besides a kernel and a mean."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.adaptive.assembly import with_departure, without_patterns
from botorch_metakel.adaptive.calibration import UNMEASURED, AdaptiveBands, Calibration
from botorch_metakel.adaptive.descriptors import TaskRegression
from botorch_metakel.adaptive.held_out import HeldOut
from botorch_metakel.adaptive.hyperparameters import TaskPrior
from botorch_metakel.adaptive.task import COLD_BELOW, AdaptiveTask
from botorch_metakel.features import Features
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.features.embeddings import with_unseen_label
from botorch_metakel.modes.base import GPPrior, Mode, Prior, Terms, TermsOf
from botorch_metakel.notes import Note, about, replaced
from botorch_metakel.residual import Variances
from botorch_metakel.scale import UNITS, OutcomeScale
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import UNLEARNED, LearnedGeometry
from botorch_metakel.space.matching import Matching
from botorch_metakel.tuning import TUNED

_GIVEN = Note("The mean is that of one task with given descriptors", "given")


class Adaptive(Mode):
    """Each task has its own offset and scale, and may not follow the history.

    `hyperparameters.py` defines the terms. Variances are in standardised units.

    Args:
        lengthscales: `d`, of the residual's Matern kernel.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
        residual: The residual's variance.
        noise: The noise variance.
        trust: The probability, before any result, that the history helps.
        raw: The scale of results that are modelled as they are.
        linked: The scale with the history's link, if it has one of its own.
        warp_margin: That of a search's `Warp`. It is zero if past tasks needed robust scores.
        noise_given: Whether the prior's `noise_std` is the user's, and so holds for a new task.
        calibration: How large the errors were on past tasks.
        learned_geometry: Which labels are alike, and which part of the space the history covers.
        regression: How a task's descriptors bear on its departure, if past tasks had any.
        held_out: The mean without each fold, for a task that is in the history.
    """

    name = "adaptive"
    is_proved = False
    lengthscales: Tensor
    uncertainty: Tensor
    residual: Tensor
    noise: Tensor
    trust: Tensor
    units: Tensor
    noise_given: Tensor

    def __init__(
        self,
        lengthscales: Tensor,
        uncertainty: Tensor,
        residual: Tensor | float,
        noise: Tensor | float,
        trust: Tensor | float,
        raw: OutcomeScale,
        linked: OutcomeScale | None = None,
        warp_margin: float = 0.0,
        noise_given: Tensor | bool = False,
        calibration: Calibration = UNMEASURED,
        learned_geometry: LearnedGeometry = UNLEARNED,
        regression: TaskRegression | None = None,
        held_out: HeldOut | None = None,
    ) -> None:
        super().__init__()
        # What a `MetaGP` computes with is in buffers, and so in its state dict.
        numbers: dict[str, Any] = {
            "lengthscales": lengthscales,
            "uncertainty": uncertainty,
            "residual": residual,
            "noise": noise,
            "trust": trust,
            "units": list(raw.units.values()),
            "noise_given": noise_given,
        }
        for name, value in numbers.items():
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float64).contiguous())
        self.register_load_state_dict_pre_hook(resize_to_saved)
        self.linked = linked or raw
        self.warp_margin = warp_margin
        self.calibration = calibration
        self.learned_geometry = learned_geometry
        self.regression = regression
        self.held_out = held_out

    def replaced(self, **changed: Any) -> Adaptive:
        """A mode with some other arguments."""
        names = list(signature(Adaptive.__init__).parameters)[1:]
        return Adaptive(**{name: getattr(self, name) for name in names} | changed)

    @property
    def raw(self) -> OutcomeScale:
        return OutcomeScale(**dict(zip(UNITS, self.units.tolist(), strict=True)))

    def task_prior(
        self, terms: Callable[[Tensor], Terms], amplitude: float, geometry: Geometry
    ) -> TaskPrior:
        """What a task's model needs, with the kernel and the mean that `terms` evaluates."""
        return TaskPrior(
            terms=terms,
            amplitude=amplitude,
            geometry=geometry,
            lengthscales=self.lengthscales.double(),
            residual=float(self.residual),
            noise=float(self.noise),
            trust=float(self.trust),
            units=self.raw,
        )

    def condition(
        self, prior: GPPrior, X: Tensor, y: Tensor, variances: Tensor | None
    ) -> AdaptiveTask:
        expected = self.task_prior(
            TermsOf(prior, self.uncertainty), prior.amplitude, prior.geometry
        )
        noise_std = prior.noise_std if self.noise_given else None
        return AdaptiveTask(
            replace(expected, noise_std=noise_std, exact=prior.exact), X, y, variances
        )

    def bands(self, prior: GPPrior) -> AdaptiveBands:
        return AdaptiveBands(self.calibration, prior.maximize)

    def scale_for(self, y: Tensor, maximize: bool, search: bool = False) -> OutcomeScale:
        """A search needs only the results' order, so it has no link, and flat priors."""
        if search or self.linked.is_flat:
            return replace(self.raw, scale_std=0.0).bent(y, maximize, self.warp_margin)
        bent = self.linked.bent(y, maximize, TUNED.warp_margin, least_unit=self.linked.scale)
        return bent if bent.reach > TUNED.diverged else replace(bent, reach=0.0)

    def on(self, scale: OutcomeScale) -> Adaptive:
        return self.replaced(raw=scale)

    def negated(self) -> Adaptive:
        held_out = self.held_out and self.held_out.negated()
        return self.replaced(
            raw=self.raw.negated(), linked=self.linked.negated(), held_out=held_out
        )

    def without_own_task(self, prior: Prior, X: Tensor) -> Prior:
        if self.held_out is None or not len(X):
            return prior
        space = prior.space
        X = X.detach().cpu()
        if (explored := self.learned_geometry.explored) is not None:
            X, _ = Matching(explored, space).read(X)
            space = explored
        weights = self.held_out.mean_without(Geometry(space).coordinates(X))
        if weights is None:
            return prior
        # The task's own departure is among the patterns, so the residual takes their place.
        prior, variance = without_patterns(replace(prior, mean_weights=weights.to(prior.eta)))
        mode = self.replaced(residual=self.residual + variance, held_out=None)
        return replace(prior, inference=mode)

    def stationary_lengthscales(self, prior: GPPrior) -> Tensor:
        return self.lengthscales

    def variances(self, prior: GPPrior) -> Variances:
        if self.trust < COLD_BELOW:
            return super().variances(prior)
        return Variances(prior.amplitude, float(self.residual))

    def unexplained(self, prior: GPPrior) -> float:
        return float(self.residual + self.noise)

    @property
    def relative_noise(self) -> float:
        return float(self.noise)

    def given(self, prior: Prior, values: Mapping[str, Any]) -> Prior:
        if self.regression is None:
            return super().given(prior, values)
        if not self.regression.needs_descriptors:
            return prior
        # Earlier descriptors have taken their share of the variance already.
        explained = 0.0 if about(prior.notes, "given") else self.regression.explained
        return replace(
            with_departure(prior, self.regression.loadings(values), explained),
            provenance=replace(prior.provenance, best=None),
            notes=replaced(prior.notes, _GIVEN),
        )

    def over(self, matching: Matching, explored: Space) -> Adaptive:
        embeddings = {}
        for column, match in matching.matches.values():
            if match.new.is_label and match.old.name in self.learned_geometry.embeddings:
                rows = [match.old.position(label) for label in match.new.choices]
                known = with_unseen_label(self.learned_geometry.embeddings[match.old.name])
                embeddings[matching.new.names[column]] = known[rows]
        # A parameter whose effect is unknown is taken to matter as much as an average one.
        added = sum(len(p.choices) != 1 for p in matching.added)
        lost = sum(not p.has_default and len(p.choices) != 1 for p in matching.dropped)
        unknown = min((added + lost / 2) / len(matching.old), 1.0)
        return self.replaced(
            lengthscales=self._lengthscales_over(matching),
            residual=self.residual + unknown,
            learned_geometry=LearnedGeometry(embeddings, explored),
        )

    def _lengthscales_over(self, matching: Matching) -> Tensor:
        cold = Geometry(matching.new).lengthscales.tolist()
        lengthscales = list(cold)
        if matching.old.is_wide or matching.new.is_wide:
            return self.lengthscales.new_tensor(cold)
        for old_column, (column, match) in matching.matches.items():
            learned = float(self.lengthscales[old_column])
            if match.old.is_label and match.new.is_label:
                lengthscales[column] = learned
            elif not (match.old.is_label or match.new.is_label):
                # A narrow range has fine structure that the history could not show.
                lengthscales[column] = min(learned / match.stretch, max(learned, cold[column]))
        return self.lengthscales.new_tensor(lengthscales)

    def to_dict(self) -> dict[str, Any]:
        return {
            "lengthscales": self.lengthscales,
            "uncertainty": self.uncertainty,
            "residual": self.residual,
            "noise": self.noise,
            "trust": self.trust,
            "raw": self.raw.to_dict(),
            "linked": self.linked.to_dict(),
            "warp_margin": self.warp_margin,
            "noise_given": bool(self.noise_given),
            "calibration": self.calibration,
            "learned_geometry": self.learned_geometry.to_dict(),
            "regression": self.regression,
            "held_out": self.held_out,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], space: Space, features: Features) -> Adaptive:
        learned_geometry = LearnedGeometry.from_dict(entry["learned_geometry"], space)
        widths = len(learned_geometry.explored or space), features.num_features
        mode = cls(
            lengthscales=entry["lengthscales"],
            # A list cannot show that a matrix without rows has two dimensions.
            uncertainty=entry["uncertainty"] or torch.zeros(0, 0),
            residual=entry["residual"],
            noise=entry["noise"],
            trust=entry["trust"],
            raw=OutcomeScale.from_dict(entry["raw"]),
            linked=OutcomeScale.from_dict(entry["linked"]),
            warp_margin=float(entry["warp_margin"]),
            noise_given=bool(entry["noise_given"]),
            calibration=Calibration(**entry["calibration"]),
            learned_geometry=learned_geometry,
            regression=entry["regression"] and TaskRegression(**entry["regression"]),
            held_out=entry["held_out"] and HeldOut.from_dict(entry["held_out"], *widths),
        )
        sizes = (mode.lengthscales.shape, mode.uncertainty.shape[:-1])
        if sizes != (Geometry(space).lengthscales.shape, (features.num_features,)):
            raise ValueError("the sizes of its parts disagree")
        if mode.lengthscales.min() <= 0 or min(mode.residual, mode.noise) < 0:
            raise ValueError("a lengthscale or a variance is not positive")
        if not 0 <= mode.trust <= 1:
            raise ValueError("its trust is no probability")
        return mode
