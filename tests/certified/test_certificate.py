import pytest
from scipy.stats import chi2

from botorch_metakel import AssumptionWarning
from botorch_metakel.certified.certificate import Certificate
from tests.families import legendre_tasks
from tests.modes.samples import certify


def test_every_part_of_delta_is_accounted_for():
    B, sigma, left, _ = Certificate(list(range(1, 40)), [0.0] * 39, 100.0, 100, None).constants(
        0.1, 1, None
    )
    assert B == 37  # the ceil(40 * 0.92)-th
    assert sigma == pytest.approx((100 / chi2.ppf(0.008, 100)) ** 0.5)
    assert left == pytest.approx(0.1 - 3 / 40 - 0.002 - 0.008)


def test_too_few_tasks_say_what_is_needed():
    prior = certify(legendre_tasks(10), noise_std=0.05)
    with pytest.raises(ValueError, match="needs 12 held-out tasks.*17 tasks.*norm_bound"):
        prior.confidence()


def test_a_given_norm_bound_needs_no_held_out_tasks():
    prior = certify(legendre_tasks(10), noise_std=0.05)
    assert prior.confidence(norm_bound=7).norm_bound == 7
    assert certify(legendre_tasks(1), noise_std=0.05, norm_bound=7).confidence().delta == 0.1


def test_too_few_points_say_what_is_needed():
    with pytest.warns(AssumptionWarning, match="cannot tell"):
        prior = certify(legendre_tasks(300, points=2), noise_std=0.05)
    with pytest.raises(ValueError, match="too few distinct points"):
        prior.confidence()
