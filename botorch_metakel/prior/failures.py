"""The chance that a setting gives a result, from past tasks' failures and a new task's.

A trial succeeds with probability Phi(f(x)), where f is a Gaussian process around what the history
taught. Its kernel is averaged, by their evidence, over these causes of failure:

    chance: f is a constant, so failures say nothing of where to search.
    one parameter: such as a batch that is too large for the memory.
    a region: in all parameters together.
    a spot: a small neighbourhood.

A *score* is the normal quantile of a chance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.features import Features
from botorch_metakel.features.anova import matern
from botorch_metakel.gp.classifier import Classifier, classify
from botorch_metakel.space import Space
from botorch_metakel.space.geometry import Geometry
from botorch_metakel.trials.states import DONE, FAILED
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import Trials

# The prior probabilities of chance, of any one parameter, of a region and of a spot.
_CAUSES = (0.5, 0.25, 0.2, 0.05)
# Without a history, a trial is expected to succeed with the probability Phi of this.
_USUAL_SCORE = 0.7
# The variance of f's constant.
_LEVEL_VARIANCE = 0.3
# That of the rest, for a boundary that is blurred, and for one that is sharp.
_VARIANCES = (16.0, 2500.0)
# The lengthscale of one parameter in the unit box, and those of a region and of a spot as factors
# on a cold start's.
_LENGTHSCALES = (0.5, 1.5, 0.4)
# Causes with less posterior probability than this are dropped, which saves time.
_NEGLIGIBLE = 0.01
# At most this many successes are used, and as many failures.
_MOST_TRIALS = 128
# A setting that failed is taken to fail again within this share of the box.
_AGAIN = 0.01
# Past failures are kept only if the probability that they are chance is below this.
_BY_CHANCE = 0.1
# The history's score is stored as its projection on the prior's features, at this many further
# points and with this ridge. It stays within this limit, so that a new task can overrule it.
_PROBES = 512
_RIDGE = 1e-3
_MAX_SCORE = 3.0


@dataclass(frozen=True)
class PastFailures:
    """The history's score, which is `level + features(x) @ weights`."""

    level: float
    weights: Tensor

    @classmethod
    def from_dict(cls, entry: dict[str, Any], features: Features) -> PastFailures:
        weights = torch.tensor(entry["weights"], dtype=torch.float64)
        if weights.shape != (features.num_features,):
            raise ValueError("the sizes of its parts disagree")
        return cls(float(entry["level"]), weights)

    def score(self, features: Features, X: Tensor) -> Tensor:
        """Its `n` values at `n x d` points."""
        return (self.level + features(X) @ self.weights.to(X)).clamp(-_MAX_SCORE, _MAX_SCORE)


def _constant(score: float, X: Tensor) -> Tensor:
    return torch.full_like(X[..., 0], score)


_NO_HISTORY = partial(_constant, _USUAL_SCORE)


class SuccessModel:
    """Maps `batch x d` points to the log of their chance of giving a result.

    Args:
        geometry: The space's distances.
        succeeded: `n x d` points that gave one, the newest last.
        failed: `n' x d` points that did not.
        score: Gives the score before these trials.

    Attributes:
        at_random: The probability that the failures have nothing to do with the settings.
    """

    @torch.no_grad()
    def __init__(
        self,
        geometry: Geometry,
        succeeded: Tensor,
        failed: Tensor,
        score: Callable[[Tensor], Tensor] = _NO_HISTORY,
    ) -> None:
        self.geometry = geometry
        self.score = score
        self.failed = geometry.coordinates(failed[-_MOST_TRIALS:])
        X = torch.cat([failed[-_MOST_TRIALS:], succeeded[-_MOST_TRIALS:]])
        self.points = geometry.coordinates(X)
        labels = torch.ones_like(X[:, 0])
        labels[: len(self.failed)] = -1

        self.precisions, self.variances, chances = _causes(geometry)
        kernels = self._covariance(geometry.squared_distances(self.points, self.points))
        classifier = classify(self._mean(X), kernels, labels)
        posterior = (chances.log() + classifier.log_evidence).softmax(-1)
        self.at_random = float(posterior[0])
        kept = posterior >= min(_NEGLIGIBLE, float(posterior.max()))
        self.precisions = self.precisions[kept]
        self.variances = self.variances[kept]
        self.classifier = Classifier(*(part[kept] for part in classifier))
        self.log_weights = (posterior[kept] / posterior[kept].sum()).log()

    def _mean(self, X: Tensor) -> Tensor:
        """`h x n` prior means of f, under each of which the chance is Phi(score)."""
        return self.score(X) * (1 + _LEVEL_VARIANCE + self.variances[:, None]).sqrt()

    def _covariance(self, gaps: Tensor) -> Tensor:
        """`h x n x m`, from `n x m x d` squared distances."""
        correlation = matern((gaps @ self.precisions.T).movedim(-1, 0))
        return _LEVEL_VARIANCE + self.variances[:, None, None] * correlation

    def smooth(self, X: Tensor) -> Tensor:
        """The `m` log chances at `m x d` points, without regard to the very points that failed."""
        cross = self._covariance(
            self.geometry.squared_distances(self.points, self.geometry.coordinates(X))
        )
        variance = _LEVEL_VARIANCE + self.variances[:, None]
        each = self.classifier.log_chance(self._mean(X), variance, cross)
        return (self.log_weights[:, None] + each).logsumexp(0)

    def __call__(self, X: Tensor) -> Tensor:
        points = X.flatten(0, -2).double()
        coordinates = self.geometry.coordinates(points)
        gaps = self.geometry.squared_distances(coordinates, self.failed).sum(-1)
        elsewhere = (1e-9 - (-gaps / _AGAIN**2).expm1()).log().sum(-1)
        return (self.smooth(points) + elsewhere).reshape(X.shape[:-1]).to(X)


def _causes(geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    """The causes' `h x d` inverse square lengthscales, `h` variances and `h` probabilities."""
    cold = geometry.lengthscales
    single, region, spot = _LENGTHSCALES
    each = torch.diag(torch.full_like(cold, single**-2))
    shapes = torch.stack([*each, (region * cold) ** -2, (spot * cold) ** -2])
    chance, parameters, *others = _CAUSES
    chances = cold.new_tensor([*[parameters / len(cold)] * len(cold), *others])
    count = len(_VARIANCES)
    return (
        torch.cat([torch.zeros_like(cold)[None], shapes.repeat(count, 1)]),
        pad(cold.new_tensor(_VARIANCES).repeat_interleave(len(shapes)), (1, 0)),
        pad(chances.repeat(count) / count, (1, 0), value=chance),
    )


@torch.no_grad()
def learn_failures(
    tasks: Tasks, space: Space, features: Features, seed: int
) -> PastFailures | None:
    """Where past trials failed or broke a constraint; or None if that seems to be chance."""
    if not (tasks.bad or tasks.feasible):
        return None
    trials = Trials.joined(tasks.all_trials())
    X = trials.X.double()
    done = trials.are(DONE)
    broken = torch.cat([X[trials.are(FAILED)], X[done & ~trials.feasible]])
    groups = [X[done & trials.feasible], broken]
    rng = np.random.default_rng(seed)
    good, bad = (group[rng.permutation(len(group))[:_MOST_TRIALS]] for group in groups)
    if not (len(good) and len(bad)):
        return None
    usual = float(ndtri(len(good) / (len(good) + len(bad))))
    model = SuccessModel(Geometry(space, X.device), good, bad, partial(_constant, usual))
    if model.at_random > _BY_CHANCE:
        return None

    probes = torch.cat([good, bad, space.sample(_PROBES, seed).to(X)])
    # The two groups were sampled at different rates, which shifts the odds by their ratio.
    shift = np.log(len(groups[0]) / len(good) * len(bad) / len(groups[1]))
    chance = (model.smooth(probes).exp().logit(1e-9) + shift).sigmoid()
    scores = torch.special.ndtri(chance).clamp(-_MAX_SCORE, _MAX_SCORE)
    design = features(probes)
    centred = design - design.mean(0)
    gram = centred @ centred.T
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-300)
    weights = centred.T @ torch.linalg.solve(gram, scores - scores.mean())
    return PastFailures(float(scores.mean() - design.mean(0) @ weights), weights)
