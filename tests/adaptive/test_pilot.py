import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from botorch_metakel import Space, Tasks
from botorch_metakel.adaptive.pilot import fit_pilot
from botorch_metakel.space import Geometry


def test_the_pilot_recovers_the_model_of_simulated_tasks():
    X = torch.rand(15, 50, 2).double()
    process = GaussianProcessRegressor(Matern([0.2, 1.0], nu=2.5))
    shared = process.sample_y(X.flatten(0, 1), random_state=99).reshape(15, 50)
    own = np.stack([process.sample_y(x, random_state=s)[:, 0] for s, x in enumerate(X)])
    y = torch.tensor(shared + 0.5 * own) + 0.2 * torch.randn(15, 50)
    geometry = Geometry(Space.from_bounds([[0, 0], [1, 1]]))
    pilot = fit_pilot(Tasks(list(zip(X, y, strict=True))), geometry, None, np.random.default_rng(0))
    assert [*pilot.lengthscales.tolist(), pilot.noise] == pytest.approx([0.2, 1.0, 0.04], rel=0.25)
    # One draw of a smooth process says little of its variance.
    assert [pilot.shared, pilot.own] == pytest.approx([1.0, 0.25], rel=0.6)
