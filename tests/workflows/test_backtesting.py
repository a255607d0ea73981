from dataclasses import replace

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import backtest
from botorch_metakel.datasets import load_tasks
from botorch_metakel.workflows.verdict import COLD, OURS
from tests.described import sized_tasks
from tests.families import MIXED, mixed_table, read


@pytest.fixture(scope="module")
def on_logs():
    logs = next(episodes(load_tasks("tree").select(range(7)), 1, SITUATIONS["logs"])).history
    return backtest(logs, budget=3, max_tasks=3)


def with_regrets(result, ours, cold):
    return replace(result, curves={OURS: pd.DataFrame(ours), COLD: pd.DataFrame(cold)})


def test_a_history_that_trails_on_a_tuners_log_is_not_condemned(on_logs):
    trailing = with_regrets(on_logs, [0.5, 0.51, 0.52], [0.1, 0.1, 0.1])
    assert trailing.verdict.startswith("A backtest cannot tell")
    assert replace(trailing, sign_of_a_log=None).verdict.startswith("This history does not help")


def test_a_lead_on_a_tuners_log_is_not_counted_in_trials(on_logs):
    verdict = with_regrets(on_logs, [0.1, 0.11, 0.12], [0.5, 0.5, 0.5]).verdict
    assert verdict.startswith("This history helps") and "cannot be counted" in verdict


def test_the_summary_leaves_the_verdict_to_the_backtest(on_logs):
    assert "Only a backtest says" in " ".join(on_logs.prior.summary().split())


def test_a_backtest_in_batches_learns_only_at_their_ends():
    tasks = read(mixed_table(5), space=MIXED)
    result = backtest(tasks, budget=7, q=3, max_tasks=2)
    for curve in result.curves.values():
        assert list(curve.columns) == [1, 2, 3, 4, 5, 6]
        assert (curve[1] == curve[3]).all() and (curve[4] == curve[6]).all()


def test_a_batch_above_the_budget_is_refused():
    tasks = read(mixed_table(5), space=MIXED)
    with pytest.raises(ValueError, match="batch of 30 is more than the 20 trials"):
        backtest(tasks, q=30)


def test_a_backtest_fills_a_batch_with_replicates_and_allows_for_float32_at_a_limit():
    X = torch.tensor([[0.0], [1.0]]).repeat(6, 1)
    result = backtest([(X, 0.1 * X), (X, 0.1 * X)], q=3, limits=(0, 0.1))
    assert (result.curves["with history"] == 0).all(axis=None)


def test_a_backtest_gives_each_held_out_task_its_descriptors():
    tasks = sized_tasks()
    plain = type(tasks)(tasks.pairs, tasks.names, tasks.space)
    found = [
        backtest(t, budget=1, max_tasks=6).regret["with history"].mean() for t in (tasks, plain)
    ]
    assert found[0] < found[1] / 2


def test_a_backtest_searches_only_the_rows_that_obey():
    table = mixed_table(3)
    # The one row that the rule excludes would make every other row's regret about one.
    table.loc[table.groupby("task").C.idxmax(), ["y", "C"]] = [1000, 100]
    options = {"budget": 4, "max_tasks": 2}
    tasks = read(table, space=MIXED)
    assert backtest(tasks, where="C < 100", **options).curves["random search"][4].max() < 0.6
    assert backtest(tasks, **options).curves["random search"][4].min() > 0.8


def test_backtest_in_parallel_gives_the_same_verdict():
    tasks, options = read(mixed_table(6), space=MIXED), {"budget": 4, "max_tasks": 4}
    serial, parallel = backtest(tasks, **options), backtest(tasks, n_jobs=2, **options)
    assert_frame_equal(serial.regret, parallel.regret)
    assert serial.verdict.startswith("This history helps") and serial.trials_saved >= 2


def test_a_backtest_needs_two_tasks():
    tasks = read(mixed_table(6), space=MIXED)
    with pytest.raises(ValueError, match="needs two tasks"):
        backtest(tasks.select([0]))
