import pytest

from botorch_metakel.datasets import load_table, load_tasks


@pytest.mark.parametrize("family", ["glmnet", "tree"])
def test_a_shipped_family_loads_whole(family):
    tasks = load_tasks(family)
    assert len(tasks) >= 30 and min(len(Y) for _, Y in tasks) >= 200
    assert load_table(family)["auc"].between(0, 1).all()


def test_the_compiler_family_is_wide_and_minimised():
    tasks = load_tasks("gcc")
    assert (len(tasks), len(tasks.space), tasks.maximize) == (10, 60, False)
    assert {len(X) for X, _ in tasks} == {150}


def test_an_unknown_family_is_named():
    with pytest.raises(ValueError, match="no family 'forest'"):
        load_tasks("forest")
