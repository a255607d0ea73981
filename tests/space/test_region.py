"""Rules against Python's own arithmetic, on every point of small random spaces."""

import itertools
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from botorch_metakel import MetaPrior, Space, suggest
from botorch_metakel.errors import NothingLeftError
from tests.families import LAB
from tests.space.rules.samples import MEANINGS, region
from tests.space.samples import floats, region_of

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


def case(seed):
    rng = np.random.default_rng(seed)
    highs = rng.integers(3, 9, 4).tolist()
    rule = random_rule(rng)
    return integers(highs), rule, allowed(rule, highs)


GRID = Space.from_dicts(
    [
        {"name": "a", "type": "int", "bounds": [0, 12]},
        {"name": "b", "type": "float", "bounds": [0, 10], "step": 2.5},
        {"name": "c", "type": "int", "values": [1, 2, 4, 8, 16], "log": True},
    ]
)


WEIGHTS = st.lists(st.sampled_from([-3, -1, 1, 2, 7]), min_size=3, max_size=3)


@pytest.mark.parametrize("seed", range(40))
def test_a_rule_holds_where_python_says(seed):
    space, rule, expected = case(seed)
    assert set(map(tuple, region_of(space, rule).all_points().tolist())) == expected, rule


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
    assert region_of(integers([3000]), "a in [64,128,256]").all_points()[:, 0].tolist() == [
        64,
        128,
        256,
    ]


def test_a_column_may_be_named_count():
    region = region_of(integers([2, 2], ["count", "b"]), "count(count, b) == 1 and count <= 1")
    assert region.all_points().tolist() == [[0, 1], [0, 2], [1, 0]]


@pytest.mark.parametrize("rule", MEANINGS)
def test_sampled_points_obey_a_rule_as_pandas_computes_it(rule):
    found = LAB.decode(region(LAB, rule).sample(200))
    assert len(found) == 200 and MEANINGS[rule](found.round(9)).all()


@given(WEIGHTS, WEIGHTS, st.integers(-10, 60), st.integers(-10, 60))
def test_rules_on_steps_are_met_exactly_if_any_point_meets_them(first, second, total, most):
    every = np.array(list(itertools.product(range(13), np.arange(5) * 2.5, [1, 2, 4, 8, 16])))
    feasible = every[(every @ first == total) & (every @ second < most)]
    sums = [
        " + ".join(f"{w} * {n}" for w, n in zip(ws, "abc", strict=True)) for ws in (first, second)
    ]
    found = region(GRID, [f"{sums[0]} == {total}", f"{sums[1]} < {most}"])
    if len(feasible):
        assert set(map(tuple, found.sample(1024).tolist())) == set(map(tuple, feasible.tolist()))
    else:
        with pytest.raises(ValueError, match="No setting was found"):
            found.sample(1)


@pytest.mark.parametrize("seed", range(12))
def test_linear_rules_are_met_whenever_a_linear_program_can(seed):
    rng = np.random.default_rng(seed)
    space = Space.from_bounds([[0] * 6, [1, 10, 100, 1, 5, 1]])
    weights = (rng.normal(size=(5, 6)) / space.bounds[1].numpy()).round(3)
    weights[1] = (weights[0] * rng.uniform(0.9, 1.1, 6)).round(4)  # nearly parallel
    limits = (
        weights @ space.bounds.mean(0).numpy() + rng.normal(size=5) * [0.03, 0.03, 1, 1, 1]
    ).round(3)
    relations = ["==", "==", "<=", "<=", "<="]
    rules = [
        " + ".join(f"{w} * x{j}" for j, w in enumerate(row)) + f" {relation} {limit}"
        for row, relation, limit in zip(weights, relations, limits, strict=True)
    ]
    box = space.bounds.T.tolist()
    if linprog(np.zeros(6), weights[2:], limits[2:], weights[:2], limits[:2], box).success:
        excess = region(space, rules).sample(20).numpy() @ weights.T - limits
        assert np.abs(excess[:, :2]).max() < 1e-9 and excess.max() < 1e-9
    else:
        with pytest.raises(ValueError, match="No setting was found"):
            region(space, rules).sample(1)


def test_an_error_names_only_the_rules_that_conflict(lab):
    where = ["temp <= 90", "resin + oil >= 150", "filler >= 5", "oil <= 20"]
    with pytest.raises(ValueError, match="No setting") as caught:
        suggest(lab, where=where)
    assert re.findall('"(.*?)"', str(caught.value)) == ["resin + oil >= 150", "oil <= 20"]


def test_a_value_off_the_steps_is_refused(lab):
    with pytest.raises(ValueError, match="in steps of 5"):
        suggest(lab, where="temp == 72")
