import pytest

from botorch_metakel import suggest


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "cost <= 5 or x > 0.5"}, "may only limit outcomes"),
        ({"where": "cost + x <= 5"}, "may only limit outcomes"),
        ({"weights": {"price": 1}}, "names 'price'"),
        ({"weights": [1, -1]}, "direction comes from its prior"),
        ({"targets": 5}, "must map"),
    ],
)
def test_a_bad_aim_is_named(trade_offs, options, cause):
    with pytest.raises(ValueError, match=cause):
        suggest(trade_offs, **options)
