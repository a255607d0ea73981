"""What every past row obeys is kept to, and chance is not taken for a rule."""

import itertools

import numpy as np
import pandas as pd
import pytest

from botorch_metakel import MetaPrior, Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.region.noticing import notice

SMILES = {"toluene": "Cc1ccccc1", "N,N'-DMA": "CC(=O)N(C)C", "methanol": "CO"}


def noticed(frame, tasks=1):
    history = read_tasks(frame.assign(y=np.arange(len(frame)) % 3), parameters=list(frame))
    return [rule.text for rule in notice(history.space, history.trials() * tasks, set())]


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


def test_a_mixture_is_kept_to_unless_that_is_switched_off(blends):
    prior = MetaPrior.from_json(meta_learn(blends).to_json())
    assert "flour (%) + sugar (%) + fat (%) == 100" in prior.summary()
    assert np.allclose(suggest(prior, q=3).iloc[:, :3].sum(axis=1), 100)
    free = meta_learn(blends, notice=False)
    assert not np.allclose(suggest(free, q=3).iloc[:, :3].sum(axis=1), 100, atol=1)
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
