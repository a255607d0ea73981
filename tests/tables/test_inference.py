import numpy as np
import pandas as pd
import pytest

from botorch_metakel import meta_learn, read_tasks, suggest
from tests.families import MIXED, mixed_table, read
from tests.space.samples import STATED
from tests.tables.samples import runs


def test_a_condition_on_an_integer_is_inferred():
    rows = STATED.decode(STATED.sample(40)).assign(y=range(40))
    tasks = read_tasks(rows, parameters=STATED.names)
    assert tasks.space["units"].active_when == {"layers": [2, 3]}


def test_a_blank_label_is_read_as_none():
    rows = STATED.decode(STATED.sample(40)).assign(y=range(40))
    tasks = read_tasks(rows, parameters=STATED.names)
    assert tasks.space["norm"].choices == ("l2", None)
    assert "blank cells of norm are read as the label None" in tasks.notes


def test_the_space_is_inferred():
    space = read(mixed_table(8)).space
    assert [(p.type, p.log, p.active_when) for p in space] == [
        (p.type, p.log, p.active_when) for p in MIXED
    ]


def test_too_many_labels_are_refused():
    with pytest.raises(ValueError, match="1,001 labels"):
        read_tasks(pd.DataFrame({"x": [f"l{i}" for i in range(1001)], "y": 1}), parameters=["x"])


def test_a_label_that_looks_like_a_slip_is_kept_and_noted():
    solvents = [*["toluene", "ligand-12"] * 6, "tolune", "toluene ", "ligand-13", "water"]
    tasks = read_tasks([pd.DataFrame({"solvent": solvents, "y": range(16)})], objective="y")
    (note,) = [note for note in tasks.notes if "may be meant" in note]
    assert note.startswith("'tolune'") and note.endswith("'toluene'")
    assert len(tasks.space["solvent"].choices) == 5


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([25, 60, 100], 5),
        ([16, 32, 64, 128], 16),
        ([0.5, 1.25, 2.0, 3.75], 0.25),
        ([0.1, 0.2, 0.1 + 0.2], 0.1),
        ([1e-5, 3e-5, 1e-3], 1e-5),
        ([2, 4, 8], None),  # Three numbers are all even by chance.
        ([40, 80], None),
        ([0.9, 0.99, 0.999], 0.001),
        ([1.0, 2.0**64], None),
        ([0.123456789, 0.987654321], None),
    ],
)
def test_a_number_keeps_the_step_that_its_values_share(values, step):
    table = pd.DataFrame({"x": values * 3, "y": range(3 * len(values))})
    assert read_tasks(table).space["x"].step == step


@pytest.fixture(scope="module")
def on_levels():
    table = runs(60).assign(bath=[25, 60, 100] * 20, task=np.repeat(list("abc"), 20))
    return meta_learn(read_tasks(table.assign(y=table.y - abs(table.bath - 70) / 2)))


def test_suggestions_are_no_finer_than_their_history(on_levels):
    rows = suggest(on_levels, q=4)
    assert not (rows.bath % 5).any()
    assert rows.heat.equals(rows.heat.round(1))


@pytest.mark.parametrize("rule", ["bath == 37", "bath in [37]"])
def test_a_rule_may_set_a_number_between_its_inferred_steps(on_levels, rule):
    assert suggest(on_levels, where=rule).bath.tolist() == [37]


@pytest.mark.parametrize("nothing", ["none", "no additive", None])
def test_nothing_has_no_amount(nothing):
    table = runs(30).assign(additive=[nothing, "LiCl", "TBAB"] * 10)
    amount = read_tasks(table.assign(dose=np.tile([0, 1, 1], 10) * (1 + table.dose))).space["dose"]
    assert amount.active_when == {"additive": ["LiCl", "TBAB"]}
    assert amount.bounds[0] >= 1


def test_an_amount_that_none_also_has_is_a_plain_number():
    table = runs(30).assign(additive=["none", "LiCl", "TBAB"] * 10, dose=[0, 1, 2, 3, 5] * 6)
    assert not read_tasks(table).space["dose"].active_when


CASES = [runs().assign(solvent=["c1ccccc1", "C1CCCCC1", "CCO"] * 4)]
REMARKS = [runs(seed=k).assign(solvent=[["NMP", "NMP (5)"][k], "THF"] * 6) for k in (0, 1)]


@pytest.mark.parametrize("tables", [CASES, REMARKS])
def test_spellings_that_may_be_one_label_are_asked_about(tables):
    with pytest.raises(ValueError, match="(?s)may be one label of solvent.*--merge-spellings"):
        read_tasks(tables)
    for answer, count in [(True, 2), (False, 3)]:
        tasks = read_tasks(tables, merge_spellings=answer)
        assert len(tasks.space["solvent"].choices) == count
        assert len({x for X, _ in tasks for x in X[:, 2].tolist()}) == count


def test_labels_that_one_task_compares_are_not_asked_about():
    table = runs().assign(solvent=["THF", "THF (dry)"] * 6)
    assert read_tasks(table).space["solvent"].choices == ("THF", "THF (dry)")


def test_a_task_from_before_a_choice_shows_it_by_the_dependent_parameter():
    new = runs(seed=1).assign(method=["plain", "dosed"] * 6)
    tasks = read_tasks([runs(), new.assign(dose=new.dose.where(new.method == "dosed"))])
    old = tasks.space.decode(tasks[0][0])
    assert old.dose.tolist() == runs().dose.tolist()
    assert set(old.method) == {"dosed"}


def test_merging_spellings_leaves_the_labels_that_one_task_compares():
    table = runs().assign(metal=["Pd", "Pd(II)"] * 6)
    assert len(read_tasks(table, merge_spellings=True).space["metal"].choices) == 2
