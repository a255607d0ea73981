import pandas as pd
import pytest
import torch

from botorch_metakel import MetaPrior, Space, predict, suggest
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
