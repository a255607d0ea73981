import pandas as pd

from botorch_metakel import suggest
from botorch_metakel.search import campaign
from tests.families import bowl


def test_a_shortlist_gives_the_batch_of_the_whole_pool(adaptive, monkeypatch):
    X = adaptive.space.sample(3000)
    candidates = adaptive.space.decode(X)
    results = candidates[:6].assign(y=bowl(X[:6])[:, 0].numpy())
    whole = suggest(adaptive, results, 6, candidates)
    monkeypatch.setattr(campaign, "_SHORTLIST", 1000)
    pd.testing.assert_frame_equal(suggest(adaptive, results, 6, candidates), whole)
