import pytest
import torch

from botorch_metakel import MetaGP
from botorch_metakel.errors import AssumptionWarning
from tests.families import bowl


def test_swapped_columns_get_a_warning(adaptive):
    X = adaptive.space.sample(3)
    with pytest.warns(AssumptionWarning, match=r"The order is \['x0', 'x1'\]"):
        MetaGP(X.flip(-1), bowl(X), adaptive)


def test_points_beyond_one_range_are_not_taken_for_swapped(adaptive, recwarn):
    X = adaptive.space.sample(3) + torch.tensor([12.0, 0.0])
    MetaGP(X, bowl(X), adaptive)
    assert not [warning for warning in recwarn if "order" in str(warning.message)]
