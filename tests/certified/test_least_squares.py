import numpy as np
import pytest
import torch
from scipy.stats import chi2

from botorch_metakel.certified.least_squares import LeastSquares, noise_ceiling
from botorch_metakel.solver import Design


def test_each_tasks_fit_is_numpys():
    """Among the tasks are a short one, two that are padded together, and two of one design."""
    inputs = [torch.randn(count, 6, dtype=torch.float64) for count in (2, 9, 10, 30)]
    inputs.append(inputs[-1])
    targets = [torch.randn_like(X[:, 0]) for X in inputs]
    columns = torch.tensor([0, 2, 3, 5])
    fits = LeastSquares(Design.build(inputs, targets), columns)
    for s, (X, y) in enumerate(zip(inputs, targets, strict=True)):
        features = X[:, columns].numpy()
        weights, _, rank, singular = np.linalg.lstsq(features, y.numpy(), rcond=None)
        expected = [
            np.linalg.norm(weights),
            np.square(y.numpy() - features @ weights).sum(),
            len(y) - rank,
            1 / singular[-1] if rank == len(columns) else np.inf,
        ]
        found = [
            float(part[s]) for part in (fits.norms, fits.residuals, fits.freedoms, fits.errors)
        ]
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("dof", [1, 10, 1000])
@pytest.mark.parametrize("level", [0.1, 1e-4])
def test_the_ceiling_is_somewhat_above_the_quantile_of_gaussian_noise(dof, level):
    assert 1 < noise_ceiling(dof, level) / chi2.isf(level, dof) < 4
