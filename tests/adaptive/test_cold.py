import pandas as pd
import pytest
import torch

from botorch_metakel import MetaPrior, Space, predict, suggest
from botorch_metakel.search.aims import Request
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.trials.trials import Trials
from tests.families import BOWL, MIXED, bowl


def test_a_saved_prior_from_a_space_alone_says_so():
    prior = MetaPrior.from_json(MetaPrior.from_space(Space.from_bounds(BOWL), "gain").to_json())
    assert "without a history" in str(prior)


def test_a_prior_from_a_space_alone_cannot_predict():
    prior = MetaPrior.from_json(MetaPrior.from_space(Space.from_bounds(BOWL), "gain").to_json())
    with pytest.raises(ValueError, match="no history"):
        predict(prior, None, suggest(prior))


def test_a_prior_from_a_space_alone_finds_the_top():
    prior = MetaPrior.from_json(MetaPrior.from_space(Space.from_bounds(BOWL), "gain").to_json())
    done = None
    for _ in range(5):
        rows = suggest(prior, done, q=3)
        done = pd.concat(
            [done, rows.assign(gain=bowl(torch.tensor(rows.to_numpy()))[:, 0].numpy())]
        )
    assert done["gain"].max() > -0.003


def test_a_first_plate_without_a_history_spreads_over_the_labels_and_off_the_corners():
    plate = suggest(MetaPrior.from_space(MIXED), q=8)
    assert plate["kernel"].nunique() == 3 and plate["C"].between(0.011, 90).sum() >= 7


SQUARE = MetaPrior.from_space(Space.from_bounds([[0, 0], [1, 1]]))
GRID = SQUARE.space.decode(torch.cartesian_prod(*[torch.linspace(0, 1, 41).double()] * 2))


def on_a_slope(count, candidates):
    """Trials, one at a time, on a plane that is highest at a corner."""
    done = None
    for _ in range(count):
        row = suggest(SQUARE, done, candidates=candidates)
        done = pd.concat([done, row.assign(y=row["x0"] + row["x1"])])
    return done


@pytest.mark.parametrize("candidates", [None, GRID], ids=["space", "candidates"])
def test_the_first_four_trials_without_a_history_lie_in_four_quarters(candidates):
    points = on_a_slope(4, candidates)[["x0", "x1"]]
    assert len((points > 0.5).drop_duplicates()) == 4
    assert not points.isin([0, 1]).all(axis=1).any()


def test_those_trials_are_the_same_as_a_plate_and_in_any_order_of_the_candidates():
    plate = suggest(SQUARE, q=4, candidates=GRID[::-1])
    assert list(plate.index) == list(on_a_slope(4, GRID).index)


def test_a_best_bet_follows_the_results_before_the_spread_is_complete():
    done = on_a_slope(3, GRID)
    bet = suggest(SQUARE, done, candidates=GRID, explore=0)
    assert bet.sum(axis=1).item() > done["y"].max() - 0.1


def test_a_favoured_candidate_wins_only_a_tie_in_the_spread_whatever_the_units():
    pool = SQUARE.space.encode(GRID)
    campaign = Campaign(SQUARE, Trials.of(pool[:2], pool.new_tensor([0, 1e9])))
    favoured = torch.arange(len(pool)) == len(pool) - 1
    assert campaign.choose(pool, Request(1), favoured) == campaign.choose(pool, Request(1))
