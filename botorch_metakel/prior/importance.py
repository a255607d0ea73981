"""How much each parameter matters under a prior."""

from __future__ import annotations

from typing import NamedTuple

import torch

from botorch_metakel.modes.base import GPPrior, TermsOf

# Effects are measured between this many pairs of points.
_PAIRS = 256
# A search takes up a history on weak evidence, but a person is told of it only above this log Bayes
# factor against noise.
_LEAST_EVIDENCE = 3.0
# A parameter matters if it has this share of all variance, with what the prior cannot explain.
_LEAST_SHARE = 0.03
# Past tasks have best settings in common if their mean has this share of it.
_LEAST_COMMON = 0.05


class Importance(NamedTuple):
    """What a prior says of the parameters.

    Attributes:
        shares: Of those that matter, their shares of all parameters' effects, the largest first.
        has_mean: Whether past tasks have an effect in common, and do not only vary alike.
    """

    shares: dict[str, float]
    has_mean: bool


@torch.no_grad()
def importance(prior: GPPrior) -> Importance:
    """Each parameter's total effect, E (f(x) - f(x'))^2 / 2, where x' has it drawn again.

    f is a task from the prior, so the mean and the kernel both count. An interaction counts for
    each of its parameters. A prior that cannot be told from noise has no effects, and
    those of a wide space's columns are not measured.
    """
    provenance = prior.provenance
    is_weak = provenance.evidence is not None and provenance.evidence < _LEAST_EVIDENCE
    if provenance.cold or is_weak or prior.space.is_wide:
        return Importance({}, has_mean=False)
    space = prior.space
    terms = TermsOf(prior)
    X, others = (space.sample(_PAIRS, seed).to(prior.eta.device) for seed in (0, 1))
    others = others[torch.randperm(_PAIRS, generator=torch.Generator().manual_seed(0))]
    base = terms(X)
    exact = prior.exact
    effects = {}
    for column, name in enumerate(space.names):
        moved = X.clone()
        moved[:, column] = others[:, column]
        moved = space.snap(moved)
        changed = terms(moved)
        kernel = prior.amplitude * (changed.root - base.root).square().sum(-1)
        kernel = kernel + exact.variance(X) + exact.variance(moved) - 2 * exact.paired(X, moved)
        effects[name] = float(((changed.mean - base.mean).square() + kernel).mean()) / 2

    explained = sum(effects.values())
    total = explained + prior.inference.unexplained(prior)
    ranked = sorted(effects.items(), key=lambda pair: -pair[1])
    shares = {name: share / explained for name, share in ranked if share > _LEAST_SHARE * total}
    return Importance(shares, has_mean=float(base.mean.var()) > _LEAST_COMMON * total)
