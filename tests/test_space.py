import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from botorch_metakel import Space
from botorch_metakel.warp import Warp
from tests.families import MIXED, mixed_rows


@given(st.lists(st.floats(-1, 2), min_size=4, max_size=4))
def test_any_point_decodes_to_a_valid_row_and_back(unit):
    X = MIXED.from_unit(torch.tensor([unit], dtype=torch.float64))
    rows = MIXED.decode(X)
    row = rows.iloc[0]
    assert 0.01 <= row["C"] <= 100 and row["depth"] in range(1, 10)
    assert row["degree"] in range(2, 7) if row["kernel"] == "poly" else pd.isna(row["degree"])
    assert_close(MIXED.encode(rows), MIXED.snap(X))
    assert_close(MIXED.to_unit(X)[0].tolist(), unit)


def test_dicts_round_trip():
    assert Space.from_dicts(MIXED.to_dicts()) == MIXED


def test_a_grandchild_is_inactive_with_its_parent():
    choice = {"type": "categorical", "choices": [False, True]}
    child, grandchild = ({"active_when": {parent: [False]}} for parent in "ab")
    space = Space.from_dicts(
        [
            {"name": "a", **choice},
            {"name": "b", **choice, **child},
            {"name": "c", **choice, **grandchild},
        ]
    )
    assert space.active(torch.tensor([[1.0, 0, 0], [0, 0, 0]])).tolist() == [
        [True, False, False],
        [True] * 3,
    ]


@pytest.mark.parametrize(
    ("column", "value"),
    [("kernel", "sigmoid"), ("C", -1), ("C", None), ("depth", 2.5), ("depth", "deep")],
)
def test_bad_cells_are_located(column, value):
    rows = mixed_rows(4).astype(object)
    rows.loc[2, column] = value
    with pytest.raises(ValueError, match=f"row 2, column '{column}'"):
        MIXED.encode(rows)


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "float", "bounds": [1, 1]},
        {"type": "float", "bounds": [0, 1], "log": True},
        {"type": "float", "bounds": [1, 2], "scale": "log"},
        {"type": "int", "bounds": [0.5, 2]},
        {"type": "real", "bounds": [0, 1]},
        {"type": "categorical", "choices": ["a", "a"]},
        {"type": "categorical", "choices": ["a", "b"], "active_when": {"x": ["a"]}},
        {"type": "float", "bounds": [0, 1], "active_when": {"z": ["a"]}},
    ],
)
def test_bad_parameters_are_named(entry):
    with pytest.raises(ValueError, match="'x'"):
        Space.from_dicts([{"name": "x", **entry}])


@given(st.lists(st.integers(-1000, 1000), min_size=0, max_size=9), st.booleans())
def test_the_warp_is_monotone_invertible_and_symmetric(values, maximize):
    y, grid = torch.tensor(values).double(), torch.linspace(-2000, 2000, 41).double()
    warp = Warp.fit(y, maximize)
    assert (warp(grid).diff() > 0).all()
    assert_close(warp.inverse(warp(grid)), grid)
    assert_close(Warp.fit(-y, not maximize)(-grid), -warp(grid))
