import cvxpy as cp
import pytest

from botorch_metakel import Space
from tests.space.rules.samples import region

SPACE = Space.from_bounds([[0, 0, 10], [1, 5, 30]])


@pytest.mark.parametrize(
    "rule, constraint",
    [
        ("10 * x0 + x1 + x2 <= 16", lambda x: 10 * x[0] + x[1] + x[2] <= 16),
        ("4 * x0 - x1 + x2 == 30", lambda x: 4 * x[0] - x[1] + x[2] == 30),
    ],
)
def test_one_linear_rule_is_met_by_the_least_change_in_the_unit_box(rule, constraint):
    low, high = SPACE.bounds.numpy()
    starts = SPACE.sample(8)
    for start, repaired in zip(starts.numpy(), region(SPACE, rule).repair(starts), strict=True):
        x = cp.Variable(3)
        change = cp.sum_squares(cp.multiply(x - start, 1 / (high - low)))
        cp.Problem(cp.Minimize(change), [constraint(x), low <= x, x <= high]).solve(cp.CLARABEL)
        assert repaired.numpy() == pytest.approx(x.value, abs=1e-3)
