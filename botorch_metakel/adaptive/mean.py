"""The mean that a scored history shares, with its error. `gls.py` defines the terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.adaptive import gls
from botorch_metakel.adaptive.gls import NormalEquations, Patterns, WeightPosterior
from botorch_metakel.adaptive.pilot import Pilot
from botorch_metakel.features import Features, SectionFeatures
from botorch_metakel.features.anova import matern
from botorch_metakel.features.base import Columns
from botorch_metakel.features.kernels import KernelSections
from botorch_metakel.modes.learning import Step
from botorch_metakel.solver import Design
from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.tasks import Tasks

# The mean uses every task. Lengthscales and weights are few, and a sample of this size fixes them.
SAMPLED_TASKS = 256
# The mean has this many of the history's points as anchors, which bounds the cost of a prediction.
_PAST_ANCHORS = 224
# These are spread over the space, so that the mean's error can be large where the history is not.
_SOBOL_ANCHORS = 32
# Anchors may nearly coincide, and this keeps the weights on them moderate.
_JITTER = 1e-6
# The mean's error is kept in the directions that hold the most variance over this many points.
_PROBES = 192
# Up to this many columns of whole numbers are taken for a grid of settings.
_LEAST_BITS = 20


class NystromFeatures(Features):
    """Combinations of a kernel's sections whose products add up to about the kernel.

    They are used in learning only. A prior holds the sections themselves, which are cheaper.

    Attributes:
        sections: The a sections.
        gram: Maps `batch x n x d` points to the kernel's own `batch x n x n` matrices.
        mixing: `a x a`. Weights w on these features equal `mixing @ w` on the sections.
    """

    mixing: Tensor

    def __init__(
        self, sections: SectionFeatures | KernelSections, gram: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__(sections.group_sizes, sections.group_names, sections.bounds)
        self.sections = sections
        self.gram = gram
        matrix = sections(sections.anchors)
        identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
        root = torch.linalg.cholesky(matrix + _JITTER * identity)
        self.register_buffer("mixing", torch.linalg.solve_triangular(root.T, identity, upper=True))

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        return self.sections(X) @ self.mixing[:, columns]

    def plus(self, features: Features, weights: Tensor, own_weight: float) -> NystromFeatures:
        """The features of a weighted sum of p base kernels and this Matern kernel."""
        assert isinstance(self.sections, SectionFeatures)
        return NystromFeatures(
            KernelSections(features, weights, self.sections, own_weight),
            lambda X: features.covariance(X, X, weights) + own_weight * self.gram(X),
        )


def matern_gram(geometry: Geometry, lengthscales: Tensor, X: Tensor) -> Tensor:
    """The `batch x n x n` correlations of `batch x n x d` points."""
    unit = geometry.coordinates(X)
    return matern(geometry.squared_distances(unit, unit) @ lengthscales.pow(-2))


def spread_points(tasks: Tasks, space: Space, count: int, seed: int = 0) -> Tensor:
    """`count x d` points like those that a new task may have.

    If whole numbers stand for objects, as the bits of a fingerprint do, most of the box stands for
    nothing, and past points are taken instead.
    """
    X = torch.cat([X for X, _ in tasks.pairs[:SAMPLED_TASKS]]).double().cpu()
    are_codes = not any(p.is_label or p.is_discrete for p in space) and bool((X % 1 == 0).all())
    if not (space.is_wide or (are_codes and len(space) > _LEAST_BITS)):
        return space.sample(count, seed)
    return X[np.random.default_rng(seed).integers(len(X), size=count)]


def nystrom_features(
    tasks: Tasks, geometry: Geometry, lengthscales: Tensor, rng: np.random.Generator
) -> NystromFeatures:
    """Anchor the Matern kernel at the scored tasks' points: the best first, then at random."""
    X = torch.cat([X for X, _ in tasks]).cpu().numpy()
    rewards = torch.cat([Y[:, 0] for _, Y in tasks]).cpu().numpy() * (1 if tasks.maximize else -1)
    best = np.argsort(-rewards, kind="stable")[: _PAST_ANCHORS // 4]
    order = np.concatenate([best, rng.permutation(len(X))[: 8 * _PAST_ANCHORS]])
    firsts = np.sort(np.unique(X[order], axis=0, return_index=True)[1])
    past = X[order[firsts[:_PAST_ANCHORS]]]
    space = geometry.space
    others = spread_points(tasks, space, _SOBOL_ANCHORS).numpy()
    anchors = np.unique(np.concatenate([past, others]), axis=0)
    sections = SectionFeatures(
        bounds=space.bounds,
        log=[parameter.log for parameter in space],
        labels=[parameter.is_label for parameter in space],
        lengthscales=lengthscales.expand(len(space)).contiguous(),
        anchors=torch.from_numpy(anchors),
        layouts=[geometry.learned_geometry.embeddings.get(name) for name in space.names],
    )
    gram = partial(matern_gram, geometry, lengthscales)
    return NystromFeatures(sections.to(lengthscales.device), gram)


@dataclass(frozen=True)
class SharedMean:
    """The shared mean, in d features of its own.

    Attributes:
        features: Those features.
        weights: `d`.
        uncertainty: `d x r`, a thin root of their covariance.
        leftover: The average variance of the mean's error that this root leaves out.
        unseen: The prior variance of the part of the mean that the features cannot express.
        held_out: The weights' posterior without each fold of the sample.
        patterns: How the sample's tasks differ.
    """

    features: Features
    weights: Tensor
    uncertainty: Tensor
    leftover: float
    unseen: float
    held_out: list[WeightPosterior]
    patterns: Patterns

    @property
    def held_out_weights(self) -> Tensor:
        """`k x d`."""
        return torch.stack([posterior.mean for posterior in self.held_out])

    @torch.no_grad()
    def averages(self, tasks: Tasks) -> Tensor:
        """`d`, the features' averages over these tasks' points, where each task counts the same."""
        values = self.features(torch.cat([X for X, _ in tasks]))
        parts = values.split([len(X) for X, _ in tasks])
        return torch.stack([part.mean(0) for part in parts]).mean(0)


def equal_shares(squares: Tensor) -> Tensor:
    """`p` weights that give groups of these mean squares equal parts of a total variance of one."""
    varies = squares > 1e-20 * squares.max()
    if not varies.any():
        raise ValueError("No base kernel varies within a task, so there is nothing to learn.")
    return varies / squares.clamp_min(1e-300) / varies.sum()


def fit_mean(
    tasks: Tasks, space: Space, features: Features, pilot: Pilot, step: Step
) -> SharedMean:
    """Fit the mean to all scored tasks, and again without each fold of a sample of them.

    Args:
        tasks: The scored tasks.
        space: Their parameters.
        features: The pilot's kernel as `NystromFeatures`, or else the user's dictionary. Only the
            first gets patterns.
        pilot: The sizes of the mean, the departures and the noise.
        step: Reports progress.
    """
    design = gls.centred_design(tasks.select(range(min(len(tasks), SAMPLED_TASKS))), features)
    anchored = isinstance(features, NystromFeatures)
    unit = pilot.lengthscales.new_ones(features.num_features)
    if not anchored:
        squares = features.sum_groups(gls.mean_squares(design))
        unit = pilot.contrast * features.spread(equal_shares(squares))
    # Whatever part of the pilot's kernel the features miss acts as noise.
    missed = max(pilot.contrast - float(unit @ gls.mean_squares(design)), 0.0)
    noise = pilot.noise + missed * (pilot.shared + pilot.own)
    own = pilot.own * unit

    def whiten(design: Design) -> list[gls.Whitened]:
        return [gls.whiten(b, gls.cholesky(b, own, noise)) for b in design.blocks]

    whitened = whiten(design)
    folds = gls.fold_equations(design, whitened)
    total = sum(folds[1:], start=folds[0])
    for first in range(SAMPLED_TASKS, len(tasks), SAMPLED_TASKS):
        step(f"mean, task {first} of {len(tasks)}")
        chunk = tasks.select(range(first, min(first + SAMPLED_TASKS, len(tasks))))
        for white in whiten(gls.centred_design(chunk, features)):
            total += NormalEquations.of(*white)

    variances = total.fit_variances(pilot.shared * unit, features)
    posterior = total.solve(variances)
    held_out = [(total - fold).solve(variances) for fold in folds]
    means = torch.stack([each.mean for each in [*held_out, posterior]])

    points = spread_points(tasks, space, _PROBES, seed=1).to(unit)
    with torch.no_grad():
        probes = features(points).nan_to_num(0, 0, 0)
    uncertainty, leftover = _truncate(posterior.root(), probes)
    unseen = unexpressed = 0.0
    if isinstance(features, NystromFeatures):
        unseen = float(variances[0])
        whole = features.gram(points[:, None]).mean()
        unexpressed = max(float(whole - probes.square().sum(-1).mean()), 0.0)
    return SharedMean(
        features=features,
        weights=posterior.mean,
        uncertainty=uncertainty,
        leftover=leftover + unseen * unexpressed,
        unseen=unseen,
        held_out=held_out,
        patterns=gls.find_patterns(design, whitened, own, means, wanted=anchored),
    )


def _truncate(root: Tensor, probes: Tensor) -> tuple[Tensor, float]:
    """A root's `d x r` leading directions, and the variance left over.

    Args:
        root: `d x d`, of the weights' covariance.
        probes: `n x d` features, at which variance is measured.
    """
    errors = (probes - probes.mean(0)) @ root
    variances, directions = torch.linalg.eigh(errors.T @ errors / len(errors))
    leftover = variances[: -gls.RANK].sum().clamp_min(0)
    return root @ directions[:, -gls.RANK :], float(leftover)
