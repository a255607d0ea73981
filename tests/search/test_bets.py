"""The first trial, and the trial that tests a doubted history."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import AssumptionWarning, Space, meta_learn, suggest
from botorch_metakel.datasets import load_tasks

BOX = Space.from_bounds([[0] * 6, [1] * 6])


def hill(X):
    return -(X[:, :3] - 0.2).square().sum(-1)


def learned(function, tasks=6, rows=30):
    pairs = []
    for seed in range(tasks):
        X = BOX.sample(rows, seed)
        noise = torch.from_numpy(np.random.default_rng(seed).normal(size=rows))
        pairs.append((X, function(X) + 0.03 * noise))
    return meta_learn(pairs, bounds=BOX.bounds, progress=False)


@pytest.fixture(scope="module")
def prior():
    return learned(hill)


def search(prior, function, trials, q=1, candidates=None, **options):
    results = pd.DataFrame(columns=[*BOX.names, "y"], dtype=float)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AssumptionWarning)
        while len(results) < trials:
            rows = suggest(prior, results, q, candidates, **options)
            rows = rows.assign(y=function(BOX.encode(rows)).numpy())
            results = pd.concat([results, rows], ignore_index=True)
    return results.y.to_numpy(), [str(warning.message) for warning in caught]


@pytest.mark.parametrize("q", [1, 4])
def test_first_trials_stay_out_of_a_corner_that_a_slope_points_to(q):
    X = BOX.encode(suggest(learned(lambda X: X.sum(-1)), q=q))
    assert X.sum(-1)[0] > 4.5  # the best of a thousand random points has about 5
    assert (X < 1).all()


def test_the_first_trial_lies_between_good_points_where_the_optimum_does(prior):
    assert hill(BOX.encode(suggest(prior))) > -0.01


def test_the_first_trial_obeys_rules_that_the_best_known_settings_break(prior):
    row = suggest(prior, where="x0 + x1 == 1").iloc[0]
    assert row.x0 + row.x1 == pytest.approx(1)
    assert row.x0 == pytest.approx(0.5, abs=0.15)


def test_every_random_run_of_lightgbm_leads_to_trees_of_a_usual_size():
    tasks = load_tasks("lightgbm", costs=False)
    assert {len(X) for X, _ in tasks} == {64}
    row = suggest(meta_learn(tasks, progress=False)).iloc[0]
    assert 4 <= row.num_leaves <= 128
    assert all(p.bounds[0] < row[p.name] < p.bounds[1] for p in tasks.space if p.type == "float")


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("q", [1, 3])
def test_a_search_leaves_a_reversed_history_and_says_so(prior, q, listed):
    candidates = BOX.decode(BOX.sample(300, 20)) if listed else None
    y, messages = search(prior, lambda X: -hill(X), 12, q, candidates)
    # A tenth of the box is above 0.95, and the history's best settings give nothing.
    assert y[:7].max() > 0.95
    assert any("without the history" in message for message in messages)


def test_a_history_that_fits_is_tested_at_most_once(prior):
    y, messages = search(prior, hill, 10)
    assert (y < -0.95).sum() <= 1
    assert not any("without the history" in message for message in messages)


def test_best_bets_alone_never_test_the_history(prior):
    y, _ = search(prior, lambda X: -hill(X), 5, explore=0)
    assert y.max() < 0.5
