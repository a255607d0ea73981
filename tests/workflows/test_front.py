import numpy as np
import pandas as pd

from botorch_metakel import front
from tests.families import TRADE, trade_off


def test_the_front_is_the_rows_that_nothing_beats(trade_offs):
    results = trade_off(TRADE.decode(TRADE.sample(40)))
    beaten = [
        ((results.gain > g) & (results.cost < c)).any() for g, c in results[["gain", "cost"]].values
    ]
    expected = results[~np.array(beaten)].sort_values("gain", ascending=False)
    pd.testing.assert_frame_equal(front(trade_offs, results), expected)
