import pytest
import torch
from torch.testing import assert_close

from botorch_metakel.gp.regression import weights_by_gram, weights_by_qr


@pytest.mark.parametrize("solver", [weights_by_gram, weights_by_qr])
@pytest.mark.parametrize("count", [3, 50])
def test_weights_from_chunks_equal_the_dense_formulas(solver, count):
    rows = torch.randn(2, count, 7, dtype=torch.float64)
    features = rows[..., :-1]
    covariance = torch.linalg.inv(features.mT @ features + torch.eye(6))
    weights = solver(iter(rows.split(20, dim=-2)))
    assert_close(weights.root @ weights.root.mT, covariance)
    assert_close(weights.mean, covariance @ features.mT @ rows[..., -1:])
