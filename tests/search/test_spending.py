from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition.cost_aware import InverseCostWeightedUtility
from botorch.optim import optimize_acqf

from botorch_metakel import MetaCostModel, MetaGP, MetaUCB, backtest, meta_learn, predict, suggest
from botorch_metakel.cli import main
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.report import write_report
from botorch_metakel.search.table_searches import TableSearch
from botorch_metakel.workflows.verdict import Unit
from tests.priced import SPACE, history, rows_of, run, table

CANDIDATES = rows_of(200, seed=70)
RESULTS = run(rows_of(3, seed=9))


def spent(rows):
    return run(rows).seconds.sum()


def search(prior, steps=6, **options):
    results = run(CANDIDATES[:0])
    for _ in range(steps):
        results = pd.concat([results, run(suggest(prior, results, 1, CANDIDATES, **options))])
    return results


@pytest.mark.parametrize("aims", [{}, {"where": "y >= -0.2"}])
def test_a_search_with_costs_spends_less(priced, aims):
    assert spent(search(priced, **aims)) < 0.7 * spent(search(replace(priced, costs=None), **aims))


def test_a_search_with_costs_still_reaches_the_dear_optimum(priced):
    assert search(priced, 20).y.max() > run(CANDIDATES).y.max() - 0.005


@pytest.mark.parametrize("jitter", [0.0, 0.2])
def test_costs_that_do_not_depend_on_the_settings_change_no_pick(priced, jitter):
    noise = np.random.default_rng(0).normal(size=150)
    flat = meta_learn(history(table().assign(seconds=5 * np.exp(jitter * noise))))
    assert search(flat).index.tolist() == search(replace(priced, costs=None)).index.tolist()


def test_a_batch_under_a_rule_is_cheaper_with_costs(priced):
    options = {"q": 6, "where": "x + size <= 1.4"}
    batch = suggest(priced, RESULTS, **options)
    assert (batch.x + batch["size"]).max() <= 1.4 + 1e-6
    assert spent(batch) < spent(suggest(replace(priced, costs=None), RESULTS, **options)) / 2


@pytest.mark.parametrize("candidates", [None, CANDIDATES])
def test_a_batch_stays_within_the_budget(priced, candidates):
    with pytest.warns(MetaKeLWarning, match="holds only"):
        batch = suggest(priced, RESULTS, 8, candidates, budget=7)
    assert len(batch) >= 1
    assert spent(batch) <= 7 * 1.05


def test_running_trials_count_against_the_budget(priced):
    running = pd.concat([RESULTS, pd.DataFrame({"x": [0.1], "size": [0.5]})], ignore_index=True)
    assert spent(suggest(priced, running, budget=13)) < 3.3


def test_a_budget_that_holds_nothing_says_so(priced):
    with pytest.raises(ValueError, match="0.5 left.*cheapest"):
        suggest(priced, RESULTS, budget=0.5)


def test_the_end_of_the_budget_goes_to_the_best_bet(priced):
    last = run(suggest(priced, RESULTS, budget=130))
    assert last.y.item() > 0.04
    assert spent(suggest(priced, RESULTS, budget=1e4)) < last.seconds.item() / 5


def test_a_budget_needs_costs(adaptive):
    with pytest.raises(ValueError, match="cost="):
        suggest(adaptive, budget=5)


def tensors():
    return SPACE.encode(RESULTS), *(torch.tensor(RESULTS[[c]].to_numpy()) for c in ("y", "seconds"))


def test_botorchs_utility_divides_by_the_predicted_cost(priced):
    X, _, costs = tensors()
    utility = InverseCostWeightedUtility(MetaCostModel(X, costs, priced))
    found = utility(SPACE.encode(CANDIDATES)[:, None], torch.ones(1, 200).double())
    expected = 1 / predict(priced, RESULTS, CANDIDATES)["predicted seconds"]
    np.testing.assert_allclose(found[0], expected)


def test_ucb_with_a_cost_model_picks_a_cheaper_point(priced):
    X, Y, costs = tensors()
    sizes = []
    for cost_model in (None, MetaCostModel(X, costs, priced)):
        acquisition = MetaUCB(MetaGP(X, Y, priced), cost_model=cost_model)
        sizes.append(optimize_acqf(acquisition, priced.bounds, 1, 4, raw_samples=64)[0][0, 1])
    assert sizes[1] < sizes[0] - 0.3


def test_a_course_counts_a_result_once_it_is_paid_for():
    values = torch.tensor([0.0, 1.0, 2.0, 3.0, 4.0])
    course = TableSearch(values, budget=3, q=1, costs=torch.tensor([1.0, 1.0, 1.0, 3.0, 4.0]))
    assert course.curve([3, 4]).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("cost", "size", "words"),
    [("duration", 1800, "3 of 5 hours"), ("hours", 2, "12 of 20 hours"), ("$", 1, "6 of 10 in $")],
)
def test_a_saving_is_told_in_the_costs_units(cost, size, words):
    assert Unit.of(cost, size, 10).share(6, 10) == words


def test_a_backtest_counts_in_the_costs_units(tmp_path):
    result = backtest(history(), budget=5, max_tasks=4)
    assert result.trial_cost == pytest.approx(
        np.median(table().groupby("task").seconds.mean()), 0.2
    )
    assert result.unit.name == "seconds"
    assert result.regret["with history"].mean() < result.regret["cold GP"].mean()
    write_report(result, tmp_path / "report.html")
    assert "How much it saves" in (tmp_path / "report.html").read_text()


def test_the_command_shows_each_rows_cost_and_leaves_room_for_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().to_csv("runs.csv", index=False)
    assert main(["learn", "runs.csv", "--maximize", "y", "--cost", "seconds", "-o", "p.json"]) == 0
    capsys.readouterr()
    assert main(["suggest", "p.json", "--budget", "50"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[0] == "x,size,y,seconds"
    assert "predicted seconds" in err
