import pytest
import torch

from botorch_metakel import suggest
from botorch_metakel.search.aims import Aims


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "cost <= 5 or x > 0.5"}, "may only limit outcomes"),
        ({"where": "cost + x <= 5"}, "may only limit outcomes"),
        ({"weights": {"price": 1}}, "names 'price'"),
        ({"weights": [1, -1]}, "direction comes from its prior"),
        ({"targets": 5}, "must map"),
        ({"where": ["cost <= 5", "gain >= 9"]}, "Name those to optimise"),
        ({"weights": [1, 1], "optimize": "cost"}, "leave out optimize"),
    ],
)
def test_a_bad_aim_is_named(trade_offs, options, cause):
    with pytest.raises(ValueError, match=cause):
        suggest(trade_offs, **options)


def sought(priors, **options):
    aims = Aims.of(priors, **options)
    return aims.objectives(torch.tensor([[3.0, 7.0]]), [1, -1])[0].tolist()


def test_an_outcome_with_a_limit_is_only_a_limit(trade_offs):
    assert sought(trade_offs, where="cost <= 5") == [3]
    assert sought(trade_offs, where="gain >= 50") == [-7]


def test_it_is_optimised_too_if_that_is_asked(trade_offs):
    assert sought(trade_offs, where="cost <= 5", optimize="cost") == [3, -7]
