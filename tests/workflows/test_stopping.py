import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.stopping import search
from botorch_metakel import (
    MetaPrior,
    Space,
    StoppingRule,
    Tasks,
    certify_stopping,
    read_tasks,
    suggest,
)
from botorch_metakel.cli import main
from botorch_metakel.prior.limits import Limits

# Among so many searches, a few results surprise by chance.
pytestmark = pytest.mark.filterwarnings(
    "ignore:The new results do not", "ignore:The y of .* is far"
)


GRID = pd.DataFrame({"x0": np.linspace(0, 1, 40)})


def table(seed):
    """A hill with rough sides, so that a search can be sure of itself too soon."""
    rng = np.random.default_rng(seed)
    hill = -4 * (GRID["x0"] - rng.normal(0.5, 0.1)) ** 2
    return GRID.assign(y=hill + 0.1 * rng.normal(size=len(GRID)))


def history(seeds, sign=1):
    X = torch.tensor(GRID.to_numpy())
    return Tasks([(X, sign * table(seed)["y"].to_numpy()) for seed in seeds], maximize=sign > 0)


@pytest.fixture(scope="module")
def rule():
    return certify_stopping(history(range(12)), tolerance=0.02)


def test_wrong_stops_are_as_rare_as_promised_and_stops_come_before_the_end():
    wrong, trials = [], []
    for block in range(10):
        past = history(range(100 * block, 100 * block + 7))
        rule = certify_stopping(past, 0.02, delta=0.25, q=3)
        for seed in range(100 * block + 50, 100 * block + 53):
            found = search(rule, table(seed), q=3)
            wrong.append(table(seed)["y"].max() - found["y"].max() > 0.02)
            trials.append(len(found))
    # The standard error is about 0.09, counting that of each rule's level.
    assert 0 < np.mean(wrong) < 0.25 + 0.18 and np.median(trials) < 30


@pytest.mark.parametrize(("goal", "q"), [({"tolerance": 0.0}, 4), ({"top": 0.05}, 1)])
def test_just_the_allowed_number_of_replayed_tasks_would_stop_too_soon(goal, q):
    """The level is a replayed task's own score, so a live search must retrace its replay."""
    rule = certify_stopping(history(range(16), sign=-1), delta=0.3, q=q, seed=3, **goal)
    replayed = np.random.default_rng(3).permutation(16)[: rule.prior.stopping.tasks]
    place = 1 if "top" in goal else 0
    wrong = 0
    for seed in replayed:
        costs = table(seed).assign(y=lambda rows: -rows["y"])
        found = search(rule, costs, q)
        assert len(found) % q == 0
        wrong += found["y"].min() > np.sort(costs["y"])[place]
    # The third smallest of nine scores is the level. Rounding decides on that task itself.
    assert len(replayed) == 9 and wrong in (2, 3)


def test_the_answer_depends_on_neither_row_order_nor_earlier_calls_nor_a_save(rule, tmp_path):
    found = search(rule, table(77), q=1)
    rule.save(tmp_path / "rule.json")
    loaded = StoppingRule.load(tmp_path / "rule.json")
    assert loaded.guarantee == rule.guarantee and "Stopping rule" in str(loaded.prior)
    assert loaded.should_stop(found[::-1], GRID.drop(index=found.index)[::-1])
    assert not loaded.should_stop(found[:-1], GRID) and not rule.should_stop(None, GRID)
    assert loaded.should_stop(table(77), GRID)
    assert loaded.should_stop(found.round({"x0": 4}), GRID)
    waiting = pd.concat([found[:-1], found[-1:].assign(y=np.nan)])
    assert not loaded.should_stop(waiting, GRID)
    assert "within 0.02 of the best" in rule.guarantee and "exchangeable" in rule.guarantee


def test_other_searches_and_other_pools_are_refused(rule):
    found = search(rule, table(77), q=1)[:3]
    for results, candidates, message in [
        (table(77)[:3], GRID, "After 0 result.*did not follow the policy"),
        (pd.concat([found, table(77)[:1]]), GRID, "After 3 result.*did not follow the policy"),
        (pd.concat([found, found[:1]]), GRID, "two results"),
        (found.assign(y="failed"), GRID, "A trial has failed"),
        (None, pd.DataFrame({"x0": np.linspace(0, 1, 90)}), "Draw 40 of them at random"),
        (None, GRID[::2], "pool=20"),
        (None, GRID / 3, "x0 is not spread as in the past"),
    ]:
        with pytest.raises(ValueError, match=message):
            rule.should_stop(results, candidates)


def test_a_rule_of_another_releases_search_is_refused(rule):
    data = json.loads(rule.prior.to_json())
    data["stopping"]["policy"] = 0
    with pytest.raises(ValueError, match="Certify it again"):
        StoppingRule(MetaPrior.from_json(json.dumps(data))).should_stop(None, GRID)


def test_a_prior_without_a_rule_is_refused(rule):
    with pytest.raises(ValueError, match="has no stopping rule"):
        StoppingRule(replace(rule.prior, stopping=None))


def test_a_smaller_pool_is_certified_on_parts_of_the_tables():
    rule = certify_stopping(history(range(10)), top=0.1, pool=20)
    assert len(search(rule, table(5)[::2], q=1)) <= 20


def test_histories_and_options_that_prove_nothing_are_refused(rule):
    for tasks, options, message in [
        (history(range(8)), {"tolerance": 0.1}, "needs 10 past tasks.*raise delta to 0.13"),
        (history(range(12)), {"top": 0.1, "warm_start": rule.prior}, "may have seen"),
        (history(range(12)), {"top": 0.1, "features": rule.prior.features}, "may have seen"),
        (history(range(12)), {}, "either tolerance"),
        (history(range(12)), {"tolerance": 0.1, "top": 0.1}, "either tolerance"),
        (history(range(12)), {"top": 5}, "top must lie"),
        (history(range(12)), {"top": 0.1, "pool": 99}, "fewer than the pool"),
    ]:
        with pytest.raises(ValueError, match=message):
            certify_stopping(tasks, **options)


def test_the_command_line_makes_a_rule_and_shows_its_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.concat([table(s).assign(task=s) for s in range(12)]).to_csv("runs.csv", index=False)
    GRID.to_csv("pool.csv", index=False)
    assert (
        main(["learn", "runs.csv", "--maximize", "y", "--stop-within", "5%", "-o", "p.json"]) == 0
    )
    assert "Stopping rule" in capsys.readouterr().out
    rule = StoppingRule.load("p.json")
    found = search(rule, table(77), q=1)
    elsewhere = table(77).drop(index=suggest(rule.prior, None, 1, GRID).index)[:1]
    for results, answer in [(found[:2], "Go on"), (found, "can stop"), (elsewhere, "not apply")]:
        results.to_csv("new.csv", index=False)
        assert main(["suggest", "p.json", "--results", "new.csv", "--candidates", "pool.csv"]) == 0
        out, err = capsys.readouterr()
        assert answer in err and out.startswith("x0,y")


@pytest.mark.parametrize(("best", "stops"), [(0.99, True), (0.97, False)])
def test_it_stops_where_the_limits_leave_nothing_to_gain(rule, best, stops):
    limited = StoppingRule(replace(rule.prior, limits=Limits(None, 1.0)))
    results = suggest(rule.prior, candidates=GRID).assign(y=best)
    assert limited.should_stop(results, GRID) == stops
    assert ("no result can pass the limits" in limited.advice(results, GRID)) == stops


def test_the_advice_says_what_its_chance_is_over(rule):
    advice = rule.advice(search(rule, table(50), q=1), GRID)
    assert "over the past tasks and the new one together" in advice


def test_neighbouring_integers_of_a_wide_range_are_all_candidates():
    pool = pd.DataFrame({"n": np.unique(np.geomspace(1, 1e5, 30).round().astype(int))})
    space = Space.from_dicts([{"name": "n", "type": "int", "bounds": [1, 100_000]}])
    rng = np.random.default_rng(0)
    tables = [pool.assign(y=rng.normal(0, 0.1, len(pool)) - np.log(pool.n)) for _ in range(3)]
    rule = certify_stopping(read_tasks(tables, space=space), tolerance=0.01, delta=0.5)
    first = suggest(rule.prior, candidates=pool)
    assert first.n.item() < 10
    assert not rule.should_stop(tables[0].loc[first.index], pool)
