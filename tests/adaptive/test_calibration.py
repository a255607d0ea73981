import numpy as np
import pytest
from scipy.stats import t as student

from botorch_metakel import meta_learn, predict
from botorch_metakel.adaptive.calibration import LEVELS, Calibration
from botorch_metakel.notes import collected
from tests.families import BOWL, bowl_tasks


def measured(*ratios):
    rows = [[ratio] * len(LEVELS) for ratio in ratios]
    return Calibration([0, 10], rows, rows, [0, 0], tasks=5)


def test_the_ratio_is_interpolated_between_counts_and_multiplies_students_quantile():
    expected = 1.2 * student.ppf(0.95, df=4 * 5)
    assert measured(1.0, 1.5).multiplier(0.9, 4, warped=True) == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 3])
def test_intervals_from_few_past_tasks_cover_from_no_result_on(count):
    covered = []
    for seed in range(10):
        prior = meta_learn(bowl_tasks(count, 20, seed), bounds=BOWL)
        for X, Y in bowl_tasks(4, 40, seed=100 + seed):
            table = prior.space.decode(X).assign(y=Y[:, 0].numpy())
            with collected():
                bands = [predict(prior, table[:t], table[2:]) for t in (0, 1, 2)]
            covered.append([table.y[2:].between(b.lower, b.upper).mean() for b in bands])
    assert np.mean(covered) > 0.8
