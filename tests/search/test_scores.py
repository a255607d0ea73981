import pytest
import torch

from botorch_metakel import MetaGP, MetaUCB
from botorch_metakel.search.scores import Rescored, pool_evaluator
from tests.families import sample


@pytest.mark.parametrize("waiting", [0, 2])
def test_updates_of_rank_one_equal_scoring_the_pool_again(prior, waiting):
    X, Y = sample(prior, 5)
    pool = prior.space.sample(40)
    pending = prior.space.sample(2, seed=1)[:waiting]
    quick, slow = (
        kind(MetaUCB(MetaGP(X, Y, prior), maximize=False, explore=0.7), pool, pending, *picks)
        for kind, picks in [(pool_evaluator, [4]), (Rescored, [])]
    )
    assert not isinstance(quick, Rescored)
    for index in (3, 17, 8, 30):
        torch.testing.assert_close(quick.values(), slow.values(), rtol=1e-5, atol=1e-6)
        quick.take(index)
        slow.take(index)
