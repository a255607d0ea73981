import pytest
import torch

from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import Space, Tasks, certify_stopping
from botorch_metakel.datasets import load_tasks
from botorch_metakel.workflows.exchangeability import check_not_logs


def test_random_tables_are_accepted():
    tasks = load_tasks("tree")
    check_not_logs(tasks, tasks.space)
    check_not_logs(next(episodes(tasks, 1, SITUATIONS["random"])).history, tasks.space)


def test_tables_that_are_sorted_by_a_label_are_accepted():
    by_label = []
    for _ in range(12):
        X = torch.cat([torch.arange(3.0).repeat_interleave(20)[:, None], torch.rand(60, 1)], dim=-1)
        by_label.append((X, X.sum(-1)))
    check_not_logs(Tasks(by_label), Space.from_bounds([[0, 0], [2, 1]]))


def test_pruned_logs_are_refused():
    tasks = load_tasks("tree")
    pruned = next(episodes(tasks, 1, SITUATIONS["logs"])).history
    with pytest.raises(ValueError, match="pruned or failed"):
        certify_stopping(pruned, 0.01)


def test_an_optimisers_logs_are_refused():
    tasks = load_tasks("tree")
    logs = next(episodes(tasks, 1, SITUATIONS["one"]._replace(tasks=None))).history
    with pytest.raises(ValueError, match="look like an optimiser's logs"):
        certify_stopping(logs, 0.01)
