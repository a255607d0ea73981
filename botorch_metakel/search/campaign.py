"""A new task so far, and what to do next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB
from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.failures import SuccessModel
from botorch_metakel.prior.importance import importance
from botorch_metakel.prior.several import as_priors, costs_of
from botorch_metakel.progress import bar
from botorch_metakel.search.aims import Aims, Request
from botorch_metakel.search.batches import Picker
from botorch_metakel.search.bets import are_all_favoured, best_known, has_bet, interpolate
from botorch_metakel.search.chances import LIKELY, SURE, chances, warn_of_unlikely
from botorch_metakel.search.design import design_values
from botorch_metakel.search.improvement import ScalarizedEHVI
from botorch_metakel.search.optimize import evaluate, search
from botorch_metakel.search.response import Response
from botorch_metakel.search.spending import Spending
from botorch_metakel.space import Space
from botorch_metakel.space.geometry import Geometry
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.conditions import Among, Linear, Rule, leaves
from botorch_metakel.trials.penalties import REMEDY
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.trials import Trials
from botorch_metakel.tuning import TUNED
from botorch_metakel.weighting import Weighting

# At the end of a budget, a search keeps this share of its optimism.
_LAST_EXPLORATION = 0.5
# Acquisition values this close, in units of the outcome's deviation, are a tie.
_TIE = 1e-6
# A first plate without a history is taken from this many Sobol points.
_DESIGN_POINTS = 4096
# It keeps to those whose chance of a result is at least this share of the best.
_DESIGN_CHANCE = 0.8
# Each of a batch's first points has a search of its own. After that, each search doubles the batch.
# Those need only be rough, since each pick moves the maxima for the next.
_SEARCHED_SINGLY = 4
# What the outcomes usually are is predicted at this many points.
_TYPICAL_POINTS = 1024


def _without_penalties(priors: Sequence[MetaPrior], trials: Trials, aims: Aims) -> Trials:
    """The trials, with each penalty as a failure. A mere limit may be coded as 1e9, too."""
    failed = torch.zeros_like(trials.Y[:, 0], dtype=torch.bool)
    for j, (prior, y) in enumerate(zip(priors, trials.Y.T, strict=True)):
        if j not in aims.only_limited:
            penalties = prior.penalties(y.where(trials.are(DONE), torch.nan), trials.sems[:, j])
            failed |= penalties
            for value in y[penalties].unique().tolist():
                warn(f"A result of {value:.10g} counts as a failed trial. {REMEDY}")
    return trials.failing(failed) if failed.any() else trials


def _with_stated_values(space: Space, rules: Sequence[Rule]) -> Space:
    """An inferred space, without the step of any number that a rule sets between its steps."""
    stated: list[tuple[int, float]] = []
    for leaf in (leaf for rule in rules if not rule.noticed for leaf in leaves(rule.condition)):
        if isinstance(leaf, Among) and leaf.inside:
            stated += [pair for row in leaf.rows for pair in zip(leaf.columns, row, strict=True)]
        elif isinstance(leaf, Linear) and leaf.relation == "==" and len(leaf.columns) == 1:
            stated.append((leaf.columns[0], leaf.bound / leaf.weights[0]))
    parameters = list(space)
    for column, value in stated:
        if (step := parameters[column].step) and abs(math.remainder(value, step)) > 1e-9 * step:
            parameters[column] = replace(parameters[column], step=None)
    return space if parameters == list(space) else Space(parameters, space.rules)


class Campaign:
    """Priors on one space, a new task's trials, and its aims.

    It alone applies the rules, the directions and the warps, accounts for failed and pending
    points, and picks the acquisition function. What goes in and comes out is in the user's units.

    Attributes:
        responses: The model of each outcome.
        region: Where suggestions may lie.
        geometry: The space's distances.

    Example:
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 21).double()[:, None]
        >>> prior = meta_learn([(X, s * (X - 0.3) ** 2) for s in (1, 2, 3)], maximize=False)
        >>> Campaign(prior, Trials.of(X[:0], X[:0, 0])).choose(X, Request(q=1))
        [6]
    """

    def __init__(
        self, prior: MetaPrior | Sequence[MetaPrior], trials: Trials, aims: Aims | None = None
    ) -> None:
        priors = as_priors(prior)
        self.aims = aims or Aims.of(priors)
        trials = self.trials = _without_penalties(priors, trials, self.aims)
        self.space = priors[0].space
        if priors[0].provenance.inferred:
            self.space = _with_stated_values(self.space, self.aims.rules)
        self.region = Region(self.space, self.aims.rules)
        self.geometry = Geometry(self.space, trials.X.device)
        self._costs = costs_of(priors)
        self.responses = [
            Response(outcome_prior, trials.outcome(j), has_direction=j not in self.aims.targets)
            for j, outcome_prior in enumerate(priors)
        ]
        self._tried = trials.finished.X

    @cached_property
    def _failed(self) -> Tensor:
        """The points that gave no result, and have not since. Until one does, pruned ones count."""
        states = [FAILED] if len(self._tried) else [FAILED, PRUNED]
        return self.geometry.without(self.trials.points(*states), self._tried)

    @cached_property
    def success(self) -> SuccessModel | None:
        """The chance of a result, unless nothing has ever failed."""
        priors = [response.prior for response in self.responses]
        prior = next(
            (candidate for candidate in priors if candidate.failures is not None), priors[0]
        )
        X = self._tried
        if prior.failures is None or not self.aims.breaking_fails:
            return prior.success_model(X, self._failed)
        # The history counts a broken constraint as a failure, so this task must too.
        feasible = self.aims.within_limits(self.trials.finished.Y.nan_to_num(0.0))
        return prior.success_model(X[feasible], torch.cat([self._failed, X[~feasible]]))

    @cached_property
    def spending(self) -> Spending | None:
        """The trials' costs, if some prior knows them."""
        costs = self._costs
        return None if costs is None else Spending(costs.name, costs.forecast(self.trials))

    def _budgeted(self, request: Request) -> Spending | None:
        """`spending`, with what is left of the request's budget, if it has one."""
        if request.budget is None:
            return None
        if self.spending is None:
            raise ValueError(
                "A budget needs a prior that knows the costs. Learn with --cost (cost=)."
            )
        return self.spending.within(request, self.trials, self.geometry)

    def chances(self, X: Tensor) -> Tensor:
        """The `n` chances that a result at `n x d` points meets all limits."""
        return chances(self.aims.limits, self.responses, X)

    @property
    def _is_plain(self) -> bool:
        """Whether there is one outcome, of which more or less is simply better."""
        return len(self.responses) == 1 and not (self.aims.limits or self.aims.targets)

    @property
    def _is_opening(self) -> bool:
        """Whether the first trial is due, and the history has a best bet for it."""
        return self._is_plain and has_bet(self.responses[0].prior) and not len(self.trials.X)

    def _test(self, request: Request, pool: Tensor | None) -> MetaUCB | None:
        """The best bet if the task runs against its history, once that is worth a trial.

        A search that trusts a wrong history stays among poor points, whose results differ too
        little to refute it. One point that the history ranks low settles the matter.
        """
        response = self.responses[0]
        may_test = self._is_plain and request.explore and request.confidence is None
        if not (may_test and has_bet(response.prior) and response.model.task.is_doubted):
            return None
        if not are_all_favoured(response.prior, self.trials.X, self._typical(pool)):
            return None
        return MetaUCB(
            Response(response.prior, Trials.of(self._tried[:0], response.y[:0])).model,
            maximize=not response.prior.maximize,
            explore=0.0,
            X_failed=self._failed,
            cost_model=None if self.spending is None else self.spending.price,
        )

    def acquisition(self, request: Request, pool: Tensor | None) -> AcquisitionFunction:
        """The gain for the cost. As a budget runs out, the cost and the optimism count less."""
        costs = self._costs
        costs_differ = costs is not None and costs.model is not None
        if costs_differ and self._is_plain and request.confidence is None:
            request = replace(request, explore=TUNED.priced_optimism * request.explore)
        elif self._is_opening and request.q == 1 and request.confidence is None:
            request = replace(request, explore=0.0)
        if (spending := self._budgeted(request)) is None:
            return self._build_acquisition(request, pool, self.spending if costs_differ else None)
        typical = self._typical(pool)
        gains = evaluate(
            self._build_acquisition(request, pool, replace(spending, cost_weight=0.0)), typical
        )
        best_bet = float(spending.predicted(typical[gains.argmax(), None]))
        cost_weight = spending.cost_weight_for(best_bet, request.q)
        request = replace(request, explore=request.explore * max(cost_weight, _LAST_EXPLORATION))
        return self._build_acquisition(request, pool, replace(spending, cost_weight=cost_weight))

    def _build_acquisition(
        self, request: Request, pool: Tensor | None, spending: Spending | None
    ) -> AcquisitionFunction:
        price = None if spending is None else spending.price
        explore = request.explore
        if self._is_plain:
            model = self.responses[0].model
            return MetaUCB(
                model, request.confidence, explore=explore, X_failed=self._failed, cost_model=price
            )
        if request.confidence is not None:
            raise ValueError(
                "confidence is for one outcome without limits or a target. Use explore instead."
            )
        weighting = Weighting(self.success, price, len(self._failed), len(self._tried))
        typical = self._typical(pool)
        return ScalarizedEHVI(self.responses, self.aims, self._tried, typical, explore, weighting)

    def _typical(self, pool: Tensor | None) -> Tensor:
        """Points that stand for the choices, which are a pool or else the whole region."""
        if pool is None:
            pool = self.region.sample(_TYPICAL_POINTS).to(self.trials.X)
        return pool[:: max(1, len(pool) // _TYPICAL_POINTS)]

    def picker(self, request: Request) -> Picker:
        """What decides which points may come next in a batch."""
        return Picker(
            self.geometry,
            self.trials,
            request,
            preferences=partial(self._likely, request),
            spending=self._budgeted(request),
            irrelevant=self._irrelevant if request.q > 1 else [],
        )

    def propose(self, request: Request, seed: int = 0) -> Tensor:
        """`q x d` points from anywhere in the region, or as many as the budget holds.

        The seed is for the search of the region.
        """
        batch = self.trials.X[:0]
        if self._wants_design(request):
            return self._design(request, seed)
        usual = self.acquisition(request, None)
        test = self._test(request, None)
        picker = self.picker(request)
        with bar(None, "suggestions", request.progress, total=request.q) as done:
            while len(batch) < request.q:
                acquisition = test if test and not len(batch) else usual
                acquisition.set_X_pending(picker.pending(batch))
                doubling = len(batch) >= _SEARCHED_SINGLY
                if acquisition is test or self._is_opening:
                    known = best_known(self.responses[0].prior, batch)
                    evaluated = interpolate(acquisition, self.region, seed + len(batch), known)
                else:
                    evaluated = search(acquisition, self.region, seed + len(batch), batch, doubling)
                pool = evaluated.points
                if request.repeats:
                    pool = torch.cat([self._repeatable(), pool])
                count = min(len(batch), request.q - len(batch)) if doubling else 1
                pool = self._enough(pool, batch, count)
                is_scored = count == 1 and pool is evaluated.points
                values = evaluated.values if is_scored else acquisition
                picks = [pick.position for pick in picker.picks(values, pool, batch, count)]
                batch = torch.cat([batch, pool[picks]])
                done.update(count)
                if len(picks) < count:
                    break
        warn_of_unlikely(self.aims.limits, self.responses, torch.cat([batch, pool, self._tried]))
        return batch

    def _enough(self, pool: Tensor, batch: Tensor, count: int) -> Tensor:
        """A pool with `count` points that are new, if the region has so many.

        Args:
            pool: `n x d` points.
            batch: `q x d`, those that the batch has already.
            count: How many more it needs.
        """
        taken = torch.cat([self.trials.points(DONE, PENDING, FAILED, PRUNED), batch])
        if len(self.geometry.distinct(self.geometry.without(pool, taken))) >= count:
            return pool
        wanted = len(taken) + max(count, _TYPICAL_POINTS)
        listed = self.region.all_points()
        if listed is None:
            return torch.cat([pool, self.region.grown(pool, wanted)])
        return torch.cat([pool, listed[:: max(1, len(listed) // wanted)].to(pool)])

    @property
    def is_blank(self) -> bool:
        """Whether nothing at all is known of the outcomes."""
        return all(response.is_blank for response in self.responses)

    def _wants_design(self, request: Request) -> bool:
        """Whether so little is known that optimism would only try corners."""
        is_cold = all(response.prior.is_cold for response in self.responses)
        is_early = request.explore > 0 and len(self._tried) < TUNED.design_size
        return self.is_blank or (is_cold and is_early)

    def _design(self, request: Request, seed: int) -> Tensor:
        """An even spread over the region."""
        batch = self.trials.X[:0]
        pool = self._enough(self.region.sample(_DESIGN_POINTS, seed).to(batch), batch, request.q)
        picker = self._design_picker(request)
        in_order = -torch.arange(len(pool)).to(batch)
        return pool[[pick.position for pick in picker.picks(in_order, pool, batch, request.q)]]

    def _design_among(self, pool: Tensor, request: Request, bonus: Tensor) -> list[int]:
        """The positions of an even spread among `n x d` candidates, whose `n` bonuses win ties."""
        # The picker may pass over some, so it is offered twice as many as it needs.
        values = design_values(self.geometry, pool, self.trials.X, 2 * request.q, bonus)
        picker = self._design_picker(request)
        return [pick.position for pick in picker.picks(values, pool, pool[:0], request.q, bonus)]

    def _design_picker(self, request: Request) -> Picker:
        return replace(self.picker(request), preferences=self._likely_to_succeed)

    def _likely_to_succeed(self, pool: Tensor) -> list[Tensor]:
        if self.success is None:
            return []
        chance = self.success.smooth(pool).exp()
        return [chance >= _DESIGN_CHANCE * chance.max()]

    @cached_property
    def _irrelevant(self) -> list[int]:
        """The columns that the history varied, and found to matter to no outcome nor cost."""
        irrelevant = set(self.space.names)
        if self._costs is not None and self._costs.model is not None:
            irrelevant -= set(importance(self._costs.model).shares)
        for response in self.responses:
            prior = response.prior
            shares = importance(prior).shares
            explored = prior.inference.learned_geometry.explored or prior.space
            irrelevant &= set(explored.names) - set(shares) if shares else set()
        return [column for column, name in enumerate(self.space.names) if name in irrelevant]

    def _likely(self, request: Request, pool: Tensor) -> list[Tensor]:
        """Masks of the `n x d` points that are likely enough to meet the limits."""
        if not self.aims.limits:
            return []
        chance = self.chances(pool)
        return [chance >= LIKELY] if request.explore else [chance >= LIKELY, chance >= SURE]

    def choose(self, pool: Tensor, request: Request, favoured: Tensor | None = None) -> list[int]:
        """The positions of q candidates that obey the rules.

        Unless repeats are allowed, one that has a result is chosen only when no other is left.

        Args:
            pool: `n x d` candidates.
            request: What is wanted.
            favoured: `n`, which of them win a tie, up to rounding.
        """
        eligible = self.eligible(pool, request.q)
        pool = pool[eligible]
        bonus = torch.zeros_like(pool[:, 0])
        if favoured is not None:
            bonus = _TIE * favoured[eligible].to(pool)
        if self._wants_design(request):
            return eligible[self._design_among(pool, request, bonus)].tolist()
        # A design compares distances in the unit cube, but an acquisition has the outcome's units.
        if favoured is not None:
            bonus = bonus * self.responses[0].model.task.outcome_std
        acquisition = self.acquisition(request, pool)
        warn_of_unlikely(self.aims.limits, self.responses, pool)
        picker = self.picker(request)
        picks: list[int] = []
        if test := self._test(request, pool):
            picks += [pick.position for pick in picker.picks(test, pool, pool[:0], 1, bonus)]
        others = picker.picks(acquisition, pool, pool[picks], request.q - len(picks), bonus)
        return eligible[[*picks, *(pick.position for pick in others)]].tolist()

    def eligible(self, pool: Tensor, q: int) -> Tensor:
        """The positions of the candidates that obey the rules.

        The user has listed them, so a rule that was only noticed gives way if it leaves too few.
        """
        stated = self.region.stated()
        allowed = stated.holds(pool)
        if stated.rules and allowed.sum() < q:
            opening = f"Fewer than {q} candidates meet" if q > 1 else "No candidate meets"
            raise stated.impossible(opening, lambda part: part.holds(pool).sum() >= q)
        usual = self.region.holds(pool)
        if usual.sum() >= q and (unusual := int((allowed & ~usual).sum())):
            warn(
                f"Passed over {unusual} candidate(s) that break a rule which every past row obeys; "
                "print the prior to see it. To allow them, learn with --no-notice (notice=False)."
            )
            allowed = usual
        return allowed.nonzero()[:, 0]

    def _repeatable(self) -> Tensor:
        """The points with a result that lie in the region."""
        X = self._tried
        return X[(self.space.snap(X) == X).all(-1) & self.region.holds(X)]
