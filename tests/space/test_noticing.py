import numpy as np
import pandas as pd
import pytest

from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.region import Region
from botorch_metakel.region.rounding import round_rows
from tests.space.test_region import floats, region_of


def shares(names="abc", total=1.0, count=90):
    drawn = np.random.default_rng(0).dirichlet(np.ones(len(names)), count)
    return pd.DataFrame(total * drawn, columns=list(names))


def learned(rows, **options):
    table = rows.assign(y=rows.a * rows.b + 0.1 * rows.c, task=np.arange(len(rows)) % 3)
    return meta_learn(read_tasks(table, **options))


def texts(prior):
    return [found.text for found in prior.noticed]


def test_shares_that_were_rounded_still_sum_to_one():
    rows = shares().round(2)
    assert (rows.sum(axis=1).round(2) != 1).any()
    assert texts(learned(rows)) == ["a + b + c == 1"]


def sparse():
    rows = shares("abcdef", 100)
    rows = rows.where(rows.rank(axis=1) > 3, 0)
    return 100 * rows.div(rows.sum(axis=1), axis=0)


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


@pytest.fixture(scope="module")
def ruled():
    return learned(shares(), space=Space(floats("abc", 1).parameters, ["a <= 0.3", "b <= 2 * c"]))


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
