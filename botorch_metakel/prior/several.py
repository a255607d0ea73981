"""The priors of several outcomes, in one file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

from gpytorch.kernels import Kernel

from botorch_metakel.files import write_atomically
from botorch_metakel.prior import storage
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.prior import MetaPrior


def as_priors(prior: MetaPrior | Sequence[MetaPrior]) -> list[MetaPrior]:
    """One prior, or those of several different outcomes, as a list."""
    priors = list(prior) if isinstance(prior, list | tuple) else [prior]
    checked = [candidate for candidate in priors if isinstance(candidate, MetaPrior)]
    if not priors or len(checked) < len(priors):
        kinds = [type(candidate).__name__ for candidate in priors]
        raise TypeError(f"Expected a MetaPrior from meta_learn, or a list of them; got {kinds}.")
    names = [candidate.objective for candidate in checked]
    if len(set(names)) < len(names):
        raise ValueError(
            f"The priors are for {names}, but each needs its own column of results. Read each "
            "history with another objective=."
        )
    return checked


def costs_of(priors: Sequence[MetaPrior]) -> PastCosts | None:
    """What a trial costs, by the first prior that knows. It is the same for all outcomes."""
    return next((prior.costs for prior in priors if prior.costs is not None), None)


def save_priors(priors: Sequence[MetaPrior], path: str | os.PathLike[str]) -> None:
    """Write the priors of one or more outcomes to one JSON file, atomically."""
    write_atomically(path, storage.dumps([prior.to_dict() for prior in as_priors(priors)]))


def load_priors(
    path: str | os.PathLike[str],
    functions: storage.Functions | None = None,
    *,
    kernels: Sequence[Kernel] | None = None,
) -> list[MetaPrior]:
    """Read a file of one or more priors. The arguments are those of `MetaPrior.load`."""
    build = partial(MetaPrior.from_dict, supplied=storage.Supplied(functions, kernels))
    return storage.loads(storage.read(path), str(path), build)
