"""Rules against Python's own arithmetic, on every point of small random spaces."""

import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

from botorch_metakel import MetaPrior, Space, suggest
from botorch_metakel.errors import NothingLeftError
from botorch_metakel.region import Region
from botorch_metakel.rules.parsing import parse_rules

NAMES = "abcd"
SHAPES = [
    "{0} * {1} {r} {n}",
    "{0} / ({1} + 1) {r} {k} / 2",
    "{0} ** 2 + {1} {r} {n}",
    "{0} {r} 2 ** {1}",
    "{0} % ({1} + 1) {r} {k}",
    "count({0}, {1}, {2}) {r} {k}",
    "count({0}, {1}) + count({2}) {r} {k}",
    "{0} + {1} + {2} {r} {n}",
    "-{0} ** 2 {r} -{n}",
]


def integers(highs, names=NAMES, low=0):
    entries = zip(names, highs, strict=False)
    return Space.from_dicts([{"name": n, "type": "int", "bounds": [low, h]} for n, h in entries])


def floats(names, high):
    return Space.from_dicts([{"name": n, "type": "float", "bounds": [0, high]} for n in names])


def random_rule(rng):
    parts = [
        str(rng.choice(SHAPES)).format(
            *rng.permutation(list(NAMES)),
            r=rng.choice(["<=", "<", ">=", ">", "==", "!="]),
            n=rng.integers(2, 14),
            k=rng.integers(0, 3),
        )
        for _ in range(2)
    ]
    return f"{rng.choice(['', 'not '])}{parts[0]} {rng.choice(['and', 'or'])} {parts[1]}"


def allowed(rule, highs):
    code = compile(rule, "rule", "eval")
    count = {"count": lambda *values: sum(value != 0 for value in values)}
    grid = itertools.product(*(range(high + 1) for high in highs))
    return {x for x in grid if eval(code, count, dict(zip(NAMES, map(Fraction, x), strict=True)))}


def region_of(space, rule):
    return Region(space, parse_rules(rule, space.parameters))


def case(seed):
    rng = np.random.default_rng(seed)
    highs = rng.integers(3, 9, 4).tolist()
    rule = random_rule(rng)
    return integers(highs), rule, allowed(rule, highs)


@pytest.mark.parametrize("seed", range(40))
def test_a_rule_holds_where_python_says(seed):
    space, rule, expected = case(seed)
    assert set(map(tuple, region_of(space, rule).listing().tolist())) == expected, rule


@pytest.mark.parametrize("seed", range(40, 60))
def test_a_batch_is_refused_only_if_too_few_points_exist(seed):
    space, rule, expected = case(seed)
    prior = MetaPrior.from_space(space)
    q = min(len(expected), 150)
    if q:
        found = set(map(tuple, suggest(prior, q=q, where=rule).to_numpy().tolist()))
        assert len(found & expected) == q, rule
    if q < 150:
        with pytest.raises(NothingLeftError):
            suggest(prior, q=q + 1, where=rule)


@pytest.mark.parametrize("high", [100, 10**4])
def test_a_small_corner_of_a_large_grid_is_found_whole(high):
    prior = MetaPrior.from_space(integers([high] * 3, low=1))
    rows = suggest(prior, q=220, where="a + b + c <= 12")
    assert len(rows.drop_duplicates()) == 220


def test_neighbouring_integers_of_a_wide_range_are_different_experiments():
    prior = MetaPrior.from_space(integers([100_000], "n", low=1))
    assert len(suggest(prior, q=4, candidates=pd.DataFrame({"n": [1, 2, 4, 8]}))) == 4


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("n == 10000005", [False, True, False]),
        ("n in [10000005]", [False, True, False]),
        ("n < 10000005", [True, False, False]),
        ("n % 5 == 0", [False, True, False]),
    ],
)
def test_integers_compare_exactly(rule, expected):
    X = torch.tensor([[10000004.0], [10000005.0], [10000007.0]], dtype=torch.float64)
    assert region_of(integers([10**8], "n"), rule).holds(X).tolist() == expected


@pytest.mark.parametrize(
    "rule", ["a * b == 12 and a + b + c == 10", "a / b == 3", "a ^ 2 + b ^ 2 < 0.01"]
)
def test_floats_are_brought_onto_a_curved_rule(rule):
    region = region_of(floats("abc", 10), rule)
    assert len(region.sample(200).unique(dim=0)) > 100


def test_a_remainder_of_wide_ranges_is_met():
    X = region_of(integers([4096, 64, 5000], low=2), "a % b == 0").sample(500)
    assert len(X) == 500
    assert not (X[:, 0] % X[:, 1]).any()


@pytest.mark.parametrize(
    "rule", ["a <= 9 ** 9 ** 9 ** 9", "a ** 1e9 <= 1", "a" + " * a" * 5000 + " <= 1"]
)
def test_a_huge_power_is_refused(rule):
    with pytest.raises(ValueError, match="too large|nested"):
        region_of(floats("a", 1), rule)


@pytest.mark.parametrize("rule", ["a in [1,000, 2,000]", "a in [1,000]", "a in [1,500, 2,500]"])
def test_thousands_in_a_list_are_asked_about(rule):
    with pytest.raises(ValueError, match="thousands"):
        region_of(integers([3000]), rule)


def test_a_list_needs_no_spaces():
    assert region_of(integers([3000]), "a in [64,128,256]").listing()[:, 0].tolist() == [
        64,
        128,
        256,
    ]


def test_a_column_may_be_named_count():
    region = region_of(integers([2, 2], ["count", "b"]), "count(count, b) == 1 and count <= 1")
    assert region.listing().tolist() == [[0, 1], [0, 2], [1, 0]]
