import math

import pytest
import torch
from torch.testing import assert_close

from botorch_metakel.link import IDENTITY, Link

KINDS = {
    "run times": lambda z: (2 * z).exp(),
    "negated losses": lambda z: -z.exp(),
    "yields": lambda z: (20 + 40 * z).clamp(0, 100),
    "rewards with diverged runs": lambda z: z.where(z > -1.7, -1e6),
    "two values": lambda z: (z > 2).double(),
}


@pytest.fixture(params=KINDS)
def past(request):
    return KINDS[request.param](torch.randn(500).double())


def around(past):
    """Values within the past ones, and far beyond them on both sides."""
    far = past.abs().max() * past.new_tensor([-1e3, -2, 0, 2, 1e3])
    return torch.cat([past + 1e-3 * torch.rand_like(past), far]).unique()


def test_it_rises_everywhere(past):
    assert (Link.fit([past])(around(past)).diff() > 0).all()


def test_the_inverse_undoes_it(past):
    link, y = Link.fit([past]), around(past)
    assert_close(link.inverse(link(y)), y)


def test_the_slope_is_the_derivative(past):
    link, y = Link.fit([past]), around(past).requires_grad_()
    assert_close(link.slope(y.detach()), torch.autograd.grad(link(y).sum(), y)[0])


def test_a_change_of_scale_changes_no_linked_value(past):
    assert_close(Link.fit([1e-6 * past])(1e-6 * past), Link.fit([past])(past))


def test_a_pile_of_zeros_is_a_floor_until_a_result_lies_below_it():
    link = Link.fit([torch.randn(500).double().clamp_min(0)])
    assert link.within((-math.inf, math.inf), torch.tensor([3.0])) == (0, math.inf)
    assert link.within((-math.inf, math.inf), torch.tensor([-0.1])) == (-math.inf, math.inf)


def test_a_saved_link_that_falls_is_refused():
    with pytest.raises(ValueError, match="does not rise"):
        Link.from_dict({**vars(IDENTITY), "values": [1, 0]})
