import math

import numpy as np
import pytest
import torch

from botorch_metakel import MetaKeLConfidence
from botorch_metakel.gp.regression import Regression
from botorch_metakel.widths import metakel_multiplier, norm_inflation, regret_bound
from tests.confidence.samples import GRID


def test_regret_stays_under_its_bound(certified):
    rng = np.random.default_rng(0)
    features = certified.kernel().root(GRID)
    ridge = torch.tensor([0.01]).double()
    for _ in range(5):
        f = features @ torch.nn.functional.normalize(torch.tensor(rng.normal(size=3)), dim=0) * 3
        state, regret = Regression(features[:0], f[:0]), 0.0
        for _ in range(60):
            pick = MetaKeLConfidence(3, 0.05, ridge=0.01).band(state)(features)[1].argmax()[None]
            state = state.update(features[pick], f[pick] + 0.05 * rng.normal())
            regret += float(f.max() - f[pick])
        nu = float(metakel_multiplier(60, 3, ridge, torch.ones(1), 3, 0.05, 0.1))
        assert 0 < regret < regret_bound(60, nu, float(state.log_det(ridge)), 0.01)


def test_the_regret_bound_equals_its_formula():
    assert regret_bound(100, 2.0, 9.0, 1.0, math.e - 1) == pytest.approx(
        120 * math.sqrt(math.e - 1)
    )


def test_the_norms_inflation_equals_its_formula():
    assert norm_inflation(0.01, 3, 0.8, 0.5) == pytest.approx(1.0)


def test_too_large_an_error_gives_no_inflation():
    with pytest.raises(ValueError, match="theory gives no epsilon"):
        norm_inflation(0.1, 3, 0.8, 0.5)
