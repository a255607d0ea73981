"""Rules: what they mean, how they fail, and that suggestions obey them."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from botorch_metakel import MetaPrior, Space, backtest, meta_learn, read_tasks, suggest
from botorch_metakel.region import Region
from botorch_metakel.region.rounding import round_rows
from botorch_metakel.rules.parsing import parse_rules
from tests.families import LAB, MIXED, lab_table, mixed_rows, mixed_table, read

A, B, C, T = "resin (%)", "filler (%)", "oil (%)", "Temp (°C)"


def region(space, rules):
    return Region(space, parse_rules(rules, space.parameters))


@pytest.fixture(scope="module")
def lab():
    return meta_learn(read_tasks(lab_table(), objective="strength", space=LAB))


MEANINGS = {
    "resin (%) + filler (%) <= 80": lambda r: r[A] + r[B] <= 80,
    "RESIN(%) + 2*filler >= oil / 2 + 50": lambda r: r[A] + 2 * r[B] >= r[C] / 2 + 50,
    "`resin (%)` - (oil - 3) * 2 < 0": lambda r: r[A] - (r[C] - 3) * 2 < 0,
    '"Temp (°C)" = 80': lambda r: r[T] == 80,
    "temp != 80": lambda r: r[T] != 80,
    "40 < temp ≤ 70": lambda r: (r[T] > 40) & (r[T] <= 70),
    "temp in [30, 45]": lambda r: r[T].isin([30, 45]),
    "solvent != 'THF' or Temp (°C) <= 66": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "if solvent == thf then temp <= 66": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "not (solvent == 'THF' and temp > 66)": lambda r: (r.solvent != "THF") | (r[T] <= 66),
    "solvent not in ('1,4-dioxane', water)": lambda r: r.solvent == "THF",
    "(solvent, temp) not in [('THF', 30), ('water', 35)]": lambda r: (
        ~(((r.solvent == "THF") & (r[T] == 30)) | ((r.solvent == "water") & (r[T] == 35)))
    ),
    "resin > 50 or oil > 50 and -temp >= -50": lambda r: (r[A] > 50) | (r[C] > 50) & (r[T] <= 50),
}


@pytest.mark.parametrize("rule", MEANINGS)
def test_a_rule_means_what_pandas_would_compute(rule):
    X = LAB.sample(512)
    expected = MEANINGS[rule](LAB.decode(X))
    assert 0 < expected.sum() < len(X)
    assert region(LAB, rule).holds(X).tolist() == expected.tolist()
    found = LAB.decode(region(LAB, rule).sample(200))
    assert len(found) == 200 and MEANINGS[rule](found.round(9)).all()


@pytest.mark.parametrize(
    ("rule", "place", "cause"),
    [
        ("__import__('os').system('touch x') == 1", "__import__", "has no meaning|no column"),
        ("resin * * 2 <= 3", "* 2", "expected a column"),
        ("resin % 0 == 1", "%", "by zero"),
        ("resin + flour <= 3", "flour", "flour is no column"),
        ("resin <= 3 oil", "oil", "expected 'and'"),
        ("resin <= 3; 1", ";", "no meaning"),
        ("solvent == 'DMF'", "'DMF'", "not a choice"),
        ("solvent + oil <= 3", "solvent", "categorical"),
        ("resin <= 1e999", "<=", "too large"),
        ("resin / 0 <= 1", "/", "by zero"),
        ("1 <= 2", "<=", "no column"),
        ("temp (K) <= 300", "(K)", "expected a comparison"),
    ],
)
def test_anything_else_is_refused_at_its_place(rule, place, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_rules(rule, LAB.parameters)
    *_, shown, caret = str(caught.value).splitlines()
    assert shown[caret.index("^") :].startswith(place) or "__" in rule


@pytest.mark.parametrize(
    "rule", ["", "(" * 5000, "not " * 5000, "-" * 5000, "a" * 10**6, 5, [None]]
)
def test_degenerate_rules_get_our_own_error(rule):
    with pytest.raises(ValueError, match="rule"):
        parse_rules(rule, LAB.parameters)


PIECES = [A, "oil", "solvent", "'THF'", "water", "3", "0", "1e308", "`", "'", "in", "not", "and"]
PIECES += ["or", "if", "then", "<=", "==", "!=", ">", *"+-*/()[],"]


def test_any_sequence_of_tokens_is_a_rule_or_an_error():
    rng = np.random.default_rng(0)
    X = LAB.sample(4)
    texts = [" ".join(rng.choice(PIECES, rng.integers(1, 8))) for _ in range(1500)]
    for text in MEANINGS:  # near misses reach further into the grammar
        words = text.split()
        texts += [text.replace(rng.choice(words), rng.choice(PIECES), 1) for _ in range(60)]
    parsed = 0
    for text in texts:
        try:
            found = region(LAB, text)
        except ValueError as error:
            assert str(error).startswith("In a rule, at character"), text
        else:
            parsed += found.holds(found.repair(X)).shape == (4,)
    assert parsed > 30


def test_a_rule_on_an_inactive_parameter_is_waived_but_a_sum_is_not():
    rows = pd.DataFrame({"kernel": ["rbf", "rbf", "poly"], "C": 1.0, "degree": [None, None, 5]})
    X = MIXED.encode(rows.assign(depth=[2, 9, 2]))
    assert region(MIXED, "degree <= 3").holds(X).tolist() == [True, True, False]
    assert region(MIXED, "degree >= depth").holds(X).tolist() == [True, True, True]
    assert region(MIXED, "degree + depth <= 6").holds(X).tolist() == [True, False, False]


GRID = Space.from_dicts(
    [
        {"name": "a", "type": "int", "bounds": [0, 12]},
        {"name": "b", "type": "float", "bounds": [0, 10], "step": 2.5},
        {"name": "c", "type": "int", "values": [1, 2, 4, 8, 16], "log": True},
    ]
)
WEIGHTS = st.lists(st.sampled_from([-3, -1, 1, 2, 7]), min_size=3, max_size=3)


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


def test_a_batch_obeys_its_rules_on_its_steps_and_finds_the_best_that_they_allow(lab):
    where = ["resin + filler + oil == 100", "resin <= 42", "solvent != 'THF' or temp <= 66"]
    rows = suggest(lab, q=6, where=where)
    assert rows[[A, B, C]].sum(axis=1).tolist() == pytest.approx([100] * 6, abs=1e-9)
    assert (rows[A] <= 42).all() and (rows[A] % 5 == 0).all() and (rows[T] % 5 == 0).all()
    assert ((rows.solvent != "THF") | (rows[T] <= 66)).all() and not rows.duplicated().any()
    # Without rules the best is 60% of resin, in THF at 80 degrees.
    best = suggest(lab, where=where, explore=0).iloc[0]
    assert (best[A], best.solvent, best[T]) == (40, "THF", 65)


def test_the_search_reaches_the_constrained_optimum_of_the_mean(adaptive):
    (found,) = adaptive.space.encode(suggest(adaptive, where="10 * x0 + x1 <= 22", explore=0))
    x0 = torch.linspace(0, 1.2, 2001, dtype=torch.float64)
    edge = torch.stack([x0, 22 - 10 * x0], dim=-1)
    assert 10 * found[0] + found[1] <= 22 + 1e-9
    assert adaptive.mean()(found[None]) >= adaptive.mean()(edge).max() - 1e-4


def test_a_value_fixed_for_today_and_a_rule_on_a_log_scale(mixed):
    rows = suggest(mixed, q=3, where="C == 0.37 and kernel == poly and degree + depth <= 7")
    assert (rows.C == 0.37).all() and (rows.kernel == "poly").all()
    assert (rows.degree + rows.depth <= 7).all()


def test_rules_filter_candidates(mixed):
    candidates = mixed_rows(60)
    rows = suggest(mixed, q=4, candidates=candidates, where="kernel != rbf and depth < 4")
    assert set(rows.index) <= set(candidates.query("kernel != 'rbf' and depth < 4").index)
    with pytest.raises(ValueError, match='No candidate meets "C > 99.9"'):
        suggest(mixed, candidates=candidates, where=["depth > 1", "C > 99.9"])


def test_an_error_names_only_the_rules_that_conflict(lab):
    where = ["temp <= 90", "resin + oil >= 150", "filler >= 5", "oil <= 20"]
    with pytest.raises(ValueError, match="No setting") as caught:
        suggest(lab, where=where)
    assert re.findall('"(.*?)"', str(caught.value)) == ["resin + oil >= 150", "oil <= 20"]
    with pytest.raises(ValueError, match="in steps of 5"):
        suggest(lab, where="temp == 72")


def test_a_rule_lives_in_the_space_and_its_files():
    space = Space.from_dicts([*LAB.to_dicts(), {"rule": "resin + filler + oil == 100"}])
    assert Space.from_dicts(space.to_dicts()) == space != LAB
    prior = MetaPrior.from_json(MetaPrior.from_space(space, "strength").to_json())
    rows = suggest(prior, q=8)
    assert np.allclose(rows[[A, B, C]].sum(axis=1), 100) and not rows.duplicated().any()


def test_rounding_for_a_dial_keeps_a_mixture_whole():
    space = Space.from_bounds([[0, 0, 0], [100, 100, 100]])
    found = region(space, ["x0 + x1 + x2 == 100", "x0 < 33.333333"])
    exact = space.decode(found.sample(50))
    rows = round_rows(exact, found)
    assert np.abs(rows.sum(axis=1) - 100).max() < 1e-9 and (rows.x0 < 33.333333).all()
    assert rows.equals(rows.round(2)) and np.abs(rows - exact).max().max() < 0.03


def test_a_backtest_searches_only_the_rows_that_obey():
    table = mixed_table(3)
    # The one row that the rule excludes would make every other row's regret about one.
    table.loc[table.groupby("task").C.idxmax(), ["y", "C"]] = [1000, 100]
    options = {"budget": 4, "max_tasks": 2}
    tasks = read(table, space=MIXED)
    assert backtest(tasks, where="C < 100", **options).curves["random search"][4].max() < 0.6
    assert backtest(tasks, **options).curves["random search"][4].min() > 0.8
