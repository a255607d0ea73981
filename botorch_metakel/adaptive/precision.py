"""Past results with standard errors, brought to one precision.

The learner gives all results one noise, and takes a scale and a link from them, which
weights could not reach. So a result that is noisier than usual is moved towards what a model of its
own task expects, until what is left of its error has the usual size.

A *noise share* is a result's variance over that of its task's more precise results.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from botorch_metakel.adaptive.cold import start_cold
from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# A result is noisier than usual above this multiple of the history's median noise share.
_NOISIER = 2.0
# That median counts as at least this.
_LEAST_USUAL = 0.01
# A task that is noisier than usual is left out if its median noise share is above this. Its scores
# are standardised, so moving its results would not make it count less.
_MOSTLY_NOISE = 0.5


def _noise_shares(y: Tensor, variances: Tensor) -> Tensor:
    """One task's `n` noise shares.

    Args:
        y: `n` results.
        variances: `n` squared standard errors.
    """
    precise = y[variances <= variances.quantile(0.5)]
    return variances / precise.var(correction=0).clamp_min(1e-300)


@torch.no_grad()
def equalized(tasks: Tasks, space: Space) -> tuple[Tasks, list[str]]:
    """The tasks with results of about one precision, and notes on what that took."""
    if not tasks.sems:
        return tasks, []
    results = [Y[:, 0].double() for _, Y in tasks]
    variances = [sems.double().square() for sems in tasks.sems]
    shares = [_noise_shares(y, v.nan_to_num(0.0)) for y, v in zip(results, variances, strict=True)]
    usual = max(float(torch.cat(shares).median()), _LEAST_USUAL)
    cold = start_cold(space, tasks.maximize)
    pairs = list(tasks)
    kept = []
    moved = 0
    for s, (X, Y) in enumerate(tasks):
        noisy = shares[s] > _NOISIER * usual
        if shares[s].median() > max(_MOSTLY_NOISE, _NOISIER * usual):
            continue
        kept.append(s)
        if noisy.any():
            points = X.double().cpu()
            task = cold.condition(points, results[s].cpu(), variances[s].cpu())
            expected = task.process.embed(points)[0].to(results[s])
            shrunk = expected.lerp(results[s], (usual / shares[s]).sqrt())
            pairs[s] = (X, shrunk.where(noisy, results[s])[:, None].to(Y))
            moved += int(noisy.sum())

    notes = [f"{moved} result(s) with a large standard error count less"] if moved else []
    if left_out := [name for s, name in enumerate(tasks.names) if s not in kept]:
        notes.append(f"Left out {len(left_out)} task(s) that vary no more than their errors")
    if not kept:
        return replace(tasks, sems=()), []
    return replace(tasks, pairs=pairs, sems=()).select(kept), notes
