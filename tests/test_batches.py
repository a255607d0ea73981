"""Plates: how far they explore, and whether they repeat."""

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from botorch_metakel import MetaGP, MetaUCB, backtest, predict, suggest
from botorch_metakel.search.scores import Rescored, scores
from botorch_metakel.space import Geometry
from tests.families import MIXED, mixed_rows, mixed_table, read, sample, score

CANDIDATES = mixed_rows(300, seed=4)


def gaps(rows):
    return torch.pdist(Geometry(MIXED).coordinates(MIXED.encode(rows)), p=np.inf)


def test_a_plate_has_a_best_bet_and_explores_as_far_as_it_is_told(mixed):
    plates = [suggest(mixed, None, 6, CANDIDATES, explore=explore) for explore in (0, 1, 4)]
    expected = predict(mixed, None, CANDIDATES)["prediction"]
    assert plates[0].index[0] == expected.idxmax()
    assert expected[plates[1].index].max() >= expected.nlargest(3).min()
    assert gaps(plates[0]).mean() < gaps(plates[2]).mean()
    assert expected[plates[0].index].mean() > expected[plates[2].index].mean()


@pytest.mark.parametrize("explore", [0, 1])
@pytest.mark.parametrize("listed", [False, True])
def test_a_plate_holds_no_near_copies(mixed, explore, listed):
    twins = pd.concat([CANDIDATES, CANDIDATES.assign(C=CANDIDATES["C"] ** 0.99)], ignore_index=True)
    assert gaps(suggest(mixed, None, 6, twins if listed else None, explore=explore)).min() >= 0.05


@pytest.mark.parametrize("candidates", [None, CANDIDATES])
def test_replicates_list_each_experiment_again(mixed, candidates):
    once = suggest(mixed, None, 2, candidates)
    thrice = suggest(mixed, None, 2, candidates, replicates=3)
    assert_frame_equal(
        thrice.reset_index(drop=True), once.iloc[[0, 0, 0, 1, 1, 1]].reset_index(drop=True)
    )


def test_repeats_are_suggested_only_when_allowed(mixed):
    done = CANDIDATES.assign(y=score(CANDIDATES)).nlargest(60, "y").iloc[::4]
    assert suggest(mixed, done, 1, CANDIDATES, explore=0).index[0] not in done.index
    assert suggest(mixed, done, 1, CANDIDATES, explore=0, repeats=True).index[0] in done.index


def test_bad_requests(mixed):
    for options, message in [
        ({"explore": -1}, "explore must be"),
        ({"replicates": 0}, "replicates must be"),
        ({"q": 400, "replicates": 3}, "1200 rows are above the limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            suggest(mixed, **options)


def test_a_backtest_in_batches_learns_only_at_their_ends():
    tasks = read(mixed_table(5), space=MIXED)
    result = backtest(tasks, budget=7, q=3, max_tasks=2)
    for curve in result.curves.values():
        assert list(curve.columns) == [1, 2, 3, 4, 5, 6]
        assert (curve[1] == curve[3]).all() and (curve[4] == curve[6]).all()
    with pytest.raises(ValueError, match="batch of 30 is more than the 20 trials"):
        backtest(tasks, q=30)


def test_a_backtest_fills_a_batch_with_replicates_and_allows_for_float32_at_a_limit():
    X = torch.tensor([[0.0], [1.0]]).repeat(6, 1)
    result = backtest([(X, 0.1 * X), (X, 0.1 * X)], q=3, limits=(0, 0.1))
    assert (result.curves["with history"] == 0).all(axis=None)


@pytest.mark.parametrize("waiting", [0, 2])
def test_updates_of_rank_one_equal_scoring_the_pool_again(prior, waiting):
    X, Y = sample(prior, 5)
    pool = prior.space.sample(40)
    pending = prior.space.sample(2, seed=1)[:waiting]
    quick, slow = (
        kind(MetaUCB(MetaGP(X, Y, prior), maximize=False, explore=0.7), pool, pending, *picks)
        for kind, picks in [(scores, [4]), (Rescored, [])]
    )
    assert not isinstance(quick, Rescored)
    for index in (3, 17, 8, 30):
        torch.testing.assert_close(quick.values(), slow.values(), rtol=1e-5, atol=1e-6)
        quick.take(index)
        slow.take(index)
