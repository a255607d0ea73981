"""The fitted model, and its parts as one dictionary with the weights of a kernel and a mean.

The default dictionary is followed by two named blocks: the sections on which the shared mean is
built, which have no weight in the kernel, and the patterns, which have none in the mean.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.adaptive.dictionary import LEVEL
from botorch_metakel.adaptive.gls import NormalEquations, centred_design, mean_squares
from botorch_metakel.adaptive.groups import Parts, lone_task_variances
from botorch_metakel.adaptive.mean import NystromFeatures, SharedMean
from botorch_metakel.adaptive.weights import Groups, KernelWeights
from botorch_metakel.features import AnovaFeatures, AugmentedFeatures, Features, JoinedFeatures
from botorch_metakel.gp.kernels import gram_root
from botorch_metakel.modes.base import GPPrior, Prior, Terms
from botorch_metakel.modes.learning import shares_of
from botorch_metakel.trials.tasks import Tasks

PATTERNS = "patterns of past tasks"
# A kernel cannot be zero. If no group survives, all get this variance, which changes nothing.
NEGLIGIBLE = 1e-12
# The summary projects the mean onto the groups with this prior variance. That light ridge shares
# the mean out between groups that the points cannot tell apart.
_PROJECTION_VARIANCE = 10
# A departure's level is measured at this many points.
_PROBES = 256
# Weights on the sections keep this many decimals, which makes a saved prior half as long.
_DECIMALS = 5


def _group(prior: GPPrior, name: str) -> Tensor:
    """`p` flags for the group of this name, if there is one."""
    flags = [group == name for group in prior.features.group_names]
    return torch.tensor(flags, device=prior.eta.device)


@torch.no_grad()
def with_departure(prior: Prior, loadings: Tensor, explained: float) -> Prior:
    """The prior for a task whose departure is predicted.

    Args:
        prior: One with patterns.
        loadings: `r`, how much of each pattern the task has. They replace any earlier ones.
        explained: The share of the patterns' variance that is uncertain no more.
    """
    features = prior.features
    patterns = _group(prior, PATTERNS)
    weights = prior.mean_weights.clone()
    weights[features.spread(patterns)] = loadings.to(weights)
    # Patterns are fitted without offsets, so their levels must not move the mean's.
    averages = features(prior.space.sample(_PROBES).to(weights)).mean(0)
    weights[features.spread(_group(prior, LEVEL))] -= averages @ (weights - prior.mean_weights)
    eta = prior.eta.where(~patterns, (1 - explained) * prior.eta)
    return replace(prior, eta=eta, mean_weights=weights)


@torch.no_grad()
def without_patterns(prior: Prior) -> tuple[Prior, float]:
    """The prior with next to no weight on its patterns, and the variance that they had."""
    patterns = _group(prior, PATTERNS)
    values = prior.features(prior.space.sample(_PROBES).to(prior.eta))
    variances = prior.eta * prior.features.sum_groups(values.var(0))
    eta = prior.eta.where(~patterns, NEGLIGIBLE * prior.eta)
    return replace(prior, eta=eta), prior.amplitude * float(variances[patterns].sum())


class Assembled(NamedTuple):
    """A prior's p groups of d features, and what was learned in their terms."""

    features: Features
    variances: Tensor  # `p`
    mean_weights: Tensor  # `d`
    uncertainty: Tensor  # `d x r`, a root of the covariance of the mean's weights
    positions: list[int]  # where the dictionary's groups, and then any patterns, are among the p


@dataclass(frozen=True)
class Fitted:
    """The mean and the variances of a task's scores.

    Attributes:
        dictionary: p groups.
        variances: `p`, their weights.
        parts: The weights of the other base kernels.
        mean: The shared mean.
        coefficient: The factor on it that held-out tasks favour.
        level: The average of that product at past points. The mean is fitted without offsets, so
            this is arbitrary, and the default dictionary takes it out.
    """

    dictionary: Features
    variances: Tensor
    parts: Parts
    mean: SharedMean
    coefficient: float
    level: float

    @classmethod
    def of(
        cls,
        dictionary: Features,
        groups: Groups,
        weights: KernelWeights,
        mean: SharedMean,
        probes: Tasks,
    ) -> Fitted:
        """The model with the lasso's weights, whose mean is levelled on some rows of each task."""
        variances, others = weights.variances.split([dictionary.num_groups, len(Parts._fields)])
        if len(probes) == 1:
            variances = lone_task_variances(variances, groups)
        level = weights.coefficient * float(mean.averages(probes) @ mean.weights)
        return cls(dictionary, variances, Parts(*others.tolist()), mean, weights.coefficient, level)

    @property
    def residual(self) -> float:
        """The Matern term's variance, with the part of the mean's error that has no features."""
        return self.parts.residual + self.parts.error * self.mean.leftover

    @property
    def shift(self) -> float:
        """What the dictionary's constant adds to the mean."""
        return -self.level if isinstance(self.mean.features, NystromFeatures) else 0.0

    @property
    def _uncertainty(self) -> Tensor:
        """A root of the covariance of the mean's weights, at its learned size."""
        return self.parts.error**0.5 * self.mean.uncertainty

    @torch.no_grad()
    def held_out_terms(self, X: Tensor, real: Tensor, tasks: np.ndarray) -> Terms:
        """The terms at b past tasks' points, with the mean and the patterns of the other folds.

        Args:
            X: `b x n x d` points.
            real: `b x n`, which of them are no padding.
            tasks: `b` positions in the history.
        """
        shared = self.mean
        folds = tasks % len(shared.held_out)
        values = shared.features(X)
        weights = shared.held_out_weights[folds]
        mean = (values @ weights[..., None])[..., 0]
        # A mean's level is free, so each fold's is shifted to that of the whole history's mean.
        mean += ((shared.weights - weights) @ values[real].mean(0))[:, None]

        variances = self.dictionary.spread(self.variances)
        kept = variances.nonzero()[:, 0]
        groups = self.dictionary.evaluate(X, kept) * variances[kept].sqrt()
        if exact := self.dictionary.exact_sum(self.variances):
            groups = torch.cat([groups, gram_root(exact.covariance(X, X))], dim=-1)
        patterns = values @ shared.patterns.held_out[folds] * self.parts.patterns**0.5
        return Terms(
            mean=self.coefficient * mean + self.shift,
            root=torch.cat([groups, patterns], dim=-1),
            mean_root=values @ self._uncertainty,
        )

    @property
    def has_kernel(self) -> bool:
        """Whether any group of the learned kernel survives."""
        return bool(self.variances.any() or self.parts.patterns)

    def assemble(self) -> Assembled:
        """Join the dictionary, the mean's sections and the patterns."""
        shared = self.mean
        variances = self.variances
        if not self.has_kernel:
            variances = variances + NEGLIGIBLE
        mean_weights = self.coefficient * shared.weights
        uncertainty = self._uncertainty
        positions = list(range(len(variances)))
        if not isinstance(shared.features, NystromFeatures):
            return Assembled(self.dictionary, variances, mean_weights, uncertainty, positions)

        mixing = shared.features.mixing
        sections: Features = shared.features.sections
        variances = pad(variances, (0, sections.num_groups))
        if rank := shared.patterns.rank:
            directions = (mixing @ shared.patterns.directions).round(decimals=_DECIMALS)
            sections = AugmentedFeatures(sections, directions, [rank], [PATTERNS])
            positions.append(len(variances))
            variances = pad(variances, (0, 1), value=self.parts.patterns)
        around = (self.dictionary.num_features, rank)
        mean_weights = pad(mixing @ mean_weights, around)
        mean_weights[self.dictionary.num_features - 1] = self.shift
        return Assembled(
            features=JoinedFeatures([self.dictionary, sections]),
            variances=variances,
            mean_weights=mean_weights,
            uncertainty=pad((mixing @ uncertainty).round(decimals=_DECIMALS), (0, 0, *around)),
            positions=positions,
        )

    def held_out_mean_weights(self, probes: Tasks) -> Tensor:
        """`k x d`, `assemble`'s weights of the mean without each fold, levelled on some tasks."""
        rows = []
        averages = self.mean.averages(probes)
        for posterior in self.mean.held_out:
            mean = replace(self.mean, weights=posterior.mean)
            level = self.coefficient * float(averages @ mean.weights)
            rows.append(replace(self, mean=mean, level=level).assemble().mean_weights)
        return torch.stack(rows)

    def shares(self, prior: GPPrior, probes: Tasks, tasks: Tasks) -> dict[str, list[float]]:
        """The `shares` of the prior that was assembled from this."""
        shares = shares_of(self._with_mean_in_groups(prior, probes), tasks)
        return shares if self.has_kernel else {**shares, "kernel": [0.0] * len(prior.eta)}

    @torch.no_grad()
    def _with_mean_in_groups(self, prior: GPPrior, tasks: Tasks) -> GPPrior:
        """The prior with its mean projected onto the named groups at some tasks' points."""
        is_anchored = isinstance(self.mean.features, NystromFeatures)
        if not (is_anchored and isinstance(self.dictionary, AnovaFeatures)):
            return prior
        pairs = [(X, prior.features(X) @ prior.mean_weights) for X, _ in tasks]
        design = centred_design(replace(tasks, pairs=pairs), self.dictionary)
        parts = [NormalEquations.of(block.features, block.targets) for block in design.blocks]
        squares = mean_squares(design)
        # A parameter's whole effect goes under its own name.
        natural = (~self.dictionary.in_second_basis).to(squares)
        variances = _PROJECTION_VARIANCE * natural / (squares @ natural).clamp_min(NEGLIGIBLE)
        weights = sum(parts[1:], start=parts[0]).solve(variances).mean
        rest = len(prior.mean_weights) - len(weights)
        return replace(prior, mean_weights=pad(weights, (0, rest)))
