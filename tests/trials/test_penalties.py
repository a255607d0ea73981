import math

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import MetaGP, front, meta_learn, predict, status, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.trials.penalties import find_penalties, without_penalties
from botorch_metakel.trials.states import FAILED
from botorch_metakel.trials.tasks import Tasks
from tests.families import bowl_tasks, sample
from tests.search.samples import results

UNLIMITED = (-math.inf, math.inf)
LOSSES = [0.31, 0.127, 1.9]
PENALTIES = [1e9, 2147483647, -999, 9999.9, 1.5e9, 2**30, 3.4e38, 1000, -99, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", PENALTIES)
def test_a_penalty_is_found_in_either_precision(value, dtype):
    y = np.array([*LOSSES, value], dtype)
    assert find_penalties(y, False, UNLIMITED).tolist() == [False, False, False, True]


@pytest.mark.parametrize("value", PENALTIES)
def test_a_first_result_is_judged_by_the_history(value):
    assert find_penalties(np.array([value]), False, UNLIMITED, usual=[0.1, 2.3]).all()


@pytest.mark.parametrize(
    ("y", "maximize"),
    [
        ([0.0, 0.1, 0.3, 100.0], True),
        ([10, 100, 1000, 1e4, 1e5], False),
        ([0.31, 0.127, 4.7138e8], False),
        ([512.5, 870.1, 999], False),
        ([-1, 0, 2, 3], True),
        ([0, 0, 0, 200], False),
        ([3, 200, 5000, 40000], False),
    ],
)
def test_real_results_are_no_penalties(y, maximize):
    assert not find_penalties(np.array(y, float), maximize, UNLIMITED).any()


@pytest.mark.parametrize("digits", [3, 8])
def test_a_heavy_tail_is_no_penalty(digits):
    rng = np.random.default_rng(0)
    for _ in range(200):
        y = np.array([float(f"{value:.{digits}g}") for value in 1 + rng.pareto(0.7, 50)])
        assert not find_penalties(y, False, UNLIMITED).any()


def test_a_best_result_within_the_historys_range_is_real():
    assert not find_penalties(np.array([52.0, 107, 999]), True, UNLIMITED, usual=[53, 3038]).any()


def test_a_run_that_once_diverged_hides_no_penalty():
    y = np.array([*LOSSES, 1e9, 123456789, 123456789])
    assert find_penalties(y, False, UNLIMITED, usual=[0.1, 3.7e7]).tolist() == 3 * [False] + 3 * [
        True
    ]


def test_stated_limits_make_a_value_real():
    assert not find_penalties(np.array([*LOSSES, 9999]), False, (0, 1e4)).any()


def test_past_penalties_become_failed_trials():
    (X, Y), (other_X, other_Y), third = bowl_tasks(3)
    Y[:2] = -999
    with pytest.warns(MetaKeLWarning, match="32 past y of -1000000000, -999 count as failed"):
        tasks = without_penalties(Tasks([(X, Y), (other_X, 0 * other_Y - 1e9), third]), UNLIMITED)
    assert tasks.names == ["0", "2"] and torch.equal(tasks[0][1], Y[2:])
    assert torch.equal(tasks.trials(0).points(FAILED), X[:2])


def test_learning_counts_them_as_failed():
    tasks = bowl_tasks(3)
    tasks[0][1][0] = 2147483647
    with pytest.warns(MetaKeLWarning, match="count as failed"):
        assert "89 points, with 1 pruned or failed" in str(meta_learn(tasks))


@pytest.mark.parametrize("ask", [suggest, front, lambda *data: predict(*data, results(5, 9))])
def test_a_penalty_among_the_results_is_the_word_failed(mixed, ask):
    done = results(3)
    with pytest.warns(MetaKeLWarning, match="9999 in row 0 counts as a failed trial") as caught:
        found = ask(mixed, done.assign(y=[9999, *done.y[1:] / 50]))
    assert len(caught) == 1
    pd.testing.assert_frame_equal(found, ask(mixed, done.assign(y=["failed", *done.y[1:] / 50])))


@pytest.mark.filterwarnings("ignore:.*counts as a failed trial")
def test_the_status_counts_it_as_failed(mixed):
    assert status(mixed, results(2).assign(y=[1.5, 1e9]), q=1).counts == {
        "complete": 1,
        "failed": 1,
    }


def test_a_bare_model_asks(adaptive):
    X, Y = sample(adaptive, 4)
    Y[2] = -999
    with pytest.raises(ValueError, match="-999 in row 2.*X_failed"):
        MetaGP(X, Y, adaptive)
