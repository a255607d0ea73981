import re
import warnings

import numpy as np
import pytest

from benchmarks import audit
from botorch_metakel import (
    AssumptionWarning,
    DualMixtureConfidence,
    LegendreFeatures,
    MetaGP,
    MetaPrior,
    meta_learn,
)
from botorch_metakel.bandits import Bandit
from botorch_metakel.dynamics import DynamicsModel
from botorch_metakel.safe import SafeOptimizer
from tests.families import BOX, legendre_tasks, sample

RUNS = 8


def certify(**options):
    return meta_learn(
        legendre_tasks(40), features=LegendreFeatures(BOX, 8), mode="certified", **options
    )


@pytest.mark.parametrize("name", audit.ORDINARY)
def test_ordinary_histories_are_certified_without_a_warning(name):
    counts = audit.audit(audit.ORDINARY[name], RUNS)
    # At a rate of one in ten, more than two of eight has a chance of 4%.
    assert counts[audit.WARNED] <= 1 and counts[audit.MISSED] <= 2


@pytest.mark.parametrize("name", audit.STRAINED)
def test_strained_histories_seldom_miss_in_silence(name):
    assert audit.audit(audit.STRAINED[name], RUNS)[audit.MISSED] <= 2


def test_the_audit_sees_misses_once_the_warnings_are_ignored():
    case = audit.STRAINED["a norm bound on the coefficients"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert not any(audit.searched(case, np.random.default_rng(seed)) for seed in range(3))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("points in [0, 0.6]", "x0 only in .*Narrow the bounds|cannot tell"),
        ("a kink where no point is", "x0 only in .*Narrow the bounds|cannot tell"),
        ("a ripple, noise not given", "neither noise_std nor replicates"),
        ("a ripple, with replicates", "replicates differ by only|alike at neighbouring"),
        ("a norm bound on the coefficients", "norm_bound is 1, but .*norm_bound_for"),
        ("three points a task", "too few points|cannot tell"),
        ("offsets of 0.3 sigma", "constant=True"),
        ("rounding in place of noise", "steps of 0.173"),
        ("drifting noise", "depends on the row before"),
    ],
)
def test_a_warning_names_the_assumption(name, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        audit.searched(audit.STRAINED[name], np.random.default_rng(0))
    assert re.search(message, " ".join(str(w.message) for w in caught))


def test_a_doubt_survives_a_save():
    doubt = {"expected_warning": AssumptionWarning, "match": "neither noise_std nor replicates"}
    with pytest.warns(**doubt):
        prior = MetaPrior.from_json(certify().to_json())
    assert prior.guarantee.startswith("No guarantee") and "replicates" in prior.summary()


def test_a_doubt_is_repeated_by_a_band():
    doubt = {"expected_warning": AssumptionWarning, "match": "neither noise_std nor replicates"}
    with pytest.warns(**doubt):
        prior = MetaPrior.from_json(certify().to_json())
    X, Y = sample(prior, 4)
    with pytest.warns(**doubt):
        prior.confidence().interval(MetaGP(X, Y, prior), X)


def test_a_doubt_keeps_a_bandit_from_certifying_an_arm():
    doubt = {"expected_warning": AssumptionWarning, "match": "neither noise_std nor replicates"}
    with pytest.warns(**doubt):
        prior = MetaPrior.from_json(certify().to_json())
    X, _ = sample(prior, 4)
    with pytest.warns(**doubt):
        assert Bandit(prior, X).best_arm(1e9) is None
    with pytest.warns(**doubt):
        assert Bandit(prior, X, DualMixtureConfidence(99, 0.1)).best_arm(1e9) is None


def test_a_doubt_stops_a_safe_search_and_a_planner_unless_it_is_accepted():
    with pytest.warns(AssumptionWarning):
        prior = MetaPrior.from_json(certify(norm_bound=1.0).to_json())
    X, _ = sample(prior, 4)
    doubts = "neither noise_std nor replicates.*norm_bound is 1, but.*accept_unproved"
    with pytest.raises(ValueError, match=doubts):
        SafeOptimizer(prior, [(prior, -100.0)], X[:1])
    with pytest.raises(ValueError, match=doubts):
        DynamicsModel([prior])
    assert SafeOptimizer(prior, [(prior, -100.0)], X[:1], accept_unproved=True).is_safe(X).all()
    assert "probability" not in prior.guarantee
