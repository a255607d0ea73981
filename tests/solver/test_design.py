import pytest
import torch

from botorch_metakel.solver import Design
from tests.solver.problems import make


@pytest.mark.parametrize("points", [8, 60])
def test_a_shared_design_is_factorised_once(points):
    Phi, y = map(torch.stack, make([points] * 7, [1] * 40, shared=True))
    for given_as in (Phi, list(Phi)):
        assert [len(block.features) for block in Design.parse(given_as, y, 40).blocks] == [1]


def test_uneven_tasks_are_not_padded_to_the_longest():
    Phi, y = make([5000] + [20, 21] * 50, [1] * 3)
    assert sum(block.targets.numel() for block in Design.parse(Phi, y, 3).blocks) <= 1.05 * sum(
        map(len, y)
    )
