import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.testing import assert_close

from botorch_metakel import Space, Tasks
from botorch_metakel.adaptive.mean import fit_mean, nystrom_features
from botorch_metakel.adaptive.pilot import Pilot
from botorch_metakel.space import Geometry
from tests.families import unit_box

SPACE = Space.from_bounds(unit_box(2))
LENGTHSCALES = torch.tensor([0.4, 0.8]).double()
PILOT = Pilot(LENGTHSCALES, 1.0, 0.2, 0.01, contrast=0.5, log_ratio=0, complexity=0, rows=0)


@pytest.fixture
def tasks():
    return Tasks([(X, (4 * X[:, 0]).sin()) for X in torch.rand(4, 20, 2).double()])


@pytest.fixture
def features(tasks):
    return nystrom_features(tasks, Geometry(SPACE), LENGTHSCALES, np.random.default_rng(0))


def test_the_features_reproduce_the_matern_kernel(features):
    X = torch.rand(10, 2).double()
    expected = torch.tensor(Matern(LENGTHSCALES.numpy(), nu=2.5)(X))
    assert_close(features(X) @ features(X).T, expected, atol=0.01, rtol=0)


def test_a_held_out_mean_knows_nothing_of_its_tasks_shape(tasks, features):
    X, Y = tasks[0]
    changed = Tasks([(X, -Y), *tasks.pairs[1:]])
    before, after = (fit_mean(t, SPACE, features, PILOT, print) for t in (tasks, changed))
    moved = (features(X) @ (after.held_out_weights - before.held_out_weights).T).std(0)
    # The prior's variance, which all tasks set, is the only way in.
    assert moved[0] < 0.1 * moved[1:].min()
