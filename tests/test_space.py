import json

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from botorch_metakel import Space, meta_learn, read_tasks, suggest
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


STATED = Space.from_dicts(
    [
        {"name": "dose", "type": "float", "bounds": [0.1, 0.75], "step": 0.1},
        {"name": "batch", "type": "int", "values": [256, 16, 64], "log": True, "default": 64},
        {"name": "layers", "type": "int", "bounds": [1, 3]},
        {"name": "units", "type": "int", "bounds": [8, 99], "active_when": {"layers": [2, 3]}},
        {"name": "norm", "type": "categorical", "choices": ["l2", None]},
    ]
)


@pytest.mark.parametrize("space", [MIXED, STATED])
def test_dicts_round_trip(space):
    assert Space.from_dicts(json.loads(json.dumps(space.to_dicts()))) == space


@pytest.mark.parametrize("name", ["dose", "batch", "layers", "norm"])
def test_the_first_and_last_levels_are_sampled_as_often_as_the_others(name):
    shares = STATED.decode(STATED.sample(1024))[name].value_counts(normalize=True, dropna=False)
    assert shares.to_numpy() == pytest.approx(1 / STATED[name].count, abs=0.005)


def test_points_keep_to_steps_values_and_conditions():
    rows = STATED.decode(STATED.sample(256))
    assert set(rows.dose) == {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}
    assert set(rows.batch) == {16, 64, 256} and set(rows.norm) == {"l2", None}
    assert rows.units.isna().equals(rows.layers == 1)
    assert_close(STATED.encode(rows), STATED.sample(256))
    # On a log scale, 35 is nearer to 64 than to 16.
    assert STATED.snap(torch.tensor([[0.1, 35, 1, 8, 0]]))[0, 1] == 64


def test_a_search_keeps_to_them_and_finds_the_best():
    def truth(rows):
        units = rows.units.astype(float).fillna(0)
        return units / 99 + rows.norm.isna() - 9 * (rows.dose - 0.3) ** 2 - (rows.batch != 64)

    rows = STATED.decode(STATED.sample(120))
    prior = meta_learn(read_tasks(rows.assign(y=truth(rows), task=rows.index % 3), space=STATED))
    found = suggest(prior, q=4, explore=0)
    assert_close(STATED.snap(STATED.encode(found)), STATED.encode(found), rtol=0, atol=0)
    assert found.loc[0, ["dose", "batch", "norm"]].tolist() == [0.3, 64, None]


def test_conditions_on_integers_and_blank_labels_are_inferred():
    rows = STATED.decode(STATED.sample(40)).assign(y=range(40))
    tasks = read_tasks(rows, parameters=STATED.names)
    assert tasks.space["units"].active_when == {"layers": [2, 3]}
    assert tasks.space["norm"].choices == ("l2", None)
    assert "blank cells of norm are read as the label None" in tasks.notes


def test_the_largest_integer_decodes_to_itself_or_below():
    space = Space.from_dicts([{"name": "seed", "type": "int", "bounds": [0, 2**63 - 1]}])
    assert 2**63 - 2048 < space.decode(space.bounds)["seed"][1] < 2**63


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
        {"type": "float", "bounds": [0, 1], "step": 0},
        {"type": "float", "bounds": [0, 1], "step": 2},
        {"type": "int", "bounds": [0, 9], "step": 1.5},
        {"type": "int", "values": [1, 2.5]},
        {"type": "int", "values": [1, 2, 2]},
        {"type": "int", "values": [1, 4], "step": 1},
        {"type": "int", "values": [1, 4], "bounds": [2, 4]},
        {"type": "float", "values": ["low", "high"]},
        {"type": "float", "values": [0, 1], "log": True},
        {"type": "float", "bounds": [0, 1], "default": "none"},
        {"type": "categorical", "choices": ["a", "b"], "default": None},
        {"type": "int", "bounds": [0, 2**70]},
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
