import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from botorch_metakel.warp import Warp


@given(st.lists(st.integers(-1000, 1000), min_size=0, max_size=9), st.booleans())
def test_the_warp_rises(values, maximize):
    y, grid = torch.tensor(values).double(), torch.linspace(-2000, 2000, 41).double()
    warp = Warp.fit(y, maximize)
    assert (warp(grid).diff() > 0).all()


@given(st.lists(st.integers(-1000, 1000), min_size=0, max_size=9), st.booleans())
def test_the_inverse_undoes_the_warp(values, maximize):
    y, grid = torch.tensor(values).double(), torch.linspace(-2000, 2000, 41).double()
    warp = Warp.fit(y, maximize)
    assert_close(warp.inverse(warp(grid)), grid)


@given(st.lists(st.integers(-1000, 1000), min_size=0, max_size=9), st.booleans())
def test_the_warp_mirrors_with_the_direction(values, maximize):
    y, grid = torch.tensor(values).double(), torch.linspace(-2000, 2000, 41).double()
    warp = Warp.fit(y, maximize)
    assert_close(Warp.fit(-y, not maximize)(-grid), -warp(grid))
