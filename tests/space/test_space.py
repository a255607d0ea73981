import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from botorch_metakel import MetaPrior, Space, suggest
from tests.families import LAB, MIXED, mixed_rows
from tests.space.rules.samples import A, B, C
from tests.space.samples import STATED


def test_a_rule_lives_in_the_space():
    space = Space.from_dicts([*LAB.to_dicts(), {"rule": "resin + filler + oil == 100"}])
    assert Space.from_dicts(space.to_dicts()) == space != LAB


def test_a_saved_prior_keeps_to_its_spaces_rule():
    space = Space.from_dicts([*LAB.to_dicts(), {"rule": "resin + filler + oil == 100"}])
    prior = MetaPrior.from_json(MetaPrior.from_space(space, "strength").to_json())
    rows = suggest(prior, q=8)
    assert np.allclose(rows[[A, B, C]].sum(axis=1), 100) and not rows.duplicated().any()


@given(st.lists(st.floats(-1, 2), min_size=4, max_size=4))
def test_any_point_decodes_to_a_valid_row_and_back(unit):
    X = MIXED.from_unit(torch.tensor([unit], dtype=torch.float64))
    rows = MIXED.decode(X)
    row = rows.iloc[0]
    assert 0.01 <= row["C"] <= 100 and row["depth"] in range(1, 10)
    assert row["degree"] in range(2, 7) if row["kernel"] == "poly" else pd.isna(row["degree"])
    assert_close(MIXED.encode(rows), MIXED.snap(X))
    assert_close(MIXED.to_unit(X)[0].tolist(), unit)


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


def test_the_nearest_value_is_taken_on_the_log_scale():
    # On a log scale, 35 is nearer to 64 than to 16.
    assert STATED.snap(torch.tensor([[0.1, 35, 1, 8, 0]]))[0, 1] == 64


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
