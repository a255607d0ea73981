"""Generalised least squares for the shared mean, against one dense Gaussian over all tasks."""

import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import LegendreFeatures, Tasks
from botorch_metakel.adaptive import gls
from tests.families import BOX, legendre_tasks

FEATURES = LegendreFeatures(BOX, 5)
SHARED, OWN, NOISE = torch.full((5,), 0.7).double(), torch.full((5,), 0.3).double(), 0.1


def arranged(pairs):
    design = gls.centred_design(Tasks(pairs), FEATURES)
    return design, [gls.whiten(b, gls.cholesky(b, OWN, NOISE)) for b in design.blocks]


@pytest.fixture
def pairs():
    return [legendre_tasks(1, points, seed=points)[0] for points in (4, 5, 9, 30)]


def test_the_posterior_of_the_mean_equals_the_dense_one(pairs):
    parts = [FEATURES(X) for X, _ in pairs]
    # A huge variance stands for each task's flat offset.
    own = [Phi * OWN @ Phi.T + 1e6 + NOISE * torch.eye(len(Phi)) for Phi in parts]
    Phi, Y = torch.cat(parts), torch.cat([Y for _, Y in pairs])
    gain = torch.linalg.solve(torch.block_diag(*own) + Phi * SHARED @ Phi.T, Phi * SHARED).T

    first, *others = gls.fold_equations(*arranged(pairs))
    found = sum(others, start=first).solve(SHARED)
    assert_close(found.mean, (gain @ Y)[:, 0], atol=1e-5, rtol=0)
    covariance = SHARED.diag() - gain @ Phi * SHARED
    assert_close(found.root() @ found.root().T, covariance, atol=1e-5, rtol=0)


def test_a_fold_holds_its_own_tasks_alone(pairs):
    (alone,) = gls.fold_equations(*arranged(pairs[2:3]))
    assert_close(gls.fold_equations(*arranged(pairs))[2].moment, alone.moment)


def test_the_patterns_span_the_directions_in_which_tasks_differ():
    design, whitened = arranged(legendre_tasks(40, points=60))
    means = torch.zeros(gls.FOLDS + 1, 5).double()
    found = gls.find_patterns(design, whitened, OWN, means, wanted=True).directions
    variances = found.square().sum(-1)
    assert variances[[0, 2]].min() > 5 * variances[[1, 3, 4]].max()
