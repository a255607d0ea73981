import pandas as pd
import pytest

from botorch_metakel import predict, suggest
from botorch_metakel.search import batches
from tests.families import bowl, mixed_rows
from tests.search.samples import CANDIDATES, gaps


def test_a_shortlist_gives_the_batch_of_the_whole_pool(adaptive, monkeypatch):
    X = adaptive.space.sample(3000)
    candidates = adaptive.space.decode(X)
    results = candidates[:6].assign(y=bowl(X[:6])[:, 0].numpy())
    whole = suggest(adaptive, results, 6, candidates)
    monkeypatch.setattr(batches, "SHORTLIST", 1000)
    pd.testing.assert_frame_equal(suggest(adaptive, results, 6, candidates), whole)


def test_a_plate_has_a_best_bet(mixed):
    plates = [suggest(mixed, None, 6, CANDIDATES, explore=explore) for explore in (0, 1, 4)]
    expected = predict(mixed, None, CANDIDATES)["prediction"]
    assert plates[0].index[0] == expected.idxmax()
    assert expected[plates[1].index].max() >= expected.nlargest(3).min()


def test_a_plate_explores_as_far_as_it_is_told(mixed):
    plates = [suggest(mixed, None, 6, CANDIDATES, explore=explore) for explore in (0, 1, 4)]
    expected = predict(mixed, None, CANDIDATES)["prediction"]
    assert gaps(plates[0]).mean() < gaps(plates[2]).mean()
    assert expected[plates[0].index].mean() > expected[plates[2].index].mean()


def test_rules_filter_candidates(mixed):
    candidates = mixed_rows(60)
    rows = suggest(mixed, q=4, candidates=candidates, where="kernel != rbf and depth < 4")
    assert set(rows.index) <= set(candidates.query("kernel != 'rbf' and depth < 4").index)


def test_the_rule_that_no_candidate_meets_is_named(mixed):
    candidates = mixed_rows(60)
    with pytest.raises(ValueError, match='No candidate meets "C > 99.9"'):
        suggest(mixed, candidates=candidates, where=["depth > 1", "C > 99.9"])
