import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from botorch_metakel.space.parameter import Parameter
from botorch_metakel.trials.guessing import covering

# A grid's first value, its step, and its number of steps.
GRIDS = st.tuples(st.integers(-20, 20), st.integers(1, 8), st.integers(1, 6))


@pytest.mark.parametrize("kind, unit", [("int", 1), ("float", 0.05)])
@given(grids=st.lists(GRIDS, min_size=1, max_size=3))
def test_every_declared_step_is_a_value_of_the_cover(kind, unit, grids):
    versions, values = [], []
    for first, step, count in grids:
        own = [round(unit * (first + k * step), 2) for k in range(count + 1)]
        versions.append(Parameter("x", kind, (own[0], own[-1]), step=round(unit * step, 2)))
        values += own
    declared = torch.tensor(values, dtype=torch.float64)
    assert_close(covering(versions).nearest(declared), declared)


def test_the_common_step_is_the_largest():
    versions = [Parameter("x", "int", (0, 24), step=step) for step in (8, 12)]
    assert covering(versions).step == 4


def test_one_log_scale_makes_a_positive_cover_logarithmic():
    versions = [Parameter("x", "float", (1e-4, 0.1), log=True), Parameter("x", "float", (0.5, 2))]
    assert covering(versions) == Parameter("x", "float", (1e-4, 2), log=True)


def test_a_range_and_labels_have_no_cover():
    versions = [Parameter("x", "float", (0, 1)), Parameter("x", "categorical", choices=("a", "b"))]
    with pytest.raises(ValueError, match="a range in some trials"):
        covering(versions)
