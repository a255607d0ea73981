from dataclasses import FrozenInstanceError

import pytest
import torch


def test_the_norm_bound_for_a_length_of_coefficients_is_tight(certified):
    kept = certified.eta > 0
    coefficients = 5 * torch.nn.functional.normalize(torch.randn(2000, int(kept.sum())), dim=-1)
    norms = (coefficients.square() / certified.eta[kept]).sum(-1).sqrt()
    assert 0.99 < norms.max() / certified.norm_bound_for(5) <= 1


@pytest.mark.parametrize("name", ["eta", "inference", "limits"])
def test_a_prior_is_frozen(adaptive, name):
    with pytest.raises(FrozenInstanceError):
        setattr(adaptive, name, None)
