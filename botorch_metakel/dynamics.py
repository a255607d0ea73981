"""Confidence sets for the dynamics of a system, learned from past systems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.errors import check_probability
from botorch_metakel.outcomes import Outcomes, SafetyError, require_proof
from botorch_metakel.prior import MetaPrior, meta_learn


def _regression_data(
    states: Tensor, actions: Tensor, successors: Tensor, where: str
) -> tuple[Tensor, Tensor]:
    """The `n x (s + a)` inputs, and the `n x s` changes of state.

    Args:
        states: `n x s`.
        actions: `n x a`.
        successors: `n x s` next states.
        where: What errors call them.
    """
    if states.shape != successors.shape or states.shape[:-1] != actions.shape[:-1]:
        shapes = [tuple(part.shape) for part in (states, actions, successors)]
        raise ValueError(
            f"{where} must be states n x s, actions n x a and next states n x s, got {shapes}."
        )
    return torch.cat([states, actions], dim=-1), successors - states


def learn_dynamics(
    systems: Sequence[tuple[Tensor, Tensor, Tensor]], **options: Any
) -> list[MetaPrior]:
    """One prior for each state dimension, of its change as a function of (state, action).

    Args:
        systems: For each past system, its `n x s` states, `n x a` actions and `n x s` next states.
        options: For `meta_learn`. The mode is `"certified"` unless they say otherwise.
    """
    if not systems:
        raise ValueError("There are no past systems. Give at least one.")
    data = [
        _regression_data(*system, f"The transitions of system {s}")
        for s, system in enumerate(systems)
    ]
    options = {"mode": "certified", **options}
    return [
        meta_learn([(X, Y[:, i, None]) for X, Y in data], **options)
        for i in range(data[0][1].shape[1])
    ]


class DynamicsModel:
    """Boxes that hold a new system's expected next state, for a planner to query in batches.

    With certified priors, all boxes hold at once, for every state, action and step, with
    probability at least 1 - delta under the priors' assumptions. Each dimension gets an equal
    share of delta.

    The states must be read exactly; only their change may be noisy. An error in a reading enters
    both a transition's input and its target, which biases the fit and voids the guarantee.
    `learn_dynamics` notices it only if the transitions follow on from each other.

    Args:
        priors: From `learn_dynamics`.
        delta: The total probability of failure.
        accept_unproved: Allows certified priors with an assumption that failed or is in doubt, and
            boxes after transitions have contradicted them.
        options: For `MetaPrior.confidence`, such as `norm_bound` or `bound`.
    """

    def __init__(
        self,
        priors: Sequence[MetaPrior],
        delta: float = 0.1,
        *,
        accept_unproved: bool = False,
        **options: Any,
    ) -> None:
        if not priors:
            raise ValueError("There are no priors. Give one for each state dimension.")
        share = check_probability("delta", delta) / len(priors)
        bands = [prior.confidence(share, **options) for prior in priors]
        for dimension, band in enumerate(bands):
            require_proof(f"dimension {dimension}", band, accept_unproved)
        self.outcomes = Outcomes(priors, bands, priors[0].eta)
        self._is_strict = not accept_unproved and all(p.inference.is_proved for p in priors)
        self._refuted = False

    def observe(self, states: Tensor, actions: Tensor, successors: Tensor) -> None:
        """Add one transition, or `n` of them.

        Args:
            states: `s` or `n x s`.
            actions: `a` or `n x a`.
            successors: The next states, shaped like `states`.
        """
        self.outcomes.observe(*_regression_data(states, actions, successors, "Transitions"))
        self._refuted = self._refuted or (self._is_strict and self.contradicted)

    def interval(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and upper `batch x s` corners of the next states.

        Args:
            states: `batch x s`.
            actions: `batch x a`.

        Raises:
            SafetyError: If the transitions have contradicted the assumptions.
        """
        if self._refuted:
            raise SafetyError(
                "The transitions contradict the priors, so no box can be vouched for. Check the "
                "dictionary and the noise, or pass accept_unproved=True."
            )
        X = torch.cat([states, actions], dim=-1)
        lower, upper = self.outcomes.interval(X.reshape(-1, X.shape[-1]))
        return states + lower.reshape(states.shape), states + upper.reshape(states.shape)

    @property
    def contradicted(self) -> bool:
        """Whether the transitions refute the assumptions in any dimension."""
        return any(self.outcomes.contradicted)
