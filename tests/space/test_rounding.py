import numpy as np

from botorch_metakel import Space
from botorch_metakel.space.rounding import round_rows
from tests.space.rules.samples import region


def test_rounding_keeps_a_mixture_whole():
    space = Space.from_bounds([[0, 0, 0], [100, 100, 100]])
    found = region(space, ["x0 + x1 + x2 == 100", "x0 < 33.333333"])
    exact = space.decode(found.sample(50))
    rows = round_rows(exact, found)
    assert np.abs(rows.sum(axis=1) - 100).max() < 1e-9 and (rows.x0 < 33.333333).all()
    assert rows.equals(rows.round(2)) and np.abs(rows - exact).max().max() < 0.03
