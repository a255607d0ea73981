"""Results that a person should check: far from their prediction, in other units, or drifting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.gp.process import ConditionedProcess
from botorch_metakel.notes import collected
from botorch_metakel.prior.limits import Limits
from botorch_metakel.search.response import Prediction, Response
from botorch_metakel.space.parameter import listing
from botorch_metakel.trials.trials import Trials

# A result surprises if it lies this many deviations from what the others predict. The deviations
# are those of the intervals at this level. Real tasks have cliffs, and a campaign has many results,
# so at 4 a sixth of all campaigns had one. `benchmarks.surprises` measures that.
_SURPRISING = 7.0
_LEVEL = 0.95
# It must also be this many of a usual task's deviations away, or results that tie would cry wolf.
_MATERIAL = 2.0
# Results within the history's range may be in other units if they are this share of its top, as
# fractions are of percentages.
_TINY = 0.01
# With fewer results than this, it cannot be told which of them is the odd one.
_LEAST_RESULTS = 4
# At most this many are pointed out.
_MOST_SURPRISES = 3
# A result is looked at more closely if it is this far off while it still has its say in the fit of
# all but the scale.
_SUSPECT = 3.0
# A change is told of if noise alone would give it with at most this chance.
_CHANCE = 0.01
# A step is tried at about this many places.
_MOST_STEPS = 20
# The prior's noise counts as this many degrees of freedom beside the repeats' own scatter.
_PRIOR_DOF = 4
# A change must also amount to this share of the outcome's deviation.
_MATERIAL_DRIFT = 0.5


class Surprise(NamedTuple):
    """A result's position among a response's, and what the other results predict for it."""

    position: int
    prediction: Prediction


def _suspect(response: Response) -> int | None:
    """The result that the others predict worst while the hyperparameters stay, if it is far off."""
    process = response.predictive_model.task.process
    if not isinstance(process, ConditionedProcess):
        return None
    errors = (process.whiten @ process.residual)[:, 0].abs() / process.whiten.norm(dim=-1)
    worst = errors.max()
    # The offset and the worst result each take a degree of freedom from the others' scatter.
    scatter = (process.residual.square().sum() - worst.square()) / (len(errors) - 2)
    if worst.square() < _SUSPECT**2 * scatter.clamp_max(1):
        return None
    return len(response.y) - len(errors) + int(errors.argmax())


@torch.no_grad()
def surprises(response: Response) -> list[Surprise]:
    """The results that lie far from what the others predict, the furthest first."""
    surprising: list[Surprise] = []
    kept = torch.arange(len(response.y), device=response.y.device)
    with collected():  # the caller's own model gives them
        while len(kept) >= _LEAST_RESULTS and len(surprising) < _MOST_SURPRISES:
            if (index := _suspect(response)) is None:
                break
            result = response.results[kept == kept[index]]
            others = kept != kept[index]
            rest = Trials.joined([response.results[others], response.pruned])
            response = Response(response.prior, rest, response.has_direction)
            if not (response.can_predict and _is_far(response, result)):
                break
            surprising.append(Surprise(int(kept[index]), response.predict(result.X)))
            kept = kept[others]
    return surprising


def _is_far(response: Response, result: Trials) -> bool:
    """Whether a further result lies far from a response's prediction."""
    mean, std = response.normal(result.X, _LEVEL)
    # A search's good results can agree by chance, so the noise is at least the history's.
    std = std.clamp_min(
        response.predictive_model.task.outcome_std * response.prior.inference.relative_noise**0.5
    )
    if result.errors is not None:
        std = std.hypot(response.scale.error(result.y, result.errors))
    gap = float((response.scale(result.y) - mean).abs())
    return gap > max(_SURPRISING * float(std), _MATERIAL * response.predictive_model.task.usual_std)


def _in_other_units(response: Response) -> bool:
    """Whether the model takes the results to be so, and the history's range bears that out."""
    span = response.prior.provenance.span
    if not (len(response.y) and span) or response.scale.is_flat:
        return False
    with collected():
        if not response.predictive_model.task.in_other_units:
            return False
    low, high = span
    is_outside = bool(Limits(low, high).beyond(response.y).far.any())
    # The top is the good end of the range, since runs that diverged make the other one arbitrary.
    top = high if response.prior.maximize else low
    return is_outside or float(response.y.abs().max()) <= _TINY * abs(top)


def remarks(response: Response, rows: Sequence[object]) -> list[str]:
    """What to tell a person of one outcome's results, which lie in these rows of their table."""
    name = response.prior.objective
    if shifted := drift(response):  # Against that, any result may surprise.
        repeats = [f"{float(response.y[i]):.5g} in row {rows[i]}" for i in shifted]
        return [
            f"The same settings gave a {name} of {listing(repeats)}, so its level has shifted or "
            "drifts. Early and late results cannot be compared: find the cause, or give each "
            "result relative to its own plate's reference."
        ]
    surprising = surprises(response)
    lines = []
    for position, prediction in surprising:
        median, lower, upper = (float(part) for part in prediction)
        lines.append(
            f"The {name} of {float(response.y[position]):.5g} in row {rows[position]} is far from "
            f"what the other results predict, {median:.4g} ({lower:.4g} to {upper:.4g}). It is "
            "used as it stands. If it is a slip, correct it, or write 'lost'."
        )
    if not surprising and _in_other_units(response):
        lines.append(
            f"The results for {name} have another level or scale than any past task's, as if they "
            "were in other units. Predictions follow the results, and need a few more of them than "
            "usual. If the units should be the same, check them."
        )
    return lines


@torch.no_grad()
def drift(response: Response) -> list[int]:
    """The positions among the results of the repeats that moved the most, if the level has moved.

    This tests b in y_i = f(x_i) + b g(i) + noise, with a free f at each repeated setting. i is a
    result's position, and g is a line or a step. Repeats that follow each other directly say
    nothing about time, and so they only show the noise.
    """
    _, setting, counts = response.results.X.unique(dim=0, return_inverse=True, return_counts=True)
    if not (counts > 1).any() or not response.can_predict:
        return []

    def centred(values: Tensor) -> Tensor:
        """`t x k` values, less their mean over each setting's repeats."""
        sums = values.new_zeros(len(counts), values.shape[1]).index_add(0, setting, values)
        return values - (sums / counts[:, None])[setting]

    y = centred(response.scale(response.y).double()[:, None])[:, 0]
    time = torch.cat([setting.new_ones(1), setting.diff() != 0]).cumsum(0).to(y)[:, None]
    cuts = time[counts[setting] > 1].unique()
    steps = time >= cuts[:: 1 + len(cuts) // _MOST_STEPS]
    shapes = centred(torch.cat([time / time.max(), steps], dim=-1))
    shapes = shapes[:, shapes.abs().amax(0) > 1e-9]
    if not shapes.shape[1]:
        return []
    sizes = y @ shapes / shapes.square().sum(0)
    fits = sizes * shapes
    fit = fits[:, fits.square().sum(0).argmax()]

    with collected():  # The caller's own model gives them.
        outcome_std = response.predictive_model.task.outcome_std
    noise = outcome_std**2 * response.prior.inference.relative_noise
    if (sems := response.results.errors) is not None:
        noise += float(response.scale.error(response.y, sems).nan_to_num().square().mean())
    dof = _PRIOR_DOF + len(y) - len(counts) - 1
    variance = (_PRIOR_DOF * noise + (y - fit).square().sum()) / dof
    chance = 2 * student.sf(float(fit.norm() / variance.sqrt()), dof) * shapes.shape[1]
    if chance > _CHANCE or fit.max() - fit.min() < _MATERIAL_DRIFT * outcome_std:
        return []
    return (setting == setting[(fit * y).argmax()]).nonzero()[:, 0].tolist()
