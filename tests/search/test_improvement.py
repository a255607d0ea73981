import numpy as np
import pandas as pd
import pytest
import torch
from botorch.utils.multi_objective.hypervolume import Hypervolume

from botorch_metakel import MetaPrior, front, predict, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.improvement import ScalarizedEHVI
from botorch_metakel.trials.trials import Trials
from botorch_metakel.weighting import Weighting
from tests.families import TRADE, trade_off


def run(trade_offs, plates, q=2, start=None, **options):
    results = pd.DataFrame(start)
    for _ in range(plates):
        rows = trade_off(suggest(trade_offs, results, q, **options))
        results = pd.concat([results, rows], ignore_index=True)
    return results


def volume(points, reference):
    return Hypervolume(torch.as_tensor(reference)).compute(torch.as_tensor(points))


def test_suggestions_spread_along_the_front(trade_offs):
    results = run(trade_offs, 4)
    best = trade_off(pd.DataFrame({"x": np.linspace(0, 1, 200), "z": 0.3}))
    found, whole = (
        volume(t[["gain", "cost"]].to_numpy() * [1, -1], [0.0, -11]) for t in (results, best)
    )
    assert found > 0.85 * whole and len(front(trade_offs, results)) >= 6


def test_without_uncertainty_the_score_is_the_gain_in_hypervolume(trade_offs):
    rows = trade_off(pd.DataFrame({"x": [0.2, 0.5, 0.9], "z": [0.3, 0.3, 0.4]}))
    X = TRADE.encode(rows)
    trials = Trials.of(X, rows[["gain", "cost"]].to_numpy())
    responses = Campaign(trade_offs, trials).responses
    pool = TRADE.sample(128)
    acquisition = ScalarizedEHVI(responses, Aims(), X, pool, 0.0, Weighting())
    objectives = [
        torch.stack([r.sign * r.median(points) / r.outcome_std for r in responses], dim=-1)
        for points in (X, pool)
    ]
    expected = np.zeros(len(pool))
    for reference, extent in zip(
        acquisition.ref_points[..., 0].T, acquisition.extent[..., 0].T, strict=True
    ):
        after = [
            volume(torch.cat([objectives[0], point[None]]), reference) for point in objectives[1]
        ]
        # A quarter of the unit disc has the area pi / 4.
        expected += (np.array(after) - volume(objectives[0], reference)) / float(
            extent.prod() * np.pi / 4
        )
    expected /= acquisition.ref_points.shape[1]
    assert expected.max() > 0
    assert np.allclose(acquisition(pool[:, None]), expected, atol=0.1 * expected.max())


def test_a_limit_on_an_outcome_is_kept_to_and_approached(trade_offs):
    start = trade_off(pd.DataFrame({"x": [0.2, 0.8], "z": 0.5}))
    results = run(trade_offs, 3, start=start, where="cost <= 5", weights={"gain": 1})
    assert (results.cost[2:] <= 5.3).all()
    assert front(trade_offs, results, where="cost <= 5").gain.max() > 0.95 * 100 * 0.4**0.25


def test_a_limit_is_kept_to_from_the_first_plate_on(trade_offs):
    results = run(trade_offs, 4, where="cost <= 5", weights={"gain": 1})
    assert (results.cost[:2] <= 5).all()
    assert (results.cost <= 5.3).all()
    assert front(trade_offs, results, where="cost <= 5").gain.max() > 0.95 * 100 * 0.4**0.25


@pytest.mark.parametrize("wish", [{"targets": {"gain": 55}}, {"where": "gain == 55"}])
def test_a_target_is_hit(trade_offs, wish):
    assert (run(trade_offs[0], 6, q=1, **wish).gain - 55).abs().min() < 1.5


def test_weights_choose_a_place_on_the_front(trade_offs):
    picks = [suggest(trade_offs, weights=w, explore=0).x[0] for w in ([1, 0], [1, 1], {"cost": 1})]
    assert picks[0] > 0.85 > picks[1] > 0.15 > picks[2]


def test_a_result_may_lack_an_outcome(trade_offs):
    results = trade_off(TRADE.decode(TRADE.sample(6)))
    holed = results.astype({"cost": object})
    holed.loc[0, "cost"] = "failed"
    holed.loc[1, ["gain", "cost"]] = None
    found = predict(trade_offs, holed, results)
    assert np.allclose(found.iloc[:, :3], predict(trade_offs[0], results.drop(index=1), results))
    assert np.allclose(found.iloc[:, 3:], predict(trade_offs[1], results[2:], results))
    assert list(found)[::3] == ["gain prediction", "cost prediction"]


def test_a_row_without_any_outcome_is_pending(trade_offs):
    results = trade_off(TRADE.decode(TRADE.sample(6)))
    holed = results.astype({"cost": object})
    holed.loc[0, "cost"] = "failed"
    holed.loc[1, ["gain", "cost"]] = None
    assert 1 not in suggest(trade_offs, holed, 5, results).index


def test_results_may_lack_an_outcomes_column(trade_offs):
    results = trade_off(TRADE.decode(TRADE.sample(6)))
    with pytest.warns(MetaKeLWarning, match="no column 'cost'"):
        assert len(suggest(trade_offs, results.drop(columns="cost"))) == 1


def test_a_first_campaign_needs_no_history():
    cold = [MetaPrior.from_space(TRADE, "gain"), MetaPrior.from_space(TRADE, "cost", False)]
    assert len(front(cold, run(cold, 3, q=3))) >= 4


def test_many_poor_results_do_not_hide_the_front(trade_offs):
    """They come first, and are more than the acquisition function draws at."""
    poor = pd.DataFrame({"x": np.linspace(0, 1, 120), "z": [0.8, 1.0] * 60})
    good = pd.DataFrame({"x": np.linspace(0, 0.5, 20), "z": 0.3})
    results = trade_off(pd.concat([poor, good], ignore_index=True))
    candidates = pd.DataFrame({"x": [0.25, 0.3, 0.55], "z": 0.3})
    assert suggest(trade_offs, results, 1, candidates)["x"].item() == 0.55
