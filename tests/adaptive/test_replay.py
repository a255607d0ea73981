import numpy as np
import pytest

from botorch_metakel import MetaGP, meta_learn
from tests.families import bowl_tasks, sparse_tasks, unit_box


def test_replayed_widths_cover_new_tasks_at_their_level():
    prior = meta_learn(sparse_tasks(24), bounds=unit_box(6))
    shares = []
    for X, y in sparse_tasks(40, points=60, seed=1):
        lower, upper = prior.confidence(0.1).interval(MetaGP(X[:10], y[:10, None], prior), X[10:])
        shares.append(((lower <= y[10:]) & (y[10:] <= upper)).double().mean())
    assert np.mean(shares) == pytest.approx(0.9, abs=0.06)


def test_the_summarys_coverage_comes_from_tasks_that_set_no_width(adaptive):
    assert (adaptive.calibration.tasks, adaptive.calibration.checked) == (8, 2)
    assert "On 2 other(s)" in adaptive.guarantee


def test_too_few_tasks_leave_the_coverage_unmeasured():
    assert "not measured" in meta_learn(bowl_tasks(3)).guarantee
