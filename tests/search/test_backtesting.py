from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import backtest
from botorch_metakel.datasets import load_tasks
from botorch_metakel.reporting.verdict import COLD, OURS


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
