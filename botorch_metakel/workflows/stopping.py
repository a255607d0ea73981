"""When a search of a table may stop, with a guarantee that rests on exchangeability alone.

`search/stopping.py` defines the terms.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import check_count, check_probability
from botorch_metakel.features import AnovaFeatures
from botorch_metakel.features.kernels import KernelSections, as_dictionary
from botorch_metakel.notes import entry_point
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.prior.learning import history_of, space_of
from botorch_metakel.prior.threshold import Goal, StoppingThreshold
from botorch_metakel.progress import bar
from botorch_metakel.search.stopping import POLICY, Policy, replay_table
from botorch_metakel.space.geometry import Geometry
from botorch_metakel.space.region import Region
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.workflows import exchangeability
from botorch_metakel.workflows.reader import TaskReader

# At most this share of the tasks is replayed, unless delta needs more. The rest teach the prior.
_REPLAYED_SHARE = 0.6
# More replays than this many times the fewest possible hardly steady the level.
_MOST_RANK = 10


def _replayed_count(tasks: int, delta: float) -> int:
    """As many as can be spared, such that delta (n + 1) is just a whole number."""

    def needed(rank: int) -> int:
        return math.ceil(rank / delta - 1 - 1e-9)

    if tasks <= needed(1):
        raise ValueError(
            f"A stopping rule at delta={delta:.3g} needs {needed(1) + 1} past tasks: {needed(1)} "
            f"to replay, and one at least to learn from. There are {tasks}. Add tasks"
            + (f", or raise delta to {math.ceil(100 / tasks) / 100}." if tasks > 2 else ".")
        )
    counts = [needed(rank) for rank in range(1, _MOST_RANK + 1)]
    return max(count for count in counts if count <= max(_REPLAYED_SHARE * tasks, counts[0]))


@entry_point
def certify_stopping(
    tasks: Tasks | Sequence[tuple[Tensor, Tensor]],
    tolerance: float | None = None,
    delta: float = 0.1,
    seed: int = 0,
    *,
    top: float | None = None,
    q: int = 1,
    pool: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> StoppingRule:
    """Learn a prior from some past tasks, and replay its search on the others to see when to stop.

    Args:
        tasks: Whole tables: each task's results on one grid, or on a random pool of candidates.
            An optimiser's logs are refused.
        tolerance: A stop is right if the best result is within this of the best candidate's, in
            the outcome's units.
        delta: The most that the chance of a wrong stop may be. It needs 1 / delta tasks.
        seed: For the choice of the tasks to replay.
        top: In place of `tolerance`, a stop is right if the best result is among this share of the
            best candidates, such as 0.05.
        q: How many trials the new search will run at a time.
        pool: How many candidates it will have, if they are a random part of a table's rows.
        progress: Whether to show progress on standard error. The default is only in long runs.
        options: Passed to `meta_learn`.

    Returns:
        The rule. Search with `rule.prior`, and ask `rule.should_stop`.

    Example:
        >>> X = torch.linspace(0, 1, 30).double()[:, None]
        >>> tasks = [(X, -((X - 0.3 - s / 100) ** 2)) for s in range(12)]
        >>> certify_stopping(tasks, tolerance=0.01).guarantee[:29]
        'With probability at least 0.9'
    """
    goal = Goal(tolerance, top)
    check_probability("delta", delta)
    check_count("q", q)
    history = history_of(tasks, options.get("maximize"), options.get("limits"))
    _check_unlearned(options)
    count = _replayed_count(len(history), delta)
    space = space_of(history, options.pop("bounds", None), options.get("features"))
    history = replace(history, space=space, inferred=history.inferred or history.space is None)
    if history.costs:
        raise ValueError(
            "A stop is certified for a search that is blind to costs. Leave out --cost (cost=)."
        )
    exchangeability.check_whole(history)
    exchangeability.check_not_logs(history, space)

    rng = np.random.default_rng(check_count("seed", seed, 0))
    order = rng.permutation(len(history)).tolist()
    tables = [_table(history, s, pool, rng) for s in order[:count]]
    # A rule that was noticed in some tables could hide the best rows of the others.
    options = {**options, "seed": seed, "progress": progress, "notice": False}
    prior = meta_learn(history.select(order[count:]), **options)
    shown = bar(tables, "replays", progress)
    replays = [replay_table(Policy(prior, goal, q), X, y) for X, y in shown]

    rank = math.floor(delta * (count + 1) + 1e-9)
    level = sorted(replay.score for replay in replays)[rank - 1]
    budget = sorted(replay.trials for replay in replays)[-rank]
    threshold = StoppingThreshold(
        goal=goal,
        delta=delta,
        q=q,
        level=level if math.isfinite(level) else None,
        tasks=count,
        fixed_budget=int(budget) if math.isfinite(budget) else None,
        profile=exchangeability.describe(space, [X for X, _ in tables]),
        policy=POLICY,
    )
    return StoppingRule(replace(prior, stopping=threshold))


def _check_unlearned(options: dict[str, Any]) -> None:
    """The prior must owe nothing to the tasks that are replayed."""
    features = options.get("features")
    parts = [] if features is None else as_dictionary(features).modules()
    learned = any(isinstance(part, AnovaFeatures | KernelSections) for part in parts)
    if learned or options.get("warm_start") is not None:
        raise ValueError(
            "An earlier prior, or its dictionary, may have seen the tasks that are replayed, which "
            "would void the guarantee. Leave out warm_start and features."
        )


def _table(
    tasks: Tasks, index: int, size: int | None, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """A task's distinct points and their results, in an order that can give nothing away."""
    X, Y = tasks[index]
    assert tasks.space is not None
    rows = rng.permutation(len(X))
    rows = rows[Region.of(tasks.space).holds(X[rows].double()).cpu().numpy()]
    rows = rows[Geometry(tasks.space, X.device).distinct(X[rows].double())]
    if size is not None and len(rows) < check_count("pool", size):
        raise ValueError(
            f"Task {tasks.names[index]} has {len(rows)} different rows, fewer than the pool of "
            f"{size}. A table must be as large as the pool that it stands for."
        )
    return X[rows[:size]].double(), Y[rows[:size], 0].double()


class _Checked(NamedTuple):
    """A search that followed the policy without a stop, so that the next call need not redo it."""

    pool: bytes
    results: bytes
    tried: list[int]  # the positions of those results, in the order of the policy

    def still_valid(self, contents: bytes, pool: Tensor, y: Tensor) -> list[int]:
        """The positions tried, if the pool and their results are unchanged, and otherwise none.

        Args:
            contents: The pool's rows as bytes, in a fixed order.
            pool: `n x d` candidates.
            y: The results of its first `t` rows.
        """
        if contents != self.pool or max(self.tried, default=-1) >= len(y):
            return []
        if _fingerprint(pool[self.tried], y[self.tried]) != self.results:
            return []
        return list(self.tried)


def _fingerprint(X: Tensor, y: Tensor) -> bytes:
    """Trials as bytes.

    Args:
        X: `t x d` points.
        y: `t` results.
    """
    return torch.cat([X, y[:, None]], dim=-1).cpu().numpy().tobytes()


class StoppingRule:
    """Says when a search under one prior may stop. `certify_stopping` makes it.

    Args:
        prior: A prior from `certify_stopping`, perhaps saved and loaded since.

    Attributes:
        prior: The prior to search with. It holds the rule, so saving it saves both.
    """

    def __init__(self, prior: MetaPrior) -> None:
        if prior.stopping is None:
            raise ValueError(
                "This prior has no stopping rule. Make one with certify_stopping, or with "
                "`metakel learn --stop-within`."
            )
        self.prior = prior
        self._threshold = prior.stopping
        self._policy = Policy(prior, prior.stopping.goal, prior.stopping.q)
        self._checked = _Checked(b"", b"", [])

    @property
    def guarantee(self) -> str:
        """What is promised, and under which conditions."""
        return str(self._threshold)

    @property
    def fixed_budget(self) -> int | None:
        """The fixed number of trials that has the same guarantee, if the replays found one."""
        return self._threshold.fixed_budget

    def __repr__(self) -> str:
        return self.guarantee

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the prior, with this rule in it."""
        self.prior.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> StoppingRule:
        """Read a saved prior that has a rule. The options are those of `MetaPrior.load`."""
        return cls(MetaPrior.load(path, **options))

    @entry_point
    def should_stop(self, results: Source | Rows | None, candidates: Source | Rows) -> bool:
        """Whether the search may stop. Once it may, further results do not change that.

        Args:
            results: The new task so far, as for `suggest`, in any order.
            candidates: The whole pool, with or without the rows that were tried.

        Raises:
            ValueError: If the guarantee does not cover these candidates or this search.
        """
        threshold = self._threshold
        if threshold.policy != POLICY:
            raise ValueError(
                "This rule was certified for the search of another release. Certify it again."
            )
        reader = TaskReader(self.prior)
        trials = reader.trials(results)
        if self._nothing_to_gain(trials.finished.Y[:, 0]):
            return True
        if trials.are(FAILED, PRUNED).any():
            raise ValueError(
                "A trial has failed, and no replayed search had failures. Run it again, and enter "
                "its result."
            )
        listed = reader.points(reader.rows(candidates, "the candidates"))
        listed = listed[Region.of(self.prior.space).holds(listed)]
        geometry = Geometry(self.prior.space, listed.device)
        started = torch.cat([trials.points(DONE), trials.points(PENDING)])
        everything = torch.cat([started, geometry.without(listed, started)])
        kept = geometry.distinct(everything)
        if (kept < len(trials.finished.Y)).sum() < len(trials.finished.Y):
            raise ValueError(
                "A setting has two results, and no replayed search had replicates. Keep only the "
                "first result of each."
            )
        pool = everything[kept]
        exchangeability.check_pool(threshold.profile, self.prior.space, pool)
        return self._follow(pool, trials.finished.Y[:, 0])

    def _nothing_to_gain(self, y: Tensor) -> bool:
        """Whether the outcome's limit settles the matter, whatever the search and the pool."""
        low, high = self.prior.limits.ends
        seen = torch.cat([y, y.new_tensor(self.prior.provenance.span or [])])
        # A result beyond the limit shows that others can pass it too.
        is_passed = self.prior.limits.beyond(seen).slightly & ((seen > high) == self.prior.maximize)
        if not len(y) or is_passed.any():
            return False
        room = high - float(y.max()) if self.prior.maximize else float(y.min()) - low
        return room <= (self._threshold.goal.tolerance or 0.0)

    def _follow(self, pool: Tensor, y: Tensor) -> bool:
        """Retrace the policy, and say whether it stops.

        Args:
            pool: `n x d` candidates.
            y: The results of its first `t` rows.
        """
        level = math.inf if self._threshold.level is None else self._threshold.level
        known = torch.arange(len(pool), device=pool.device) < len(y)
        contents = np.unique(pool.cpu().numpy(), axis=0).tobytes()
        tried = self._checked.still_valid(contents, pool, y)
        while len(tried) < len(pool):
            step = self._policy.step(pool, tried, y[tried], known)
            if step.statistic < level:
                return True
            if not known[step.picks].all():
                # The policy's next batch is unfinished, so any further result came from elsewhere.
                explained = len(tried) + int(known[step.picks].sum())
                if explained < len(y):
                    raise self._off_policy_error(pool[step.picks], len(tried))
                self._checked = _Checked(contents, _fingerprint(pool[tried], y[tried]), tried)
                return False
            tried += step.picks
        return True

    def _off_policy_error(self, expected: Tensor, count: int) -> ValueError:
        q = self._threshold.q
        rows = self.prior.space.decode(expected).to_dict("records")
        return ValueError(
            f"After {count} result(s), the search did not follow the policy that was replayed, "
            f"which tries {rows} next. Choose every trial with suggest(rule.prior, results, q={q}, "
            "candidates=...), on the same candidates and with the default options."
        )

    def advice(self, results: Source | Rows | None, candidates: Source | Rows) -> str:
        """`should_stop` as a sentence."""
        threshold = self._threshold
        reader = TaskReader(self.prior)
        results = reader.results(results)
        if self._nothing_to_gain(reader.trials(results).Y[:, 0]):
            return (
                f"You can stop: no result can pass the limits {self.prior.limits}, so the best one "
                f"is {threshold.goal}."
            )
        if self.should_stop(results, candidates):
            return (
                f"You can stop: the rule takes the best result to be {threshold.goal}. The chance "
                f"that it stops too early is at most {100 * threshold.delta:.3g}%. That is over "
                "the past tasks and the new one together, so it is no statement about this history "
                "or this stop."
            )
        return f"Go on: the best result is not yet certified to be {threshold.goal}."
