import pandas as pd
import pytest

from botorch_metakel import Space
from tests.families import MIXED
from tests.space.rules.samples import region


def test_a_rule_on_an_inactive_parameter_is_waived():
    rows = pd.DataFrame({"kernel": ["rbf", "rbf", "poly"], "C": 1.0, "degree": [None, None, 5]})
    X = MIXED.encode(rows.assign(depth=[2, 9, 2]))
    assert region(MIXED, "degree <= 3").holds(X).tolist() == [True, True, False]
    assert region(MIXED, "degree >= depth").holds(X).tolist() == [True, True, True]


def test_an_inactive_parameter_counts_as_zero_in_a_sum():
    rows = pd.DataFrame({"kernel": ["rbf", "rbf", "poly"], "C": 1.0, "degree": [None, None, 5]})
    X = MIXED.encode(rows.assign(depth=[2, 9, 2]))
    assert region(MIXED, "degree + depth <= 6").holds(X).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "rule, expected",
    [("batch > 16", [32, 64]), ("32 >= batch", [16, 32]), ("batch < 2 * 8 + 1", [16])],
)
def test_labels_that_are_numbers_are_compared_by_value(rule, expected):
    space = Space.from_dicts([{"name": "batch", "type": "categorical", "choices": [64, 16, 32]}])
    rows = pd.DataFrame({"batch": [16, 32, 64]})
    assert rows["batch"][region(space, rule).holds(space.encode(rows)).numpy()].tolist() == expected
