"""What every past row obeys is kept to, and chance is not taken for a rule."""

import itertools

import numpy as np
import pandas as pd
import pytest

from botorch_metakel import MetaPrior, Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.space.noticing import notice
from botorch_metakel.space.region import Region
from botorch_metakel.space.rounding import round_rows
from tests.space.samples import floats, region_of


def shares(names="abc", total=1.0, count=90):
    drawn = np.random.default_rng(0).dirichlet(np.ones(len(names)), count)
    return pd.DataFrame(total * drawn, columns=list(names))


def learned(rows, **options):
    table = rows.assign(y=rows.a * rows.b + 0.1 * rows.c, task=np.arange(len(rows)) % 3)
    return meta_learn(read_tasks(table, **options))


def texts(prior):
    return [found.text for found in prior.noticed]


def sparse():
    rows = shares("abcdef", 100)
    rows = rows.where(rows.rank(axis=1) > 3, 0)
    return 100 * rows.div(rows.sum(axis=1), axis=0)


@pytest.fixture(scope="module")
def ruled():
    return learned(shares(), space=Space(floats("abc", 1).parameters, ["a <= 0.3", "b <= 2 * c"]))


SMILES = {"toluene": "Cc1ccccc1", "N,N'-DMA": "CC(=O)N(C)C", "methanol": "CO"}


def noticed(frame, tasks=1):
    history = read_tasks(frame.assign(y=np.arange(len(frame)) % 3), parameters=list(frame))
    return [rule.text for rule in notice(history.space, history.points() * tasks, set())]


@pytest.fixture(scope="module")
def blends():
    rng = np.random.default_rng(0)
    # Shares that were rounded to one decimal sum to 99.9, 100 or 100.1.
    shares = (100 * rng.dirichlet([1, 1, 1], 30)).round(1)
    table = pd.DataFrame(shares, columns=["flour (%)", "sugar (%)", "fat (%)"])
    table["oven"] = rng.uniform(150, 220, 30)
    return read_tasks(table.assign(task=np.arange(30) % 2, y=shares[:, :2].prod(-1)))


@pytest.fixture(scope="module")
def solvents():
    rows = pd.DataFrame(
        itertools.product("ab", SMILES, [20, 40, 60]), columns=["task", "medium", "T"]
    )
    return rows.assign(smiles=rows.medium.map(SMILES), y=rows.medium.str.len() + rows["T"] / 50)


def test_shares_that_were_rounded_still_sum_to_one():
    rows = shares().round(2)
    assert (rows.sum(axis=1).round(2) != 1).any()
    assert texts(learned(rows)) == ["a + b + c == 1"]


def test_the_most_ingredients_are_noticed():
    assert "count(a, b, c, d, e, f) <= 3" in texts(learned(sparse()))


def test_zeros_that_fall_by_chance_are_no_rule():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((60, 6)) * (rng.random((60, 6)) < 0.4), columns=list("abcdef"))
    assert texts(learned(rows)) == []


def test_a_stated_count_replaces_the_noticed_one():
    batch = suggest(learned(sparse()), q=3, where="count(a, b, c, d, e, f) == 4")
    assert (batch > 0).sum(axis=1).tolist() == [4] * 3


@pytest.mark.parametrize("space", [None, floats("abcd", 1)])
def test_an_ingredient_that_the_history_never_used_is_not_shut_out(space):
    prior = learned(shares().assign(d=0.0), space=space)
    candidates = pd.concat([shares(count=3).assign(d=0.0), shares("abcd", count=5)])
    # Passing candidates over would be a warning, and so an error here.
    assert len(suggest(prior, q=2, candidates=candidates)) == 2
    assert texts(prior) == ["a + b + c + d == 1"]


def test_a_stated_sum_replaces_the_noticed_one():
    wider = Space(floats("abcd", 1).parameters, ["a + b + c + d == 1"])
    assert suggest(learned(shares()).over(wider), q=4).d.max() > 0.01


def test_a_noticed_rule_gives_way_to_one_that_contradicts_it():
    batch = suggest(learned(shares()), where=["a <= 0.2", "b <= 0.2", "c <= 0.2"])
    assert batch.max(axis=None) <= 0.2


def test_a_stated_limit_on_the_same_columns_leaves_a_noticed_sum():
    batch = suggest(learned(shares()), q=3, where="3 * a + 2 * b + c <= 2")
    assert batch.sum(axis=1).tolist() == pytest.approx([1] * 3)


def test_rounding_for_a_dial_leaves_zeros():
    region = region_of(floats("abcd", 100), "a + b + c + d == 100")
    rows = pd.DataFrame({"a": [100 / 3], "b": [100 / 3], "c": [100 / 3], "d": [0.0]})
    rounded = round_rows(rows, region)
    assert rounded.d.item() == 0
    assert sorted(rounded.iloc[0]) == [0, 33.33, 33.33, 33.34]


def test_stated_rules_carry_over_to_a_space_without_rules(ruled):
    assert ruled.over(floats("abc", 0.9)).space.rules == ruled.space.rules


def test_a_rule_whose_parameter_is_gone_gets_a_warning(ruled):
    with pytest.warns(MetaKeLWarning, match="(?s)not kept.*b <= 2"):
        assert ruled.over(floats("ab", 1)).space.rules == ["a <= 0.3"]


def test_a_rule_that_the_new_space_restates_is_replaced(ruled):
    carried = ruled.over(Space(ruled.space.parameters, ["a <= 0.5"]))
    assert carried.space.rules == ["b <= 2 * c", "a <= 0.5"]
    assert Region.of(carried.space).sample(100)[:, 0].max() > 0.4


def test_the_summary_says_what_a_round_trip_lost():
    prior = learned(shares())
    assert "c was dropped on the way" in prior.over(floats("ab", 1)).over(prior.space).summary()


def test_a_mixture_goes_on_without_a_dropped_ingredient():
    assert texts(learned(shares("abcd")).over(floats("abc", 1))) == ["a + b + c == 1"]


def test_a_mixture_is_kept_to(blends):
    prior = MetaPrior.from_json(meta_learn(blends).to_json())
    assert "flour (%) + sugar (%) + fat (%) == 100" in prior.summary()
    assert np.allclose(suggest(prior, q=3).iloc[:, :3].sum(axis=1), 100)


def test_noticing_can_be_switched_off(blends):
    free = meta_learn(blends, notice=False)
    assert not np.allclose(suggest(free, q=3).iloc[:, :3].sum(axis=1), 100, atol=1)


def test_a_stated_sum_overrules_a_noticed_one(blends):
    prior = MetaPrior.from_json(meta_learn(blends).to_json())
    assert np.allclose(suggest(prior, where="flour + sugar + fat == 90").iloc[0, :3].sum(), 90)


def test_candidates_may_miss_a_noticed_sum_by_as_much_as_past_rows_did(blends):
    prior = meta_learn(blends)
    rows = pd.DataFrame([[50, 50, 30, 180], [33.3, 33.3, 33.3, 180]], columns=prior.space.names)
    with pytest.warns(MetaKeLWarning, match="Passed over 1 candidate"):
        assert suggest(prior, candidates=rows).index.tolist() == [1]
    assert len(suggest(prior, q=2, candidates=rows)) == 2


def test_a_name_and_its_smiles_agree(solvents):
    prior = meta_learn(read_tasks(solvents))
    rows = suggest(prior, q=8, explore=3)
    assert rows.medium.nunique() > 1 and rows.smiles.tolist() == rows.medium.map(SMILES).tolist()


def test_labels_that_no_task_tried_may_go_together_on_another_space(solvents):
    prior = meta_learn(read_tasks(solvents))
    names = {"name": "medium", "type": "categorical", "choices": ["toluene", "water"]}
    smiles = {"name": "smiles", "type": "categorical", "choices": ["O", "Cc1ccccc1"]}
    rows = suggest(prior.over(Space.from_dicts([names, smiles])), q=2)
    assert dict(rows.to_numpy().tolist()) == {"toluene": "Cc1ccccc1", "water": "O"}


def test_a_noticed_rule_is_dropped_with_its_parameter(solvents):
    prior = meta_learn(read_tasks(solvents))
    names = {"name": "medium", "type": "categorical", "choices": ["toluene", "water"]}
    with pytest.warns(MetaKeLWarning, match="noticed rule .*smiles.* is dropped"):
        assert not prior.over(Space.from_dicts([names])).noticed


def test_a_number_that_a_label_determines(solvents):
    frame = solvents[["medium", "T"]].drop_duplicates()
    frame = pd.concat([frame, frame.assign(T=frame["T"] + 5)], ignore_index=True)
    (rule,) = noticed(
        frame.assign(boils=frame.medium.map(dict(zip(SMILES, [111, 165, 65], strict=True))))
    )
    assert rule.startswith("(medium, boils) in [") and "('toluene', 111)" in rule


def test_few_rows_or_one_design_in_many_tasks_show_nothing():
    assert noticed(pd.DataFrame({"a": [10, 30, 60], "b": [90, 70, 40]}), tasks=9) == []
    assert noticed(pd.DataFrame({"a": list("xxyy"), "b": list("uuvv"), "c": [1, 2, 4, 7]}), 9) == []


@pytest.mark.parametrize("rows", [4, 6, 10, 20])
def test_independent_columns_seldom_give_a_rule(rows):
    rng = np.random.default_rng(rows)
    labels = [{"name": name, "type": "categorical", "choices": list("xyz")} for name in "abc"]
    space = Space.from_dicts(
        [*labels, *({"name": n, "type": "int", "bounds": [0, 2]} for n in "def")]
    )
    draws = [rng.integers(0, 3, (rows, 6)).astype(float) for _ in range(100)]
    assert sum(bool(notice(space, [X], set())) for X in draws) <= 2


def test_the_summary_shows_how_to_keep_to_a_few_levels():
    table = pd.DataFrame(
        itertools.product("ab", [8, 32, 128], range(4)), columns=["task", "n", "k"]
    )
    tasks = read_tasks(table.assign(y=table.k - (table.n - 50) ** 2 / 1e3))
    prior = meta_learn(tasks)
    for text in (repr(tasks), prior.summary()):
        assert '"values": [8, 32, 128]' in text and "k took only" not in text
    assert set(suggest(prior, q=5, where="n in [8, 32, 128]").n) <= {8, 32, 128}


@pytest.mark.parametrize("name", ["In", "or", "NOT", "0.5", "1e3", "%", "count", "it's"])
def test_a_noticed_rule_may_name_any_column(name):
    names = [name, "Ga", "Al"]
    X = 100 * np.random.default_rng(0).dirichlet(np.ones(3), 30)
    space = floats(names, 100)
    (noticed,) = notice(space, [X], set())
    assert noticed.rule(space.parameters).condition.columns == (0, 1, 2)
