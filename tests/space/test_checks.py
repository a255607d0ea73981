from dataclasses import replace

import pytest
import torch

from botorch_metakel import MetaGP, MetaLearnedAdditiveKernel, Space
from tests.families import bowl


def test_swapped_columns_are_refused(adaptive):
    X = adaptive.space.sample(3)
    with pytest.raises(ValueError, match=r"The order is \['x0', 'x1'\]"):
        MetaGP(X.flip(-1), bowl(X), adaptive)


def test_points_beyond_one_range_are_not_taken_for_swapped(adaptive):
    X = adaptive.space.sample(3) + torch.tensor([12.0, 0.0])
    assert MetaGP(X, bowl(X), adaptive).posterior(X).mean.isfinite().all()


@pytest.mark.parametrize("part", ["covar_module", "mean"])
def test_a_state_of_labels_in_another_order_is_refused(mixed, part):
    kernel, *others = mixed.space
    turned = mixed.over(Space([replace(kernel, choices=kernel.choices[::-1]), *others]))
    with pytest.raises(ValueError, match="choices, or with them in another order"):
        getattr(turned, part)().load_state_dict(getattr(mixed, part)().state_dict())


def test_a_priors_state_loads_into_a_kernel_that_was_built_by_hand(mixed):
    kernel = MetaLearnedAdditiveKernel(mixed.features, 2 * mixed.eta)
    kernel.load_state_dict(mixed.kernel().state_dict())
    assert torch.equal(kernel.eta, mixed.eta)
