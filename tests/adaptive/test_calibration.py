from dataclasses import replace

import pytest
from scipy.stats import norm

from botorch_metakel.modes.adaptive.calibration import LEVELS, Calibration


def measured(*ratios):
    rows = [[ratio] * len(LEVELS) for ratio in ratios]
    return replace(Calibration.unmeasured(), counts=[0, 10], raw=rows, warped=rows, leans=[0, 0])


def test_the_inflation_is_interpolated_between_counts():
    assert measured(1.0, 1.5).inflations()[4] == pytest.approx(1.2)


def test_a_band_makes_up_what_the_limited_inflation_leaves():
    calibration = measured(1.0, 5.0)
    width = calibration.multipliers(0.1, warped=True)[10] * calibration.inflations()[10]
    assert width == pytest.approx(5 * norm.ppf(0.95))
