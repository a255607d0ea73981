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


@pytest.mark.parametrize("shared", [True, False])
def test_a_subsample_is_the_design_of_every_third_task(shared):
    Phi, y = make([8] * 7, [1] * 4, shared=shared)
    found, expected = Design.build(Phi, y).subsample(3), Design.build(Phi[::3], y[::3])
    assert (found.num_tasks, found.num_points) == (3, 24)
    torch.testing.assert_close(found.blocks[0].moment, expected.blocks[0].moment)
