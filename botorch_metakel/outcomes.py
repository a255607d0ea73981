"""Several outcomes of one task, each with its own prior and band, observed together."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor

from botorch_metakel.confidence import CertifiedConfidence, Confidence
from botorch_metakel.errors import as_float
from botorch_metakel.model import MetaGP
from botorch_metakel.prior import MetaPrior


class SafetyError(RuntimeError):
    """No point can be vouched for, so the search must stop."""


def require_proof(name: str, band: Confidence, accept_unproved: bool) -> None:
    """Refuse a certified band whose history gave reason to doubt it, unless that is accepted."""
    if not isinstance(band, CertifiedConfidence) or not band.doubts:
        return
    if not accept_unproved:
        verdict = "does not hold its own history" if band.misfit else "is in doubt"
        raise ValueError(
            f"The prior of {name} {verdict}, so it proves nothing: {' Also, '.join(band.doubts)} "
            "To go on without a guarantee, pass accept_unproved=True."
        )
    band.doubts = []  # The band would otherwise warn of them at every step.


class Outcomes:
    """One `MetaGP` for each of m outcomes, on shared points.

    Attributes:
        X: `t x d` points observed so far.
        Y: `t x m` results.
        models: The m models.
    """

    def __init__(
        self, priors: Sequence[MetaPrior], confidences: Sequence[Confidence], like: Tensor
    ) -> None:
        if len({len(prior.space) for prior in priors}) != 1 or len(priors) != len(confidences):
            raise ValueError(
                "Give one or more priors on the same parameters, and one band for each."
            )
        self.confidences = list(confidences)
        self.X = like.new_zeros(0, len(priors[0].space))
        self.Y = like.new_zeros(0, len(priors))
        self._bind([MetaGP(self.X, self.Y[:, :1], prior) for prior in priors])

    def _bind(self, models: list[MetaGP]) -> None:
        self.models = models
        pairs = zip(self.confidences, models, strict=True)
        self._intervals = [confidence.bind(model) for confidence, model in pairs]

    def observe(self, X: Tensor, Y: Tensor) -> None:
        """Add observations.

        Args:
            X: `n x d` points.
            Y: `n x m` results.
        """
        X, Y = (torch.atleast_2d(as_float(values).to(self.X)) for values in (X, Y))
        if X.shape[1:] != self.X.shape[1:] or Y.shape != (len(X), len(self.models)):
            raise ValueError(
                f"Expected n x {self.X.shape[1]} points and n x {len(self.models)} results, "
                f"got {tuple(X.shape)} and {tuple(Y.shape)}."
            )
        X, Y = torch.cat([self.X, X]), torch.cat([self.Y, Y])
        models = [copy(model) for model in self.models]
        for model, y in zip(models, Y.unbind(-1), strict=True):
            model.set_train_data(X, y, strict=False)
        self._bind(models)
        self.X = X
        self.Y = Y

    def interval(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper ends at `batch x n x d` points, each `batch x n x m`."""
        lower, upper = zip(*(intervals(X) for intervals in self._intervals), strict=True)
        return torch.stack(lower, dim=-1), torch.stack(upper, dim=-1)

    @property
    def contradicted(self) -> list[bool]:
        """For each outcome, whether the observations refute its band's assumptions."""
        pairs = zip(self.confidences, self.models, strict=True)
        return [confidence.contradicted(model) for confidence, model in pairs]
