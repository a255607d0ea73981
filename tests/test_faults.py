"""Inputs that people really have, and that arithmetic or global state could trip over."""

import threading

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.models.utils.assorted import fantasize
from torch.testing import assert_close

from botorch_metakel import MetaGP, meta_learn, predict, read_tasks, suggest
from tests.families import MIXED, bowl_tasks, mixed_rows, mixed_table, sample, score

BOX = [[0.0, 10.0], [2.0, 30.0]]


@pytest.fixture
def results():
    rows = mixed_rows(6)
    return rows.assign(y=score(rows))


def test_reversed_frames(mixed, results):
    backwards = results.iloc[::-1]
    assert np.allclose(predict(mixed, backwards, backwards)[::-1], predict(mixed, results, results))
    assert len(suggest(mixed, backwards, candidates=mixed_rows(9, 1).iloc[::-1])) == 1
    assert len(read_tasks(mixed_table(2).iloc[::-1], space=MIXED)) == 2


@pytest.mark.parametrize("switch", [torch.no_grad, torch.inference_mode])
def test_suggesting_needs_no_gradients_from_the_caller(switch):
    expected = suggest(meta_learn(bowl_tasks(3), bounds=BOX), q=2)
    with switch():
        found = suggest(meta_learn(bowl_tasks(3), bounds=BOX), q=2)
        assert not torch.is_grad_enabled()
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("diverged", [1, 4, 6])
@pytest.mark.filterwarnings("ignore:The y of .* is far from", "ignore:.*in other units")
def test_diverged_results_rank_last(mixed, results, diverged):
    results.loc[: diverged - 1, "y"] = -1e200
    found = predict(mixed, results, results).prediction
    assert np.isfinite(found).all() and len(suggest(mixed, results)) == 1
    assert diverged == 6 or found[:diverged].mean() < found[diverged:].mean()


@pytest.mark.parametrize("sign", [1, -1])
def test_diverged_past_runs_do_not_move_the_optimum(sign):
    tasks = [(X, sign * Y.masked_fill(Y.quantile(0.2) > Y, -1e200)) for X, Y in bowl_tasks(6)]
    prior = meta_learn(tasks, bounds=BOX, maximize=sign > 0)
    assert suggest(prior, explore=0).x0[0] == pytest.approx(1.4, abs=0.3)
    assert predict(prior, None, suggest(prior)).abs().max(axis=None) < 100
    with pytest.raises(ValueError, match="too large.*direction"):
        meta_learn(tasks, bounds=BOX, maximize=sign < 0)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (0.0, 1e60)])
def test_float32_points_leave_float64_results_alone(adaptive, offset, scale):
    tasks = [(X.float(), Y) for X, Y in bowl_tasks(4)]
    plain = meta_learn(tasks, bounds=BOX)
    moved = meta_learn([(X, offset + scale * Y) for X, Y in tasks], bounds=BOX)
    X, Y = sample(adaptive, 8)
    X = X.float()
    assert moved.eta.dtype == torch.float32
    assert_close(moved.mean()(X), plain.mean()(X), atol=1e-3, rtol=0)
    found = (MetaGP(X, offset + scale * Y, moved).posterior(X).mean - offset) / scale
    assert_close(found, MetaGP(X, Y, plain).posterior(X).mean, atol=1e-2, rtol=0)


def test_tasks_that_each_repeat_one_point_get_a_message():
    tasks = [(torch.full((4, 2), s / 3).double(), torch.randn(4, 1).double()) for s in range(4)]
    with pytest.raises(ValueError, match="two settings whose results differ"):
        meta_learn(tasks)


def test_another_threads_fantasy_changes_nothing_here(adaptive):
    X, Y = sample(adaptive, 8)
    entered = threading.Event()
    finished = threading.Event()

    def dream():
        with fantasize():
            entered.set()
            finished.wait(30)

    thread = threading.Thread(target=dream)
    thread.start()
    entered.wait(30)
    try:
        found = MetaGP(X[:2], Y[:2], adaptive).condition_on_observations(X[2:], Y[2:])
    finally:
        finished.set()
        thread.join()
    assert_close(found.marginals(X), MetaGP(X, Y, adaptive).marginals(X))


def test_a_task_column_that_is_wholly_blank_is_named():
    with pytest.raises(ValueError, match="every row needs its task"):
        read_tasks(mixed_table(3).assign(task=None))


@pytest.mark.parametrize(("column", "named"), [("substrate", "substrate"), ("task", None)])
def test_a_finished_campaign_without_the_task_column_joins_the_history(tmp_path, column, named):
    past = mixed_table(3).rename(columns={"task": column})
    past.to_csv(tmp_path / "runs.csv", index=False)
    past.drop(columns=column)[:7].to_csv(tmp_path / "new.csv", index=False)
    tasks = read_tasks([tmp_path / "runs.csv", tmp_path / "new.csv"], task=named)
    assert len(tasks) == 4 and len(tasks[list(tasks.names).index("new")][0]) == 7
    assert f"new.csv has no column '{column}', so it is one task" in str(tasks)
