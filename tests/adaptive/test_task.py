import warnings

import pandas as pd
import torch

from botorch_metakel import meta_learn, suggest
from botorch_metakel.search.table_searches import play, with_history
from tests.families import MIXED, mixed_rows, score


def test_searches_of_related_tasks_raise_no_alarm(mixed):
    rows = mixed_rows(200, seed=3)
    X = MIXED.encode(rows)
    for shift in (-0.3, 0.0, 0.3):
        y = torch.tensor(score(rows, shift)) + 0.05 * torch.randn(200)
        play(with_history(mixed, X), y, budget=20, q=5)  # any warning is an error here


def test_a_reversed_task_is_named_and_still_searched(mixed):
    rows = mixed_rows(200, seed=3)
    X = MIXED.encode(rows)
    y = torch.tensor(score(rows, 0.3)) + 0.05 * torch.randn(200)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tried = play(with_history(mixed, X), -y, budget=30, q=5)
    assert any("direction may be wrong" in str(warning.message) for warning in caught)
    assert (-y[tried]).max() > (-y).quantile(0.97)


def test_meta_gp_closes_in_on_an_optimum_among_idle_parameters():
    def peak(X, top):
        return -(X[:, :2] - top).square().sum(-1).sqrt().mul(3).tanh().square()

    past = torch.rand(40, 12).double()
    prior = meta_learn([(past, peak(past, 0.35))], bounds=[[0] * 12, [1] * 12])
    done = None
    for _ in range(25):
        row = suggest(prior, done)
        done = pd.concat([done, row.assign(y=peak(torch.tensor(row.to_numpy()), 0.4).item())])
    assert done["y"].max() > -0.005
