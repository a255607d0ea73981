from dataclasses import replace

import pytest
from scipy.stats import norm

from botorch_metakel.modes.adaptive.calibration import LEVELS, Calibration


def measured(*ratios, inflations=(1.0,)):
    rows = [[ratio] * len(LEVELS) for ratio in ratios]
    return Calibration([0, 10], rows, rows, [0, 0], [[0, 0]] * 2, tasks=5, inflations=inflations)


def test_the_ratio_is_interpolated_between_counts():
    assert measured(1.0, 1.5).ratio(0.9, 4, warped=True) == pytest.approx(1.2)


def test_a_band_makes_up_what_an_inflation_leaves():
    calibration = measured(1.0, 5.0, inflations=(1.0, 2.0))
    assert 2 * calibration.multipliers(0.1, warped=True)[10] == pytest.approx(5 * norm.ppf(0.95))


def test_an_inflation_of_zero_is_refused_on_loading():
    with pytest.raises(ValueError, match="not positive"):
        Calibration.from_dict(replace(measured(1.0, 1.0), inflations=[0.0]).to_dict())
