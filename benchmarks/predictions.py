"""Predictions in the outcome's own units: python -m benchmarks.predictions --help

An episode holds one task out, as in `benchmarks.transfer`. Its results are the first picks of a
search that starts at past tasks' best rows, so they are good and close together, and the same for
every model. The other rows are scored by the weighted interval score of a median and a 90% interval
(Bracher et al., 2021), which is proper. It is in units of the task's 10% to 90% range, and capped,
so that diverged runs cannot decide it.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from benchmarks import peers
from benchmarks.common import load, show
from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import MetaPrior, meta_learn
from botorch_metakel.search import table_searches
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.trials.trials import Trials

COUNTS = (0, 1, 2, 4, 8, 16)
DELTA = 0.1
CAP = 2.0


def interval_score(prediction, y, unit):
    """Each row's capped score, which is the mean pinball loss of three quantiles, doubled."""
    levels = y.new_tensor([0.5, DELTA / 2, 1 - DELTA / 2])[:, None]
    errors = y - torch.stack(list(prediction))
    pinball = torch.maximum(levels * errors, (levels - 1) * errors)
    return (2 * pinball.mean(0) / unit).clamp_max(CAP)


def without_link(prior):
    """The priors on a task's level and scale alone, with the widths that were measured for them."""
    calibration = replace(prior.calibration, warped=prior.calibration.raw)
    mode = prior.inference.replaced(linked=None, calibration=calibration)
    return replace(prior, inference=mode)


def flat(prior):
    raw = replace(prior.inference.raw, scale_std=0.0)
    return replace(prior, inference=prior.inference.replaced(raw=raw, linked=None))


MODELS = {
    "ours": lambda prior: prior,
    "no link": without_link,
    "flat priors": flat,
    "no history": lambda prior: MetaPrior.from_space(prior.space),
}


def scores(prior, X, y, order):
    """For each count, the untried rows' mean score and coverage, or NaN if it cannot tell."""
    unit = float(y.quantile(0.9) - y.quantile(0.1)) or float(y.max() - y.min())
    for count in COUNTS:
        tried = order[:count]
        rest = np.setdiff1d(range(len(y)), tried)
        (response,) = Campaign(prior, Trials.of(X[tried], y[tried])).responses
        if not response.can_predict:
            yield np.nan, np.nan
            continue
        found = response.predict(X[rest], DELTA)
        inside = (found.lower <= y[rest]) & (y[rest] <= found.upper)
        yield float(interval_score(found, y[rest], unit).mean()), float(inside.double().mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        default=["glmnet", "tree"],
        help="shipped families, or FILE:COLUMN:max|min",
    )
    add("--situation", default="random", choices=list(SITUATIONS))
    add("--past", type=int, help="how many past tasks to keep (default: all)")
    add("--episodes", type=int, default=36)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    situation = SITUATIONS[options.situation]
    situation = situation._replace(tasks=options.past or situation.tasks)
    for family, tasks in map(load, options.tables):
        runs = defaultdict(list)
        for history, X, y, seed in episodes(tasks, options.episodes, situation):
            order = table_searches.play(peers.past_bests(history, X, seed), y, COUNTS[-1])
            prior = meta_learn(history, seed=seed, progress=False)
            for name, model in MODELS.items():
                runs[name].append(list(scores(model(prior), X, y, order)))
        rows = {
            name: {
                count: f"{loss:.3f} ({covered:.2f})"
                for count, (loss, covered) in zip(COUNTS, np.nanmean(own, 0), strict=True)
                if np.isfinite(loss)
            }
            for name, own in runs.items()
        }
        show(f"{family}: interval score (and coverage) by the number of results", rows)


if __name__ == "__main__":
    main()
