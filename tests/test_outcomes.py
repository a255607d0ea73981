"""Several outcomes: fronts, weights, targets and limits."""

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.utils.multi_objective.hypervolume import Hypervolume

from botorch_metakel import MetaPrior, front, meta_learn, predict, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.prior import load_priors, save_priors
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.improvement import Improvement
from botorch_metakel.search.requests import Trials
from tests.families import TRADE, trade_off, trade_table


@pytest.fixture(scope="module")
def priors():
    return meta_learn(read_tasks(trade_table(), space=TRADE, **GOALS))


GOALS = {"objective": ["gain", "cost"], "maximize": [True, False]}


def run(priors, plates, q=2, start=None, **options):
    results = pd.DataFrame(start)
    for _ in range(plates):
        rows = trade_off(suggest(priors, results, q, **options))
        results = pd.concat([results, rows], ignore_index=True)
    return results


def volume(points, reference):
    return Hypervolume(torch.as_tensor(reference)).compute(torch.as_tensor(points))


def test_one_table_gives_a_history_for_each_outcome_and_rows_may_lack_one():
    table = trade_table()
    table.loc[:9, "cost"] = None
    gains, costs = read_tasks(table, **GOALS)
    assert gains.space == costs.space and gains.space.names == ["x", "z"]
    assert (len(gains[0][0]) - len(costs[0][0]), costs.skipped) == (10, {"without cost": 10})
    assert (gains.maximize, costs.maximize) == (True, False)
    with pytest.raises(ValueError, match="for each of the 2 objectives"):
        read_tasks(table, objective=["gain", "cost"])


def test_suggestions_spread_along_the_front(priors):
    results = run(priors, 4)
    best = trade_off(pd.DataFrame({"x": np.linspace(0, 1, 200), "z": 0.3}))
    found, whole = (
        volume(t[["gain", "cost"]].to_numpy() * [1, -1], [0.0, -11]) for t in (results, best)
    )
    assert found > 0.85 * whole and len(front(priors, results)) >= 6


def test_without_uncertainty_the_score_is_the_gain_in_hypervolume(priors):
    rows = trade_off(pd.DataFrame({"x": [0.2, 0.5, 0.9], "z": [0.3, 0.3, 0.4]}))
    X = TRADE.encode(rows)
    trials = Trials(X, torch.tensor(rows[["gain", "cost"]].to_numpy()), X[:0], X[:0], X[:0])
    responses = Campaign(priors, trials).responses
    pool = TRADE.sample(128)
    acquisition = Improvement(responses, Aims(), X, pool, explore=0.0)
    objectives = [
        torch.stack([r.sign * r.median(points) / r.outcome_std for r in responses], dim=-1)
        for points in (X, pool)
    ]
    expected = np.zeros(len(pool))
    for reference, extent in zip(
        acquisition.ref_points[..., 0].T, acquisition.extent[..., 0].T, strict=True
    ):
        after = [volume(torch.cat([objectives[0], point[None]]), reference) for point in objectives[1]]
        # A quarter of the unit disc has the area pi / 4.
        expected += (np.array(after) - volume(objectives[0], reference)) / float(
            extent.prod() * np.pi / 4
        )
    expected /= acquisition.ref_points.shape[1]
    assert expected.max() > 0
    assert np.allclose(acquisition(pool[:, None]), expected, atol=0.1 * expected.max())


def test_a_limit_on_an_outcome_is_kept_to_and_approached(priors):
    start = trade_off(pd.DataFrame({"x": [0.2, 0.8], "z": 0.5}))
    results = run(priors, 3, start=start, where="cost <= 5", weights={"gain": 1})
    assert (results.cost[2:] <= 5.3).all()
    assert front(priors, results, where="cost <= 5").gain.max() > 0.95 * 100 * 0.4**0.25


def test_a_limit_is_kept_to_from_the_first_plate_on(priors):
    results = run(priors, 4, where="cost <= 5", weights={"gain": 1})
    assert (results.cost[:2] <= 5).all()
    assert (results.cost <= 5.3).all()
    assert front(priors, results, where="cost <= 5").gain.max() > 0.95 * 100 * 0.4**0.25


@pytest.mark.parametrize("wish", [{"targets": {"gain": 55}}, {"where": "gain == 55"}])
def test_a_target_is_hit(priors, wish):
    assert (run(priors[0], 6, q=1, **wish).gain - 55).abs().min() < 1.5


def test_weights_choose_a_place_on_the_front(priors):
    picks = [suggest(priors, weights=w, explore=0).x[0] for w in ([1, 0], [1, 1], {"cost": 1})]
    assert picks[0] > 0.85 > picks[1] > 0.15 > picks[2]


def test_a_result_may_lack_an_outcome_and_a_pending_row_both(priors):
    results = trade_off(TRADE.decode(TRADE.sample(6)))
    holed = results.astype({"cost": object})
    holed.loc[0, "cost"] = "failed"
    holed.loc[1, ["gain", "cost"]] = None
    found = predict(priors, holed, results)
    assert np.allclose(found.iloc[:, :3], predict(priors[0], results.drop(index=1), results))
    assert np.allclose(found.iloc[:, 3:], predict(priors[1], results[2:], results))
    assert list(found)[::3] == ["gain prediction", "cost prediction"]
    assert 1 not in suggest(priors, holed, 5, results).index
    with pytest.warns(MetaKeLWarning, match="no column 'cost'"):
        assert len(suggest(priors, results.drop(columns="cost"))) == 1


def test_the_front_is_the_rows_that_nothing_beats(priors):
    results = trade_off(TRADE.decode(TRADE.sample(40)))
    beaten = [
        ((results.gain > g) & (results.cost < c)).any() for g, c in results[["gain", "cost"]].values
    ]
    expected = results[~np.array(beaten)].sort_values("gain", ascending=False)
    pd.testing.assert_frame_equal(front(priors, results), expected)


def test_a_first_campaign_needs_no_history():
    cold = [MetaPrior.from_space(TRADE, "gain"), MetaPrior.from_space(TRADE, "cost", False)]
    assert len(front(cold, run(cold, 3, q=3))) >= 4


def test_priors_share_a_file(priors, tmp_path):
    save_priors(priors, tmp_path / "both.json")
    assert suggest(load_priors(tmp_path / "both.json")).equals(suggest(priors))
    with pytest.raises(ValueError, match="load_priors"):
        MetaPrior.load(tmp_path / "both.json")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "cost <= 5 or x > 0.5"}, "may only limit outcomes"),
        ({"where": "cost + x <= 5"}, "may only limit outcomes"),
        ({"weights": {"price": 1}}, "names 'price'"),
        ({"weights": [1, -1]}, "direction comes from its prior"),
        ({"targets": 5}, "must map"),
    ],
)
def test_bad_wishes_are_named(priors, options, cause):
    with pytest.raises(ValueError, match=cause):
        suggest(priors, **options)


def test_two_priors_need_two_columns(priors):
    with pytest.raises(ValueError, match="its own column"):
        suggest([priors[0], priors[0]])
