"""The expected gain in hypervolume, for campaigns with several outcomes, limits or targets.

Terms:
    objective: An outcome turned so that more is better. With weights there is one, their sum.
    reference point: The objectives below which a point adds nothing. Two are used. The *typical*
        one is the median prediction, so it favours points that are better than usual in every
        objective. The *wide* one lies below the whole front, so that its ends are explored too.
    radius: How far a point's objectives u extend from the reference along a direction w, which is
        min_j u_j / w_j.

The hypervolume of a set in k objectives is proportional to the average, over directions, of its
largest radius to the power k (Golovin and Zhang, 2020). That needs no decomposition into boxes, so
it costs the same for any k, and for k = 1 it gives the expected improvement.

As in BoTorch's qLogNEHVI, the tried and pending points are drawn jointly with each candidate. That
allows for noise, for running trials and for results that lack an outcome. qLogNEHVI itself needs a
first result, and evaluates the features of every tried point again for each candidate.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.models import ModelList
from botorch.utils.multi_objective import is_non_dominated
from botorch.utils.sampling import draw_sobol_normal_samples
from torch import Tensor

from botorch_metakel.confidence.views import view_of
from botorch_metakel.gp.process import ConditionedProcess
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.chances import LIKELY, SURE, chance_within
from botorch_metakel.search.response import Response
from botorch_metakel.weighting import Weighting

_NUM_SAMPLES = 96
# Each draw is measured along this many directions of its own. Some start at the wide reference.
_NUM_DIRECTIONS = 6
_WIDE_DIRECTIONS = 2
# An objective's extent above a reference counts as at least this share of its deviation.
_LEAST_EXTENT = 0.3
# The level of a draw is its average at this many points of the space.
_ANCHORS = 12
# At most this many tried points, those nearest the front, are drawn.
_MOST_TRIED = 96
# The wide reference lies this share of the front's extent below its worst ends.
_MARGIN = 0.1
# Drawn points get this share of the outcome's variance as noise, so that they may coincide.
_JITTER = 1e-6
# A limit turns from met to missed over this share of the outcome's deviation.
_SOFTNESS = 0.02
# Where no draw improves, points are ranked by their nearest miss, with this weight.
_NEAR_MISS = 1e-6
# A point that is not sure to meet the limits keeps this share of its value at `explore=1`. So it is
# tried only if it promises several times as much as any sure one.
_UNSURE_SHARE = 0.1
# Sure turns to unsure over about this much probability.
_SURE_SOFTNESS = 0.01


class _JointSamples(NamedTuple):
    """One outcome's s joint draws at the known points."""

    process: ConditionedProcess
    base_samples: Tensor  # `n x s` standard normal values behind the draws
    candidate_samples: Tensor  # `s`, those of a candidate


class ScalarizedEHVI(AcquisitionFunction):
    """The expected hypervolume improvement of `n x 1 x d` points, by random scalarisations.

    Args:
        responses: The m outcomes.
        aims: What is wanted of them.
        tried: `t x d` points that have some result.
        typical: `n x d` points that stand for the choices, from which the reference is set.
        explore: A factor on all uncertainty.
        weighting: The points' chances and costs.
    """

    def __init__(
        self,
        responses: Sequence[Response],
        aims: Aims,
        tried: Tensor,
        typical: Tensor,
        explore: float,
        weighting: Weighting,
    ) -> None:
        super().__init__(ModelList(*(response.predictive_model for response in responses)))
        self.responses = responses
        self.aims = aims
        self.weighting = weighting
        self.explore = explore
        self.unsure_share = min(_UNSURE_SHARE * explore**2, 1.0)
        # Without a history, only the neighbours of tried points would ever be sure.
        self.known_limits = [
            limit
            for limit in aims.limits
            if not any(responses[j].prior.is_cold for j in limit.linear.columns)
        ]
        self.outcome_stds = typical.new_tensor([response.outcome_std for response in responses])
        self.processes = [view_of(response.predictive_model).process() for response in responses]
        log_success = weighting.log_success
        if log_success and (likely := log_success(typical).exp() >= LIKELY).any():
            typical = typical[likely]
        points = torch.cat([typical, tried])
        predicted = torch.stack([response.median(points) for response in responses], dim=-1)
        self.ref_points, self.extent = self._reference_points(predicted)
        self.anchors = typical[:: max(1, len(typical) // _ANCHORS)][:_ANCHORS]
        self.tried = tried[self._most_relevant(predicted[len(typical) :])]
        count = len(self.ref_points)
        normal = _sobol_normal(count, _NUM_SAMPLES * _NUM_DIRECTIONS, typical).abs() + 1e-9
        directions = normal / normal.norm(dim=0)
        self.directions = directions.reshape(count, _NUM_DIRECTIONS, _NUM_SAMPLES) * self.extent
        self.set_X_pending()

    def _objectives(self, Y: Tensor) -> Tensor:
        return self.aims.objectives(
            Y, [response.sign for response in self.responses], self.outcome_stds
        )

    def _reference_points(self, Y: Tensor) -> tuple[Tensor, Tensor]:
        """The `k x directions x 1` references and extents above them, from `n x m` predictions."""
        objectives = self._objectives(Y)
        within = self.aims.within_limits(Y)
        if within.any():
            objectives = objectives[within]
        front = objectives[is_non_dominated(objectives)]
        best = front.amax(0)
        worst = front.amin(0)
        typical = objectives.median(0).values
        wide = (worst - _MARGIN * (best - worst)).minimum(typical)
        references = [wide] * _WIDE_DIRECTIONS + [typical] * (_NUM_DIRECTIONS - _WIDE_DIRECTIONS)
        above = front[:, None] - torch.stack(references)
        extents = (above * (above >= 0).all(-1, keepdim=True)).amax(0).clamp_min(_LEAST_EXTENT)
        return torch.stack(references).T[..., None], extents.T[..., None]

    def _most_relevant(self, Y: Tensor) -> Tensor:
        """The positions of the tried points that the fewest others are expected to beat."""
        if len(Y) <= _MOST_TRIED:
            return torch.arange(len(Y), device=Y.device)
        objectives = self._objectives(Y).masked_fill(
            ~self.aims.within_limits(Y)[:, None], -torch.inf
        )
        beaten = torch.cat(
            [(objectives >= part[:, None]).all(-1).sum(-1) for part in objectives.split(256)]
        )
        return beaten.argsort(stable=True)[:_MOST_TRIED]

    @torch.no_grad()
    def set_X_pending(self, X_pending: Tensor | None = None) -> None:
        """Draw the outcomes at the anchors, the tried points and these `n x d` ones."""
        self.X_pending = self.tried[:0] if X_pending is None else X_pending
        known = torch.cat([self.anchors, self.tried, self.X_pending])
        base_samples = _sobol_normal(len(self.responses) * (len(known) + 1), _NUM_SAMPLES, known)
        base_samples = base_samples.unflatten(0, (len(known) + 1, -1)) * self.explore
        self.drawn = []
        for j, (process, response) in enumerate(zip(self.processes, self.responses, strict=True)):
            mean, _ = process.embed(known)
            noise = torch.full_like(mean, _JITTER * response.predictive_model.task.outcome_std**2)
            conditioned = ConditionedProcess(process, known, mean, noise)
            self.drawn.append(_JointSamples(conditioned, base_samples[1:, j], base_samples[0, j]))
        # A shift of a whole outcome changes no ranking. Before any result it is most of the
        # uncertainty, so each draw's shift is taken out, unless it decides whether a limit is met.
        limited = {j for limit in self.aims.limits for j in limit.linear.columns}
        free = [
            not len(response.y) and j not in limited for j, response in enumerate(self.responses)
        ]
        self.levels = self._latent_samples(self.anchors)[1].mean(0) * known.new_tensor(free)
        self.best = known.new_zeros(_NUM_DIRECTIONS, _NUM_SAMPLES)
        if len(known) > len(self.anchors):
            Y = self._draw(known[len(self.anchors) :])
            met = self._feasibility(Y)[:, None] > 0.5
            self.best = (self._hypervolume_scalarization(Y) * met).amax(0).clamp_min(0)

    def _latent_samples(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """At `n x d` points, the models' `n x 1 x m` means and `n x s x m` drawn deviations."""
        means = []
        deviations = []
        for drawn in self.drawn:
            mean, state = drawn.process.embed(X)
            rest = (drawn.process.variance(state) + 1e-300).sqrt()
            means.append(mean[:, None])
            deviations.append(
                state.whitened @ drawn.base_samples + rest[:, None] * drawn.candidate_samples
            )
        return torch.stack(means, dim=-1), torch.stack(deviations, dim=-1)

    def _draw(self, X: Tensor) -> Tensor:
        """`n x s x m` outcomes in the user's units."""
        means, deviations = self._latent_samples(X)
        warped = (means + deviations - self.levels).unbind(-1)
        columns = [r.scale.inverse(y) for r, y in zip(self.responses, warped, strict=True)]
        return torch.stack(columns, dim=-1)

    def _hypervolume_scalarization(self, Y: Tensor) -> Tensor:
        """Scalarise the objectives along the random directions.

        Args:
            Y: `n x s x m` posterior samples of the outcomes.

        Returns:
            `n x directions x s` radii to the power k, and negative below the reference point.
        """
        gains = self._objectives(Y).mT[:, :, None] - self.ref_points
        radius = (gains / self.directions).amin(dim=1)
        return radius.clamp_min(0) ** len(self.ref_points) + radius.clamp_max(0)

    def _feasibility(self, Y: Tensor) -> Tensor:
        """`n x s`, near one where every limit is met and near zero elsewhere."""
        chance = torch.ones_like(Y[..., 0])
        for limit, _ in self.aims.limits:
            weights = Y.new_tensor(limit.weights)
            unit = weights.abs() @ self.outcome_stds[list(limit.columns)]
            room = (limit.bound - Y[..., limit.columns] @ weights) / (_SOFTNESS * unit)
            # A tail that falls slowly still leads a search towards the limit.
            chance = chance * (0.5 + torch.atan(room * room.abs()) / torch.pi)
        return chance

    def forward(self, X: Tensor) -> Tensor:
        Y = self._draw(X[:, 0].double())
        gains = self._hypervolume_scalarization(Y) - self.best
        feasibility = self._feasibility(Y)
        expected = (gains.clamp_min(0) * feasibility[:, None]).mean((-2, -1))
        value = expected + _NEAR_MISS * gains.amax((-2, -1)).sigmoid() * feasibility.mean(-1)
        if self.known_limits:
            chance = chance_within(self.known_limits, self.responses, X[:, 0].double())
            # The step lies just above `SURE`, so that its maxima are on the right side of that.
            sure = ((chance - SURE) / _SURE_SOFTNESS - 2).sigmoid()
            value = value * (sure + (1 - sure) * (self.unsure_share + _NEAR_MISS))
        return value * self.weighting.log_weight(X)[:, 0].exp()


def _sobol_normal(dimensions: int, count: int, like: Tensor) -> Tensor:
    """`dimensions x count` evenly spread standard normal values, always the same."""
    return draw_sobol_normal_samples(dimensions, count, dtype=torch.float64, seed=0).T.to(like)
